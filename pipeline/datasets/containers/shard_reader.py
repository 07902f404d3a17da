"""What a container's reader implements. It serves the loaders, `verify`, `show` and `report`."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, ClassVar, NamedTuple

from pipeline import storage
from pipeline.common.documents import Feature, aligned_with, dtype_of
from pipeline.common.errors import DataError
from pipeline.common.ragged import Array, Ragged
from pipeline.datasets.containers.example import MalformedRecord, parse_example
from pipeline.datasets.manifest import RESTORE, Dataset, Shard

_BATCH_RECORDS = 256

Record = dict[str, Array]  # by feature: an array of its `Feature.dtype`
Columns = dict[str, Ragged]  # a batch of records, by feature


class StoredRecord(NamedTuple):
    """One record's features, in the manifest's order, and where they are."""

    shard: Shard
    number: int  # in the shard
    offset: int | None  # in a gzip shard, among the uncompressed bytes; None where the container does not tell
    features: Record


class ShardReader(ABC):
    """Reads one shard, and raises `DataError` for damage. It can be forked, and shared by threads.

    A subclass needs only `batches`. It may override the other ways of reading to make them quicker.
    """

    checks: ClassVar[str] = "each file's SHA-256, and every count, shape and id"  # for the summary of `verify`

    def __init__(self, dataset: Dataset, shard: Shard) -> None:
        self.dataset = dataset
        self.shard = shard
        self.path = dataset.path(shard.path)

    @abstractmethod
    def batches(self, start: int, stop: int) -> Iterator[Columns]:
        """The records from `start` up to `stop`, in batches of any size. It may raise `MalformedRecord`."""

    def read_range(self, start: int, stop: int) -> Iterator[StoredRecord]:
        """The records from `start` up to `stop`, each checked against the manifest's features."""
        self.require_intact()
        number = start
        try:
            for batch in self.batches(start, stop):
                for row in range(len(next(iter(batch.values())))):
                    yield self._stored(number, None, {name: column[row] for name, column in batch.items()})
                    number += 1
        except MalformedRecord as error:
            raise error.at(self.location(number, None)) from error
        if number < stop:
            raise self.damaged(number, None, "the file ends before this record")

    def prepare(self) -> None:
        """Does the work that `read` needs done once, such as finding the records' offsets."""
        self.require_intact()

    def read(self, number: int) -> StoredRecord:
        """Any one record, after `prepare`."""
        [record] = self.read_range(number, number + 1)
        return record

    def scan(self, file: IO[bytes]) -> Iterator[StoredRecord | DataError]:
        """Every record in the shard, or the error in its place. It raises where damage hides the rest.

        `file` is the shard, open at its start, which `verify` hashes as it is read. It cannot seek, and need not be
        read at all.
        """
        return self.read_range(0, self.shard.records)

    def check_index(self, shard_is_valid: bool) -> None:
        """After `scan`, checks an index that the scan did not need."""

    def require_intact(self) -> storage.FileInfo:
        """Raises `DataError` unless the shard is there, with the manifest's size."""
        found = storage.stat(self.path)
        if found is None:
            raise DataError(f"{self.path} is missing", RESTORE)
        if found.size != self.shard.bytes:
            raise DataError(
                f"{self.path} has {found.size:,} bytes, and the manifest says {self.shard.bytes:,}", RESTORE
            )
        return found

    def location(self, number: int, offset: int | None) -> str:
        """Where a record is, for a message."""
        return record_location(self.path, number, offset, self.dataset.manifest.compression != "none")

    def damaged(self, number: int, offset: int | None, reason: str) -> DataError:
        """The error for a record that cannot be read."""
        return DataError(f"{self.location(number, offset)}: {reason}", RESTORE)

    def _stored(self, number: int, offset: int | None, features: Record) -> StoredRecord:
        declared = self.dataset.manifest.features
        _check_shapes(features, declared)
        return StoredRecord(self.shard, number, offset, {name: features[name] for name in declared})


class Payload(NamedTuple):
    """One record's bytes, and where they are."""

    number: int
    offset: int | None
    data: bytes


class RecordBytesReader(ShardReader):
    """Reads a shard that stores each record as a byte string, so that damage can be told record by record."""

    @abstractmethod
    def payload(self, number: int) -> Payload:
        """As `read`, without parsing."""

    @abstractmethod
    def payloads(self, start: int, stop: int) -> Iterator[Payload]:
        """As `read_range`, without parsing."""

    @abstractmethod
    def scan_payloads(self, file: IO[bytes]) -> Iterator[Payload | DataError]:
        """As `scan`, without parsing."""

    def parse(self, data: bytes) -> Record:
        """A record's features. Raises `MalformedRecord`."""
        return parse_example(data)

    def batches(self, start: int, stop: int) -> Iterator[Columns]:
        records = (stored.features for stored in self.read_range(start, stop))
        while batch := list(itertools.islice(records, _BATCH_RECORDS)):
            yield stacked(batch)

    def read_range(self, start: int, stop: int) -> Iterator[StoredRecord]:
        return map(self._parsed, self.payloads(start, stop))

    def read(self, number: int) -> StoredRecord:
        return self._parsed(self.payload(number))

    def scan(self, file: IO[bytes]) -> Iterator[StoredRecord | DataError]:
        for found in self.scan_payloads(file):
            try:
                yield found if isinstance(found, DataError) else self._parsed(found)
            except DataError as error:
                yield error

    def _parsed(self, payload: Payload) -> StoredRecord:
        try:
            return self._stored(payload.number, payload.offset, self.parse(payload.data))
        except MalformedRecord as error:
            raise error.at(self.location(payload.number, payload.offset)) from error


def stacked(records: Sequence[Record]) -> Columns:
    """Joins one or more records, which have the same features, into a batch."""
    return {name: Ragged.of([record[name] for record in records], values.dtype) for name, values in records[0].items()}


def record_location(path: str, number: int, offset: int | None, is_compressed: bool) -> str:
    """Where a record is in a shard or a bare file, for a message."""
    unit = "uncompressed byte" if is_compressed else "byte"
    return f"{path}, record {number}" + ("" if offset is None else f", {unit} {offset}")


def _check_shapes(features: Record, declared: Mapping[str, Feature]) -> None:
    """Raises `MalformedRecord` if the features differ from the manifest's in name, type or length."""
    if features.keys() != declared.keys():
        raise MalformedRecord(f"the record's features are {sorted(features)}, and the manifest says {sorted(declared)}")
    for name, feature in declared.items():
        length = len(features[name])
        dtype = dtype_of(features[name])
        if dtype != feature.dtype:
            raise MalformedRecord(f"feature {name} is {dtype}, and the manifest says {feature.dtype}")
        if feature.length is not None and length != feature.length:
            raise MalformedRecord(f"feature {name} has {length} values, and the manifest says {feature.length}")
        if feature.max_length is not None and length > feature.max_length:
            raise MalformedRecord(f"feature {name} has {length} values, and the manifest allows {feature.max_length}")
        tokens = aligned_with(name, declared)
        if tokens and length != len(features[tokens]):
            raise MalformedRecord(f"features {tokens} and {name} differ in length")
