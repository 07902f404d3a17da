"""Reads every byte of a bare file, and measures its features."""

import math
from dataclasses import dataclass, field

import numpy as np

from pipeline import storage
from pipeline.common import events
from pipeline.common.documents import dtype_of
from pipeline.common.errors import plural, quote
from pipeline.common.ragged import Array
from pipeline.datasets.containers.framing import CorruptRecord
from pipeline.inspection.bare_files import BareFile, DamagedFile, features_of, outside_vocabulary
from pipeline.readers.tfrecord_files import Frame

STEP = "verify"
MAX_RECORDS_NAMED = 10
_PROGRESS_BYTES = 1 << 20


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
class Occurrences:
    """How many records or files have some trait, and what there is to say of the first."""

    count: int = 0
    first: str = ""

    def add(self, other: "Occurrences") -> None:
        self.count += other.count
        self.first = self.first or other.first


@dataclass
class FeatureSummary:
    """What the records hold under one name and type."""

    records: int = 0
    lengths: Range = field(default_factory=Range)
    values: Range = field(default_factory=Range)  # of byte strings, their sizes
    not_finite: int = 0
    outside: Occurrences = field(default_factory=Occurrences)  # records with an integer outside the vocabulary

    def measure(self, values: Array) -> None:
        self.records += 1
        self.lengths.widen(len(values), len(values))
        if values.dtype.kind == "O":
            values = np.array(list(map(len, values)), np.int64)
        elif values.dtype.kind == "f":
            finite = values[np.isfinite(values)]
            self.not_finite += len(values) - len(finite)
            values = finite
        if len(values):
            self.values.widen(values.min().item(), values.max().item())

    def add(self, other: "FeatureSummary") -> None:
        self.records += other.records
        self.lengths.widen(other.lengths.low, other.lengths.high)
        self.values.widen(other.values.low, other.values.high)
        self.not_finite += other.not_finite
        self.outside.add(other.outside)


@dataclass
class FileSummary:
    """What was found in one bare file, or in several."""

    records: int = 0
    compressions: set[str] = field(default_factory=set)
    damage: list[str] = field(default_factory=list)
    not_examples: Occurrences = field(default_factory=Occurrences)
    empty_files: Occurrences = field(default_factory=Occurrences)
    features: dict[tuple[str, str], FeatureSummary] = field(default_factory=dict)  # by name and type

    def feature(self, name: str, dtype: str) -> FeatureSummary:
        if (name, dtype) not in self.features:
            self.features[name, dtype] = FeatureSummary()
        return self.features[name, dtype]

    def add(self, other: "FileSummary") -> None:
        self.records += other.records
        self.compressions |= other.compressions
        self.damage += other.damage
        self.not_examples.add(other.not_examples)
        self.empty_files.add(other.empty_files)
        for (name, dtype), feature in other.features.items():
            self.feature(name, dtype).add(feature)


def check_file(info: storage.FileInfo, vocab_size: int | None) -> FileSummary:
    """Checks one file. With a `vocab_size`, it notes for each int64 feature the records that go outside it."""
    file = BareFile(info.path)
    summary = FileSummary()
    bad_records = 0
    reported = 0
    try:
        for frame in file.frames():
            try:
                _check_record(file, frame, summary, vocab_size)
            except CorruptRecord as corrupt:
                bad_records += 1
                if bad_records <= MAX_RECORDS_NAMED:
                    summary.damage.append(f"{file.location(summary.records, frame.offset)}: {corrupt.reason}")
            summary.records += 1
            if file.bytes_read - reported >= _PROGRESS_BYTES:
                events.emit(events.Advanced(STEP, file.bytes_read - reported))
                reported = file.bytes_read
    except DamagedFile as damage:
        summary.damage.append(str(damage))
    except OSError as error:
        summary.damage.append(f"{file.name} cannot be read: {error.strerror or error}")
    if bad_records > MAX_RECORDS_NAMED:
        summary.damage.append(f"{file.name} has {plural(bad_records - MAX_RECORDS_NAMED, 'more bad record')}")
    if summary.records:
        summary.compressions.add(file.compression.upper() if file.compression else "uncompressed")
    else:
        summary.empty_files = Occurrences(1, file.name)
    events.emit(events.Advanced(STEP, info.size - reported))
    return summary


def _check_record(file: BareFile, frame: Frame, summary: FileSummary, vocab_size: int | None) -> None:
    location = file.location(summary.records, frame.offset)
    try:
        features = features_of(frame.payload())
    except ValueError as error:
        summary.not_examples.add(Occurrences(1, f"{location}: {error}"))
        return
    for name, values in features.items():
        if values is None:
            continue
        feature = summary.feature(name, dtype_of(values))
        feature.measure(values)
        if vocab_size and values.dtype.kind == "i" and (outside := outside_vocabulary(name, values, vocab_size)).any():
            position = int(outside.argmax())
            first = f"id {values[position]} at position {position} of {quote(name)} in {location}"
            feature.outside.add(Occurrences(1, first))
