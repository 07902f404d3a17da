"""What a task returns, and the state that one stage hands to the next."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pipeline.common.compressed_list import CompressedList
from pipeline.common.counters import Counters, PlainCounters
from pipeline.common.errors import DatasetWarning
from pipeline.datasets.manifest import DroppedSample, Shard, TableFile
from pipeline.readers.selection import UnreadFiles
from pipeline.runtime.token_files import Origin, TokenSlice, TokenSlices
from pipeline.runtime.work_files import WorkFile, WorkFiles
from pipeline.runtime.work_folder import folder_of


@dataclass(frozen=True)
class RejectedRecords:
    """A work file that lists one input split's bad records."""

    path: str
    lines_before: int = 0  # a byte range numbers its lines from 1


@dataclass
class ReadingNotes:
    """What reading the corpus found out, beside the counters."""

    examples: dict[str, str] = field(default_factory=dict)  # for warnings, by kind
    warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # by kind
    unread_files: UnreadFiles = field(default_factory=UnreadFiles)
    rejected: list[RejectedRecords] = field(default_factory=list)
    text_bytes: int = 0
    read: int = 0  # records
    skipped: dict[str, int] = field(default_factory=dict)  # by reason
    lines: int = 0
    continues_file: bool = False  # whether the input split starts inside a file


@dataclass(frozen=True, slots=True)
class SortedFile:
    """A token file between two passes of an external sort, and how it is partitioned."""

    path: str
    partitions: bytes  # an array of `partitions.PARTITION`, since a large sort has millions
    is_index: bool = False  # whether the file only lists the partitions of several others


@dataclass(frozen=True)
class WrittenShard:
    """A shard that waits to be committed."""

    split: str
    shard: Shard


@dataclass(frozen=True, slots=True)
class PlaceList:
    """A work file with the file, line and id of some consecutive records of one input split."""

    path: str
    records: int
    origin: Origin = Origin(0, 0)  # noqa: RUF009 (it is a tuple)
    lines_before: int = 0  # a byte range numbers its lines from 1
    tokens: int = 0  # roughly
    start: int = 0  # of these records among the file's, where it stands for only some of them


@dataclass(frozen=True, slots=True)
class Outcomes:
    """A work file that names the documents to which one thing happened."""

    status: str
    slice: TokenSlice


@dataclass(frozen=True, slots=True)
class DroppedTokens:
    """A range of a slice's tokens that goes into no record."""

    reason: str
    slice: TokenSlice
    start: int
    stop: int


@dataclass(slots=True)
class ProvenanceNotes:
    """What the table of documents is made from, and its staged files. All are empty unless it was asked for."""

    sources: list[PlaceList] = field(default_factory=list)
    outcomes: list[Outcomes] = field(default_factory=list)
    dropped: list[DroppedTokens] = field(default_factory=list)
    table_files: list[TableFile] = field(default_factory=list)

    def add(self, later: "ProvenanceNotes") -> None:
        self.sources += later.sources
        self.outcomes += later.outcomes
        self.table_files += later.table_files


@dataclass(slots=True)
class TaskResult:
    """What one task made. The runtime adds `provenance`, `counters` and `files`."""

    slices: list[TokenSlice] = field(default_factory=list)
    sorted_files: list[SortedFile] = field(default_factory=list)
    shards: list[WrittenShard] = field(default_factory=list)
    notes: ReadingNotes | None = None
    provenance: ProvenanceNotes | None = None
    dropped_samples: list[DroppedSample] = field(default_factory=list)
    counters: PlainCounters = field(default_factory=dict)
    files: list[WorkFile] = field(default_factory=list)


class TaskResults(CompressedList[TaskResult]):
    """The results of all of a stage's tasks."""

    item_type = TaskResult


def slices_in(results: Iterable[TaskResult]) -> Iterator[TokenSlice]:
    return (one for result in results for one in result.slices)


@dataclass(frozen=True)
class Labels:
    """A dataset's classes, in the order of their ids, and how often each occurs."""

    names: tuple[str, ...] = ()
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # by split, then by name
    unlabelled: dict[str, int] = field(default_factory=dict)  # examples, by split


@dataclass(frozen=True)
class State:
    """A job after some of its stages."""

    slices: TokenSlices = field(default_factory=TokenSlices)  # the documents so far; those of a split are in order
    sorted_files: list[SortedFile] = field(default_factory=list)  # of the external sort that is under way
    buckets: int = 0  # of that sort
    duplicates: TokenSlices = field(default_factory=TokenSlices)  # the keys of those found so far
    keys: TokenSlices = field(default_factory=TokenSlices)  # any others that one stage leaves for the next
    shards: list[WrittenShard] = field(default_factory=list)
    labels: Labels = field(default_factory=Labels)
    notes: ReadingNotes = field(default_factory=ReadingNotes)
    provenance: ProvenanceNotes = field(default_factory=ProvenanceNotes)
    dropped_samples: list[DroppedSample] = field(default_factory=list)
    counters: dict[str, PlainCounters] = field(default_factory=dict)  # by stage
    files: dict[str, WorkFiles] = field(default_factory=dict)  # by folder, for those that later stages need
    outdated_folders: list[str] = field(default_factory=list)  # that wait for a clean-up stage

    def totals(self) -> Counters:
        """The counters of all stages together."""
        return Counters(*self.counters.values())

    def slices_of(self, split: int) -> TokenSlices:
        return TokenSlices.of(one for one in self.slices if one.split == split)

    def needed_folders(self) -> set[str]:
        """The folders of the token files, selections and lists that this state refers to."""
        notes = self.provenance
        noted = [one.slice for one in notes.outcomes] + [one.slice for one in notes.dropped]
        slices = itertools.chain(self.slices, self.duplicates, self.keys, noted)
        paths = itertools.chain(
            (path for one in slices for path in (one.path, one.selection) if path),
            (file.path for file in self.sorted_files),
            (rejected.path for rejected in self.notes.rejected),
            (source.path for source in notes.sources),
        )
        return set(map(folder_of, paths))
