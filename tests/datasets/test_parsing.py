"""Our reader of `tf.train.Example` against TensorFlow's own class."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError

from pipeline.datasets.containers.example import MalformedRecord, parse_example
from pipeline.datasets.containers.varints import varint

EDGES = [0, 1, *(2**bits + step for bits in (7, 14, 21, 28, 35) for step in (-1, 0)), 2**63 - 1, -100]


def field(number, data):
    return bytes([number << 3 | 2]) + varint(len(data)) + data


def example_with(feature):
    return field(1, field(1, field(1, b"ids") + field(2, feature)))


def read_by_tensorflow(payload):
    return list(tf.train.Example.FromString(payload).features.feature["ids"].int64_list.value)


@pytest.mark.parametrize("count", range(1, len(EDGES) + 1))
@pytest.mark.parametrize("length", [0, 3, 399, 2049])
def test_integers_of_every_width(count, length):
    values = np.random.default_rng([count, length]).choice(EDGES[:count], length).tolist()
    feature = tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    ids = parse_example(example_with(feature.SerializeToString()))["ids"]
    assert ids.tolist() == values
    assert ids.dtype == np.int64 and ids.flags.writeable


RUN = b"".join(map(varint, range(0, 90_000, 150)))
OTHER_ENCODINGS = {
    "two packed runs": field(3, field(1, RUN) + field(1, RUN[1:])),
    "two lists": field(3, field(1, RUN)) + field(3, field(1, RUN[1:])),
    "unpacked": field(3, b"".join(b"\x08" + varint(value) for value in range(500))),
    "unpacked before packed": field(3, b"\x08\x07" + field(1, RUN)),
    "an unknown field": field(3, field(1, RUN) + field(9, b"other")),
    "a varint longer than it need be": field(3, field(1, RUN + b"\x81\x80\x00")),
}


@pytest.mark.parametrize("name", OTHER_ENCODINGS)
def test_other_valid_encodings_of_a_list(name):
    payload = example_with(OTHER_ENCODINGS[name])
    assert parse_example(payload)["ids"].tolist() == read_by_tensorflow(payload)


def test_a_varint_that_is_cut_off_is_refused():
    payload = example_with(field(3, field(1, RUN[:-1])))
    with pytest.raises(DecodeError):
        read_by_tensorflow(payload)
    with pytest.raises(MalformedRecord, match=r"not a tf\.train\.Example"):
        parse_example(payload)
