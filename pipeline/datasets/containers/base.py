"""What a container implements: what it can hold, and how batches of features become a shard."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from pipeline.common.documents import Feature, Features, Positions, Rows
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers import example
from pipeline.datasets.containers.shard_reader import Columns, ShardReader, stacked
from pipeline.datasets.manifest import TOKENS_FORMAT_VERSION

if TYPE_CHECKING:
    from pipeline.config import Config

_RECORDS_PER_SHARD = 100_000

Block = TypeVar("Block", bound=Sized)  # a batch in a container's own form; its length is its number of records


class Writable(Protocol):
    """An open binary file, of which only `write` may be used."""

    def write(self, data: bytes | memoryview, /) -> object: ...


class Container(ABC, Generic[Block]):
    """A file format for shards, set up for one dataset. All paths are relative to the dataset's folder."""

    name: ClassVar[str]  # the value of --output_format
    extension: ClassVar[str]
    other_extensions: ClassVar[tuple[str, ...]] = ()  # of other files that are named like its shards
    reader: ClassVar[type[ShardReader]]
    format_version: ClassVar[int] = TOKENS_FORMAT_VERSION  # of the manifest, which tells older releases to upgrade
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions may decide a shard's bytes

    # Why it refuses --compression and --write_index, or None if `write_shard` acts on the flag.
    why_no_compression: ClassVar[str | None] = "it has no compressed form"
    why_no_write_index: ClassVar[str | None] = "it has no index"
    compressions: ClassVar[tuple[str, ...]] = ("gzip",)  # if it takes that flag
    compresses_inside: ClassVar[bool] = False  # so a shard keeps its name, and can still be read in any order

    holds_text: ClassVar[bool] = False  # the rows of --objective text
    holds_tokens: ClassVar[bool] = True
    holds_whole_documents: ClassVar[bool] = False  # its trainers cut documents into samples, so we do not pack them
    is_read_by_tensorflow: ClassVar[bool] = False  # with `tf.data.TFRecordDataset`

    # About how large a shard is by default. Shards are then even in size, and with None in their number of records.
    shard_bytes: ClassVar[int | None] = 256_000_000

    # For estimates.
    framing_bytes: ClassVar[int] = 0  # about what it adds to each record
    least_shard_bytes: ClassVar[int] = 0

    def __init__(self, config: "Config", vocab_size: int, features: Mapping[str, Feature] | None = None) -> None:
        self.config = config
        self.vocab_size = vocab_size
        self.features = features or {}  # as the manifest describes them; `encode` and `write_shard` can rely on them

    @classmethod
    def refusals(cls, config: "Config") -> Iterator[tuple[str, str]]:
        """Each setting that it cannot hold, as it is typed, and why."""
        if config.objective != "text" and not cls.holds_tokens:
            yield f"--objective {config.objective}", "it holds no tokens, and is for --objective text"
        if config.compression != "none" and cls.why_no_compression:
            yield f"--compression {config.compression}", cls.why_no_compression
        elif config.compression not in ("none", *cls.compressions):
            yield f"--compression {config.compression}", f"its readers know only {' and '.join(cls.compressions)}"
        if config.write_index and cls.why_no_write_index:
            yield "--write_index", cls.why_no_write_index

    @classmethod
    def check_installed(cls) -> None:
        """Raises `SettingsError` if a library that it needs is missing."""

    @classmethod
    def records_per_shard(cls, config: "Config") -> int | None:
        """--files_per or its default, or None where `shard_bytes` takes its place."""
        return config.files_per or (None if cls.shard_bytes else _RECORDS_PER_SHARD)

    @property
    def bytes_per_id(self) -> float:
        """About what a token id takes, for estimates and `shard_bytes`. A varint takes a little over two bytes."""
        return 2.2

    def index_path(self, shard_path: str) -> str | None:
        """The path of a shard's index, or None if it gets none."""
        return None

    @abstractmethod
    def encode(self, features: Features) -> Block:
        """Turns a batch into what `write_shard` takes. It must be pure, because several threads call it at once."""

    @abstractmethod
    def write_shard(self, blocks: Iterable[Block], shard: Writable, index: Writable | None, scratch: str) -> None:
        """Writes results of `encode` into these open files, and closes neither.

        The bytes must not depend on how the records are cut into blocks. `index` is given exactly when `index_path`
        gives a path. `scratch` is a local folder for temporary files.
        """

    def to_shuffled(self, features: Features) -> Ragged:
        """A batch as one byte string a record, which --shuffle_records moves through the work files."""
        return example.serialise(features)

    def from_shuffled(self, records: Ragged) -> Block:
        """Turns records that `to_shuffled` gave, in their new order, into what `write_shard` takes."""
        parsed = [example.parse_example(records[number].tobytes()) for number in range(len(records))]
        return self.encode(stacked(parsed))


class RecordBytesContainer(Container[Ragged]):
    """A container that stores each record as a byte string. --shuffle_records moves those, and parses nothing."""

    def to_shuffled(self, features: Features) -> Ragged:
        return self.encode(features)

    def from_shuffled(self, records: Ragged) -> Ragged:
        return records


def columns_of(features: Features) -> Columns:
    """A batch in one plain form, for `encode`: sorted by name, and each feature a `Ragged` of its stored type."""
    return {name: _column_of(features[name]) for name in sorted(features)}


def ragged_of(rows: Rows) -> Ragged:
    """A feature's values in a batch, whatever form they have, with their type unchanged."""
    if isinstance(rows, Positions):
        rows = _written_out(rows)
    return rows if isinstance(rows, Ragged) else Ragged(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])


def _column_of(rows: Rows) -> Ragged:
    rows = ragged_of(rows)
    dtype = {"O": object, "f": np.float32}.get(rows.values.dtype.kind, np.int64)
    return Ragged(rows.values.astype(dtype, copy=False), rows.offsets)


def _written_out(positions: Positions) -> Array:
    lengths = positions.segments.values
    starts = offsets_of(lengths)
    row_lengths = np.diff(starts[positions.segments.offsets])
    is_filled = np.arange(positions.length) < row_lengths[:, None]
    rows = np.zeros(is_filled.shape, np.int64)
    rows[is_filled] = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
    return rows
