"""Protobuf varints for whole arrays. By hand, because `tf.train.Example` is 16 times slower than this."""

import functools

import numpy as np

from pipeline.batches.ragged import Array

MAX_VALUE = 2**28 - 1  # four bytes


def varint(value: int) -> bytes:
    groups = bytearray()
    while value > 127:
        groups.append(value & 127 | 128)
        value >>= 7
    groups.append(value)
    return bytes(groups)


def _padded(values: Array, dtype: str) -> Array:
    """Each value's varint, filled up with zero bytes to the width of `dtype`."""
    values = values.astype(np.uint32)
    words = values & 127
    for group in (1, 2, 3):
        continues = (values >> 7 * group > 0).astype(np.uint32)
        words |= (values >> 7 * group & 127) << 8 * group | continues << 8 * group - 1
    return words.astype(dtype)


@functools.cache
def _table(bits: int) -> Array:
    return _padded(np.arange(1 << bits), "<u2" if bits <= 14 else "<u4")


def pack(values: Array, offsets: Array) -> tuple[Array, Array]:
    """The varints of `values` end to end, and where each of `offsets` falls in those bytes."""
    top = int(values.max(initial=0))
    if top > MAX_VALUE or (values.dtype.kind == "i" and values.min(initial=0) < 0):
        raise ValueError(f"feature values must be from 0 to {MAX_VALUE}")
    if top < 128:
        return values.astype(np.uint8, copy=False), offsets
    bits = max(14, top.bit_length())
    words = _table(bits).take(values, mode="wrap") if bits <= 21 else _padded(values, "<u4")
    # Only the varint of 0 has a zero byte of its own, and that is its first.
    used = np.flatnonzero((words | 1).view(np.uint8) != 0)
    return words.view(np.uint8).take(used, mode="wrap"), np.searchsorted(used, offsets * words.itemsize)
