"""What each container's reader implements, and the errors that all of them give."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import IO, ClassVar, NamedTuple

from pipeline import storage
from pipeline.batches.ragged import Array
from pipeline.errors import DataError
from pipeline.manifest import Dataset, Shard

RESTORE = "Restore what is damaged from a copy, or make the dataset again with --overwrite."


class StoredRecord(NamedTuple):
    """One record's serialised features, and where they are."""

    shard: Shard
    number: int  # in the shard
    offset: int | None  # in a gzip shard, among the uncompressed bytes; None where the container does not tell
    payload: bytes


class ShardReader(ABC):
    """Reads one shard, and raises `DataError` for damage. It can be forked, and shared by threads."""

    checks: ClassVar[str]  # what `verify` has checked, for its summary

    def __init__(self, dataset: Dataset, shard: Shard) -> None:
        self.dataset = dataset
        self.shard = shard
        self.path = dataset.path(shard.path)

    @abstractmethod
    def prepare(self) -> None:
        """Does the work that `read` needs done once, such as finding the records' offsets."""

    @abstractmethod
    def read(self, number: int) -> StoredRecord:
        """Any one record, after `prepare`."""

    @abstractmethod
    def read_range(self, start: int, stop: int) -> Iterator[StoredRecord]:
        """The records from `start` up to `stop`, in order."""

    @abstractmethod
    def scan(self, file: IO[bytes]) -> Iterator[StoredRecord | DataError]:
        """Every record in the shard, or the error in its place. It raises only where damage hides the rest.

        `file` is the shard, open at its start. It cannot seek, and need not be read to its end.
        """

    def check_index(self, shard_is_valid: bool) -> None:  # noqa: B027
        """After `scan`, checks an index that the scan did not need."""

    @abstractmethod
    def parse(self, payload: bytes) -> dict[str, Array]:
        """A record's features, as arrays of int64, float32 or `bytes`. Raises `ValueError` with the reason."""

    def location(self, number: int, offset: int | None) -> str:
        """Where a record is, for a message."""
        unit = "uncompressed byte" if self.dataset.manifest.compression == "gzip" else "byte"
        return f"{self.path}, record {number}" + ("" if offset is None else f", {unit} {offset}")

    def damaged(self, number: int, offset: int | None, reason: str) -> DataError:
        """The error for a record that cannot be read."""
        return DataError(f"{self.location(number, offset)}: {reason}", RESTORE)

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
