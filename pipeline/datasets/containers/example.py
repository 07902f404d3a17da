"""Writes and reads `tf.train.Example` without TensorFlow, for whole arrays at once.

To pack, each value becomes its varint, filled up with zero bytes to one width, mostly by a look-up in a table. The
filling is then removed: only the varint of 0 has a zero byte of its own, and that is its first.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from pipeline.common.documents import Features, Positions, Rows
from pipeline.common.errors import DataError
from pipeline.common.protos import message_class
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers import framing

_MAX_SHORT = 2**28 - 1  # fits in four bytes
_LONG_BYTES = 10  # what any negative number takes
_MAX_SHORT_TABLE_BITS = 21
_MAX_LONG_TABLE_BITS = 18
_LEAST_IN_LONG_TABLE = -128  # below -100, the usual label for "no loss"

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


def varint(value: int) -> bytes:
    """The varint of one number that is not negative."""
    groups = bytearray()
    while value > 127:
        groups.append(value & 127 | 128)
        value >>= 7
    groups.append(value)
    return bytes(groups)


def pack(values: Array, offsets: Array) -> tuple[Array, Array]:
    """The varints of `values` end to end, and where each of `offsets` falls in those bytes."""
    highest = int(values.max(initial=0))
    lowest = int(values.min(initial=0)) if values.dtype.kind == "i" else 0
    if highest > np.iinfo(np.int64).max:
        raise ValueError(f"the feature value {highest} does not fit in an int64")
    if lowest < 0 or highest > _MAX_SHORT:
        return _pack_long(values, offsets, lowest, highest)
    if highest < 128:
        return values.astype(np.uint8, copy=False), offsets
    return _pack_short(values, offsets, highest)


def _pack_short(values: Array, offsets: Array, highest: int) -> tuple[Array, Array]:
    """Packs values of up to four bytes, as token ids are."""
    bits = max(14, highest.bit_length())
    is_in_table = bits <= _MAX_SHORT_TABLE_BITS
    words = _short_table(bits).take(values, mode="wrap") if is_in_table else _short_words(values, "<u4")
    used = np.flatnonzero((words | 1).view(np.uint8) != 0)
    return words.view(np.uint8).take(used, mode="wrap"), np.searchsorted(used, offsets * words.itemsize)


def _short_words(values: Array, dtype: str) -> Array:
    """Each value's varint, filled up to the width of `dtype`."""
    values = values.astype(np.uint32)
    words = values & 127
    for group in (1, 2, 3):
        continues = (values >> 7 * group > 0).astype(np.uint32)
        words |= (values >> 7 * group & 127) << 8 * group | continues << 8 * group - 1
    return words.astype(dtype)


@functools.cache
def _short_table(bits: int) -> Array:
    return _short_words(np.arange(1 << bits), "<u2" if bits <= 14 else "<u4")


def _pack_long(values: Array, offsets: Array, lowest: int, highest: int) -> tuple[Array, Array]:
    """Packs any int64 values."""
    if lowest >= _LEAST_IN_LONG_TABLE and highest.bit_length() <= _MAX_LONG_TABLE_BITS:
        rows = _long_table(highest.bit_length()).take(values, axis=0)
    else:
        rows = _long_rows(values)
    is_used = rows != 0
    is_used[:, 0] = True
    used = np.flatnonzero(is_used)
    return rows.take(used, mode="wrap"), np.searchsorted(used, offsets * _LONG_BYTES)


def _long_rows(values: Array) -> Array:
    """Each value's varint as a row of ten bytes."""
    rest = values.astype(np.int64).view(np.uint64)
    rows = np.empty((len(rest), _LONG_BYTES), np.uint8)
    for group in range(_LONG_BYTES):
        rows[:, group] = rest.astype(np.uint8) & 127 | (rest > 127).view(np.uint8) << 7
        rest >>= 7
    return rows


@functools.cache
def _long_table(bits: int) -> Array:
    """The negative numbers are last, where a negative index finds them."""
    return _long_rows(np.concatenate([np.arange(1 << bits), np.arange(_LEAST_IN_LONG_TABLE, 0)]))


def unpack_short(data: bytes) -> Array | None:
    """The values of varints that lie end to end, or None if one is cut off or has more than four bytes."""
    if data.isascii():
        return np.frombuffer(data, np.uint8).astype(np.int64)
    if data[-1] > 127:
        return None
    # A varint starts after each byte below 128. The zero in front makes that true of the first one too.
    padded = b"".join((b"\0", data, b"\0\0\0"))
    starts = (np.frombuffer(padded, np.uint8, len(data)) < 128).nonzero()[0]
    words = np.ndarray(len(data), "<u4", padded, offset=1, strides=1).take(starts, mode="wrap")
    last_bytes = ~words & 0x80808080
    if np.count_nonzero(last_bytes) < len(words):
        return None
    # Each word is cut after its varint's last byte. Its groups of 7 bits are then joined in pairs, and the pairs too.
    words &= (last_bytes ^ (last_bytes - 1)) & 0x7F7F7F7F
    words -= (words & 0x7F007F00) >> 1
    words -= (words >> 16) * (2**16 - 2**14)
    return words.astype(np.int64)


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
    parts = [count[:size] if size > 0 else bytes(-size) for size in runs.tolist()]
    return _Encoded(_INT64_LIST, memoryview(b"".join(parts)), offsets_of(sizes)[firsts] + offsets_of(padding))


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
    """Each feature's values, or None for one with no list, which is how a null is stored. Raises `ValueError`."""
    try:
        example = _Example.FromString(payload)
        lists = {entry.name.decode("utf-8", "replace"): _list_of(entry.feature) for entry in example.features.entries}
    except DecodeError as error:
        raise ValueError(_NOT_AN_EXAMPLE) from error
    if example.HasField("feature_lists"):
        raise ValueError(f"{_NOT_AN_EXAMPLE}, and may be a SequenceExample")
    if payload and not example.HasField("features"):
        raise ValueError(_NOT_AN_EXAMPLE)
    return lists


def _list_of(feature: Any) -> ValueList | None:
    if feature.HasField("strings"):
        return ValueList(object, feature.strings.values)
    if integers := feature.integers[:]:
        return ValueList(np.int64, _integers(b"".join(integers)))
    if feature.HasField("floats"):
        return ValueList(np.float32, feature.floats.values)
    return None


def _integers(stored: bytes) -> Array:
    """The values of an `Int64List`. NumPy decodes token ids, since protobuf would make a Python int of each."""
    if len(stored) >= _LONG_LIST_BYTES:
        packed = _PackedIntegers.FromString(stored).varints
        is_one_field = len(stored) == 1 + len(varint(len(packed))) + len(packed)
        if is_one_field and (values := unpack_short(packed)) is not None:
            return values
    return np.array(_Integers.FromString(stored).values, np.int64)


def parse_example(payload: bytes) -> dict[str, Array]:
    """Each feature as an array of int64, float32 or `bytes` objects. Raises `ValueError` with the reason."""
    features = {}
    for name, stored in parse_lists(payload).items():
        if stored is None:
            raise ValueError(f"feature {name!r} holds no list of integers, floats or bytes")
        features[name] = stored.as_array()
    return features
