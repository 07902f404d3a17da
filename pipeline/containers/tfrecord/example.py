"""Writes features as framed `tf.train.Example` records, byte for byte as protobuf's deterministic mode does."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.batches.features import Features, Positions, Rows
from pipeline.batches.ragged import Array, Ragged, offsets_of
from pipeline.containers.tfrecord import framing, varints
from pipeline.errors import DataError

# The fields of `tf.train.Feature`.
_BYTES_LIST = 1
_FLOAT_LIST = 2
_INT64_LIST = 3

_MAX_PAYLOAD = 2**31 - 1
_MAX_PREFIX_BYTES = 6


class _Encoded(NamedTuple):
    """The values of one feature in a block of records, as protobuf stores them."""

    kind: int  # the field of `tf.train.Feature` that holds them
    data: memoryview
    offsets: Array  # where each record's values start in `data`


class _Entries(NamedTuple):
    """One feature's map entry in each record of a block."""

    prefixes: list[bytes]
    values: Iterator[memoryview]
    sizes: Array  # of prefix and values together


def payloads_of(features: Features) -> list[bytes]:
    """Each record as a serialised `tf.train.Example`."""
    entries = [_entries(name, features[name]) for name in sorted(features)]
    sizes = np.sum([entry.sizes for entry in entries], axis=0).tolist()
    parts = [part for entry in entries for part in (entry.prefixes, entry.values)]
    return list(map(b"".join, zip(map(_example_prefix, sizes), *parts, strict=True)))


def serialise(features: Features) -> Ragged:
    """The framed records as bytes, one sequence each."""
    payloads = payloads_of(features)
    lengths = list(map(len, payloads))
    frames = zip(map(framing.header, lengths), payloads, map(framing.checksum, payloads), strict=True)
    data = b"".join(itertools.chain.from_iterable(frames))
    return Ragged(np.frombuffer(data, np.uint8), offsets_of(np.add(lengths, framing.FRAMING_BYTES)))


def _entries(name: str, rows: Rows) -> _Entries:
    kind, data, offsets = _encode(rows)
    lengths = np.diff(offsets)
    prefixes = [_entry_prefix(name, kind, length) for length in lengths.tolist()]
    values = (data[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return _Entries(prefixes, values, lengths + list(map(len, prefixes)))


def _encode(rows: Rows) -> _Encoded:
    if isinstance(rows, Positions):
        return _encode_positions(rows)
    if not isinstance(rows, Ragged):
        rows = Ragged(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])
    if rows.values.dtype.kind == "O":
        return _encode_bytes(rows)
    if rows.values.dtype.kind == "f":
        return _Encoded(_FLOAT_LIST, rows.values.astype("<f4").view(np.uint8).data, rows.offsets * 4)
    data, offsets = varints.pack(rows.values, rows.offsets)
    return _Encoded(_INT64_LIST, data.data, offsets)


def _encode_bytes(rows: Ragged) -> _Encoded:
    """Encodes byte strings, each of which is a field of its own."""
    fields = [_prefix(1, len(value)) + value for value in rows.values]
    starts = offsets_of(list(map(len, fields)))
    return _Encoded(_BYTES_LIST, memoryview(b"".join(fields)), starts[rows.offsets])


def _encode_positions(rows: Positions) -> _Encoded:
    """Encodes positions by copying, for each segment, the start of one encoded count from 0."""
    count, size_by_length = _encoded_count(rows.length)
    lengths = rows.segments.values
    firsts = rows.segments.offsets
    sizes = size_by_length[lengths]
    padding = rows.length - np.diff(offsets_of(lengths)[firsts])
    runs = np.insert(sizes, firsts[1:], -padding)  # a negative size stands for a row's padding
    parts = [count[:size] if size > 0 else bytes(-size) for size in runs.tolist()]
    return _Encoded(_INT64_LIST, memoryview(b"".join(parts)), offsets_of(sizes)[firsts] + offsets_of(padding))


@functools.lru_cache(4)
def _encoded_count(length: int) -> tuple[bytes, Array]:
    """The varints of 0 to `length` - 1, and for each n the size of the first n."""
    data, sizes = varints.pack(np.arange(length), np.arange(length + 1))
    return data.tobytes(), sizes


def _prefix(field: int, length: int) -> bytes:
    """The tag and the length that come before the `length` bytes of a length-delimited field."""
    return bytes([field << 3 | 2]) + varints.varint(length)


@functools.lru_cache(16384)
def _entry_prefix(name: str, kind: int, length: int) -> bytes:
    """What comes before the `length` bytes of one feature's values, built from the inside out."""
    is_packed = length > 0 and kind != _BYTES_LIST
    in_list = _prefix(1, length) if is_packed else b""
    in_feature = _prefix(kind, len(in_list) + length) + in_list
    key = name.encode()
    in_entry = _prefix(1, len(key)) + key + _prefix(2, len(in_feature) + length) + in_feature
    return _prefix(1, len(in_entry) + length) + in_entry


@functools.lru_cache(16384)
def _example_prefix(length: int) -> bytes:
    """What comes before the `length` bytes of a record's map entries."""
    if length > _MAX_PAYLOAD - _MAX_PREFIX_BYTES:
        raise DataError(
            "a document makes a record of over 2 GB, which TensorFlow cannot parse",
            "Cut it with --document_delimiter, or use another --packing.",
        )
    return _prefix(1, length)
