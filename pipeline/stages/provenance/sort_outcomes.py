"""The external sort that brings each document's outcomes together. Its first pass works out where the tokens went."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from pipeline import storage
from pipeline.common.documents import Documents, Schema
from pipeline.common.ragged import Array, Ragged, offsets_of, spans_of
from pipeline.config.sources import TRAIN, split_names, splits_of
from pipeline.datasets.manifest import TableFile
from pipeline.objectives.base import Objective
from pipeline.runtime.external_sort import PartitionPass, SortedFile, SortPass, SortResult, SortTask
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import KeySlice, TokenFileReader, TokenSlice
from pipeline.stages.outcomes import KEPT, OUTCOMES, PlaceList, Provenance, outcomes_for, statuses
from pipeline.stages.provenance.table_files import stage_index, with_table_files
from pipeline.stages.records import count_records
from pipeline.stages.shuffle import shuffled_numbers
from pipeline.stages.token_budget import FinalTokens
from pipeline.stages.tokenize.results import TokenizedCorpus


class LocatedSlice(NamedTuple):
    """A slice from which the first pass makes outcomes.

    It holds documents that are "written", documents of which tokens are "dropped", or outcomes that a stage "noted".
    """

    slice: TokenSlice
    kind: Literal["written", "dropped", "noted"]
    status: int
    start: int = 0  # written: the tokens (for windows) or records before it in its split; dropped: its first such token
    stop: int = 0  # dropped: the end of those tokens


@dataclass(frozen=True)
class LocateTask:
    """Some slices. Those that are written come first, and are all of one split."""

    slices: list[LocatedSlice]
    buckets: int
    position: int  # among the tasks
    split_records: int
    cost: int


@dataclass
class LocateResult(SortResult):
    """The partitioned outcomes, and the index from the task's records to their documents, if it has any records."""

    table_files: list[TableFile] = field(default_factory=list)


@dataclass(frozen=True)
class Locate(PartitionPass[LocateTask, LocateResult]):
    """The first pass. It also writes the index from records to documents."""

    progress_label = "provenance"
    task_type = LocateTask
    result_type = LocateResult

    def count_buckets(self, context: TaskContext, state: State) -> int:
        return len(place_list_buckets(context, state))

    def plan(self, context: TaskContext, state: State) -> Iterator[LocateTask]:
        numbering = Numbering.of(context, state)
        numbering.save(context)
        window = context.objective.window
        position = 0
        for split in splits_of(context.job.config):
            slices = _located_slices(context, state, split)
            rows = [located.slice.documents + located.slice.tokens // (window or math.inf) for located in slices]
            offsets = offsets_of([int(count) * OUTCOMES.row.itemsize for count in rows])
            records = count_records(window, state.slices_of(split))
            # Working outcomes out takes several times their size.
            for start, stop in spans_of(offsets, context.job.sizes.sort_task_bytes // 2):
                cost = int(offsets[stop] - offsets[start])
                yield LocateTask(slices[start:stop], len(numbering.first_of_bucket), position, records, cost)
                position += 1

    def run(self, context: TaskContext, task: LocateTask, output: TaskOutput) -> LocateResult:
        numbering = Numbering.load(context)
        outcomes = np.concatenate([_outcomes(context, located) for located in task.slices])
        outcomes["number"] = numbering.numbers(outcomes["input_split"], outcomes["index"])
        outcomes["bucket"] = np.searchsorted(numbering.first_of_bucket, outcomes["number"], "right") - 1
        result = LocateResult()
        first = task.slices[0]
        if first.kind == "written":
            split = first.slice.split
            is_written = outcomes["status"] == first.status
            records = outcomes["output_record"][is_written]
            if context.job.config.shuffle_records and split == TRAIN:
                records = shuffled_numbers(context.job.config.seed, records, task.split_records)
                outcomes["output_record"][is_written] = records
            documents = outcomes["number"][is_written]
            name = split_names(context.job.config)[split]
            result.table_files.append(stage_index(context, output, name, task.position, records, documents))
        result.sorted_files.append(_scatter(self, outcomes, task.buckets, output))
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[LocateResult]) -> State:
        state = super().finish(context, state, results)
        state = with_table_files(state, (file for result in results for file in result.table_files))
        return state.with_output(msgspec.structs.replace(state.get(Provenance), dropped=[]))


@dataclass(frozen=True)
class SortOutcomes(SortPass[SortResult]):
    """A later pass of the sort by document. After the last, a partition's range is one bucket."""

    progress_label = Locate.progress_label

    def schema(self, context: TaskContext) -> Schema:
        return OUTCOMES

    def unsorted(self, state: State) -> Sequence[KeySlice]:
        raise AssertionError("the first pass is Locate")

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: SortResult) -> None:
        outcomes = TokenFileReader(context, OUTCOMES).rows(task.slices)
        result.sorted_files.append(_scatter(self, outcomes, task.buckets, output))


class Numbering(NamedTuple):
    """Turns documents' ids into their rows in the table. It grows with the input splits, so it travels in a file."""

    first_of_input_split: Array
    first_of_bucket: Array

    @classmethod
    def of(cls, context: TaskContext, state: State) -> "Numbering":
        place_lists = state.get(Provenance).place_lists
        firsts = offsets_of([place_list.records for place_list in place_lists])
        input_splits = np.arange(sum(size.input_splits for size in context.job.input_sizes))
        first_lists = np.searchsorted([place_list.origin.input_split for place_list in place_lists], input_splits)
        by_bucket = [sum(place_list.records for place_list in bucket) for bucket in place_list_buckets(context, state)]
        return cls(firsts[first_lists], offsets_of(by_bucket)[:-1])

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


def feature_names(objective: Objective) -> list[str]:
    """The feature that each token column becomes. If they do not match one to one, the columns' own names."""
    columns = [column.name for column in objective.schema.per_token if column.holds_tokens]
    names = objective.conversion.names
    features = [names.get(name, name) for name, feature in objective.features.items() if feature.counted]
    return features if len(features) == len(columns) else columns


def place_list_buckets(context: TaskContext, state: State) -> list[list[PlaceList]]:
    """The buckets of the sort, as runs of place lists whose outcomes one task can hold.

    A list whose documents have more places than that, as with many repeats, is cut into several.
    """
    bucket_bytes = context.job.sizes.bucket_bytes
    copies = _copies_by_input(context, state)
    place_lists = []
    sizes = []
    for place_list in state.get(Provenance).place_lists:
        records = context.objective.estimate_records(place_list.records, place_list.tokens)
        size = int(place_list.records + records) * copies[place_list.origin.input] * OUTCOMES.row.itemsize
        step = max(1, place_list.records * bucket_bytes // size)
        for start in range(0, place_list.records, step):
            count = min(step, place_list.records - start)
            place_lists.append(replace(place_list, start=start, records=count))
            sizes.append(size * count // place_list.records)
    return [place_lists[start:stop] for start, stop in spans_of(offsets_of(sizes), bucket_bytes)]


def _copies_by_input(context: TaskContext, state: State) -> list[int]:
    """How often each input's documents are used. With --weights, only the counts of tokens can tell."""
    final_tokens = state.get(FinalTokens).by_input(TRAIN)
    inputs = state.get(TokenizedCorpus).inputs
    copies = []
    for number, source in enumerate(context.job.sources):
        epochs = final_tokens[number] / max(1, inputs[number].tokens)
        copies.append(math.ceil(max(source.repeat, epochs)))
    return copies


def _scatter(stage: PartitionPass[Any, Any], outcomes: Array, bucket_count: int, output: TaskOutput) -> SortedFile:
    """Writes the outcomes in the order of their buckets, as documents without tokens, which are copied in blocks."""
    no_tokens = Ragged(np.empty(0, np.uint8), np.zeros(len(outcomes) + 1, np.int64))
    buckets = outcomes["bucket"].astype(np.int64)
    order = np.argsort(buckets, kind="stable")
    return stage.scatter(Documents(OUTCOMES, no_tokens, outcomes), order, buckets, bucket_count, output)


def _located_slices(context: TaskContext, state: State, split: int) -> list[LocatedSlice]:
    """A split's final slices. After the training split's come all those that are in no record."""
    provenance = state.get(Provenance)
    codes = {status: code for code, status in enumerate(statuses(provenance))}
    slices = []
    before = 0
    for final in state.slices_of(split):
        slices.append(LocatedSlice(final, "written", codes[KEPT], before))
        before += final.tokens if context.objective.window else final.records
    if split == TRAIN:
        for dropped in provenance.dropped:
            slices.append(LocatedSlice(dropped.slice, "dropped", codes[dropped.reason], dropped.start, dropped.stop))
        for noted in provenance.outcomes:
            slices.append(LocatedSlice(noted.slice, "noted", codes[noted.status]))
    return slices


def _outcomes(context: TaskContext, located: LocatedSlice) -> Array:
    if located.kind == "written":
        outcomes = _placements(context, located.slice, located.start)
    elif located.kind == "dropped":
        rows = TokenFileReader(context).rows([located.slice])
        tokens = np.diff(np.clip(offsets_of(context.objective.schema.tokens(rows)), located.start, located.stop))
        outcomes = outcomes_for(rows[tokens > 0])
        outcomes["stop"] = tokens[tokens > 0]
    else:
        outcomes = TokenFileReader(context, OUTCOMES).rows([located.slice])
    outcomes["status"] = located.status
    return outcomes


def _placements(context: TaskContext, token_slice: TokenSlice, before: int) -> Array:
    """An outcome for each segment and token column. `before` counts tokens for windows, and otherwise records."""
    reader = TokenFileReader(context)
    rows = reader.rows([token_slice])
    window = context.objective.window
    if window:
        # The budget may end the slice inside its last document.
        offsets = before + np.minimum(offsets_of(reader.schema.tokens(rows)), token_slice.tokens)
        outcomes = _in_windows(rows, offsets, window)
    else:
        is_truncated = rows["truncated"] > 0
        if is_truncated.any():  # only the objective knows which columns lose the tokens
            rows["lengths"][is_truncated] = reader.chosen_documents([token_slice.path], [rows[is_truncated]]).rows[
                "lengths"
            ]
        records = (
            rows["record"].astype(np.int64) - token_slice.packed.first if token_slice.packed else np.arange(len(rows))
        )
        outcomes = _side_by_side(context.objective, rows, before + records)
    outcomes["split"] = token_slice.split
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


def _side_by_side(objective: Objective, rows: Array, records: Array) -> Array:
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
