"""`open_dataset`: any record by its number, without TensorFlow."""

import bisect
import itertools
import operator
import os
import threading
from collections.abc import Sequence
from typing import Any, SupportsIndex, overload

from pipeline.batches.ragged import Array
from pipeline.containers import shard_reader
from pipeline.containers.shard_reader import ShardReader
from pipeline.errors import SettingsError
from pipeline.loading import shards
from pipeline.manifest import Dataset, find_dataset

Record = dict[str, Array]

# Grain's threads all want the same shard at first, and one scan will do. A lock in the object could not be
# pickled, and one that was held at a fork would never be let go in the child: hence one for each process.
_scan_locks: dict[int, threading.Lock] = {}


def open_dataset(path: str | os.PathLike[str], split: str = "train") -> Sequence[Record]:
    """A split as a picklable sequence of records, each a dictionary of NumPy arrays.

    `path` is a dataset's folder or manifest. It suits PyTorch's `DataLoader` and Grain. Raises `SettingsError`
    for a gzip dataset, and `DataError` on reading a damaged record.
    """
    with shards.explained():
        dataset = find_dataset(os.fspath(path))
    if dataset.manifest.compression != "none":
        raise SettingsError(
            f"{dataset.folder} is compressed with gzip, so its records can only be read in order",
            "Use pipeline.tf_dataset, or make the dataset again with --compression none.",
        )
    return Records(dataset, split)


class Records(Sequence[Record]):
    """The records of one split. Threads and forked processes can share it."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        # Users' pickles hold these attributes by name.
        self._dataset = dataset
        self._split = split
        self._shards = shards.split_of(dataset, split).shards
        self._firsts = [0, *itertools.accumulate(shard.records for shard in self._shards)]
        self._readers: dict[int, ShardReader] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}  # so that the readers' classes are no part of a stored format

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _readers={})  # which the first release's pickles lack

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds no address, nor a path that may change.
        fingerprint = self._dataset.manifest.fingerprint
        return f"<{len(self)} {self._split} records of {self._dataset.manifest.name} {fingerprint}>"

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, index: SupportsIndex) -> Record: ...

    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no record {number}: the {self._split} split has {len(self):,}")
        number %= len(self)
        shard_index = bisect.bisect_right(self._firsts, number) - 1
        with shards.explained():
            reader = self._reader(shard_index)
            return shards.parsed_by(reader, reader.read(number - self._firsts[shard_index]))

    def _reader(self, shard_index: int) -> ShardReader:
        """A shard's reader, prepared on first use."""
        if shard_index not in self._readers:
            with _scan_locks.setdefault(os.getpid(), threading.Lock()):
                if shard_index not in self._readers:
                    reader = shard_reader(self._dataset, self._shards[shard_index])
                    reader.prepare()
                    self._readers[shard_index] = reader
        return self._readers[shard_index]
