"""The dedupe stages: find the copies among all documents, by sorting their keys. No token is read.

`FindDuplicates` sorts the keys by digest. `RouteDuplicates` sorts the keys of the copies, and those of the
near-duplicates, by token file, which gives each file its drop list. The select stage applies those.

The documents of --validation_input come first, so it is their copies in training that are listed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from pipeline.common.documents import Column, Schema
from pipeline.common.ragged import Array, offsets_of, spans_of
from pipeline.config.sources import TRAIN, VALIDATION
from pipeline.runtime.external_sort import KeySchema, KeySortPass, SortTask, bucket_of_hash, write_rows
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State, TaskResult, slices_in
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices

REASONS = ("duplicate", "near_duplicate")

DIGEST_KEYS = KeySchema(
    per_document=(
        Column("digest", "(2,)<u8"),
        Column("split", "u1"),
        Column("slice", "<u4"),  # the position of the one that holds the document
        Column("input_split", "<u4"),
        Column("index", "<u8"),
    )
)

# The keys of a drop list.
KEYS = KeySchema(
    per_document=(
        Column("slice", "<u4"),
        Column("index", "<u8"),
        Column("reason", "u1"),  # a position in REASONS
        Column("original_input_split", "<u4"),  # with the next, the id of the document that is kept in its place
        Column("original_index", "<u8"),
    )
)


@dataclass(frozen=True)
class FindDuplicates(KeySortPass):
    """Brings together the keys of documents that have the same first prompt, and lists the copies for dropping.

    Equal keys stay in the documents' order through every pass.
    """

    step = "dedupe"

    def schema(self, context: TaskContext) -> Schema:
        return DIGEST_KEYS

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        return TokenSlices.of(msgspec.structs.replace(one, size=0) for one in state.slices)  # only their rows are read

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        if not self.is_scatter:
            return TaskResult(slices=_list_copies(context, task, output))
        keys = TokenFileReader(context, DIGEST_KEYS).rows(task.slices) if self.number else _digest_keys(context, task)
        buckets = bucket_of_hash(keys["digest"][:, 1], task.buckets)
        order = np.argsort(buckets, kind="stable")
        return TaskResult(sorted_files=[self.scatter_rows(keys.take(order), buckets[order], task, output)])

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        found = TokenSlices.of(state.duplicates, slices_in(results))
        return replace(super().finish(context, state, results), duplicates=found)


def _digest_keys(context: TaskContext, task: SortTask) -> Array:
    """The keys of the documents in a first pass's slices."""
    keys = []
    for position, one in enumerate(task.slices, task.first_slice):
        rows = TokenFileReader(context).rows([one])
        own = DIGEST_KEYS.of(split=one.split, slice=position, input_split=rows["input_split"], index=rows["index"])
        own["digest"] = rows["digest"]
        keys.append(own)
    return np.concatenate(keys)


def _list_copies(context: TaskContext, task: SortTask, output: TaskOutput) -> list[TokenSlice]:
    """Writes the drop keys of a last pass. It reads a span at a time, since one text's copies can swell a bucket."""
    written = []
    distinct = DIGEST_KEYS.new_rows(0)
    offsets = offsets_of([one.stored_bytes(DIGEST_KEYS) for one in task.slices])
    for start, stop in spans_of(offsets, context.job.sizes.bucket_bytes):
        keys = np.concatenate([distinct, TokenFileReader(context, DIGEST_KEYS).rows(task.slices[start:stop])])
        positions = np.arange(len(keys))
        same_digest = _first_with_same(keys["digest"])
        same_prompt = _first_with_same(keys["digest"][:, 1:])
        is_leaked = (keys["split"] == TRAIN) & (keys["split"][same_prompt] == VALIDATION)
        is_copy = is_leaked | ((same_digest != positions) & context.job.config.dedupe)
        originals = np.where(is_leaked, same_prompt, same_digest)[is_copy]
        copies = KEYS.of(
            slice=keys["slice"][is_copy],
            index=keys["index"][is_copy],
            reason=REASONS.index("duplicate"),
            original_input_split=keys["input_split"][originals],
            original_index=keys["index"][originals],
        )
        written += write_rows(copies, output)
        output.counters["documents"]["also_in_validation"] += int(is_leaked.sum())
        distinct = keys[(same_digest == positions) & ~is_leaked]
    if context.objective.has_labels:
        _, labels_per_text = np.unique(distinct["digest"][:, 1], return_counts=True)
        output.counters["documents"]["labelled_differently"] += int(np.count_nonzero(labels_per_text > 1))
    return written


def _first_with_same(rows: Array) -> Array:
    """For each row of a table, the position of the first that equals it."""
    order = np.lexsort(rows.T)
    is_first = np.append(True, (rows[order[1:]] != rows[order[:-1]]).any(axis=1))
    firsts = np.empty_like(order)
    firsts[order] = order[is_first][np.cumsum(is_first) - 1]
    return firsts


@dataclass(frozen=True)
class RouteDuplicates(KeySortPass):
    """Partitions the drop keys by slice. After the last pass, a partition's range is one slice's position."""

    step = "drop lists"

    def schema(self, context: TaskContext) -> Schema:
        return KEYS

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        return state.duplicates

    def count_buckets(self, context: TaskContext, state: State) -> int:
        return len(state.slices)

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        keys = TokenFileReader(context, KEYS).rows(task.slices)
        keys = keys.take(np.argsort(keys["slice"], kind="stable"))
        return TaskResult(sorted_files=[self.scatter_rows(keys, keys["slice"].astype(np.int64), task, output)])

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        return replace(super().finish(context, state, results), duplicates=TokenSlices())


def read_drop_list(context: TaskContext, slices: list[TokenSlice]) -> Array:
    """One token file's drop list, with one key for each document, in their order.

    With both flags an exact copy is listed twice. It counts as a duplicate, and its original is the first of its
    cluster, since the first with the same text may itself be dropped.
    """
    keys = TokenFileReader(context, KEYS).rows(slices)
    keys = keys.take(np.lexsort((keys["reason"], keys["index"])))
    repeated = np.flatnonzero(keys["index"][1:] == keys["index"][:-1])
    keys["reason"][repeated + 1] = keys["reason"][repeated]
    return np.delete(keys, repeated)
