"""The select stage: decides which split each document goes to, and how often. It reads and writes rows, not tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array, offsets_of
from pipeline.config.sources import TRAIN, VALIDATION
from pipeline.runtime import accounting
from pipeline.runtime.accounting import samples_of_rows, with_samples
from pipeline.runtime.external_sort import partitions_by_range, slices_of_partitions
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State, TaskResult, slices_in
from pipeline.runtime.task_output import TaskOutput, write_selection
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.dedupe import REASONS, read_drop_list
from pipeline.stages.provenance.notes import leave_out


@dataclass(frozen=True)
class SelectTask:
    """One copy of one token file."""

    slice: TokenSlice
    first_number: int  # the documents before it
    drop_list: list[TokenSlice]  # the keys of its duplicates
    repeat: float
    copy: int
    cost: int


class Select(Stage[SelectTask]):
    """Drops duplicates, holds the validation documents out, and samples or repeats the training documents.

    Each round of copies follows the last, so the slices are in the dataset's order unless it is shuffled.
    """

    step = "select"
    task_type = SelectTask

    def plan(self, context: TaskContext, state: State) -> Iterator[SelectTask]:
        sources = context.job.sources
        first_numbers = _first_numbers(state.slices)
        partitions, owners = partitions_by_range(state.sorted_files)
        bounds = np.searchsorted(partitions["range"], np.arange(len(state.slices) + 1)).tolist()
        row_bytes = context.objective.schema.row.itemsize
        for copy in range(max(math.ceil(source.repeat) for source in sources)):
            for position, one in enumerate(state.slices):
                repeat = sources[one.input].repeat
                if copy < repeat:
                    own = slice(bounds[position], bounds[position + 1])
                    drop_list = slices_of_partitions(state.sorted_files, partitions[own], owners[own])
                    drop_list = drop_list if one.split == TRAIN else []  # --validation_input stays whole
                    yield SelectTask(one, first_numbers[position], drop_list, repeat, copy, one.documents * row_bytes)

    def run(self, context: TaskContext, task: SelectTask, output: TaskOutput) -> TaskResult:
        schema = context.objective.schema
        counters = output.counters
        rows = TokenFileReader(context).rows([task.slice])
        rows["number"] = task.first_number + np.arange(len(rows))
        rows["copy"] = task.copy

        drop_list = read_drop_list(context, task.drop_list)
        dropped = np.searchsorted(rows["index"], drop_list["index"])  # the position of each key's document
        is_duplicate = np.isin(rows["index"], drop_list["index"])
        is_held_out = _is_held_out(context, task.slice, rows) & ~is_duplicate
        is_for_training = ~is_duplicate & ~is_held_out
        is_drawn = task.copy + HashRng(context.job.config.seed, "sample").uniform(rows["number"]) < task.repeat
        chosen = {TRAIN: rows[is_for_training & is_drawn]}
        result = TaskResult()
        if task.copy:
            accounting.count_repeats(counters, chosen[TRAIN], schema)
        else:
            chosen[VALIDATION] = rows[is_held_out]
            for code, reason in enumerate(REASONS):
                has_reason = drop_list["reason"] == code
                leave_out(context, output, reason, rows[dropped[has_reason]], drop_list[has_reason])
                result.dropped_samples += samples_of_rows(task.slice, reason, rows[dropped[has_reason]])
            leave_out(context, output, "not_sampled", rows[is_for_training & ~is_drawn])

        for split, own in chosen.items():
            result.slices += write_selection(output, msgspec.structs.replace(task.slice, split=split), own, schema)
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        state = with_samples(state, results)
        return replace(state, slices=TokenSlices.of(slices_in(results)), sorted_files=[])


def _first_numbers(slices: TokenSlices) -> list[int]:
    """The number of each slice's first document. The training documents are numbered first."""
    order = np.argsort([one.split for one in slices], kind="stable")
    numbers = np.empty(len(order), np.int64)
    numbers[order] = offsets_of(np.array([one.documents for one in slices], np.int64)[order])[:-1]
    return list(map(int, numbers))


def _is_held_out(context: TaskContext, source: TokenSlice, rows: Array) -> Array:
    """Whether each document is for validation. No seed plays a part, so it is on the same side in every dataset."""
    fraction = context.job.config.validation_fraction
    if not fraction:
        return np.full(len(rows), source.split == VALIDATION)
    hashes = rows["split_hash"] if context.job.config.split_key else rows["digest"][:, 1]
    is_held_out: Array = hashes < np.uint64(fraction * 2**64)
    return is_held_out
