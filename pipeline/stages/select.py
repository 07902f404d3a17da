"""The select stage: decides which split each document goes to, and how often. It reads and writes rows, not tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array, offsets_of
from pipeline.config.sources import TRAIN
from pipeline.runtime import accounting
from pipeline.runtime.external_sort import SortedFiles
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput, write_selection
from pipeline.runtime.token_files import KeySlice, TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.dedupe import REASONS, read_drop_list
from pipeline.stages.selection import Selection, with_selections


@dataclass(frozen=True)
class SelectTask:
    """One copy of one token file."""

    slice: TokenSlice
    first_number: int  # the documents before it
    drop_list: list[KeySlice]  # the keys of its duplicates and excluded documents
    repeat: float
    copy: int
    cost: int


class Select(Stage[SelectTask, Selection]):
    """Drops duplicates, holds the validation documents out, and samples or repeats the training documents.

    Each round of copies follows the last, so the slices are in the dataset's order unless it is shuffled.
    """

    progress_label = "select"
    task_type = SelectTask
    result_type = Selection

    def plan(self, context: TaskContext, state: State) -> Iterator[SelectTask]:
        sources = context.job.sources
        first_numbers = _first_numbers(state.slices)
        row_bytes = context.objective.schema.row.itemsize
        for copy in range(max(math.ceil(source.repeat) for source in sources)):
            drop_lists = state.get(SortedFiles).slices_by_bucket(len(state.slices))
            for token_slice, first_number, drop_list in zip(state.slices, first_numbers, drop_lists, strict=True):
                repeat = sources[token_slice.input].repeat
                if copy < repeat:
                    cost = token_slice.documents * row_bytes
                    yield SelectTask(token_slice, int(first_number), drop_list, repeat, copy, cost)

    def run(self, context: TaskContext, task: SelectTask, output: TaskOutput) -> Selection:
        schema = context.objective.schema
        rows = TokenFileReader(context).rows([task.slice])
        rows["number"] = task.first_number + np.arange(len(rows))
        rows["copy"] = task.copy

        drop_list = read_drop_list(context, task.drop_list, task.slice.split)
        dropped = np.searchsorted(rows["index"], drop_list["index"])  # the position of each key's document
        is_duplicate = np.isin(rows["index"], drop_list["index"])
        is_held_out = _is_held_out(context, task.slice, rows) & ~is_duplicate
        is_for_training = ~is_duplicate & ~is_held_out
        is_drawn = task.copy + HashRng(context.job.config.seed, "sample").uniform(rows["number"]) < task.repeat
        chosen = {TRAIN: rows[is_for_training & is_drawn]}
        result = Selection()
        if task.copy:
            accounting.count_repeats(output.counters, chosen[TRAIN], schema)
        else:
            chosen[context.job.sources[task.slice.input].validation_split] = rows[is_held_out]
            for code, reason in enumerate(REASONS):
                has_reason = drop_list["reason"] == code
                result.leave_out(context, output, reason, rows[dropped[has_reason]], drop_list[has_reason])
                result.sample(task.slice, reason, rows[dropped[has_reason]])
            result.leave_out(context, output, "not_sampled", rows[is_for_training & ~is_drawn])

        for split, own in chosen.items():
            result.slices += write_selection(output, msgspec.structs.replace(task.slice, split=split), own, schema)
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[Selection]) -> State:
        return with_selections(state, results).without(SortedFiles)


def _first_numbers(slices: TokenSlices) -> Array:
    """The number of each slice's first document. The training documents are numbered first."""
    order = np.argsort([token_slice.split != TRAIN for token_slice in slices], kind="stable")
    documents = np.fromiter((token_slice.documents for token_slice in slices), np.int64)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = offsets_of(documents[order])[:-1]
    return numbers


def _is_held_out(context: TaskContext, token_slice: TokenSlice, rows: Array) -> Array:
    """Whether each document is for validation. No seed is used, so it is on the same side in every dataset."""
    fraction = context.job.config.validation_fraction
    if not fraction:
        return np.full(len(rows), token_slice.split != TRAIN)
    hashes = rows["split_hash"] if "split_hash" in (rows.dtype.names or ()) else rows["digest"][:, 1]
    is_held_out: Array = hashes < np.uint64(fraction * 2**64)
    return is_held_out
