"""Our bytes against TensorFlow's writer, reader and `tf.train.Example`."""

import numpy as np
import pytest
import tensorflow as tf

from pipeline.batches.features import Positions
from pipeline.batches.ragged import Ragged
from pipeline.containers.tfrecord.example import serialise
from tests.support import read_with_tensorflow

EDGES = [0, 1, 127, 128, 2**14 - 1, 2**14, 2**16 - 1, 2**16, 2**21 - 1, 2**21, 2**28 - 1]


def written_by_tensorflow(path, records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            features = {
                name: tf.train.Feature(float_list=tf.train.FloatList(value=values))
                if values.dtype.kind == "f"
                else tf.train.Feature(int64_list=tf.train.Int64List(value=values))
                for name, values in record.items()
            }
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


@pytest.mark.parametrize("value", [-1, 2**28])
def test_a_value_that_the_table_cannot_spell_is_refused(value):
    with pytest.raises(ValueError, match="feature values"):
        serialise({"text": np.array([[value]])})
