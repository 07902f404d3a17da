"""What a container implements: how shards are named, how features become their bytes, and how they are read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from pipeline import storage
from pipeline.common.documents import Features
from pipeline.common.errors import DataError
from pipeline.common.ragged import Array, Ragged
from pipeline.datasets.manifest import Dataset, Shard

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

    def check_index(self, shard_is_valid: bool) -> None:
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


if TYPE_CHECKING:
    from pipeline.config import Config


class Writable(Protocol):
    """An open binary file, of which only `write` may be used."""

    def write(self, data: bytes | memoryview, /) -> object: ...


class Container(ABC):
    """A file format for shards, set up for one dataset. All paths are relative to the dataset's folder."""

    extension: ClassVar[str]
    reader: ClassVar[type[ShardReader]]
    framing_bytes: ClassVar[int]  # about what it adds to each record
    least_shard_bytes: ClassVar[int] = 0
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions may decide a shard's bytes

    def __init__(self, config: "Config", vocab_size: int) -> None:
        self.config = config
        self.vocab_size = vocab_size

    @property
    def bytes_per_id(self) -> float:
        """About what one token id takes, for estimates. A varint takes a little over two bytes."""
        return 2.2

    @classmethod
    def check_installed(cls) -> None:
        """Raises `SettingsError` if a library that it needs is missing."""

    @classmethod
    def shard_globs(cls, name: str) -> list[str]:
        """The patterns by which trainers look for the shards of the dataset called `name`."""
        return [f"{name}_*.{cls.extension}", f"validation/{name}_*.{cls.extension}"]

    def split_glob(self, split: str) -> str:
        """The pattern that finds exactly the shards of one split."""
        return self._path(split, "*")

    def shard_path(self, split: str, index: int, shards: int, records: int) -> str:
        """The path of shard number `index` of a split's `shards`, which holds `records` records."""
        if self.config.trainer == "tfds":
            return self._path(split, f"{index:05}-of-{shards:05}")
        width = max(5, len(str(shards - 1)))  # equal widths keep sorted names in order
        return self._path(split, f"{index:0{width}}_{records}")  # gpt-neo takes the last number for the record count

    def _path(self, split: str, numbers: str) -> str:
        name = self.config.name
        if self.config.trainer == "tfds":
            return f"{name}-{split}.{self.config.output_format}-{numbers}"
        folder = "" if split == "train" else f"{split}/"
        suffix = ".gz" if self.config.compression == "gzip" else ""
        return f"{folder}{name}_{numbers}.{self.extension}{suffix}"

    def index_path(self, shard_path: str) -> str | None:
        """The path of a shard's index, or None if it gets none."""
        return None

    @abstractmethod
    def serialise(self, features: Features) -> Ragged:
        """A block of records as bytes, one sequence a record. It is pure, so several threads may call it at once."""

    @abstractmethod
    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        """Writes results of `serialise` into these open files, and closes neither.

        `index` is given exactly when `index_path` gives a path. `scratch` is a local folder for temporary files.
        """
