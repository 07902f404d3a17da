"""The protocol that a container implements: how shards are named, and how features become their bytes."""

from typing import Protocol

from pipeline.batches.features import Features
from pipeline.batches.ragged import Ragged
from pipeline.config import Config


class Writable(Protocol):
    """An open binary file, of which only `write` may be used."""

    def write(self, data: bytes | memoryview, /) -> object: ...


class ShardWriter(Protocol):
    """Writes one shard and its index. It compresses where the settings ask for that, and closes no file."""

    def write(self, block: Ragged) -> None:
        """Appends the records of one result of `Container.serialise`."""

    def finish(self) -> None:
        """Writes whatever is still held back. Called once, after the last block."""


class Container(Protocol):
    """A file format for shards, set up for one dataset. All paths are relative to the dataset's folder."""

    def __init__(self, config: Config) -> None: ...

    @staticmethod
    def shard_globs(name: str) -> list[str]:
        """The patterns by which trainers look for the shards of the dataset called `name`."""

    def split_glob(self, split: str) -> str:
        """The pattern that finds exactly the shards of one split."""

    def shard_path(self, split: str, index: int, shards: int, records: int) -> str:
        """The path of shard number `index` of a split's `shards`, which holds `records` records."""

    def index_path(self, shard_path: str) -> str | None:
        """The path of a shard's index, or None if it gets none."""

    def serialise(self, features: Features) -> Ragged:
        """A block of records as bytes, one sequence a record. It is pure, so several threads may call it at once."""

    def shard_writer(self, shard: Writable, index: Writable | None) -> ShardWriter:
        """A writer into these open files. `index` is given exactly when `index_path` gives a path."""
