"""Reads a `tf.train.Example` without TensorFlow."""

import numpy as np
from google.protobuf.message import DecodeError

from pipeline.batches.ragged import Array
from pipeline.protos import message_class

_Example = message_class(
    {
        "Example": {1: "Features features"},
        "Features": {1: "repeated Entry entries"},  # a map, as it is on the wire
        "Entry": {1: "bytes name", 2: "Feature feature"},
        "Feature": {1: "Strings strings", 2: "Floats floats", 3: "Integers integers"},
        "Strings": {1: "repeated bytes values"},
        "Floats": {1: "repeated float values"},
        "Integers": {1: "repeated int64 values"},
    }
)


def parse_example(payload: bytes) -> dict[str, Array]:
    """Each feature as an array of int64, float32 or `bytes` objects. Raises `ValueError` with the reason."""
    try:
        entries = _Example.FromString(payload).features.entries
    except DecodeError as error:
        raise ValueError("the record is not a tf.train.Example") from error
    features = {}
    for entry in entries:
        name = entry.name.decode("utf-8", "replace")
        feature = entry.feature
        if feature.HasField("integers"):
            features[name] = np.array(feature.integers.values, np.int64)
        elif feature.HasField("floats"):
            features[name] = np.array(feature.floats.values, np.float32)
        elif feature.HasField("strings"):
            features[name] = np.array(list(feature.strings.values), object)
        else:
            raise ValueError(f"feature {name!r} holds no list of integers, floats or bytes")
    return features
