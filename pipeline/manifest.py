"""The manifest: a dataset's table of contents. Its presence means that the dataset is complete."""

import json
import posixpath
from dataclasses import dataclass
from typing import Any

import msgspec

from pipeline import storage
from pipeline.batches.features import Feature
from pipeline.errors import DataError, SettingsError

FORMAT_VERSION = 1
SUFFIX = ".manifest.json"

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Shard:
    path: str
    records: int
    bytes: int
    sha256: str
    index: str | None = None


@dataclass(frozen=True)
class Split:
    records: int
    shards: list[Shard]


@dataclass(frozen=True)
class DatasetWarning:
    """A warning. The example is apart because it is corpus text, which a report may have to leave out."""

    message: str
    example: str = ""

    def __str__(self) -> str:
        return f"{self.message} For example: {self.example}" if self.example else self.message


@dataclass(frozen=True)
class Contents:
    """The part of a manifest that reading a dataset needs."""

    name: str
    compression: str
    splits: dict[str, Split]
    features: dict[str, Feature]
    files: list[str]  # all but the shards, their indexes and the manifest

    def all_files(self) -> list[str]:
        shards = [shard for split in self.splits.values() for shard in split.shards]
        return [*(shard.path for shard in shards), *(shard.index for shard in shards if shard.index), *self.files]


@dataclass(frozen=True)
class Dataset:
    folder: str
    manifest: Manifest
    contents: Contents

    def path(self, relative: str) -> str:
        return storage.join(self.folder, relative)


def manifest_path(folder: str, name: str) -> str:
    return storage.join(folder, name + SUFFIX)


def tokenizer_folder(name: str) -> str:
    """Inside the dataset's."""
    return f"{name}.tokenizer"


def names_in(folder: str) -> list[str]:
    files = [posixpath.basename(file.path) for file in storage.list_files(folder)]
    return [name.removesuffix(SUFFIX) for name in files if name.endswith(SUFFIX)]


def find_dataset(path: str) -> Dataset:
    """`path` is a manifest, or a folder that holds exactly one."""
    path = storage.absolute(path)
    if path.endswith(SUFFIX) and storage.stat(path):
        return load_dataset(path)
    if storage.is_file(path):
        raise SettingsError(f"{path} is a file, not a dataset", f"Give the dataset's folder, or its NAME{SUFFIX}.")
    names = names_in(path)
    if not names:
        raise SettingsError(
            f"{path} is not a dataset: there is no NAME{SUFFIX}",
            "Give a dataset's folder or manifest. If its run was interrupted, run that command again first.",
        )
    if len(names) > 1:
        raise SettingsError(
            f"{path} holds several datasets: {', '.join(names)}", f"Name one, as in {manifest_path(path, names[0])}."
        )
    return load_dataset(manifest_path(path, names[0]))


def load_dataset(path: str) -> Dataset:
    fix = "Restore it from a copy, or remove the dataset's files and make it again."
    try:
        manifest = json.loads(storage.read_bytes(path))
        if manifest["format_version"] > FORMAT_VERSION:
            raise DataError(
                f"{path} has format version {manifest['format_version']}, and this release reads {FORMAT_VERSION}",
                "Upgrade tfrecord-pipeline.",
            )
        contents = msgspec.convert(manifest, Contents)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise DataError(f"{path} is damaged, or is not a manifest of ours: {error}", fix) from error
    for relative in [contents.name, *contents.all_files()]:
        if {"", ".", ".."} & set(relative.split("/")) or "\0" in relative:
            raise DataError(f"{path} lists {relative!r}, which is not a path inside its folder", fix)
    return Dataset(posixpath.dirname(path) or ".", manifest, contents)
