"""What a trainer declares: its containers, its shards' names, its records' shape, what it refuses, and its sidecars."""

import glob
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from pipeline import storage
from pipeline.common.counters import Counters
from pipeline.common.documents import Feature, Features
from pipeline.common.errors import DatasetWarning, Problems
from pipeline.config import Config
from pipeline.config.sources import split_names
from pipeline.datasets.containers import CONTAINERS, container_of
from pipeline.datasets.containers.base import Container
from pipeline.datasets.containers.shard_reader import Record
from pipeline.datasets.manifest import Dataset, Split
from pipeline.tokenization.tokenizer import TokenizerInfo

_SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}


@dataclass(frozen=True)
class ShardNames:
    """How shards are named: NAME_00000_RECORDS.EXTENSION, with each validation split in a folder of its own.

    A trainer that needs other names has a subclass. All paths are relative to the dataset's folder.
    """

    title: ClassVar[str] = "their names"  # for messages
    hold_record_counts: ClassVar[bool] = True
    hold_dataset_name: ClassVar[bool] = True  # if not, files with such names matter only to this trainer's datasets

    container: type[Container[Any]]
    dataset_name: str = ""
    compression: str = "none"
    splits: tuple[str, ...] = ("train", "validation")

    @property
    def extension(self) -> str:
        return self.container.extension

    def path(self, split: str, index: int, shards: int, records: int) -> str:
        """The path of shard number `index` of a split's `shards`, which holds `records` records."""
        width = max(5, len(str(shards - 1)))  # equal widths keep sorted names in order
        return self._path(split, f"{index:0{width}}_{records}")  # gpt-neo takes the last number for the record count

    def split_glob(self, split: str) -> str:
        """The glob that finds exactly the shards of one split."""
        return self._path(split, "*")

    def trainer_globs(self, splits: Mapping[str, Split]) -> list[str]:
        """The glob of the training shards, and one for the shards of all other splits if there are any."""
        held_out = [name for name, split in splits.items() if name != "train" and split.shards]
        return [self.split_glob(name) for name in ["train", *(["validation*"] if held_out[1:] else held_out)]]

    def globs(self) -> list[str]:
        """The globs by which a trainer might look for the shards, whatever their split and compression."""
        any_suffix = "" if self.container.why_no_compression else "*"
        name = f"{self.dataset_name}_*.{self.extension}{any_suffix}"
        return [name, f"validation/{name}"]

    def ending_pattern(self) -> str:
        """A regular expression for what follows the dataset's name in a shard's name."""
        extensions = "|".join(map(re.escape, (self.container.extension, *self.container.other_extensions)))
        return rf"_\d+_\d+\.({extensions})"

    def _path(self, split: str, numbers: str) -> str:
        folder = "" if split == "train" else f"{split}/"
        suffix = "" if self.container.compresses_inside else _SUFFIXES[self.compression]
        return f"{folder}{self.dataset_name}_{numbers}.{self.extension}{suffix}"


@dataclass(frozen=True)
class WrittenDataset:
    """A dataset whose shards are written, and which has no manifest yet."""

    folder: str
    splits: Mapping[str, Split]
    features: Mapping[str, Feature]
    tokenizer: TokenizerInfo
    shard_names: ShardNames


class Conversion:
    """How a trainer stores an objective's features, and how they are got back. This class stores them as they are.

    The manifest's `features` and the loaders have the stored form. `verify`, `show` and `report` work on the other.
    """

    names: ClassVar[Mapping[str, str]] = {}  # of the features of token ids that are stored under another name
    id_copies: ClassVar[int] = 1  # how many columns hold each token's id, which a shard's size grows with

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.features = features  # the objective's own, without those of --keep_fields

    def stored_features(self, tokenizer: TokenizerInfo, class_names: tuple[str, ...]) -> dict[str, Feature]:
        """What is stored in place of the objective's features."""
        return dict(self.features)

    def convert(self, batch: Features, counters: Counters) -> Features:
        """The batch, with the values of `stored_features`. Corrects the counts of any tokens that it changes."""
        return batch

    def restore(self, row: Record) -> Record:
        """A stored record, with the objective's features too. Padding that was taken out is not put back."""
        return row


class Trainer:
    """A choice of --trainer. Subclasses override what differs. The class itself stands for a run without one."""

    name: ClassVar[str]  # the value of --trainer
    containers: ClassVar[tuple[type[Container[Any]], ...]]  # those that it reads; the first is the default
    shard_names: ClassVar[type[ShardNames]] = ShardNames
    max_shards: ClassVar[int | None] = None  # in a split; shards of a default size grow to keep to it

    reads_plain_text_only: ClassVar[bool] = True  # it takes the feature `text`, and ignores any mask or padding
    default_packing: ClassVar[str] = "concat"  # of the objective lm
    default_chunk_size: ClassVar[int] = 2048  # of lm too
    default_validation_fraction: ClassVar[float | None] = None  # where no setting gives a validation split
    extra_target_tokens: ClassVar[int] = 1  # what a record holds beyond --chunk_size, for the shifted targets
    pads_short_records: ClassVar[bool] = False  # it takes records of any length up to --chunk_size
    packs_examples: ClassVar[bool] = True  # whether sft is packed by default
    uses_whole_context: ClassVar[bool] = False  # lm's --chunk_size is by default the model's context, however long

    header_bytes: ClassVar[int] = 0  # the size of `header`

    sidecar_suffixes: ClassVar[tuple[str, ...]] = ()  # after the dataset's name; such files are never read as input
    sidecars_hold_paths: ClassVar[bool] = False  # absolute ones, which go stale when the dataset is moved

    def __init__(self, config: Config) -> None:
        self.config = config
        self.container = CONTAINERS[config.output_format]

    @property
    def flag(self) -> str:
        """The setting that asks for this trainer, as it is typed."""
        return f"--trainer {self.name}"

    def names(self) -> ShardNames:
        """How the run names its shards."""
        config = self.config
        return self.shard_names(self.container, config.name, config.compression, tuple(split_names(config)))

    def is_requested(self) -> bool:
        """Whether the run is to write this trainer's sidecars, and give its warnings."""
        return self.config.trainer == self.name

    def container_refusals(self) -> Iterator[tuple[str, str]]:
        """Each setting that asks for this trainer although it cannot read the container, and why."""
        if self.config.trainer == self.name and self.container not in self.containers:
            yield f"--trainer {self.name}", "that trainer expects another format"

    def refusals(self) -> Iterator[tuple[str, str]]:
        """Each setting that it would misread, as it is typed, and why."""
        if self.config.compression != "none":
            yield f"--compression {self.config.compression}", "it reads uncompressed shards"

    def check_tokenizer(self, tokenizer: TokenizerInfo) -> None:
        """Raises `SettingsError` if it would misread the ids of this tokenizer."""

    def check_shards(self, dataset: WrittenDataset) -> None:
        """Raises `SettingsError` if it could not train on the shards as they have turned out."""

    def header(self, tokenizer: TokenizerInfo, id_bytes: int) -> bytes:
        """What it wants before the ids of a raw shard, which take `id_bytes`."""
        return b""

    def check_destination(self, manifest_path: str, problems: Problems) -> None:
        """Reports a place from which it could not read the dataset."""

    def check_labels(self, features: Mapping[str, Feature], classes: tuple[str, ...], unlabelled: int) -> None:
        """Raises an error for labels that it would misread. `unlabelled` counts the examples of all splits."""

    @classmethod
    def conversion(cls, objective: str, features: Mapping[str, Feature]) -> Conversion:
        """How it stores the features of an objective."""
        return Conversion(features)

    def sidecar_names(self) -> list[str]:
        """Every file that `sidecars` may give, relative to the dataset's folder."""
        return [self.config.name + suffix for suffix in self.sidecar_suffixes]

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        """The content of each sidecar, by its name."""
        return {}

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterable[DatasetWarning]:
        """What the user must know before training on these shards."""
        return ()

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        """The code or flags with which it loads a finished dataset. The summary ends with them."""
        return []

    @classmethod
    def names_of(cls, dataset: Dataset) -> ShardNames:
        """How the shards of a finished dataset are named."""
        manifest = dataset.manifest
        return cls.shard_names(container_of(dataset), manifest.name, manifest.compression, tuple(manifest.splits))

    @classmethod
    def globs_of(cls, dataset: Dataset) -> list[str]:
        """The `trainer_globs` of a finished dataset."""
        return cls.names_of(dataset).trainer_globs(dataset.manifest.splits)


def escaped_glob(folder: str, pattern: str) -> str:
    """A glob in a folder whose own name may hold brackets or stars."""
    return storage.join(folder if storage.is_remote(folder) else glob.escape(folder), pattern)


def copy_command(files: list[str], target: str) -> str:
    """The shell command that copies some files of a dataset to a local place."""
    if files[0].startswith("s3://"):
        return "; ".join(shlex.join(["aws", "s3", "cp", file, target]) for file in files)
    return shlex.join([*(["gcloud", "storage"] if files[0].startswith("gs://") else []), "cp", *files, target])


def copy_first(dataset: Dataset) -> list[str]:
    """The loading line, if one is needed, of a trainer that is to read the dataset from a disk."""
    is_remote = storage.is_remote(dataset.folder)
    return ["# Copy the dataset to a disk, and change its path here and in any file named here."] if is_remote else []


def json_file(value: object) -> bytes:
    """The content of a JSON file that people may read and edit."""
    return json.dumps(value, indent=2).encode() + b"\n"
