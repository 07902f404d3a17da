"""Builds output records from a split's final slices, for the write stage and for --shuffle_records.

A record is either a fixed window of the split's stream of tokens, or some whole segments. The records of a range are
read in batches, built by the objective on the task's threads, and encoded by the container.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import LEAST_COST, Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.ragged import Array, Ragged, offsets_of, overlapping, spans_of
from pipeline.common.threads import ordered_map
from pipeline.datasets.containers.base import Block
from pipeline.objectives.base import Objective, RecordKey
from pipeline.runtime.checkpoints import load_checkpoint, save_checkpoint
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.state import State
from pipeline.runtime.token_files import TokenFileReader, TokenSlice
from pipeline.stages.count_labels import Labels
from pipeline.stages.statistics import TokenFrequencies

SERIALISED = Schema((Column("bytes", "u1"),))  # of token files that hold finished records in place of documents


@dataclass(frozen=True)
class RecordRange:
    """Some consecutive records of a split, and the slices that hold them."""

    key: RecordKey  # of its first record
    records: int
    slices: list[TokenSlice]
    start: int  # from the start of the first slice: in tokens for windows, else in records
    stop: int
    cost: int
    labels_checkpoint: str  # empty without classes; their names are too many for every task to carry

    def objective(self, context: TaskContext) -> Objective:
        """The job's objective, which knows the dataset's classes."""
        if not self.labels_checkpoint:
            return context.objective
        return context.objective.with_labels(load_checkpoint(context.job.work, self.labels_checkpoint, tuple[str, ...]))


def count_records(window: int | None, slices: Sequence[TokenSlice]) -> int:
    """The number of records that a split's final slices give."""
    return (
        -(-sum(token_slice.tokens for token_slice in slices) // window)
        if window
        else sum(token_slice.records for token_slice in slices)
    )


def record_ranges(job: Job, window: int | None, split: int, state: State, cuts: list[int]) -> Iterator[RecordRange]:
    """Cuts a split's records at these numbers."""
    label_names = state.get(Labels).names
    labels_checkpoint = f"{job.folder}/labels.json" if label_names else ""
    if labels_checkpoint:
        save_checkpoint(job.work, labels_checkpoint, label_names)
    slices = state.slices_of(split)
    step = window or 1  # what one record takes of a slice's tokens or records
    offsets = offsets_of([token_slice.tokens if window else token_slice.records for token_slice in slices]).tolist()
    total = offsets[-1]
    mean_bytes = sum(token_slice.size for token_slice in slices) / max(1, total)
    for first, last in itertools.pairwise(cuts):
        start = first * step
        stop = min(last * step, total)
        own = overlapping(offsets, start, stop)
        yield RecordRange(
            key=RecordKey(split, record=first),
            records=last - first,
            slices=slices[own],
            start=start - offsets[own.start],
            stop=stop - offsets[own.start],
            cost=int((stop - start) * mean_bytes),
            labels_checkpoint=labels_checkpoint,
        )


def encoded_blocks(
    context: TaskContext,
    task: RecordRange,
    encode: Callable[[Features], Block],
    counters: Counters,
    frequencies: TokenFrequencies,
) -> Iterator[Block]:
    """Builds the records from their segments, and counts their tokens in `counters` and `frequencies`."""
    objective = task.objective(context)
    counted = {name: feature for name, feature in objective.features.items() if feature.counted}
    conversion = objective.conversion
    stored = list(objective.record_features)

    def build(pending: _PendingRead) -> tuple[list[Block], Counters, Documents]:
        records = pending.read()
        blocks = []
        own_counters = Counters()
        for start, stop in _spans_of_records(objective, records.tokens, context.job.sizes.block_tokens):
            key = pending.key._replace(record=pending.key.record + start)
            features = objective.build_records(records.slice(start, stop), key, own_counters)
            _count_written(features, counted, own_counters)
            features = conversion.convert(features, own_counters)
            blocks.append(encode({name: features[name] for name in stored}))
        return blocks, own_counters, records.segments

    reads = _plan_reads(context._replace(objective=objective), task)
    for blocks, own_counters, segments in ordered_map(build, reads, context.threads, lambda read: read.weight):
        counters.add(own_counters)
        frequencies.see_documents(segments)
        yield from blocks


def _count_written(features: Features, counted: dict[str, Feature], counters: Counters) -> None:
    """Counts the tokens in finished features, so that the accounting checks the objective's own sums."""
    for name, feature in counted.items():
        rows = features[name]
        positions = np.asarray(rows.values if isinstance(rows, Ragged) else rows).size
        written = positions
        if feature.nonzero_unless_padding:
            written = int(np.count_nonzero(np.asarray(features[feature.nonzero_unless_padding])))
        counters["tokens"].update(written=written, padding=positions - written)


class _PendingRead(NamedTuple):
    """A batch of records that is still to be read."""

    read: Callable[[], RecordBatch]
    key: RecordKey
    weight: float  # above 1 where a single record is larger than a batch should be


def _plan_reads(context: TaskContext, task: RecordRange) -> Iterator[_PendingRead]:
    batch_tokens = max(1, context.job.sizes.read_tokens // context.threads)
    if context.objective.window:
        return _plan_windows(context, task, batch_tokens, context.objective.window)
    return _plan_whole_segments(context, task, batch_tokens)


def _spans_of_records(objective: Objective, tokens: Array, batch_tokens: int) -> Iterator[tuple[int, int]]:
    """Cuts records into runs of about `batch_tokens`, padding included. `tokens` has each record's length."""
    padded = sum(feature.length or 0 for feature in objective.features.values() if feature.counted)
    longest = max(feature.length or 0 for feature in objective.features.values())  # such as a 0 or 1 for each class
    return spans_of(offsets_of(np.maximum(tokens, max(padded, longest, LEAST_COST))), batch_tokens)


def _plan_windows(context: TaskContext, task: RecordRange, batch_tokens: int, window: int) -> Iterator[_PendingRead]:
    reader = _WindowReader(context, task, window)
    step = max(1, batch_tokens // max(window, LEAST_COST)) * window
    for start in range(task.start, task.stop, step):
        key = task.key._replace(record=task.key.record + (start - task.start) // window)
        yield _PendingRead(
            functools.partial(reader.read, start, min(start + step, task.stop)), key, step / batch_tokens
        )


def _rows_and_offsets(reader: TokenFileReader, slices: list[TokenSlice], position: int) -> tuple[Array, Array]:
    rows = reader.rows([slices[position]])
    return rows, offsets_of(rows["lengths"][:, 0])


class _WindowReader:
    """Reads ranges of a shard's tokens, which may start and end inside documents."""

    def __init__(self, context: TaskContext, task: RecordRange, window: int) -> None:
        self._reader = TokenFileReader(context)
        self._slices = task.slices
        self._offsets = offsets_of([token_slice.tokens for token_slice in task.slices]).tolist()
        self._window = window
        self._needs_document_ends = context.objective.needs_document_ends
        # Caching a method would make a reference cycle, which keeps the rows long after the task.
        self._rows_and_offsets = functools.lru_cache(2)(functools.partial(_rows_and_offsets, self._reader, task.slices))

    def read(self, start: int, stop: int) -> RecordBatch:
        positions = range(len(self._slices))[overlapping(self._offsets, start, stop)]
        rows = [self._segment_rows(position, start, stop) for position in positions]
        segments = self._reader.chosen_documents([self._slices[position].path for position in positions], rows)
        return as_windows(segments, self._window, self._needs_document_ends)

    def _segment_rows(self, position: int, start: int, stop: int) -> Array:
        """Rows that describe the tokens of the range that are in one slice."""
        token_slice = self._slices[position]
        start = max(0, start - self._offsets[position])
        stop = min(token_slice.tokens, stop - self._offsets[position])
        if token_slice.selection or self._needs_document_ends:
            rows, offsets = self._rows_and_offsets(position)
            first = np.searchsorted(offsets, start, "right") - 1
            last = np.searchsorted(offsets, stop)
            rows = rows[first:last].copy()
            offsets = offsets[first : last + 1]
        else:  # the tokens lie end to end, so the rows need not be read
            rows = self._reader.schema.new_rows(1)
            rows["offset"] = token_slice.start
            offsets = np.array([0, token_slice.tokens])
        rows["lengths"][:, 0] = np.diff(np.clip(offsets, start, stop))
        rows["offset"][0] += (start - offsets[0]) * self._reader.schema.widths[0]
        return rows


def as_windows(segments: Documents, window: int, needs_document_ends: bool) -> RecordBatch:
    """Cuts a run of tokens into records, of which the last may be short."""
    ends = offsets_of(segments.tokens)
    record_offsets = np.append(np.arange(0, ends[-1], window), ends[-1])
    if needs_document_ends:
        cuts = np.union1d(record_offsets, ends)
        return RecordBatch(segments.cut(cuts), np.searchsorted(cuts, record_offsets))
    # One segment for each record, with no document's id.
    schema = segments.schema
    (column,) = schema.per_token
    records = len(record_offsets) - 1
    tokens = Ragged(segments.column(column.name).values, record_offsets)
    return RecordBatch(Documents.of(schema, {column.name: tokens}, schema.new_rows(records)), np.arange(records + 1))


def _plan_whole_segments(context: TaskContext, task: RecordRange, batch_tokens: int) -> Iterator[_PendingRead]:
    reader = TokenFileReader(context)

    def read(path: str, rows: Array, firsts: Array) -> RecordBatch:
        return RecordBatch(reader.chosen_documents([path], [rows[firsts[0] : firsts[-1]]]), firsts - firsts[0])

    before = 0
    for token_slice in task.slices:
        # The slice's records that are in this shard, and one more for the end.
        numbers = np.arange(max(0, task.start - before), min(token_slice.records, task.stop - before) + 1)
        if token_slice.packed:
            rows = reader.rows([token_slice])
            numbers += token_slice.packed.first
            firsts = np.searchsorted(rows["record"], numbers)
            key = RecordKey(task.key.split, token_slice.packed.group, int(numbers[0]))
        else:
            rows = reader.rows([token_slice.rows_between(int(numbers[0]), int(numbers[-1]), reader.schema)])
            firsts = numbers - numbers[0]
            key = task.key._replace(record=task.key.record + before + int(numbers[0]) - task.start)
        tokens = np.diff(offsets_of(reader.schema.stored_tokens(rows))[firsts])
        for start, stop in _spans_of_records(context.objective, tokens, batch_tokens):
            pending = functools.partial(read, token_slice.path, rows, firsts[start : stop + 1])
            yield _PendingRead(
                pending, key._replace(record=key.record + start), tokens[start:stop].sum() / batch_tokens
            )
        before += token_slice.records
