"""Our bytes against TensorFlow's writer, reader and `tf.train.Example`."""

import numpy as np
import pytest
import tensorflow as tf

from pipeline.common.documents import Positions
from pipeline.common.ragged import Ragged
from pipeline.datasets.containers.example import payloads_of
from pipeline.datasets.containers.framing import framed
from tests.support import read_with_tensorflow

EDGES = [0, 1, 127, 128, 2**14 - 1, 2**14, 2**16 - 1, 2**16, 2**21 - 1, 2**21, 2**28 - 1]


def serialise(features):
    return framed(payloads_of(features))


def tensorflow_feature(values):
    if values.dtype.kind == "f":
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    if values.dtype.kind == "O":
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values.tolist()))


def written_by_tensorflow(path, records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            features = {name: tensorflow_feature(values) for name, values in record.items()}
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString(deterministic=True))
    return path.read_bytes()


@pytest.mark.parametrize("top", EDGES)
@pytest.mark.parametrize("seed", range(3))
def test_bytes_equal_tensorflows_at_every_varint_width(tmp_path, top, seed):
    rng = np.random.default_rng([top, seed])
    pool = np.array([*(edge for edge in EDGES if edge <= top), *rng.integers(0, top + 1, 20)])
    dtype = np.uint16 if top < 2**16 and seed else np.uint32
    # Lengths around those at which a field's own length prefix grows.
    lengths = [0, 1, *rng.integers(100, 140, 4), *rng.integers(16_300, 16_400, 1)]
    ragged = [rng.choice(pool, length).astype(dtype) for length in lengths]
    fixed, floats = rng.choice(pool, (len(lengths), 7)).astype(dtype), rng.random((len(lengths), 3), np.float32)
    ours = serialise({"text": Ragged.of(ragged, dtype), "fixed": fixed, "weights": floats})
    records = [{"text": ragged[n], "fixed": fixed[n], "weights": floats[n]} for n in range(len(lengths))]
    assert ours.values.tobytes() == written_by_tensorflow(tmp_path / "theirs", records)
    assert ours[2].tobytes() == written_by_tensorflow(tmp_path / "one", records[2:3])
    (tmp_path / "ours").write_bytes(ours.values.tobytes())
    assert [record["text"] for record in read_with_tensorflow(tmp_path / "ours")] == [ids.tolist() for ids in ragged]


@pytest.mark.parametrize("length", [1, 127, 128, 129, 2**14 + 9])
def test_positions_equal_the_rows_that_they_stand_for(tmp_path, length):
    rng = np.random.default_rng(length)
    cuts = (np.unique(rng.integers(1, length + 1, count)) for count in (1, 2, 5, 200))
    segments = [np.array([length]), np.array([1]), *(np.diff(ends, prepend=0) for ends in cuts)]
    rows = [np.concatenate([*map(np.arange, own), np.zeros(length - own.sum(), int)]) for own in segments]
    ours = serialise({"positions": Positions(Ragged.of(segments, np.int64), length)})
    assert ours.values.tobytes() == written_by_tensorflow(tmp_path / "theirs", [{"positions": row} for row in rows])


POOLS = {
    "labels": np.array([-100, 0, 1, 8], np.int8),
    "ids among labels": np.array([-128, -100, -1, 0, 127, 128, 50256, 2**18 - 1], np.int32),
    "only negative": np.array([-100, -1], np.int16),
    "just below the table": np.array([-129, 0, 5]),
    "just above the table": np.array([-1, 0, 2**18]),
    "five bytes": np.array([0, 2**28, 2**32 - 1], np.uint32),
    "unsigned": np.array([0, 2**63 - 1], np.uint64),
    "every width": np.array([-(2**63), 2**63 - 1, *(2**bits - less for bits in range(0, 63, 7) for less in (0, 1))]),
    "floats": np.array([0.0, -0.0, -1.5, 0.1, np.inf, np.nan]),
    "bytes": np.array([b"", b"\0", b"ends in zero\0", "日本語".encode(), b"\xff" * 200, b"x" * 17_000], object),
}


@pytest.mark.parametrize("kind", POOLS)
def test_bytes_equal_tensorflows_for_every_kind_of_value(tmp_path, kind):
    rng = np.random.default_rng(0)
    pool = POOLS[kind]
    ragged = [pool[:0], pool, rng.choice(pool, 1), pool[:0], rng.choice(pool, 130)]
    fixed = rng.choice(pool, (len(ragged), 3))
    ours = serialise({"ragged": Ragged.of(ragged, pool.dtype), "fixed": fixed})
    records = [{"ragged": ragged[n], "fixed": fixed[n]} for n in range(len(ragged))]
    assert ours.values.tobytes() == written_by_tensorflow(tmp_path / "theirs", records)


def test_a_value_beyond_int64_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        serialise({"text": np.array([[2**63]], np.uint64)})
