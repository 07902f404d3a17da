"""The notes that stages leave for the provenance table: where each document is from, and what became of it.

None is written unless the job asks for provenance.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.common.documents import Column, Schema
from pipeline.common.errors import DatasetWarning, plural
from pipeline.common.hashing import json_bytes
from pipeline.common.ragged import Array, offsets_of
from pipeline.config import Input
from pipeline.readers.fields import Fields
from pipeline.readers.records import InputRecords
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import KeySlice, Origin, TokenSlice, key_slice, paths_of

KEPT = "kept"  # the tokens from `start` to `stop` of a record are the document's
TRUNCATED = "truncated"
DROPS = (TRUNCATED, "over_budget", "remainder")  # `stop - start` of its tokens are dropped; any other status skips it

# Of the standard columns, an outcome uses the document's id and `copy`. Once it is located, `number` is the document's
# row in the table.
OUTCOMES = Schema(
    per_document=(
        Column("status", "<u2"),  # a position in `statuses`
        Column("split", "<u4"),
        Column("token_column", "u1"),
        Column("output_record", "<i8"),  # in its split
        Column("start", "<i8"),
        Column("stop", "<i8"),
        Column("has_original", "?"),  # whether it is a duplicate, of the document with this id:
        Column("original_input_split", "<u4"),
        Column("original_index", "<u8"),
        Column("bucket", "<u4"),  # of the sort
    )
)

_MAX_BATCHES_LISTED = 256  # in one place list, so that it stands for a bounded amount of text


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
    """A work file of `OUTCOMES` that all have one status."""

    status: str
    slice: KeySlice


@dataclass(frozen=True, slots=True)
class DroppedTokens:
    """A range of a slice's tokens that goes into no record."""

    reason: str
    slice: TokenSlice
    start: int
    stop: int


class Provenance(StageOutput, frozen=True):
    """All the notes so far."""

    place_lists: list[PlaceList] = msgspec.field(default_factory=list)
    outcomes: list[Outcomes] = msgspec.field(default_factory=list)
    dropped: list[DroppedTokens] = msgspec.field(default_factory=list)
    without_id: int = 0  # the records in which --id_field found nothing

    def work_paths(self) -> Iterable[str]:
        return itertools.chain(
            (place_list.path for place_list in self.place_lists),
            paths_of(outcomes.slice for outcomes in self.outcomes),
            paths_of(dropped.slice for dropped in self.dropped),
        )


def with_outcomes(state: State, added: list[Outcomes]) -> State:
    earlier = state.get(Provenance)
    return state.with_output(msgspec.structs.replace(earlier, outcomes=earlier.outcomes + added))


def statuses(provenance: Provenance) -> list[str]:
    """All the statuses that a job's outcomes may have."""
    noted = sorted({outcomes.status for outcomes in provenance.outcomes})
    return list(dict.fromkeys([KEPT, *DROPS, *noted]))


def outcomes_for(rows: Array) -> Array:
    """A blank outcome for each of these documents."""
    outcomes = OUTCOMES.new_rows(len(rows))
    for name in ("input_split", "index", "copy"):
        outcomes[name] = rows[name]
    return outcomes


def save_outcomes(output: TaskOutput, status: str, outcomes: Array) -> list[Outcomes]:
    """Writes outcomes of one status to a work file, unless there are none."""
    if not len(outcomes):
        return []
    path = _notes_path(output, ".outcomes")
    with output.create(path) as file:
        file.write(outcomes.view(np.uint8))
    return [Outcomes(status, key_slice(path, len(outcomes)))]


def dropped_tokens(reason: str, slices: Sequence[TokenSlice], kept: int) -> list[DroppedTokens]:
    """The ranges of the slices that come after their first `kept` tokens."""
    offsets = offsets_of([token_slice.tokens for token_slice in slices]).tolist()
    return [
        DroppedTokens(reason, token_slice, max(0, kept - before), token_slice.tokens)
        for token_slice, before in zip(slices, offsets, strict=False)
        if before + token_slice.tokens > kept
    ]


class PlaceRun(NamedTuple):
    """Some consecutive records of one file. A place list is a JSON array of these."""

    file: str
    counted_in: str
    numbers: list[int]
    ids: list[str | None]


@dataclass
class InputSplitNotes:
    """One tokenize task's notes. They lack the input split's place in the job, which a task does not know."""

    place_lists: list[PlaceList] = field(default_factory=list)
    outcomes: list[Outcomes] = field(default_factory=list)
    without_id: int = 0


class PlaceLog:
    """Lists where one input split's records are from, and which of them the tokenize stage skips."""

    def __init__(self, context: TaskContext, output: TaskOutput, settings: Input) -> None:
        self._notes = InputSplitNotes()
        self._output = output
        self._fields = Fields(context.job.config, settings)
        self._wants_ids = bool(settings.id_field)
        self._limit = context.job.sizes.source_list_records
        self._runs: list[PlaceRun] = []
        self._records = 0
        self._skipped: defaultdict[str, list[int]] = defaultdict(list)  # indices, by reason

    def add_records(self, records: InputRecords) -> None:
        ids = records.ids(self._fields)
        if self._wants_ids:
            self._notes.without_id += ids.count(None)
        self._runs.append(PlaceRun(records.name, records.unit, list(records.numbers), ids))
        self._records += len(ids)
        if self._records >= self._limit or len(self._runs) >= _MAX_BATCHES_LISTED:
            self._save_places()

    def add_skip(self, index: int, reason: str) -> None:
        self._skipped[reason].append(index)
        if len(self._skipped[reason]) >= self._limit:
            self._save_skipped(reason)

    def finish(self) -> InputSplitNotes:
        self._save_places()
        for reason in list(self._skipped):
            self._save_skipped(reason)
        return self._notes

    def _save_places(self) -> None:
        if self._records:
            path = _notes_path(self._output, ".places")
            with self._output.create(path) as file:
                file.write(json_bytes(self._runs))
            self._notes.place_lists.append(PlaceList(path, self._records))
        self._runs = []
        self._records = 0

    def _save_skipped(self, reason: str) -> None:
        indices = self._skipped.pop(reason)
        outcomes = OUTCOMES.new_rows(len(indices))
        outcomes["index"] = indices
        self._notes.outcomes += save_outcomes(self._output, reason, outcomes)


def id_warnings(state: State) -> Iterator[DatasetWarning]:
    missing = state.get(Provenance).without_id
    if missing:
        yield DatasetWarning(
            f"--id_field gives no id for {plural(missing, 'document')}. To trace one, pass --id FILE:LINE."
        )


def _notes_path(output: TaskOutput, suffix: str) -> str:
    """A path beside the task's folder, since that is deleted as soon as its tokens are no longer needed."""
    folder, _, name = output.new_path(suffix).rpartition("/")
    return f"{folder}.provenance/{name}"
