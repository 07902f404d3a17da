"""Protobuf's varints, for whole arrays at once.

Packing takes time in proportion to the number of values:

1. Each value becomes its varint, filled up with zero bytes to one width, mostly by a look-up in a table.
2. The filling is removed. It can be told apart, because only the varint of 0 has a zero byte, and that is its first.
"""

import functools

import numpy as np

from pipeline.common.ragged import Array

_MAX_SHORT = 2**28 - 1  # fits in four bytes
_LONG_BYTES = 10  # what any negative number takes
_MAX_SHORT_TABLE_BITS = 21
_MAX_LONG_TABLE_BITS = 18
_LEAST_IN_LONG_TABLE = -128  # below -100, the usual label for "no loss"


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
