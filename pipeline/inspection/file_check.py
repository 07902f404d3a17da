"""Reads every byte of some files for `verify`: shards against their manifest, and bare files by themselves."""

import hashlib
import io
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Generic, TypeVar

import numpy as np

from pipeline import storage
from pipeline.common import events
from pipeline.common.documents import dtype_of
from pipeline.common.errors import DataError, plural, quote
from pipeline.common.ragged import Array
from pipeline.datasets.containers import reader_of
from pipeline.datasets.containers.example import MalformedRecord
from pipeline.datasets.containers.framing import CorruptRecord, Frame
from pipeline.datasets.containers.shard_reader import Record, StoredRecord
from pipeline.datasets.manifest import Dataset, Shard
from pipeline.datasets.trainers import conversion_of
from pipeline.inspection.bare_files import BareFile, features_of, outside_vocabulary
from pipeline.objectives.labelled.labels import IGNORED
from pipeline.runtime.local.pool import ProcessPool, worker_limit

_LABEL = "verify"  # of the progress
_MAX_RECORDS_NAMED = 10
_BLOCK_BYTES = 1 << 20
_SMALL_DATASET_BYTES = 32 << 20  # checked sooner than workers start
_MAX_GROUP_FILES = 500
_MAX_GROUP_BYTES = 32 << 20
_GROUPS_PER_WORKER = 8  # so that the workers end at about the same time

File = TypeVar("File", Shard, storage.FileInfo)
Found = TypeVar("Found", "ShardFindings", "BareFindings")


@dataclass(frozen=True)
class Workers:
    """How many processes check the files, and how they reach object stores."""

    count: int = 1  # 0: what the cores allow, or none for a small dataset
    storage_flags: tuple[str, ...] = ()


def check_files(check: "Callable[[File], FileCheck[Found]]", files: Sequence[File], workers: Workers) -> list[Found]:
    """The findings for each file, in order. `check` makes a file's check, and is pickled for the workers."""
    size = sum(map(_size_of, files))
    events.emit(events.Started(_LABEL, size))
    count = workers.count or (1 if size < _SMALL_DATASET_BYTES else worker_limit())
    most = min(len(files) // (count * _GROUPS_PER_WORKER), _MAX_GROUP_FILES)
    groups = list(grouped(files, most))
    count = min(count, len(groups))
    if count <= 1:
        return _check_group(check, files)
    with ProcessPool(count, workers.storage_flags) as pool:
        results = pool.map(_check_group, [(check, group) for group in groups])
    return [found for result in results for found in result]


def _check_group(check: "Callable[[File], FileCheck[Found]]", files: Sequence[File]) -> list[Found]:
    return [check(file).run() for file in files]


def grouped(files: Sequence[File], most: int = _MAX_GROUP_FILES) -> Iterator[list[File]]:
    """Cuts files into groups of at least one and up to `most`. A group also ends once it is large."""
    group: list[File] = []
    size = 0
    for file in files:
        group.append(file)
        size += _size_of(file)
        if len(group) >= most or size >= _MAX_GROUP_BYTES:
            yield group
            group = []
            size = 0
    if group:
        yield group


def _size_of(file: Shard | storage.FileInfo) -> int:
    return file.bytes if isinstance(file, Shard) else file.size


class FileCheck(ABC, Generic[Found]):
    """The check of one file. It names the first few bad records, and counts the rest."""

    def __init__(self, name: str, found: Found) -> None:
        self._name = name
        self._found: Found = found

    def run(self) -> Found:
        try:
            self._check_records()
            self._check_whole_file()
        except OSError as error:
            self._found.damage.append(self._unreadable(error))
        return self._found

    def _check_records(self) -> None:
        damage = self._found.damage
        bad_records = 0
        try:
            for bad_record in self._scan():
                bad_records += 1
                if bad_records <= _MAX_RECORDS_NAMED:
                    damage.append(bad_record.what)
        except DataError as error:
            damage.append(error.what)
        if bad_records > _MAX_RECORDS_NAMED:
            damage.append(f"{self._name} has {plural(bad_records - _MAX_RECORDS_NAMED, 'more bad record')}")

    @abstractmethod
    def _scan(self) -> Iterator[DataError]:
        """Measures every record, and gives an error for each bad one. It raises where damage hides the rest."""

    @abstractmethod
    def _check_whole_file(self) -> None:
        """Notes what can be told only after the scan."""

    def _unreadable(self, error: OSError) -> str:
        return f"{self._name} cannot be read: {error.strerror or error}"


@dataclass
class Occurrences:
    """How many records or files have some trait, and a description of the first."""

    count: int = 0
    first: str = ""

    def add(self, other: "Occurrences") -> None:
        self.count += other.count
        self.first = self.first or other.first


@dataclass
class ShardFindings:
    """What was found in one shard."""

    damage: list[str] = field(default_factory=list)
    written: int = 0
    padding: int = 0
    highest_id: int = -1
    beyond_model: Occurrences = field(default_factory=Occurrences)  # records with an id that the model has no row for


class ShardCheck(FileCheck[ShardFindings]):
    """Checks a shard and its index against the manifest, and counts its tokens again."""

    def __init__(self, dataset: Dataset, model_vocab_size: int | None, shard: Shard) -> None:
        super().__init__(dataset.path(shard.path), ShardFindings())
        self._dataset = dataset
        self._model_vocab_size = model_vocab_size
        self._shard = shard
        self._reader = reader_of(dataset, shard)
        self._conversion = conversion_of(dataset.manifest)

    def _scan(self) -> Iterator[DataError]:
        with storage.open_read(self._reader.path) as file:
            self._hashed = _HashedFile(file)
            with io.BufferedReader(self._hashed, _BLOCK_BYTES) as buffered:
                for stored in self._reader.scan(buffered):
                    if isinstance(stored, DataError):
                        yield stored
                        continue
                    try:
                        self._check_record(stored)
                    except MalformedRecord as error:
                        yield error.at(self._reader.location(stored.number, stored.offset))
                while not self._found.damage and buffered.read(_BLOCK_BYTES):
                    pass  # hashes what the reader has left unread

    def _check_record(self, stored: StoredRecord) -> None:
        """Checks and counts one record's ids. Raises `MalformedRecord`."""
        manifest = self._dataset.manifest
        found = self._found
        highest = -1
        record = self._conversion.restore(stored.features)
        for name, feature in self._conversion.features.items():
            if not (feature.token_ids or feature.counted):
                continue
            values = record[name]
            if feature.token_ids and len(values):
                low = int(values.min())
                high = int(values.max())
                size = manifest.saved_tokenizer.vocab_size
                if low < 0 or high >= size:
                    outside = low if low < 0 else high
                    name = self._conversion.names.get(name, name)
                    raise MalformedRecord(f"feature {name} has id {outside}, and the tokenizer's are 0 to {size - 1}")
                highest = max(highest, high)
            if feature.counted:  # not with the writer's code, whose count this is to check
                mask = feature.nonzero_unless_padding
                written = int(np.count_nonzero(record[mask])) if mask else len(values)
                found.written += written
                found.padding += len(values) - written
        if manifest.tokenizer is None:
            found.written += len(stored.features["text"][0])
        if manifest.holds_relations:
            _check_spans(record, "entities", 3, len(manifest.entity_types))
            _check_spans(record, "relations", 5, len(manifest.predicates))
        elif manifest.labels:
            _check_labels(record, len(manifest.labels))
        found.highest_id = max(found.highest_id, highest)
        if self._model_vocab_size is not None and highest >= self._model_vocab_size:
            where = self._reader.location(stored.number, stored.offset)
            found.beyond_model.add(Occurrences(1, f"id {highest} in {where}"))

    def _check_whole_file(self) -> None:
        shard = self._shard
        damage = self._found.damage
        # Any damage to the records changes the size or the hash too, and says more.
        if not damage and self._hashed.size != shard.bytes:
            damage.append(f"{self._name} has {self._hashed.size:,} bytes, and the manifest says {shard.bytes:,}")
        if not damage and self._hashed.digest.hexdigest() != shard.sha256:
            damage.append(f"{self._name} has well-formed records, but its SHA-256 is not the manifest's")
        try:
            self._reader.check_index(shard_is_valid=not damage)
        except DataError as error:
            damage.append(error.what)
        if not damage and shard.index and shard.index_sha256:
            path = self._dataset.path(shard.index)
            digest = hashlib.sha256()
            with storage.open_read(path) as index:
                while block := index.read(_BLOCK_BYTES):
                    digest.update(block)
            if digest.hexdigest() != shard.index_sha256:
                damage.append(f"{path} is a well-formed index, but its SHA-256 is not the manifest's")

    def _unreadable(self, error: OSError) -> str:
        if isinstance(error, FileNotFoundError):
            return f"{self._name} is missing, with {plural(self._shard.records, 'record')}"
        return f"{error.filename or self._name} cannot be read: {error.strerror or error}"  # it may be the index


def _check_labels(features: Record, classes: int) -> None:
    """Raises `MalformedRecord` for a label that a classifier's head would have no output for."""
    labels = features["label_ids"]
    highest = max(classes - 1, 1) if len(labels) == classes else classes - 1  # a 0 or 1 for each class
    outside = labels[(labels != IGNORED) & ((labels < 0) | (labels > highest))]
    if len(outside):
        raise MalformedRecord(f"feature label_ids has {outside[0]}, and the classes are 0 to {classes - 1}")


def _check_spans(features: Record, name: str, width: int, classes: int) -> None:
    """Raises `MalformedRecord` unless a feature is rows of positions in the record, each followed by a class."""
    values = features[name]
    limits = [len(features["input_ids"])] * (width - 1) + [classes - 1]
    if len(values) % width or (values < 0).any() or (values.reshape(-1, width) > limits).any():
        raise MalformedRecord(f"feature {name} is not rows of {width - 1} positions and one of {classes} classes")


class _HashedFile(io.RawIOBase):
    """Hashes a file as it is read, and reports the progress."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.digest = hashlib.sha256()
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.digest.update(data)
        self.size += len(data)
        events.emit(events.Advanced(_LABEL, len(data)))
        return len(data)


@dataclass
class Range:
    """The lowest and the highest of some numbers. It is false until it has seen one."""

    low: float = math.inf
    high: float = -math.inf

    def __bool__(self) -> bool:
        return self.low <= self.high

    def widen(self, low: float, high: float) -> None:
        self.low = min(self.low, low)
        self.high = max(self.high, high)


@dataclass
class FeatureSummary:
    """What the records hold under one name and type."""

    records: int = 0
    lengths: Range = field(default_factory=Range)
    values: Range = field(default_factory=Range)  # of byte strings, their sizes
    not_finite: Occurrences = field(default_factory=Occurrences)  # values, and the record of the first
    outside: Occurrences = field(default_factory=Occurrences)  # records with an integer outside the vocabulary
    # Where records are. Of several that are equally long, the first is named.
    first: str = ""
    shortest: str = ""
    longest: str = ""

    def measure(self, values: Array, where: str) -> None:
        self.records += 1
        self.first = self.first or where
        self._widen_lengths(Range(len(values), len(values)), where, where)
        if values.dtype.kind == "O":
            values = np.array(list(map(len, values)), np.int64)
        elif values.dtype.kind == "f":
            finite = values[np.isfinite(values)]
            if len(finite) < len(values):
                self.not_finite.add(Occurrences(len(values) - len(finite), where))
            values = finite
        if len(values):
            self.values.widen(values.min().item(), values.max().item())

    def add(self, other: "FeatureSummary") -> None:
        self.records += other.records
        self.first = self.first or other.first
        self._widen_lengths(other.lengths, other.shortest, other.longest)
        self.values.widen(other.values.low, other.values.high)
        self.not_finite.add(other.not_finite)
        self.outside.add(other.outside)

    def _widen_lengths(self, lengths: Range, shortest: str, longest: str) -> None:
        if lengths.low < self.lengths.low:
            self.shortest = shortest
        if lengths.high > self.lengths.high:
            self.longest = longest
        self.lengths.widen(lengths.low, lengths.high)


@dataclass
class Presence:
    """Which features all of some records have, and where each other one is first missing."""

    first: str = ""  # the first record, if there is one
    in_all: set[str] = field(default_factory=set)
    missing_later: dict[str, str] = field(default_factory=dict)  # by name, for features that the first record has

    def first_without(self, name: str) -> str | None:
        return None if name in self.in_all else self.missing_later.get(name, self.first)

    def add(self, later: "Presence") -> None:
        if not later.first:
            return
        if not self.first:
            self.first = later.first
            self.in_all = later.in_all | later.missing_later.keys()
        for name in self.in_all - later.in_all:
            self.missing_later[name] = later.missing_later.get(name, later.first)
        self.in_all &= later.in_all


@dataclass
class BareFindings:
    """What was found in one bare file, or in several."""

    records: int = 0
    compressions: set[str] = field(default_factory=set)
    damage: list[str] = field(default_factory=list)
    not_examples: Occurrences = field(default_factory=Occurrences)
    empty_files: Occurrences = field(default_factory=Occurrences)
    features: dict[tuple[str, str], FeatureSummary] = field(default_factory=dict)  # by name and type
    presence: Presence = field(default_factory=Presence)

    def feature(self, name: str, dtype: str) -> FeatureSummary:
        if (name, dtype) not in self.features:
            self.features[name, dtype] = FeatureSummary()
        return self.features[name, dtype]

    def add(self, other: "BareFindings") -> None:
        self.records += other.records
        self.compressions |= other.compressions
        self.damage += other.damage
        self.not_examples.add(other.not_examples)
        self.empty_files.add(other.empty_files)
        self.presence.add(other.presence)
        for (name, dtype), feature in other.features.items():
            self.feature(name, dtype).add(feature)


class BareFileCheck(FileCheck[BareFindings]):
    """Checks a bare file's checksums, and measures its features.

    With a `vocab_size`, it notes for each int64 feature the records that go outside it.
    """

    def __init__(self, vocab_size: int | None, info: storage.FileInfo) -> None:
        self._file = BareFile(info.path)
        super().__init__(self._file.name, BareFindings())
        self._vocab_size = vocab_size
        self._size = info.size

    def _scan(self) -> Iterator[DataError]:
        reported = 0
        try:
            for frame in self._file.frames():
                where = self._file.location(self._found.records, frame.offset)
                try:
                    self._check_record(frame, where)
                except CorruptRecord as corrupt:
                    yield corrupt.at(where)
                except MalformedRecord as error:  # which is damage only if other records are Examples
                    self._found.not_examples.add(Occurrences(1, error.at(where).what))
                self._found.records += 1
                if self._file.bytes_read - reported >= _BLOCK_BYTES:
                    events.emit(events.Advanced(_LABEL, self._file.bytes_read - reported))
                    reported = self._file.bytes_read
        finally:
            events.emit(events.Advanced(_LABEL, self._size - reported))

    def _check_record(self, frame: Frame, where: str) -> None:
        present = {name: values for name, values in features_of(frame).items() if values is not None}
        self._found.presence.add(Presence(where, set(present)))
        for name, values in present.items():
            feature = self._found.feature(name, dtype_of(values))
            feature.measure(values, where)
            if self._vocab_size and values.dtype.kind == "i":
                outside = outside_vocabulary(name, values, self._vocab_size)
                if outside.any():
                    position = int(outside.argmax())
                    first = f"id {values[position]} at position {position} of {quote(name)} in {where}"
                    feature.outside.add(Occurrences(1, first))

    def _check_whole_file(self) -> None:
        if self._found.records:
            compression = self._file.compression
            self._found.compressions.add(compression.upper() if compression else "uncompressed")
        else:
            self._found.empty_files = Occurrences(1, self._name)
