"""BERT's sentence pairs. Unlike BERT's own script, this never trims: every token lands in some pair."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.batches.ragged import Array, Ragged
from pipeline.hashing import HashRng

_TRIES_FOR_ANOTHER_DOCUMENT = 16


class Pair(NamedTuple):
    """Two ranges of a batch's tokens."""

    first: slice
    second: slice
    is_random: bool


def sentence_pairs(
    documents: Ragged, starts_sentence: Array, room: int, rng: HashRng, key: tuple[int, int]
) -> Iterator[Pair]:
    """The pairs of a group of documents, each of at most `room` tokens. `key` is the split and the group."""
    starts = np.append(np.flatnonzero(starts_sentence), len(documents.values)).tolist()
    offsets = documents.offsets.tolist()

    def sentences_up_to(start: int, limit: int) -> int:
        """The last sentence end in (start, limit]; for a sentence that is too long, `limit`."""
        end: int = starts[bisect.bisect_right(starts, limit) - 1]
        return end if end > start else limit

    def random_run(document: int, at: int, length: int) -> slice:
        other = document
        for attempt in range(_TRIES_FOR_ANOTHER_DOCUMENT):
            other = rng.below(len(documents), *key, at, 2 + attempt)
            if not np.array_equal(documents[other][:64], documents[document][:64]):  # nor a repeat of this one
                break
        low = bisect.bisect_left(starts, offsets[other])
        high = bisect.bisect_left(starts, offsets[other + 1])
        start = starts[low + rng.below(high - low, *key, at, 1 << 8)]
        return slice(start, sentences_up_to(start, min(start + length, offsets[other + 1])))

    for document in range(len(documents)):
        at, stop = offsets[document : document + 2]
        while at < stop:
            end = sentences_up_to(at, min(at + room, stop))
            inner = range(bisect.bisect_right(starts, at), bisect.bisect_left(starts, end))
            if inner:
                middle = starts[inner[rng.below(len(inner), *key, at, 0)]]
            else:  # one sentence: it is cut only if it leaves no room for a second
                middle = end if end - at < room else at + 1 + rng.below(room - 1, *key, at, 0)
            if middle == end or rng.below(2, *key, at, 1):
                yield Pair(slice(at, middle), random_run(document, at, room - (middle - at)), True)
                at = middle
            else:
                yield Pair(slice(at, middle), slice(middle, end), False)
                at = end
