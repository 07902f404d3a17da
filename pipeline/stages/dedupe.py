"""The dedupe stages: find the copies among all documents, by sorting their keys. No token is read.

`FindDuplicates` sorts the keys by digest. `RouteDuplicates` sorts the keys of the copies by token file, which gives
each file its drop list. The select stage applies those.
"""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from pipeline.batches.documents import Column, Documents, Schema
from pipeline.batches.ragged import Ragged
from pipeline.runtime.external_sort import SortPass, SortTask, bucket_of_hash, write_in_order
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice

REASONS = ("duplicate", "near_duplicate")

# A key is a document's row, and which slice holds it. In a drop list it also says why the document is dropped.
KEYS = Schema(
    per_document=(
        Column("slice", "<u4"),
        Column("reason", "u1"),  # a position in REASONS
        Column("original_input_split", "<u4"),  # with the next, the id of the document that it is a copy of
        Column("original_index", "<u8"),
    )
)


@dataclass(frozen=True)
class FindDuplicates(SortPass):
    """Brings the keys of equal documents together, and sets all but the first aside.

    Each pass does so with those that it sees, so no bucket can swell with the copies of one text.
    """

    step = "dedupe"

    def schema(self, context: TaskContext) -> Schema:
        return KEYS

    def unsorted(self, state: State) -> list[TokenSlice]:
        return [msgspec.structs.replace(one, size=0) for one in state.slices]  # only their rows are read

    def run(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        keys = TokenFileReader(context, KEYS).documents(task.slices) if self.number else _make_keys(context, task)
        digests = keys.rows["digest"]
        order = np.lexsort((keys.rows["number"], digests[:, 1], digests[:, 0]))
        is_copy = np.zeros(len(keys), bool)
        is_copy[1:] = (digests[order[1:]] == digests[order[:-1]]).all(axis=1)
        result = TaskResult()
        if is_copy.any():
            originals = order[~is_copy][np.cumsum(~is_copy) - 1]
            keys.rows["original_input_split"][order] = keys.rows["input_split"][originals]
            keys.rows["original_index"][order] = keys.rows["index"][originals]
            result.slices = [write_in_order(keys, order[is_copy], output)]
        if self.is_scatter:
            buckets = bucket_of_hash(digests[:, 0], task.buckets)
            result.sorted_files = [self.scatter(keys, order[~is_copy], buckets, task, output)]
        return result

    def finish(self, context: TaskContext, state: State, results: list[TaskResult]) -> State:
        found = [one for result in results for one in result.slices]
        return replace(super().finish(context, state, results), duplicates=state.duplicates + found)


def _make_keys(context: TaskContext, task: SortTask) -> Documents:
    """The keys of the documents in a first pass's slices."""
    rows = TokenFileReader(context).rows(task.slices)
    keys = KEYS.new_rows(len(rows))
    for name in ("input_split", "index", "input", "digest"):
        keys[name] = rows[name]
    keys["number"] = task.first_number + np.arange(len(rows))
    keys["slice"] = task.first_slice + np.repeat(np.arange(len(task.slices)), [one.documents for one in task.slices])
    return Documents(KEYS, Ragged(np.empty(0, np.uint8), np.zeros(len(keys) + 1, np.int64)), keys)


@dataclass(frozen=True)
class RouteDuplicates(SortPass):
    """Partitions the keys of the copies by slice. After the last pass, a partition's range is one slice's position."""

    step = "dedupe"

    @property
    def name(self) -> str:
        return f"drop_lists_{self.number + 1}"

    def schema(self, context: TaskContext) -> Schema:
        return KEYS

    def unsorted(self, state: State) -> list[TokenSlice]:
        return state.duplicates

    def count_buckets(self, context: TaskContext, state: State) -> int:
        return len(state.slices)

    def run(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        keys = TokenFileReader(context, KEYS).documents(task.slices)
        buckets = keys.rows["slice"].astype(np.int64)
        return TaskResult(sorted_files=[self.scatter(keys, np.argsort(buckets, kind="stable"), buckets, task, output)])

    def finish(self, context: TaskContext, state: State, results: list[TaskResult]) -> State:
        return replace(super().finish(context, state, results), duplicates=[])
