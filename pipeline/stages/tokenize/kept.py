"""Decides which encoded documents are kept, counts them, and makes their spool rows."""

import itertools
import json

import numpy as np

from pipeline.batches.ragged import Array, Ragged
from pipeline.batches.texts import Turn
from pipeline.counters import Counters
from pipeline.hashing import content_digest
from pipeline.objectives.base import Objective
from pipeline.runtime.token_files import ROW
from pipeline.stages.tokenize.batching import Batch, text_of
from pipeline.stats.token_statistics import Statistics


def kept_documents(
    objective: Objective, batch: Batch, tokens: Ragged, own_lengths: Array, counts: Counters, statistics: Statistics
) -> tuple[Ragged, Array]:
    config, keys = objective.config, batch.split_keys
    texts = list(map(str.encode, batch.prepared if objective.reads_plain_text else map(text_of, batch.documents)))
    digests = list(map(_digest, batch.documents, texts)) if config.dedupe or config.validation_fraction else []
    too_short = own_lengths < config.minimum_size
    no_tokens = (tokens.lengths == 0) & ~too_short
    if too_short.any() or no_tokens.any():
        counts["skipped"].update(too_short=int(too_short.sum()), no_tokens=int(no_tokens.sum()))
        kept = ~(too_short | no_tokens)
        tokens = tokens.take(np.flatnonzero(kept))
        texts, digests, keys = (list(itertools.compress(values, kept)) for values in (texts, digests, keys))
    statistics.see_text(b"\n".join(texts))
    statistics.counts["text"]["bytes"] -= max(0, len(texts) - 1)
    statistics.see_tokens(tokens, texts)
    statistics.see_lengths(tokens.lengths)
    counts["tokens"]["encoded"] += len(tokens.values)
    return tokens, rows_of(objective, len(tokens), digests, keys)


def _digest(document: str | list[Turn], text: bytes) -> bytes:
    """A conversation's roles, and where its turns end, are part of its content."""
    return content_digest(text if isinstance(document, str) else json.dumps(document).encode())


def rows_of(objective: Objective, count: int, digests: list[bytes], split_keys: list[bytes]) -> Array:
    def numbers(digests: list[bytes]) -> Array:
        return np.frombuffer(b"".join(digests), ">u8").reshape(-1, 2)

    rows = np.zeros(count, ROW)
    if digests:
        rows["digest"] = numbers(digests)
    if digests and (fraction := objective.config.validation_fraction):
        # No seed plays a part, so that a document is on the same side in every dataset made from it.
        deciding = numbers(list(map(content_digest, split_keys)) if split_keys else digests)
        rows["split"] = deciding[:, 1] < np.uint64(fraction * 2**64)
    return rows
