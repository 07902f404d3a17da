"""A tokenizer's template: the special tokens that it puts around one text or a pair, such as [CLS] A [SEP] B [SEP]."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.batches.ragged import Array


class Slot(NamedTuple):
    """One place in a template."""

    token: int | None  # None for the next text
    segment_id: int = 0


TEXT = Slot(None)


@dataclass(frozen=True)
class Template:
    """The slots for one text and for a pair. By default nothing is added."""

    single: tuple[Slot, ...] = (TEXT,)
    pair: tuple[Slot, ...] = (TEXT, Slot(None, 1))

    def _slots(self, texts: int) -> tuple[Slot, ...]:
        return self.single if texts == 1 else self.pair

    def _sizes(self, lengths: Sequence[int]) -> list[int]:
        """How many tokens each slot takes, for texts of these lengths."""
        remaining = iter(lengths)
        return [next(remaining) if slot.token is None else 1 for slot in self._slots(len(lengths))]

    def added(self, texts: int) -> int:
        """The number of special tokens around so many texts."""
        return len(self._slots(texts)) - texts

    @property
    def text_start(self) -> int:
        """The position of a single text's first token."""
        return [slot.token for slot in self.single].index(None)

    def applied_to(self, texts: Sequence[Array]) -> Array:
        remaining = iter(texts)
        parts = [next(remaining) if slot.token is None else [slot.token] for slot in self._slots(len(texts))]
        return np.concatenate(parts)

    def texts_in(self, ids: Array, lengths: Sequence[int]) -> list[Array]:
        """The opposite of `applied_to`, for texts of these lengths."""
        bounds = itertools.pairwise(itertools.accumulate(self._sizes(lengths), initial=0))
        slots = zip(self._slots(len(lengths)), bounds, strict=True)
        return [ids[start:stop] for slot, (start, stop) in slots if slot.token is None]

    def segment_ids(self, lengths: Sequence[int]) -> Array:
        return np.repeat([slot.segment_id for slot in self._slots(len(lengths))], self._sizes(lengths))
