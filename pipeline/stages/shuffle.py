"""The shuffle stages: global shuffles of the training documents, and of the finished records.

For --shuffle_records, the first pass builds the records as the write stage would, and all passes move their
serialised bytes. A record's new number is a function of its old one, so provenance can follow it without a list.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.common.documents import Documents, Schema
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array, Ragged
from pipeline.config.sources import TRAIN
from pipeline.datasets.containers import container_for
from pipeline.objectives.base import Objective
from pipeline.runtime.external_sort import (
    PartitionPass,
    SortPass,
    SortResult,
    SortTask,
    as_one_file,
    bucket_of_hash,
    write_in_order,
)
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.count_labels import Labels
from pipeline.stages.records import SERIALISED, RecordRange, count_records, encoded_blocks, record_ranges
from pipeline.stages.statistics import TokenFrequencies, WrittenTokens, with_written_tokens

_FEISTEL_ROUNDS = 12  # decides output bytes
# Generous guesses of a serialised record's size, for cutting the work.
_BYTES_PER_VALUE = 3
_BYTES_PER_FEATURE = 48


@dataclass
class ShuffleResult(SortResult):
    """A task's result. The last pass gives slices in place of sorted files."""

    slices: list[TokenSlice] = field(default_factory=list)


@dataclass(frozen=True)
class _ShufflePass(SortPass[ShuffleResult]):
    """A pass that sorts the training split, and leaves the others as they are."""

    result_type = ShuffleResult

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        return state.slices_of(TRAIN)

    def finish(self, context: TaskContext, state: State, results: Sequence[ShuffleResult]) -> State:
        shuffled = (token_slice for result in results for token_slice in result.slices)
        slices = TokenSlices.of(shuffled, state.validation_slices())
        return replace(super().finish(context, state, results), slices=slices)


@dataclass(frozen=True)
class Shuffle(_ShufflePass):
    """One pass of the shuffle. A document's key is a hash of the seed, its number and which copy it is."""

    progress_label = "shuffle"

    def schema(self, context: TaskContext) -> Schema:
        return context.objective.schema

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: ShuffleResult) -> None:
        documents = TokenFileReader(context).documents(task.slices)
        keys = HashRng(context.job.config.seed, "shuffle").bits(documents.rows["copy"], documents.rows["number"])
        order = np.argsort(keys, kind="stable")
        if self.is_scatter:
            buckets = bucket_of_hash(keys, task.buckets)
            result.sorted_files.append(self.scatter(documents, order, buckets, task.buckets, output))
        else:
            result.slices.append(write_in_order(documents, order, output).holding(documents.rows, documents.schema))


@dataclass(frozen=True)
class ShuffleRecords(_ShufflePass):
    """A later pass of --shuffle_records. A row's `number` is its record's new one, and `record` is its bucket."""

    progress_label = "shuffle records"

    def schema(self, context: TaskContext) -> Schema:
        return SERIALISED

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: ShuffleResult) -> None:
        records = TokenFileReader(context, SERIALISED).documents(task.slices)
        order = np.argsort(records.rows["number"])
        if self.is_scatter:
            buckets = records.rows["record"].astype(np.int64)
            result.sorted_files.append(self.scatter(records, order, buckets, task.buckets, output))
        else:
            result.slices.append(write_in_order(records, order, output))


@dataclass(frozen=True)
class BuildTask:
    """A range of the training records."""

    records: RecordRange
    split_records: int
    buckets: int

    @property
    def cost(self) -> int:
        return self.records.cost


@dataclass
class BuildResult(SortResult):
    """The partitioned records, and what was counted of their tokens."""

    tokens: WrittenTokens = field(default_factory=WrittenTokens)


@dataclass(frozen=True)
class BuildRecords(PartitionPass[BuildTask, BuildResult]):
    """The first pass of --shuffle_records: builds and serialises the records, and partitions them."""

    progress_label = ShuffleRecords.progress_label
    task_type = BuildTask
    result_type = BuildResult

    def count_buckets(self, context: TaskContext, state: State) -> int:
        objective = context.objective.with_labels(state.get(Labels).names)
        return int(_expected_bytes(objective, state.slices_of(TRAIN)).sum()) // context.job.sizes.bucket_bytes + 1

    def plan(self, context: TaskContext, state: State) -> Iterator[BuildTask]:
        total = count_records(context.objective.window, state.slices_of(TRAIN))
        buckets = self.count_buckets(context, state)
        tasks = min(buckets, total, context.job.sizes.many_tasks)
        cuts = [total * task // tasks for task in range(tasks + 1)]
        for records in record_ranges(context.job, context.objective.window, TRAIN, state, cuts):
            yield BuildTask(records, total, buckets)

    def run(self, context: TaskContext, task: BuildTask, output: TaskOutput) -> BuildResult:
        frequencies = TokenFrequencies(context.objective)
        objective = task.records.objective(context)
        container = container_for(objective.config, objective.info.vocab_size, objective.record_features)
        blocks = encoded_blocks(context, task.records, container.to_shuffled, output.counters, frequencies)
        files = []
        done = 0
        for serialised in _gathered(blocks, context.job.sizes.sort_task_bytes):
            rows = SERIALISED.new_rows(len(serialised))
            numbers = task.records.key.record + done + np.arange(len(rows))
            rows["number"] = shuffled_numbers(context.job.config.seed, numbers, task.split_records)
            buckets = rows["number"] // -(-task.split_records // task.buckets)
            rows["record"] = buckets
            records = Documents.of(SERIALISED, {"bytes": serialised}, rows)
            files.append(self.scatter(records, np.argsort(rows["number"]), buckets, task.buckets, output))
            done += len(rows)
            output.progress(done / task.records.records)
        return BuildResult(as_one_file(files, output), frequencies.summary())

    def finish(self, context: TaskContext, state: State, results: Sequence[BuildResult]) -> State:
        state = with_written_tokens(super().finish(context, state, results), (result.tokens for result in results))
        return replace(state, slices=state.validation_slices())


def shuffled_numbers(seed: int, numbers: Array, records: int, backwards: bool = False) -> Array:
    """The new numbers of some records, under a random permutation of all `records` of them.

    A Feistel network permutes the numbers up to a power of four. One that lands past the end goes through it again
    (cycle walking: Black and Rogaway 2002). `backwards` gives the old numbers for the new.
    """
    rng = HashRng(seed, "shuffle_records")
    half_bits = max(4, ((records - 1).bit_length() + 1) // 2)
    mask = (1 << half_bits) - 1
    shuffled = numbers.astype(np.uint64)
    pending = np.arange(len(numbers))
    while len(pending):
        left = shuffled[pending] >> half_bits
        right = shuffled[pending] & mask
        if backwards:
            for round_number in reversed(range(_FEISTEL_ROUNDS)):
                left, right = right ^ (rng.bits(round_number, left) & mask), left
        else:
            for round_number in range(_FEISTEL_ROUNDS):
                left, right = right, left ^ (rng.bits(round_number, right) & mask)
        shuffled[pending] = left << half_bits | right
        pending = pending[shuffled[pending] >= records]
    return shuffled.astype(np.int64)


def _expected_bytes(objective: Objective, slices: Sequence[TokenSlice]) -> Array:
    """About how large each slice's records are when serialised."""
    if objective.writes_text:
        return np.array([token_slice.stored_bytes(objective.schema) for token_slice in slices])
    features = objective.record_features.values()
    fixed_values = sum(feature.length or 0 for feature in features)
    per_record = SERIALISED.row.itemsize + _BYTES_PER_FEATURE * len(features) + _BYTES_PER_VALUE * fixed_values
    per_token = _BYTES_PER_VALUE * sum(not feature.length for feature in features)
    records = np.array(
        [token_slice.tokens / objective.window if objective.window else token_slice.records for token_slice in slices]
    )
    expected: Array = records * per_record + np.array([token_slice.tokens for token_slice in slices]) * per_token
    return expected


def _gathered(blocks: Iterator[Ragged], max_bytes: int) -> Iterator[Ragged]:
    """Joins blocks into runs of about `max_bytes`, since some ranges of records are far larger than the mean."""
    held = []
    size = 0
    for block in blocks:
        held.append(block)
        size += len(block.values) + len(block) * SERIALISED.row.itemsize
        if size >= max_bytes:
            yield Ragged.concatenate(held)
            held = []
            size = 0
    if held:
        yield Ragged.concatenate(held)
