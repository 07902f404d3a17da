"""Writes features as framed `tf.train.Example` records, byte for byte as protobuf's deterministic mode does."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from pipeline.batches import Array, Features, TokenBatch, offsets_of
from pipeline.errors import DataError
from pipeline.tfrecord import framing, varints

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


def _column(name: str, rows: Array | TokenBatch) -> tuple[Iterator[bytes], Iterator[memoryview], Array]:
    """For each record: this feature's opening, its packed values, and their joint size."""
    if not isinstance(rows, TokenBatch):
        rows = TokenBatch(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])
    if rows.values.dtype.kind == "f":
        kind, data, offsets = _FLOAT_LIST, rows.values.astype("<f4").view(np.uint8), rows.offsets * 4
    else:
        kind, (data, offsets) = _INT64_LIST, varints.pack(rows.values, rows.offsets)
    lengths, view = np.diff(offsets), data.data
    openings = [_entry_opening(name, kind, length) for length in lengths.tolist()]
    packed = (view[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return iter(openings), packed, lengths + list(map(len, openings))


def serialise(features: Features) -> TokenBatch:
    """The framed records as bytes, one sequence each."""
    columns = [_column(name, features[name]) for name in sorted(features)]
    sizes = np.sum([column[2] for column in columns], axis=0).tolist()
    parts = [part for column in columns for part in column[:2]]
    payloads = list(map(b"".join, zip(map(_example_opening, sizes), *parts, strict=True)))
    lengths = list(map(len, payloads))
    frames = zip(map(framing.header, lengths), payloads, map(framing.checksum, payloads), strict=True)
    data = b"".join(itertools.chain.from_iterable(frames))
    return TokenBatch(np.frombuffer(data, np.uint8), offsets_of(np.add(lengths, framing.FRAMING_BYTES)))
