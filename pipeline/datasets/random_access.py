"""Reads a dataset's records without TensorFlow: in order, or by number with `open_dataset`."""

import bisect
import itertools
import operator
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, SupportsIndex, overload

import numpy as np

from pipeline import storage
from pipeline.common.errors import PipelineError, SettingsError, plural, quote
from pipeline.datasets.containers import container_of, reader_of
from pipeline.datasets.containers.shard_reader import Record, ShardReader, StoredRecord
from pipeline.datasets.manifest import Dataset, Shard, Split, find_dataset

RECORD_INDEX = "record_index"

# Grain's threads all want the same shard at first, and one of them should prepare it. There is a lock for each process,
# because a lock in `Records` could not be pickled, and one that was held at a fork would stay locked in the child.
_scan_locks: dict[int, threading.Lock] = {}


def open_dataset(
    path: str | os.PathLike[str], split: str = "train", *, with_index: bool = False, requester_pays: bool = False
) -> Sequence[Record]:
    """A split as a picklable sequence of records, each a dictionary of NumPy arrays.

    `path` is a dataset's folder or manifest. It suits PyTorch's `DataLoader` and Grain. Raises `SettingsError`
    for shards that are compressed whole, and `DataError` on reading a damaged record. `with_index` adds
    `record_index`, the record's number for `trace --record`.
    """
    with storage.paying(requester_pays), explained():
        dataset = find_dataset(os.fspath(path))
    compression = dataset.manifest.compression
    if compression != "none" and not container_of(dataset).compresses_inside:
        raise SettingsError(
            f"{dataset.folder} is compressed with {compression}, so its records can only be read in order",
            "Use pipeline.tf_dataset, or make the dataset again with --compression none.",
        )
    if with_index:
        check_no_index(dataset)
    return Records(dataset, split, with_index, requester_pays)


class Records(Sequence[Record]):
    """The records of one split. Threads and forked processes can share it."""

    def __init__(self, dataset: Dataset, split: str, with_index: bool = False, requester_pays: bool = False) -> None:
        self._dataset = dataset
        self._with_index = with_index
        self._requester_pays = requester_pays
        self._split = split
        self._shards = split_of(dataset, split).shards
        self._firsts = [0, *itertools.accumulate(shard.records for shard in self._shards)]
        self._readers: dict[int, ShardReader] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}  # each process prepares its own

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
        with storage.paying(self._requester_pays), explained():
            features = self._reader(shard_index).read(number - self._firsts[shard_index]).features
        return features | {RECORD_INDEX: np.array(number, np.int64)} if self._with_index else features

    def _reader(self, shard_index: int) -> ShardReader:
        """A shard's reader, prepared on first use."""
        if shard_index not in self._readers:
            with _scan_locks.setdefault(os.getpid(), threading.Lock()):
                if shard_index not in self._readers:
                    reader = reader_of(self._dataset, self._shards[shard_index])
                    reader.prepare()
                    self._readers[shard_index] = reader
        return self._readers[shard_index]


class ShardRange(NamedTuple):
    """Some records of one shard, by their numbers in it."""

    shard: Shard
    start: int
    stop: int


@contextmanager
def explained() -> Iterator[None]:
    """Turns an `OSError` into an error for users."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise PipelineError(f"{where}{error.strerror or error}", "Check the path, and your access to it.") from error


def check_no_index(dataset: Dataset) -> None:
    """Refuses `with_index` where it would hide a kept field."""
    if RECORD_INDEX in dataset.manifest.features:
        raise SettingsError(
            f"with_index adds {RECORD_INDEX}, and the records in {dataset.folder} have a field of that name",
            "Leave with_index out, or make the dataset without that field.",
        )


def split_of(dataset: Dataset, name: str) -> Split:
    """The split of this name, which a user gave."""
    splits = dataset.manifest.splits
    if name not in splits:
        raise SettingsError(f"{dataset.folder} has no split {quote(str(name))}", f"It has: {', '.join(splits)}.")
    return splits[name]


def record_number(dataset: Dataset, split: str, given: int) -> int:
    """The number of the record that a user gave as --record. A negative one counts from the end."""
    total = split_of(dataset, split).records
    if not -total <= given < total:
        raise SettingsError(
            f"there is no record {given}: the {split} split has {plural(total, 'record')}",
            f"Give a --record from 0 to {total - 1}." if total else "Choose another --split.",
        )
    return given % total


def record_range(dataset: Dataset, split: str, given: int | slice) -> range:
    """The records that a user gave as --record N or START:STOP. Unlike a slice, it must lie within the split."""
    if isinstance(given, int):
        number = record_number(dataset, split, given)
        return range(number, number + 1)
    total = split_of(dataset, split).records
    ends = ["" if end is None else str(end) for end in (given.start, given.stop)]
    if any(abs(end or 0) > total for end in (given.start, given.stop)) or not range(total)[given]:
        raise SettingsError(
            f"{':'.join(ends)} is not a range of the {split} split's {plural(total, 'record')}",
            f"Give START:STOP within 0:{total}. STOP itself is left out." if total else "Choose another --split.",
        )
    return range(total)[given]


def ranges_of(split: Split, start: int, stop: int) -> Iterator[ShardRange]:
    """Where the split's records from `start` up to `stop` are."""
    for shard in split.shards:
        if max(start, 0) < min(stop, shard.records):
            yield ShardRange(shard, max(start, 0), min(stop, shard.records))
        start -= shard.records
        stop -= shard.records


def read_range(dataset: Dataset, shard_range: ShardRange) -> Iterator[StoredRecord]:
    """Reads the records of a range in order, and checks whatever checksums they have."""
    return reader_of(dataset, shard_range.shard).read_range(shard_range.start, shard_range.stop)
