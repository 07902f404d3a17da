"""Writes features as framed `tf.train.Example` records, byte for byte as protobuf's deterministic mode does."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from pipeline.batches.features import Features, Positions, Rows
from pipeline.batches.ragged import Array, Ragged, offsets_of
from pipeline.containers.tfrecord import framing, varints
from pipeline.errors import DataError

_FLOAT_LIST, _INT64_LIST = 2, 3
_MAX_PAYLOAD = 2**31 - 1


def _opening(field: int, length: int) -> bytes:
    """What comes before the `length` bytes of a length-delimited field."""
    return bytes([field << 3 | 2]) + varints.varint(length)


@functools.lru_cache(16384)
def _entry_opening(name: str, kind: int, length: int) -> bytes:
    """What comes before one feature's packed values: map entry, key, Feature, list."""
    opening = _opening(1, length) if length else b""
    opening = _opening(kind, len(opening) + length) + opening
    opening = _opening(1, len(name.encode())) + name.encode() + _opening(2, len(opening) + length) + opening
    return _opening(1, len(opening) + length) + opening


@functools.lru_cache(16384)
def _example_opening(length: int) -> bytes:
    if length > _MAX_PAYLOAD - 6:
        raise DataError(
            "a document makes a record of over 2 GB, which TensorFlow cannot parse",
            "Cut it with --document_delimiter, or use another --packing.",
        )
    return _opening(1, length)


@functools.lru_cache(4)
def _ramp(length: int) -> tuple[bytes, Array]:
    """The varints of 0 to `length` - 1, and the size of the first so many."""
    data, sizes = varints.pack(np.arange(length), np.arange(length + 1))
    return data.tobytes(), sizes


def _packed_positions(rows: Positions) -> tuple[bytes, Array]:
    """Every segment is a start of the same ramp. A negative size stands for a row's padding."""
    ramp, sizes_of = _ramp(rows.length)
    lengths, firsts = rows.segments.values, rows.segments.offsets
    sizes, padding = sizes_of[lengths], rows.length - np.diff(offsets_of(lengths)[firsts])
    parts = [ramp[:size] if size > 0 else bytes(-size) for size in np.insert(sizes, firsts[1:], -padding).tolist()]
    return b"".join(parts), offsets_of(sizes)[firsts] + offsets_of(padding)


def _packed(rows: Rows) -> tuple[int, memoryview, Array]:
    """The kind of list, the rows' values as it holds them, and where each row starts in those bytes."""
    if isinstance(rows, Positions):
        ramps, offsets = _packed_positions(rows)
        return _INT64_LIST, memoryview(ramps), offsets
    if not isinstance(rows, Ragged):
        rows = Ragged(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])
    if rows.values.dtype.kind == "f":
        return _FLOAT_LIST, rows.values.astype("<f4").view(np.uint8).data, rows.offsets * 4
    data, offsets = varints.pack(rows.values, rows.offsets)
    return _INT64_LIST, data.data, offsets


def _column(name: str, rows: Rows) -> tuple[Iterator[bytes], Iterator[memoryview], Array]:
    """For each record: this feature's opening, its packed values, and their joint size."""
    kind, view, offsets = _packed(rows)
    lengths = np.diff(offsets)
    openings = [_entry_opening(name, kind, length) for length in lengths.tolist()]
    packed = (view[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return iter(openings), packed, lengths + list(map(len, openings))


def serialise(features: Features) -> Ragged:
    """The framed records as bytes, one sequence each."""
    columns = [_column(name, features[name]) for name in sorted(features)]
    sizes = np.sum([column[2] for column in columns], axis=0).tolist()
    parts = [part for column in columns for part in column[:2]]
    payloads = list(map(b"".join, zip(map(_example_opening, sizes), *parts, strict=True)))
    lengths = list(map(len, payloads))
    frames = zip(map(framing.header, lengths), payloads, map(framing.checksum, payloads), strict=True)
    data = b"".join(itertools.chain.from_iterable(frames))
    return Ragged(np.frombuffer(data, np.uint8), offsets_of(np.add(lengths, framing.FRAMING_BYTES)))
