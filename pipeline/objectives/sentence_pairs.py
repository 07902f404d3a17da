"""BERT's sentence pairs. Unlike BERT's own script, this never trims: every token lands in some pair."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.batches.ragged import MARK, Ragged
from pipeline.hashing import HashRng

_TRIES_FOR_ANOTHER_DOCUMENT = 16


class Pair(NamedTuple):
    first: slice
    second: slice
    is_random: bool


def sentence_pairs(documents: Ragged, room: int, dice: HashRng, place: tuple[int, int]) -> Iterator[Pair]:
    """Marked tokens start sentences. Each pair has at most `room` tokens. `place` is the split and the group."""
    starts = np.append(np.flatnonzero(documents.values >= MARK), len(documents.values)).tolist()
    offsets = documents.offsets.tolist()

    def sentences_up_to(start: int, limit: int) -> int:
        """The last sentence end in (start, limit]; for a sentence that is too long, `limit`."""
        end: int = starts[bisect.bisect_right(starts, limit) - 1]
        return end if end > start else limit

    def random_run(document: int, at: int, length: int) -> slice:
        other = document
        for attempt in range(_TRIES_FOR_ANOTHER_DOCUMENT):
            other = dice.below(len(documents), *place, at, 2 + attempt)
            if not np.array_equal(documents[other][:64], documents[document][:64]):  # nor a repeat of this one
                break
        low, high = bisect.bisect_left(starts, offsets[other]), bisect.bisect_left(starts, offsets[other + 1])
        start = starts[low + dice.below(high - low, *place, at, 1 << 8)]
        return slice(start, sentences_up_to(start, min(start + length, offsets[other + 1])))

    for document in range(len(documents)):
        at, stop = offsets[document : document + 2]
        while at < stop:
            end = sentences_up_to(at, min(at + room, stop))
            inner = range(bisect.bisect_right(starts, at), bisect.bisect_left(starts, end))
            if inner:
                middle = starts[inner[dice.below(len(inner), *place, at, 0)]]
            else:  # one sentence: it is cut only if it leaves no room for a second
                middle = end if end - at < room else at + 1 + dice.below(room - 1, *place, at, 0)
            if middle == end or dice.below(2, *place, at, 1):
                yield Pair(slice(at, middle), random_run(document, at, room - (middle - at)), True)
                at = middle
            else:
                yield Pair(slice(at, middle), slice(middle, end), False)
                at = end
