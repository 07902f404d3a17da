"""What a container inherits: the plain form of a batch, the form for --shuffle_records, and reading by batches."""

import numpy as np
import pytest

import pipeline
from pipeline.common.documents import Positions
from pipeline.common.ragged import Ragged
from pipeline.datasets.containers import reader_of
from pipeline.datasets.containers.base import Container, columns_of
from pipeline.datasets.containers.example import MalformedRecord
from pipeline.datasets.containers.shard_reader import ShardReader
from pipeline.datasets.manifest import find_dataset
from tests.datasets.kinds import plain
from tests.support import ROOT, Made

FEATURES = {
    "text": np.array([[5, 6, 7, 0], [8, 9, 10, 11]], np.uint16),
    "positions": Positions(Ragged.of([np.array([2, 1]), np.array([4])], np.int64), 4),
    "scores": Ragged.of([np.array([0.5]), np.array([])], np.float64),
    "notes": Ragged.of([np.array([], object), np.array([b"a\0", b""], object)], object),
}
RECORDS = [
    {"notes": [], "positions": [0, 1, 0, 0], "scores": [0.5], "text": [5, 6, 7, 0]},
    {"notes": [b"a\0", b""], "positions": [0, 1, 2, 3], "scores": [], "text": [8, 9, 10, 11]},
]


class Rows(Container):
    def encode(self, features):
        columns = columns_of(features)
        return [{name: column[row] for name, column in columns.items()} for row in range(len(columns["text"]))]

    def write_shard(self, blocks, shard, index, scratch):
        raise NotImplementedError


def test_a_container_without_bytes_for_a_record_gets_the_same_batch_after_a_shuffle():
    container = Rows(pipeline.Config(), vocab_size=12)
    shuffled = container.to_shuffled(FEATURES).take(np.array([1, 0]))
    for block in (container.encode(FEATURES), container.from_shuffled(shuffled)[::-1]):
        assert plain(block) == RECORDS and list(block[0]) == sorted(FEATURES)
        assert [values.dtype for values in block[0].values()] == [object, np.int64, np.float32, np.int64]


@pytest.mark.parametrize("kind", ["kept_text", "array_record", "megatron"])
def test_batches_are_all_that_a_reader_needs(kind):
    made = Made(ROOT / "tests/stored" / kind)
    dataset = find_dataset(str(made.folder))
    shard = dataset.manifest.splits["train"].shards[0]
    expected = plain(made.records())[: shard.records]

    class ByBatches(ShardReader):
        def batches(self, start, stop):
            return reader_of(dataset, shard).batches(start, stop)

    class Damaged(ShardReader):
        def batches(self, start, stop):
            yield from reader_of(dataset, shard).batches(start, 1)
            raise MalformedRecord("it is damaged")

    reader = ByBatches(dataset, shard)
    assert plain(stored.features for stored in reader.scan(None)) == expected
    assert plain([reader.read(shard.records - 1).features]) == expected[-1:]
    with pytest.raises(pipeline.DataError, match="record 1: it is damaged"):
        list(Damaged(dataset, shard).scan(None))
