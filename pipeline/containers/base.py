"""What a container implements: how shards are named, how features become their bytes, and how they are read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Protocol

from pipeline.batches.features import Features
from pipeline.batches.ragged import Ragged
from pipeline.containers.shard_reader import ShardReader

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

    @classmethod  # noqa: B027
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
