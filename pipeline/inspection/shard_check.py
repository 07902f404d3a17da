"""Reads every byte of some shards, and checks them against the manifest."""

import hashlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from pipeline import storage
from pipeline.common.errors import DataError, plural
from pipeline.common.ragged import Array
from pipeline.datasets import random_access
from pipeline.datasets.containers import shard_reader
from pipeline.datasets.containers.base import StoredRecord
from pipeline.datasets.manifest import Dataset, Shard
from pipeline.objectives.labelled.labels import IGNORED

MAX_RECORDS_NAMED = 10
_BLOCK_BYTES = 1 << 20
_MAX_BUNDLE_SHARDS = 500
_MAX_BUNDLE_BYTES = 32 << 20
_BUNDLES_PER_WORKER = 8  # so that the workers end at about the same time


@dataclass(frozen=True)
class Limits:
    """The sizes that every token id must be below."""

    vocab_size: int
    model_vocab_size: int | None = None


@dataclass(frozen=True)
class ShardBundle:
    """One task of `verify`: a large shard, or many small ones."""

    dataset: Dataset  # without its splits, which would be pickled with every task
    shards: list[Shard]
    limits: Limits


@dataclass
class Checked:
    """What was found in one shard."""

    problems: list[str] = field(default_factory=list)
    written: int = 0
    padding: int = 0
    highest_id: int = -1
    beyond_model: int = 0  # records with an id that the model has no row for
    first_beyond_model: str = ""


class _Hashed(io.RawIOBase):
    """Hashes a file as it is read."""

    def __init__(self, file: IO[bytes], advance: Callable[[int], None]) -> None:
        self._file = file
        self._advance = advance
        self.digest = hashlib.sha256()
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.digest.update(data)
        self.size += len(data)
        self._advance(len(data))
        return len(data)


def bundles_of(dataset: Dataset, all_shards: Sequence[Shard], limits: Limits, workers: int) -> list[ShardBundle]:
    """The tasks that check these shards, in their order."""
    without_splits = Dataset(dataset.folder, replace(dataset.manifest, splits={}))
    most = min(len(all_shards) // (workers * _BUNDLES_PER_WORKER), _MAX_BUNDLE_SHARDS)
    return [ShardBundle(without_splits, group, limits) for group in grouped(all_shards, most)]


def grouped(all_shards: Sequence[Shard], most: int = _MAX_BUNDLE_SHARDS) -> Iterator[list[Shard]]:
    """Cuts shards into groups of at least one and up to `most`. A group also ends once it is large."""
    group: list[Shard] = []
    size = 0
    for shard in all_shards:
        group.append(shard)
        size += shard.bytes
        if len(group) >= most or size >= _MAX_BUNDLE_BYTES:
            yield group
            group = []
            size = 0
    if group:
        yield group


def check_bundle(bundle: ShardBundle, advance: Callable[[int], None]) -> list[Checked]:
    """Checks each shard of a bundle. `advance` is told of the bytes read."""
    return [_check_shard(bundle.dataset, shard, bundle.limits, advance) for shard in bundle.shards]


def _check_shard(dataset: Dataset, shard: Shard, limits: Limits, advance: Callable[[int], None]) -> Checked:
    check = _ShardCheck(dataset, shard, limits)
    try:
        check.run(advance)
    except FileNotFoundError:
        check.result.problems.append(f"{dataset.path(shard.path)} is missing, with {plural(shard.records, 'record')}")
    except OSError as error:
        path = error.filename or dataset.path(shard.path)
        check.result.problems.append(f"{path} cannot be read: {error.strerror or error}")
    return check.result


class _ShardCheck:
    """The check of one shard, which gathers its problems in `result`."""

    def __init__(self, dataset: Dataset, shard: Shard, limits: Limits) -> None:
        self._dataset = dataset
        self._shard = shard
        self._limits = limits
        self._reader = shard_reader(dataset, shard)
        self._bad_records = 0
        self.result = Checked()

    def run(self, advance: Callable[[int], None]) -> None:
        shard = self._shard
        path = self._reader.path
        problems = self.result.problems
        with storage.open_read(path) as file:
            hashed = _Hashed(file, advance)
            with io.BufferedReader(hashed, _BLOCK_BYTES) as buffered:
                self._check_records(buffered)
                while not problems and buffered.read(_BLOCK_BYTES):
                    pass  # hashes what the scan has left unread
        if self._bad_records > MAX_RECORDS_NAMED:
            problems.append(f"{path} has {plural(self._bad_records - MAX_RECORDS_NAMED, 'more bad record')}")
        # Whatever was found above changes the size or the hash too, and says more.
        if not problems and hashed.size != shard.bytes:
            problems.append(f"{path} has {hashed.size:,} bytes, and the manifest says {shard.bytes:,}")
        if not problems and hashed.digest.hexdigest() != shard.sha256:
            problems.append(f"{path} has well-formed records, but its SHA-256 is not the manifest's")
        self._check_index()

    def _check_records(self, file: IO[bytes]) -> None:
        try:
            for found in self._reader.scan(file):
                if isinstance(found, DataError):
                    self._bad_record(found.problems[0].what)
                    continue
                try:
                    self._check_record(found)
                except ValueError as error:
                    self._bad_record(f"{self._reader.location(found.number, found.offset)}: {error}")
        except DataError as error:
            self.result.problems.append(error.problems[0].what)

    def _bad_record(self, problem: str) -> None:
        self._bad_records += 1
        if self._bad_records <= MAX_RECORDS_NAMED:
            self.result.problems.append(problem)

    def _check_record(self, stored: StoredRecord) -> None:
        """Checks and counts one record's features. Raises `ValueError` with what is wrong."""
        features = self._reader.parse(stored.payload)
        result = self.result
        highest = -1
        if mismatch := random_access.shape_mismatch(self._dataset, features):
            raise ValueError(mismatch)
        for name, feature in self._dataset.manifest.features.items():
            values = features[name]
            if feature.token_ids and len(values):
                low = int(values.min())
                high = int(values.max())
                size = self._limits.vocab_size
                if low < 0 or high >= size:
                    outside = low if low < 0 else high
                    raise ValueError(f"feature {name} has id {outside}, and the tokenizer's are 0 to {size - 1}")
                highest = max(highest, high)
            if feature.counted:  # apart from the writer's count, which this is to check
                telling = feature.nonzero_unless_padding
                written = int(np.count_nonzero(features[telling])) if telling else len(values)
                result.written += written
                result.padding += len(values) - written
        self._check_labels(features)
        result.highest_id = max(result.highest_id, highest)
        if self._limits.model_vocab_size is not None and highest >= self._limits.model_vocab_size:
            result.beyond_model += 1
            if not result.first_beyond_model:
                result.first_beyond_model = f"id {highest} in {self._reader.location(stored.number, stored.offset)}"

    def _check_labels(self, features: Mapping[str, Array]) -> None:
        """Raises `ValueError` for a label that a classifier's head would have no output for."""
        if not (classes := len(self._dataset.manifest.labels)):
            return
        labels = features["label_ids"]
        highest = max(classes - 1, 1) if len(labels) == classes else classes - 1  # a 0 or 1 for each class
        if len(outside := labels[(labels != IGNORED) & ((labels < 0) | (labels > highest))]):
            raise ValueError(f"feature label_ids has {outside[0]}, and the classes are 0 to {classes - 1}")

    def _check_index(self) -> None:
        shard = self._shard
        problems = self.result.problems
        try:
            self._reader.check_index(shard_is_valid=not problems)
        except DataError as error:
            problems.append(error.problems[0].what)
        if not problems and shard.index and shard.index_sha256:
            path = self._dataset.path(shard.index)
            if hashlib.sha256(storage.read_bytes(path)).hexdigest() != shard.index_sha256:
                problems.append(f"{path} is a well-formed index, but its SHA-256 is not the manifest's")
