"""The dedupe stages: find the copies among all documents, by sorting their keys. No token is read.

`FindDuplicates` sorts the keys by digest. `RouteDuplicates` sorts the keys of the copies, and those of the
near-duplicates, by token file, which gives each file its drop list. The select stage applies those.

The documents of --validation_input come first, so it is their copies in training that are listed.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from pipeline.common.documents import Column, Schema
from pipeline.common.errors import DatasetWarning, plural
from pipeline.common.ragged import Array, offsets_of, spans_of
from pipeline.config.sources import TRAIN
from pipeline.datasets.manifest import EXCLUDED
from pipeline.runtime import accounting
from pipeline.runtime.external_sort import KeySchema, SortPass, SortResult, SortTask, bucket_of_hash, write_rows
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import KeySlice, KeySlices, TokenFileReader, TokenSlice, TokenSlices, paths_of

REASONS = accounting.REASONS_OF_DROP_LISTS

DIGEST_KEYS = KeySchema(
    per_document=(
        Column("digest", "(2,)<u8"),
        Column("split", "<u4"),
        Column("slice", "<u4"),  # the position of the document's slice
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


class DropKeys(StageOutput, frozen=True):
    """The `KEYS` of the duplicates and near-duplicates found so far."""

    keys: KeySlices = KeySlices()

    def work_paths(self) -> Iterable[str]:
        return paths_of(self.keys)


def with_drop_keys(state: State, found: Iterable[KeySlice]) -> State:
    return state.with_output(DropKeys(KeySlices.of(state.get(DropKeys).keys, found)))


class Overlaps(StageOutput, frozen=True):
    """The copies that the user is warned of."""

    also_in_validation: int = 0  # training documents
    labelled_differently: int = 0  # texts


@dataclass
class DuplicatesResult(SortResult):
    """What a task finds. Only the last pass has more than sorted files."""

    drop_keys: list[KeySlice] = field(default_factory=list)
    also_in_validation: int = 0
    labelled_differently: int = 0


@dataclass(frozen=True)
class FindDuplicates(SortPass[DuplicatesResult]):
    """Brings together the keys of documents that have the same first prompt, and lists the copies for dropping.

    Equal keys stay in the documents' order through every pass.
    """

    progress_label = "dedupe"
    result_type = DuplicatesResult

    def schema(self, context: TaskContext) -> Schema:
        return DIGEST_KEYS

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        # Only their rows are read.
        return TokenSlices.of(msgspec.structs.replace(token_slice, size=0) for token_slice in state.slices)

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: DuplicatesResult) -> None:
        if not self.is_scatter:
            _list_copies(context, task, output, result)
            return
        keys = TokenFileReader(context, DIGEST_KEYS).rows(task.slices) if self.number else _digest_keys(context, task)
        buckets = bucket_of_hash(keys["digest"][:, 1], task.buckets)
        order = np.argsort(buckets, kind="stable")
        result.sorted_files.append(self.scatter_rows(keys.take(order), buckets[order], task.buckets, output))

    def finish(self, context: TaskContext, state: State, results: Sequence[DuplicatesResult]) -> State:
        state = super().finish(context, state, results)
        if self.is_scatter:
            return state
        overlaps = Overlaps(
            also_in_validation=sum(result.also_in_validation for result in results),
            labelled_differently=sum(result.labelled_differently for result in results),
        )
        return with_drop_keys(state, (keys for result in results for keys in result.drop_keys)).with_output(overlaps)


def _digest_keys(context: TaskContext, task: SortTask) -> Array:
    """The keys of the documents in a first pass's slices."""
    keys = []
    for position, token_slice in enumerate(task.slices, task.first_slice):
        rows = TokenFileReader(context).rows([token_slice])
        own = DIGEST_KEYS.of(
            split=token_slice.split, slice=position, input_split=rows["input_split"], index=rows["index"]
        )
        own["digest"] = rows["digest"]
        keys.append(own)
    return np.concatenate(keys)


def _list_copies(context: TaskContext, task: SortTask, output: TaskOutput, result: DuplicatesResult) -> None:
    """Writes the drop keys of a last pass. It reads a span at a time, since one text's copies can swell a bucket."""
    distinct = DIGEST_KEYS.new_rows(0)
    offsets = offsets_of([token_slice.stored_bytes(DIGEST_KEYS) for token_slice in task.slices])
    for start, stop in spans_of(offsets, context.job.sizes.bucket_bytes):
        keys = np.concatenate([distinct, TokenFileReader(context, DIGEST_KEYS).rows(task.slices[start:stop])])
        positions = np.arange(len(keys))
        same_digest = first_with_same(keys["digest"])
        same_prompt = first_with_same(keys["digest"][:, 1:])
        is_leaked = (keys["split"] == TRAIN) & (keys["split"][same_prompt] != TRAIN)
        is_copy = is_leaked | ((same_digest != positions) & context.job.config.dedupe)
        originals = np.where(is_leaked, same_prompt, same_digest)[is_copy]
        copies = KEYS.of(
            slice=keys["slice"][is_copy],
            index=keys["index"][is_copy],
            reason=REASONS.index("duplicate"),
            original_input_split=keys["input_split"][originals],
            original_index=keys["index"][originals],
        )
        result.drop_keys += write_rows(copies, output)
        result.also_in_validation += int(is_leaked.sum())
        distinct = keys[(same_digest == positions) & ~is_leaked]
    if context.objective.has_labels:
        _, labels_per_text = np.unique(distinct["digest"][:, 1], return_counts=True)
        result.labelled_differently += int(np.count_nonzero(labels_per_text > 1))


def first_with_same(rows: Array) -> Array:
    """For each row of a table, the position of the first that equals it."""
    order = np.lexsort(rows.T)
    is_first = np.append(True, (rows[order[1:]] != rows[order[:-1]]).any(axis=1))
    firsts = np.empty_like(order)
    firsts[order] = order[is_first][np.cumsum(is_first) - 1]
    return firsts


@dataclass(frozen=True)
class RouteDuplicates(SortPass[SortResult]):
    """Partitions the drop keys by slice. After the last pass, a partition's range is one slice's position."""

    progress_label = "drop lists"

    def schema(self, context: TaskContext) -> Schema:
        return KEYS

    def unsorted(self, state: State) -> Sequence[KeySlice]:
        return state.get(DropKeys).keys

    def count_buckets(self, context: TaskContext, state: State) -> int:
        return len(state.slices)

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: SortResult) -> None:
        keys = TokenFileReader(context, self.schema(context)).rows(task.slices)
        keys = keys.take(np.argsort(keys["slice"], kind="stable"))
        result.sorted_files.append(self.scatter_rows(keys, keys["slice"].astype(np.int64), task.buckets, output))

    def finish(self, context: TaskContext, state: State, results: Sequence[SortResult]) -> State:
        return super().finish(context, state, results).without(DropKeys)


def read_drop_list(context: TaskContext, slices: list[KeySlice], split: int) -> Array:
    """One token file's drop list, with one key for each document, in their order.

    With both --dedupe and --near_dedupe, an exact copy is listed twice. It counts as a duplicate, and its original
    is the first of its cluster, since the first with the same text may itself be dropped. An excluded copy counts
    as excluded.
    """
    keys = TokenFileReader(context, KEYS).rows(slices)
    if split != TRAIN:  # --validation_input stays whole, but for a takedown
        keys = keys[keys["reason"] == REASONS.index(EXCLUDED)]
    is_excluded = keys["reason"] < REASONS.index("duplicate")
    keys = keys[is_excluded | ~np.isin(keys["index"], keys["index"][is_excluded])]
    keys = keys.take(np.lexsort((keys["reason"], keys["index"])))
    repeated = np.flatnonzero(keys["index"][1:] == keys["index"][:-1])
    keys["reason"][repeated + 1] = keys["reason"][repeated]
    return np.delete(keys, repeated)


def dedupe_warnings(state: State) -> Iterator[DatasetWarning]:
    overlaps = state.get(Overlaps)
    if overlaps.also_in_validation:
        yield DatasetWarning(
            f"Dropped {plural(overlaps.also_in_validation, 'training document')} whose text or prompt "
            "is also in --validation_input."
        )
    if overlaps.labelled_differently:
        yield DatasetWarning(
            f"Copies disagree: {plural(overlaps.labelled_differently, 'text')} came with more than one "
            "label, and each label is kept. Check how the examples were labelled."
        )
