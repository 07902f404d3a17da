"""Gives tokenized documents their rows, decides which are kept, and counts them."""

import itertools
from collections.abc import Sequence

import numpy as np

from pipeline.batches.documents import Documents, Schema
from pipeline.batches.ragged import Array, Ragged
from pipeline.batches.texts import joined_text
from pipeline.hashing import content_digest
from pipeline.objectives.base import AnyObjective, Tokenized
from pipeline.objectives.kept_fields import KEPT_COLUMN
from pipeline.stages.tokenize.batching import TextBatch
from pipeline.stages.tokenize.minhash import MinHash
from pipeline.stages.tokenize.skipped import Skip, SkipLog
from pipeline.stats.token_statistics import TokenStatistics
from pipeline.tokenization.model_size import check_ids


def kept_documents(
    objective: AnyObjective, batch: TextBatch, tokenized: Tokenized, skipped: SkipLog, statistics: TokenStatistics
) -> Documents:
    """The batch's documents, without those that are too short or have no tokens."""
    if objective.is_plain_text:
        texts = contents = list(map(str.encode, batch.prepared))
    else:
        texts = [joined_text(document).encode() for document in batch.documents]
        contents = [
            text if isinstance(one, str) else one.content() for one, text in zip(batch.documents, texts, strict=True)
        ]
    # Always, so that turning --dedupe or --validation_fraction on can reuse the tokens.
    digests = list(map(content_digest, contents))
    rows = new_rows(objective.schema, batch.indices, digests, batch.split_keys)
    if objective.config.near_dedupe:
        minhash = MinHash(objective.config.near_dedupe_threshold)
        rows["bands"] = minhash.bands(list(map(joined_text, batch.documents)), rows["digest"][:, 0])
    columns = dict(tokenized.columns)
    if objective.config.keep_fields:
        packed = batch.kept_fields or [b""] * len(rows)  # the planning sample has none
        columns[KEPT_COLUMN.name] = Ragged.of([np.frombuffer(fields, np.uint8) for fields in packed], np.uint8)
    documents = Documents.of(objective.schema, columns, rows)
    for column in objective.schema.per_token:
        if column.holds_tokens and objective.info.id_limit is not None:
            check_ids(objective.info, documents.column(column.name).values)

    is_too_short = tokenized.text_lengths < objective.config.minimum_size
    has_no_tokens = (documents.tokens == 0) & ~is_too_short
    is_kept = ~(is_too_short | has_no_tokens)
    if not is_kept.all():
        for position in np.flatnonzero(~is_kept).tolist():
            index = batch.indices[position]
            reason = "too_short" if is_too_short[position] else "no_tokens"
            document = batch.documents[position]
            skipped.add(Skip(index, reason, batch.place(index), document, joined_text(document)))
        documents = documents.take(np.flatnonzero(is_kept))
        texts = list(itertools.compress(texts, is_kept))
    statistics.see_documents(documents, texts)
    return documents


def new_rows(schema: Schema, indices: Sequence[int], digests: list[bytes], split_keys: list[bytes]) -> Array:
    rows = schema.new_rows(len(indices))
    rows["index"] = indices
    rows["digest"] = _as_numbers(digests)
    if split_keys:
        rows["split_hash"] = _as_numbers(list(map(content_digest, split_keys)))[:, 1]
    return rows


def _as_numbers(digests: list[bytes]) -> Array:
    return np.frombuffer(b"".join(digests), ">u8").reshape(-1, 2)
