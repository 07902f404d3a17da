"""Gives tokenized documents their rows, decides which are kept, and counts them."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeline.common.documents import (
    CONTENT_KEYS,
    IS_MASKED,
    TEXT_COLUMN,
    UNEDITED,
    Documents,
    Schema,
    count_content_keys,
)
from pipeline.common.hashing import HashRng, content_digest
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.common.texts import Part, StructuredDocument, digest_of_parts, joined_text, parts_of
from pipeline.config import Config
from pipeline.objectives.base import Objective, Tokenized
from pipeline.objectives.kept_fields import KEPT_COLUMN
from pipeline.stages.statistics import TextStatistics
from pipeline.stages.tokenize.minhash import MinHash
from pipeline.stages.tokenize.prepare import KEPT_FIELDS, SPLIT_KEY, TEMPLATED, whole_texts
from pipeline.steps.batch import TextBatch
from pipeline.tokenization.checks import check_ids

_OPERATOR = re.compile(r"[+<>=^×÷≤≥≠]|[-*/](?= ?\d)")


def kept_documents(
    objective: Objective, batch: TextBatch, tokenized: Tokenized, statistics: TextStatistics
) -> Documents:
    """A tokenized batch as `Documents`. It drops those that are too short or have no tokens."""
    # Digests are always made, so that turning --dedupe or --validation_fraction on can reuse the tokens.
    labels = _label_keys(objective, tokenized)
    if objective.is_plain_text:
        texts = list(map(str.encode, batch.documents))
        digests = list(map(content_digest, texts))
    else:
        texts = [joined_text(document).encode() for document in batch.documents]
        digests = list(map(_digest, batch.documents, labels))
    rows = new_rows(objective.schema, batch, digests)
    if objective.config.near_dedupe:
        rows["bands"] = _bands(MinHash(objective.config.near_dedupe_threshold), batch.documents, labels)
    if objective.has_own_content_keys:  # with --dedupe_lines they were made before the lines went
        rows[CONTENT_KEYS] = batch.columns.get(CONTENT_KEYS) or content_keys(objective.config, batch.documents)
    columns = dict(tokenized.columns)
    if objective.config.keep_fields:
        columns[KEPT_COLUMN.name] = as_column(batch.columns[KEPT_FIELDS])
    if objective.carries_text:
        columns[TEXT_COLUMN.name] = as_column(list(map(str.encode, whole_texts(batch))))
    documents = Documents.of(objective.schema, columns, rows)
    for column in objective.schema.per_token:
        if column.holds_tokens and objective.info.id_limit is not None:
            check_ids(objective.info, documents.column(column.name).values)

    is_too_short = tokenized.text_lengths < objective.config.minimum_size
    is_kept = ~is_too_short & (documents.tokens > 0)
    if not is_kept.all():
        batch.drop(dict.fromkeys(np.flatnonzero(is_too_short).tolist(), ""), "too_short")
        batch.drop(dict.fromkeys(np.flatnonzero(~is_kept[~is_too_short]).tolist(), ""), "no_tokens")
        documents = documents.take(np.flatnonzero(is_kept))
        texts = list(itertools.compress(texts, is_kept))
    statistics.see_documents(documents, texts)
    if TEMPLATED in batch.columns:  # the fixed text counts too, but its literals do not
        statistics.text.bytes += sum(len(text.encode()) for text in whole_texts(batch)) - sum(map(len, texts))
    return documents


def _label_keys(objective: Objective, tokenized: Tokenized) -> list[bytes]:
    """Each document's labels as bytes, which are the same however its file spelled them."""
    count = len(tokenized.text_lengths)
    if not objective.has_labels:
        return [b""] * count
    labels = tokenized.columns["labels"]
    ordered = np.asarray if objective.has_tags else np.sort  # an example's classes are a set
    return [ordered(labels[position]).tobytes() for position in range(count)]


def _digest(document: str | StructuredDocument, labels: bytes) -> bytes:
    """Half of a hash of all of a document, and half of a hash of its first prompt. Without one, that is its content."""
    if isinstance(document, str):
        return content_digest(document.encode())
    content = document.content()
    prompt = document.first_prompt() if document.has_prompt() else content
    return content_digest(content + labels)[:8] + content_digest(prompt)[8:]


def _bands(minhash: MinHash, documents: list[Any], labels: list[bytes]) -> Array:
    """Each document's bands. Two examples share one only if they have the same labels, and each part shares it."""
    if isinstance(documents[0], str):
        return minhash.bands(documents, _hashes(map(str.encode, documents)))
    return _bands_of_parts(minhash, [_compared_parts(document.parts()) for document in documents], labels)


def _bands_of_parts(minhash: MinHash, parts_by_document: list[list[Part]], labels: list[bytes]) -> Array:
    texts = [part.text for parts in parts_by_document for part in parts]
    bands = minhash.bands(texts, _hashes(map(str.encode, texts)))
    # MinHash sees only words, so what must be the same exactly is mixed in.
    exact = _hashes(
        f"{position} {part.role} {_OPERATOR.findall(part.text)}".encode() + own_labels
        for parts, own_labels in zip(parts_by_document, labels, strict=True)
        for position, part in enumerate(parts)
    )
    starts = offsets_of(list(map(len, parts_by_document)))[:-1]
    return np.add.reduceat(HashRng(0, "parts").bits(exact[:, None], bands), starts)


def _compared_parts(parts: list[Part]) -> list[Part]:
    """An example's parts. What the model is given counts by line, as one may be a passage and one its question."""
    compared = []
    for part in parts:
        lines = list(filter(str.strip, part.text.split("\n"))) if part.is_given else []
        compared += [part._replace(text=line) for line in lines] or [part]
    return compared


def content_keys(config: Config, documents: Sequence[str | StructuredDocument]) -> Array:
    """Each document's content keys. Datasets store them, so they must never change.

    Only the texts of its parts count, and not their roles or labels. So one of a single part is known as plain text is.
    """
    keys = np.empty((len(documents), count_content_keys(config.near_dedupe)), np.uint64)
    keys[:, 0] = np.frombuffer(b"".join(map(digest_of_parts, documents)), ">u8")
    if config.near_dedupe:
        minhash = MinHash(config.near_dedupe_threshold)
        parts = [[part._replace(role="") for part in parts_of(document)] for document in documents]
        is_single = np.array([len(own) <= 1 for own in parts])
        texts = [own[0].text if own else "" for own in parts if len(own) <= 1]
        keys[is_single, 1:] = minhash.bands(texts, keys[is_single, 0])
        several = [_compared_parts(own) for own in parts if len(own) > 1]
        if several:
            keys[~is_single, 1:] = _bands_of_parts(minhash, several, [b""] * len(several))
    return keys


def as_column(values: list[bytes]) -> Ragged:
    return Ragged(np.frombuffer(b"".join(values), np.uint8), offsets_of(list(map(len, values))))


def _hashes(contents: Iterable[bytes]) -> Array:
    return _as_numbers(list(map(content_digest, contents)))[:, 0]


def new_rows(schema: Schema, batch: TextBatch, digests: list[bytes]) -> Array:
    rows = schema.new_rows(len(batch))
    rows["index"] = batch.indices
    rows["digest"] = _as_numbers(digests)
    if SPLIT_KEY in batch.columns:
        rows["split_hash"] = _as_numbers(list(map(content_digest, batch.columns[SPLIT_KEY])))[:, 1]
    if UNEDITED in (rows.dtype.names or ()):
        rows[UNEDITED] = np.frombuffer(b"".join(batch.columns[UNEDITED]), ">u8")
        rows[IS_MASKED] = np.frombuffer(b"".join(batch.columns[IS_MASKED]), bool)
    return rows


def _as_numbers(digests: list[bytes]) -> Array:
    return np.frombuffer(b"".join(digests), ">u8").reshape(-1, 2)
