"""Reads a `tf.train.Example` without TensorFlow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from pipeline.batches.ragged import Array
from pipeline.containers.tfrecord import varints
from pipeline.protos import message_class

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
        is_one_field = len(stored) == 1 + len(varints.varint(len(packed))) + len(packed)
        if is_one_field and (values := varints.unpack_short(packed)) is not None:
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
