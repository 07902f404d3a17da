"""The external sort that brings each document's outcomes together. Its first pass works out where the tokens went."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pipeline import storage
from pipeline.common.documents import Schema
from pipeline.common.ragged import Array, offsets_of, spans_of
from pipeline.config.sources import SPLITS, TRAIN, splits_of
from pipeline.objectives.base import AnyObjective
from pipeline.runtime.external_sort import SortPass, SortTask
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import PlaceList, SortedFile, State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice
from pipeline.stages.provenance.notes import KEPT, OUTCOMES, as_documents, outcomes_for, statuses
from pipeline.stages.provenance.table_files import stage_index
from pipeline.stages.shuffle import shuffled_numbers
from pipeline.stages.write import count_records


def placements(context: TaskContext, one: TokenSlice, before: int) -> Array:
    """An outcome for each segment and token column. `before` counts tokens for windows, and otherwise records."""
    reader = TokenFileReader(context)
    rows = reader.rows([one])
    if window := context.objective.window:
        # The budget may end the slice inside its last document.
        offsets = before + np.minimum(offsets_of(reader.schema.tokens(rows)), one.tokens)
        outcomes = _in_windows(rows, offsets, window)
    else:
        is_truncated = rows["truncated"] > 0
        if is_truncated.any():  # only the objective knows which columns lose the tokens
            rows["lengths"][is_truncated] = reader.chosen_documents([one.path], [rows[is_truncated]]).rows["lengths"]
        records = rows["record"].astype(np.int64) - one.packed.first if one.packed else np.arange(len(rows))
        outcomes = _side_by_side(context.objective, rows, before + records)
    outcomes["split"] = one.split
    return outcomes


def _in_windows(rows: Array, offsets: Array, window: int) -> Array:
    """Cuts documents at the ends of records. `offsets` are their places in the split's stream of tokens."""
    cuts = np.sort(np.append(offsets, np.arange(offsets[0] // window * window + window, offsets[-1], window)))
    lengths = np.diff(cuts)
    starts = cuts[:-1][lengths > 0]
    outcomes = outcomes_for(rows).take(np.searchsorted(offsets, starts, "right") - 1)
    outcomes["output_record"], outcomes["start"] = np.divmod(starts, window)
    outcomes["stop"] = outcomes["start"] + lengths[lengths > 0]
    return outcomes


def _side_by_side(objective: AnyObjective, rows: Array, records: Array) -> Array:
    """Lays whole segments out in their records, whose numbers ascend."""
    first_in_record = np.searchsorted(records, records)
    lead = objective.tokens_before_segment
    token_columns = [position for position, column in enumerate(objective.schema.per_token) if column.holds_tokens]
    by_column = []
    for token_column, position in enumerate(token_columns):
        lengths = rows["lengths"][:, position]
        offsets = offsets_of(lead + lengths)
        outcomes = outcomes_for(rows)
        outcomes["token_column"] = token_column
        outcomes["output_record"] = records
        outcomes["start"] = offsets[:-1] - offsets[first_in_record] + lead
        outcomes["stop"] = outcomes["start"] + lengths
        by_column.append(outcomes)
    return np.concatenate(by_column)


def feature_names(objective: AnyObjective) -> list[str]:
    """By token column, the feature in which `start` and `stop` count; or the column's name, if it feeds several."""
    columns = [column.name for column in objective.schema.per_token if column.holds_tokens]
    features = [name for name, feature in objective.features.items() if feature.counted]
    return features if len(features) == len(columns) else columns


def source_buckets(context: TaskContext, state: State) -> list[list[PlaceList]]:
    """The buckets of the sort, as runs of source lists whose outcomes one task can hold.

    A list whose documents have more places than that, as with many repeats, is cut into several.
    """
    bucket_bytes = context.job.sizes.bucket_bytes
    copies = _copies_by_input(context, state)
    sources = []
    sizes = []
    for source in state.provenance.sources:
        records = context.objective.estimate_records(source.records, source.tokens)
        size = int(source.records + records) * copies[source.origin.input] * OUTCOMES.row.itemsize
        step = max(1, source.records * bucket_bytes // size)
        for start in range(0, source.records, step):
            count = min(step, source.records - start)
            sources.append(replace(source, start=start, records=count))
            sizes.append(size * count // source.records)
    return [sources[start:stop] for start, stop in spans_of(offsets_of(sizes), bucket_bytes)]


def _copies_by_input(context: TaskContext, state: State) -> list[int]:
    """How often each input's documents are used. With --weights, only the counts of tokens can tell."""
    totals = state.totals()
    copies = []
    for number, source in enumerate(context.job.sources):
        epochs = totals["train_tokens_by_input"][str(number)] / max(1, totals["tokens_by_input"][str(number)])
        copies.append(math.ceil(max(source.repeat, epochs)))
    return copies


class Numbering(NamedTuple):
    """Turns documents' ids into their rows in the table. It grows with the input splits, so it travels in a file."""

    first_of_input_split: Array
    first_of_bucket: Array

    @classmethod
    def of(cls, context: TaskContext, state: State) -> "Numbering":
        sources = state.provenance.sources
        firsts = offsets_of([source.records for source in sources])
        input_splits = np.arange(sum(size.input_splits for size in context.job.input_sizes))
        first_sources = np.searchsorted([source.origin.input_split for source in sources], input_splits)
        by_bucket = [sum(source.records for source in bucket) for bucket in source_buckets(context, state)]
        return cls(firsts[first_sources], offsets_of(by_bucket)[:-1])

    @classmethod
    def load(cls, context: TaskContext) -> "Numbering":
        file = io.BytesIO(storage.read_bytes(_numbering_path(context)))
        return cls(np.load(file), np.load(file))

    def save(self, context: TaskContext) -> None:
        file = io.BytesIO()
        for array in self:
            np.save(file, array)
        storage.write_bytes(_numbering_path(context), file.getvalue())

    def numbers(self, input_splits: Array, indices: Array) -> Array:
        numbers: Array = self.first_of_input_split[input_splits] + indices.astype(np.int64)
        return numbers


def _numbering_path(context: TaskContext) -> str:
    return context.job.work.path(f"{context.job.folder}/numbering.npy")


@dataclass(frozen=True)
class SortOutcomes(SortPass):
    """One pass of the sort by document. After the last, a partition's range is one bucket."""

    step = "provenance"

    def schema(self, context: TaskContext) -> Schema:
        return OUTCOMES

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        return [one.slice for one in state.provenance.outcomes]

    def count_buckets(self, context: TaskContext, state: State) -> int:
        return len(source_buckets(context, state))

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        outcomes = TokenFileReader(context, OUTCOMES).rows(task.slices)
        return TaskResult(sorted_files=[self._by_bucket(outcomes, task, output)])

    def _by_bucket(self, outcomes: Array, task: SortTask, output: TaskOutput) -> SortedFile:
        buckets = outcomes["bucket"].astype(np.int64)
        return self.scatter(as_documents(outcomes), np.argsort(buckets, kind="stable"), buckets, task, output)


class Part(NamedTuple):
    """How the first pass gets outcomes from one slice."""

    kind: str  # "written", "dropped" or "noted"
    status: int
    start: int = 0  # written: the tokens (for windows) or records before it in its split; dropped: its first such token
    stop: int = 0  # dropped: the end of those tokens


@dataclass(frozen=True)
class LocateTask(SortTask):
    """Some slices, each with its part. Those that are written are all of one split."""

    parts: list[Part] = field(default_factory=list)
    position: int = 0  # among the tasks
    split_records: int = 0


@dataclass(frozen=True)
class Locate(SortOutcomes):
    """The first pass. It also writes the index from records to documents."""

    task_type = LocateTask

    def plan(self, context: TaskContext, state: State) -> Iterator[LocateTask]:
        numbering = Numbering.of(context, state)
        numbering.save(context)
        position = 0
        for split in splits_of(context.job.config):
            slices, parts = _parts(context, state, split)
            rows = [one.documents + one.tokens // (context.objective.window or math.inf) for one in slices]
            offsets = offsets_of([int(count) * OUTCOMES.row.itemsize for count in rows])
            records = count_records(context.objective.window, state.slices_of(split))
            # Working outcomes out takes several times their size.
            for start, stop in spans_of(offsets, context.job.sizes.sort_task_bytes // 2):
                yield LocateTask(
                    slices=slices[start:stop],
                    buckets=len(numbering.first_of_bucket),
                    cost=int(offsets[stop] - offsets[start]),
                    parts=parts[start:stop],
                    position=position,
                    split_records=records,
                )
                position += 1

    def chunks(self, context: TaskContext, task: SortTask) -> Iterator[SortTask]:
        yield task

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        assert isinstance(task, LocateTask)
        numbering = Numbering.load(context)
        outcomes = np.concatenate([_outcomes(context, *pair) for pair in zip(task.slices, task.parts, strict=True)])
        outcomes["number"] = numbering.numbers(outcomes["input_split"], outcomes["index"])
        outcomes["bucket"] = np.searchsorted(numbering.first_of_bucket, outcomes["number"], "right") - 1
        if task.parts[0].kind == "written":
            split = task.slices[0].split
            is_written = outcomes["status"] == task.parts[0].status
            records = outcomes["output_record"][is_written]
            if context.job.config.shuffle_records and split == TRAIN:
                records = shuffled_numbers(context.job.config.seed, records, task.split_records)
                outcomes["output_record"][is_written] = records
            stage_index(context, output, SPLITS[split], task.position, records, outcomes["number"][is_written])
        return TaskResult(sorted_files=[self._by_bucket(outcomes, task, output)])

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        return replace(super().finish(context, state, results), provenance=replace(state.provenance, dropped=[]))


def _parts(context: TaskContext, state: State, split: int) -> tuple[list[TokenSlice], list[Part]]:
    """A split's final slices, and their parts. All that is in no record follows the training split's."""
    notes = state.provenance
    codes = {status: code for code, status in enumerate(statuses(notes))}
    slices = list(state.slices_of(split))
    starts = offsets_of([one.tokens if context.objective.window else one.records for one in slices])[:-1].tolist()
    parts = [Part("written", codes[KEPT], start) for start in starts]
    if split == TRAIN:
        slices += [one.slice for one in notes.dropped]
        parts += [Part("dropped", codes[one.reason], one.start, one.stop) for one in notes.dropped]
        slices += [one.slice for one in notes.outcomes]
        parts += [Part("noted", codes[one.status]) for one in notes.outcomes]
    return slices, parts


def _outcomes(context: TaskContext, one: TokenSlice, part: Part) -> Array:
    if part.kind == "written":
        outcomes = placements(context, one, part.start)
    elif part.kind == "dropped":
        rows = TokenFileReader(context).rows([one])
        tokens = np.diff(np.clip(offsets_of(context.objective.schema.tokens(rows)), part.start, part.stop))
        outcomes = outcomes_for(rows[tokens > 0])
        outcomes["stop"] = tokens[tokens > 0]
    else:
        outcomes = TokenFileReader(context, OUTCOMES).rows([one])
    outcomes["status"] = part.status
    return outcomes
