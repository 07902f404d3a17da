"""Writes and reads `tf.train.Example` without TensorFlow, for whole arrays at once."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from pipeline.common.documents import Features, Positions, Rows
from pipeline.common.errors import DataError, UnplacedError
from pipeline.common.protos import message_class
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers.varints import pack, unpack_short, varint
from pipeline.datasets.manifest import RESTORE

# The fields of `tf.train.Feature`.
_BYTES_LIST = 1
_FLOAT_LIST = 2
_INT64_LIST = 3

_MAX_PAYLOAD = 2**31 - 1
_MAX_PREFIX_BYTES = 6

_NOT_AN_EXAMPLE = "the record is not a tf.train.Example"
_Example = message_class(
    {
        "Example": {1: "Features features", 2: "bytes feature_lists"},  # only a SequenceExample has the second
        "Features": {1: "repeated Entry entries"},  # a map, as it is on the wire
        "Entry": {1: "bytes name", 2: "Feature feature"},
        "Feature": {1: "Strings strings", 2: "Floats floats", 3: "repeated bytes integers"},  # see `_integers`
        "Strings": {1: "repeated bytes values"},
        "Floats": {1: "repeated float values"},
    }
)
_Integers = message_class({"Integers": {1: "repeated int64 values"}})
_PackedIntegers = message_class({"Integers": {1: "bytes varints"}})
_LONG_LIST_BYTES = 400  # from here on, NumPy is quicker than protobuf


class MalformedRecord(UnplacedError):
    """A record's bytes are intact, and do not hold the features that they should."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, RESTORE)
        self.args = (reason,)


def payloads_of(features: Features) -> list[bytes]:
    """Each record as a serialised `tf.train.Example`."""
    entries = [_entries(name, features[name]) for name in sorted(features)]
    sizes = np.sum([entry.sizes for entry in entries], axis=0).tolist()
    columns = [column for entry in entries for column in (entry.prefixes, entry.values)]
    return list(map(b"".join, zip(map(_example_prefix, sizes), *columns, strict=True)))


def serialise(features: Features) -> Ragged:
    """As `payloads_of`, in one array of bytes."""
    payloads = payloads_of(features)
    return Ragged(np.frombuffer(b"".join(payloads), np.uint8), offsets_of(list(map(len, payloads))))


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
    data, offsets = pack(rows.values, rows.offsets)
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
    encoded = [count[:size] if size > 0 else bytes(-size) for size in runs.tolist()]
    return _Encoded(_INT64_LIST, memoryview(b"".join(encoded)), offsets_of(sizes)[firsts] + offsets_of(padding))


@functools.lru_cache(4)
def _encoded_count(length: int) -> tuple[bytes, Array]:
    """The varints of 0 to `length` - 1, and for each n the size of the first n."""
    data, sizes = pack(np.arange(length), np.arange(length + 1))
    return data.tobytes(), sizes


def _prefix(field: int, length: int) -> bytes:
    """The tag and the length that come before the `length` bytes of a length-delimited field."""
    return bytes([field << 3 | 2]) + varint(length)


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


class ValueList(NamedTuple):
    """One feature's values: an array of integers, or floats or bytes as protobuf holds them."""

    dtype: type  # np.int64, np.float32, or object for bytes
    values: Sequence[Any] | Array

    def as_array(self) -> Array:
        return np.asarray(list(self.values) if self.dtype is object else self.values, self.dtype)


def parse_lists(payload: bytes) -> dict[str, ValueList | None]:
    """Each feature's values, or None for a null, which is stored with no list. Raises `MalformedRecord`."""
    try:
        example = _Example.FromString(payload)
        lists = {entry.name.decode("utf-8", "replace"): _list_of(entry.feature) for entry in example.features.entries}
    except DecodeError as error:
        raise MalformedRecord(_NOT_AN_EXAMPLE) from error
    if example.HasField("feature_lists"):
        raise MalformedRecord(f"{_NOT_AN_EXAMPLE}, and may be a SequenceExample")
    if payload and not example.HasField("features"):
        raise MalformedRecord(_NOT_AN_EXAMPLE)
    return lists


def _list_of(feature: Any) -> ValueList | None:
    if feature.HasField("strings"):
        return ValueList(object, feature.strings.values)
    integers = feature.integers[:]
    if integers:
        return ValueList(np.int64, _integers(b"".join(integers)))
    if feature.HasField("floats"):
        return ValueList(np.float32, feature.floats.values)
    return None


def _integers(stored: bytes) -> Array:
    """The values of an `Int64List`. NumPy decodes token ids, since protobuf would make a Python int of each."""
    if len(stored) >= _LONG_LIST_BYTES:
        packed = _PackedIntegers.FromString(stored).varints
        is_one_field = len(stored) == 1 + len(varint(len(packed))) + len(packed)
        values = unpack_short(packed) if is_one_field else None
        if values is not None:
            return values
    return np.array(_Integers.FromString(stored).values, np.int64)


def parse_example(payload: bytes) -> dict[str, Array]:
    """Each feature as an array of int64, float32 or `bytes` objects. Raises `MalformedRecord`."""
    features = {}
    for name, stored in parse_lists(payload).items():
        if stored is None:
            raise MalformedRecord(f"feature {name!r} holds no list of integers, floats or bytes")
        features[name] = stored.as_array()
    return features
