"""What the other stages call, so that the table can account for each document. Without a table, nothing is written."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.common.documents import Column, Documents, Schema
from pipeline.common.hashing import json_bytes
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.config import Input
from pipeline.config.sources import wants_provenance
from pipeline.readers.fields import Fields
from pipeline.readers.records import InputRecords
from pipeline.runtime import accounting
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.state import DroppedTokens, Outcomes, PlaceList, ProvenanceNotes, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import Origin, TokenSlice

KEPT = "kept"  # the tokens from `start` to `stop` of a record are the document's
TRUNCATED = "truncated"
DROPS = (TRUNCATED, "over_budget", "remainder")  # `stop - start` of its tokens are dropped; any other status skips it

# Of the standard columns, an outcome uses the document's id and `copy`. Once it is located, `number` is the document's
# row in the table.
OUTCOMES = Schema(
    per_document=(
        Column("status", "<u2"),  # a position in `statuses`
        Column("split", "u1"),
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

_MAX_BATCHES_LISTED = 256  # in one source list, which so stands for a bounded amount of text


def statuses(notes: ProvenanceNotes) -> list[str]:
    """All the statuses that a job's outcomes may have."""
    return list(dict.fromkeys([KEPT, *DROPS, *sorted({one.status for one in notes.outcomes})]))


def outcomes_for(rows: Array) -> Array:
    """A blank outcome for each of these documents."""
    outcomes = OUTCOMES.new_rows(len(rows))
    for name in ("input_split", "index", "copy"):
        outcomes[name] = rows[name]
    return outcomes


def as_documents(outcomes: Array) -> Documents:
    """Outcomes in the form that the external sort takes."""
    return Documents(OUTCOMES, Ragged(np.empty(0, np.uint8), np.zeros(len(outcomes) + 1, np.int64)), outcomes)


def new_notes_path(output: TaskOutput, suffix: str) -> str:
    """A path beside the task's folder, since that is deleted as soon as its tokens are no longer needed."""
    folder, _, name = output.new_path(suffix).rpartition("/")
    return f"{folder}.provenance/{name}"


def save_outcomes(output: TaskOutput, status: str, outcomes: Array) -> None:
    """Writes outcomes of one status to a work file, which the provenance stages will read."""
    if not len(outcomes):
        return
    path = new_notes_path(output, ".outcomes")
    with output.create(path) as file:
        file.write(outcomes.view(np.uint8))
    output.provenance.outcomes.append(Outcomes(status, TokenSlice(path, len(outcomes), tokens=0, size=0, rows_at=0)))


def leave_out(context: TaskContext, output: TaskOutput, reason: str, rows: Array, keys: Array | None = None) -> None:
    """Counts and notes documents that were tokenized, and are skipped after all. Duplicates come with their `keys`."""
    accounting.count_left_out(output.counters, reason, rows, context.objective.schema)
    if not wants_provenance(context.job.config):
        return
    outcomes = outcomes_for(rows)
    if keys is not None:
        outcomes["has_original"] = True
        outcomes["original_input_split"] = keys["original_input_split"]
        outcomes["original_index"] = keys["original_index"]
    save_outcomes(output, reason, outcomes)


def note_truncated(context: TaskContext, output: TaskOutput, rows: Array) -> None:
    """Counts and notes the tokens that these rows say to cut off."""
    accounting.count_truncated(output.counters, rows)
    if wants_provenance(context.job.config):
        truncated = rows[rows["truncated"] > 0]
        outcomes = outcomes_for(truncated)
        outcomes["stop"] = truncated["truncated"]
        save_outcomes(output, TRUNCATED, outcomes)


def dropped_tokens(reason: str, slices: Sequence[TokenSlice], kept: int) -> list[DroppedTokens]:
    """The parts of the slices that come after their first `kept` tokens."""
    offsets = offsets_of([one.tokens for one in slices]).tolist()
    return [
        DroppedTokens(reason, one, max(0, kept - before), one.tokens)
        for one, before in zip(slices, offsets, strict=False)
        if before + one.tokens > kept
    ]


class PlaceRun(NamedTuple):
    """Some consecutive records of one file. A source list is a JSON array of these."""

    file: str
    counted_in: str
    numbers: list[int]
    ids: list[str | None]


class PlaceLog:
    """Lists where one input split's records are from, and which of them the tokenize stage skips."""

    def __init__(self, context: TaskContext, output: TaskOutput, settings: Input) -> None:
        self._output = output
        self._fields = Fields(context.job.config, settings)
        self._wants_ids = bool(settings.id_field)
        self._limit = context.job.sizes.source_list_records
        self._runs: list[PlaceRun] = []
        self._records = 0
        self._skipped: defaultdict[str, list[int]] = defaultdict(list)  # indices, by reason

    def add_records(self, records: InputRecords) -> None:
        ids = self._fields.ids(records.values)
        if self._wants_ids:
            self._output.counters["documents"]["without_id"] += ids.count(None)
        self._runs.append(PlaceRun(records.name, records.unit, list(records.numbers), ids))
        self._records += len(ids)
        if self._records >= self._limit or len(self._runs) >= _MAX_BATCHES_LISTED:
            self._save_sources()

    def add_skip(self, index: int, reason: str) -> None:
        self._skipped[reason].append(index)
        if len(self._skipped[reason]) >= self._limit:
            self._save_skipped(reason)

    def finish(self) -> None:
        self._save_sources()
        for reason in list(self._skipped):
            self._save_skipped(reason)

    def _save_sources(self) -> None:
        if self._records:
            path = new_notes_path(self._output, ".sources")
            with self._output.create(path) as file:
                file.write(json_bytes(self._runs))
            self._output.provenance.sources.append(PlaceList(path, self._records))
        self._runs = []
        self._records = 0

    def _save_skipped(self, reason: str) -> None:
        indices = self._skipped.pop(reason)
        outcomes = OUTCOMES.new_rows(len(indices))
        outcomes["index"] = indices
        save_outcomes(self._output, reason, outcomes)


def placed_notes(job: Job, results: Sequence[TaskResult]) -> ProvenanceNotes:
    """The notes of all tokenize tasks, each with its input split's place in the job, which a task does not know."""
    placed = ProvenanceNotes()
    inputs = np.repeat(np.arange(len(job.input_sizes)), [size.input_splits for size in job.input_sizes]).tolist()
    lines_before = 0
    for position, (number, result) in enumerate(zip(inputs, results, strict=True)):
        assert result.notes
        origin = Origin(number, position)
        lines_before = lines_before if result.notes.continues_file else 0
        own = result.provenance or ProvenanceNotes()
        records = sum(one.records for one in own.sources)
        tokens = sum(one.tokens for one in result.slices)
        for source in own.sources:
            share = tokens * source.records // records
            placed.sources.append(replace(source, origin=origin, lines_before=lines_before, tokens=share))
        for outcomes in own.outcomes:
            placed.outcomes.append(replace(outcomes, slice=msgspec.structs.replace(outcomes.slice, origin=origin)))
        lines_before += result.notes.lines
    return placed
