"""Ragged arrays: many sequences of different lengths in one flat array."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Ragged:
    """Sequences of any lengths, as one flat array. Sequence i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def of(cls, sequences: Sequence[Array], dtype: Any) -> Self:
        values = np.concatenate(sequences, dtype=dtype, casting="unsafe") if sequences else np.empty(0, dtype)
        return cls(values, offsets_of(list(map(len, sequences))))

    @classmethod
    def of_ranges(cls, values: Array, starts: Array, stops: Array) -> "Ragged":
        """A copy of `values[start:stop]` for each pair. The ranges must ascend, and must not overlap."""
        with_gaps = Ragged(values, np.stack([starts, stops], axis=1).ravel().astype(np.int64))
        return with_gaps.take(np.arange(len(starts)) * 2)

    @classmethod
    def concatenate(cls, batches: Sequence["Ragged"]) -> Self:
        values = np.concatenate([batch.values for batch in batches])
        return cls(values, offsets_of(np.concatenate([batch.lengths for batch in batches])))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def slice(self, start: int, stop: int) -> "Ragged":
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def heads(self, lengths: Array) -> "Ragged":
        """The first `lengths[i]` values of each sequence i, or all of it if it is shorter."""
        starts = self.offsets[:-1]
        return Ragged.of_ranges(self.values, starts, starts + np.minimum(lengths, self.lengths))

    def sums(self) -> Array:
        """The sum of each sequence's values."""
        return np.diff(offsets_of(self.values)[self.offsets])

    def take(self, indices: Array) -> "Ragged":
        """A copy of the sequences at `indices`, in that order."""
        if not len(indices) or not len(self.values):
            return Ragged(self.values[:0], np.zeros(len(indices) + 1, np.int64))

        import pyarrow as pa

        # As Arrow binary values, each sequence moves by one memcpy.
        buffers = [None, pa.py_buffer(self.offsets * self.values.itemsize), pa.py_buffer(self.values)]
        whole = pa.Array.from_buffers(pa.large_binary(), len(self), buffers)
        offsets = offsets_of(self.lengths[indices])
        values = np.empty(offsets[-1], self.values.dtype)
        for start, stop in spans_of(offsets, 1 << 20):
            # From a buffer, because Arrow imports pandas to convert a NumPy array.
            own = pa.py_buffer(indices[start:stop].astype(np.int64))
            taken = whole.take(pa.Array.from_buffers(pa.int64(), stop - start, [None, own])).buffers()[2]
            count = offsets[stop] - offsets[start]
            values[offsets[start] : offsets[stop]] = np.frombuffer(taken, values.dtype, count)
        return Ragged(values, offsets)

    def wrapped(self, before: Sequence[int], after: Sequence[int]) -> "Ragged":
        """Each sequence with `before` in front of it and `after` behind it."""
        offsets = self.offsets + np.arange(len(self) + 1) * (len(before) + len(after))
        if len(self.values) > 256 * len(self):  # long sequences are quicker to copy one by one
            first = np.array(before, self.values.dtype)
            last = np.array(after, self.values.dtype)
            pieces = [piece for index in range(len(self)) for piece in (first, self[index], last)]
            return Ragged(np.concatenate(pieces), offsets)
        values = np.empty(offsets[-1], self.values.dtype)
        own = np.ones(len(values), bool)
        places = [offsets[:-1] + i for i in range(len(before))] + [offsets[1:] + i for i in range(-len(after), 0)]
        for place, token in zip(places, [*before, *after], strict=True):
            values[place] = token
            own[place] = False
        values[own] = self.values
        return Ragged(values, offsets)


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Where sequences of these lengths start when laid end to end, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans_of(offsets: Array, size: int) -> Iterator[tuple[int, int]]:
    """Groups consecutive sequences into (start, stop) ranges of at most `size` values, or of one longer sequence."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1)
        yield start, stop
        start = stop


def overlapping(offsets: list[int], start: int, stop: int) -> slice:
    """The sequences that hold the values from `start` up to `stop`."""
    return slice(bisect.bisect_right(offsets, start) - 1, bisect.bisect_left(offsets, stop))
