"""Reads the segments of a shard's records, in batches that threads can take."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pipeline.batches.documents import LEAST_COST, Documents, RecordBatch
from pipeline.batches.ragged import Array, Ragged, offsets_of, overlapping, spans_of
from pipeline.objectives.base import AnyObjective, RecordKey
from pipeline.runtime.job import TaskContext
from pipeline.runtime.token_files import TokenFileReader, TokenSlice
from pipeline.stages.write.plan_shards import RecordRange


class PendingRead(NamedTuple):
    """A batch of records that is still to be read."""

    read: Callable[[], RecordBatch]
    key: RecordKey
    weight: float  # above 1 where a single record is larger than a batch should be


def plan_reads(context: TaskContext, task: RecordRange) -> Iterator[PendingRead]:
    batch_tokens = max(1, context.job.sizes.read_tokens // context.threads)
    if context.objective.window:
        return _plan_windows(context, task, batch_tokens, context.objective.window)
    return _plan_whole_segments(context, task, batch_tokens)


def spans_of_records(objective: AnyObjective, tokens: Array, batch_tokens: int) -> Iterator[tuple[int, int]]:
    """Cuts records of so many `tokens` each into runs of about `batch_tokens`, their padding included."""
    padded = sum(feature.length or 0 for feature in objective.features.values() if feature.counted)
    longest = max(feature.length or 0 for feature in objective.features.values())  # such as a 0 or 1 for each class
    return spans_of(offsets_of(np.maximum(tokens, max(padded, longest, LEAST_COST))), batch_tokens)


def _plan_windows(context: TaskContext, task: RecordRange, batch_tokens: int, window: int) -> Iterator[PendingRead]:
    reader = _WindowReader(context, task, window)
    step = max(1, batch_tokens // max(window, LEAST_COST)) * window
    for start in range(task.start, task.stop, step):
        key = task.key._replace(record=task.key.record + (start - task.start) // window)
        yield PendingRead(functools.partial(reader.read, start, min(start + step, task.stop)), key, step / batch_tokens)


def _rows_and_offsets(reader: TokenFileReader, slices: list[TokenSlice], position: int) -> tuple[Array, Array]:
    rows = reader.rows([slices[position]])
    return rows, offsets_of(rows["lengths"][:, 0])


class _WindowReader:
    """Reads ranges of a shard's tokens, which may start and end inside documents."""

    def __init__(self, context: TaskContext, task: RecordRange, window: int) -> None:
        self._reader = TokenFileReader(context)
        self._slices = task.slices
        self._offsets = offsets_of([one.tokens for one in task.slices]).tolist()
        self._window = window
        self._needs_document_ends = context.objective.needs_document_ends
        # Not of a method, since that circle of references would keep the rows long after the task.
        self._rows_and_offsets = functools.lru_cache(2)(functools.partial(_rows_and_offsets, self._reader, task.slices))

    def read(self, start: int, stop: int) -> RecordBatch:
        positions = range(len(self._slices))[overlapping(self._offsets, start, stop)]
        rows = [self._segment_rows(position, start, stop) for position in positions]
        segments = self._reader.chosen_documents([self._slices[position].path for position in positions], rows)
        record_offsets = np.append(np.arange(0, stop - start, self._window), stop - start)
        if not self._needs_document_ends:
            return self._as_whole_records(segments, record_offsets)
        cuts = np.union1d(record_offsets, offsets_of(segments.tokens))
        return RecordBatch(segments.cut(cuts), np.searchsorted(cuts, record_offsets))

    def _segment_rows(self, position: int, start: int, stop: int) -> Array:
        """Rows that describe one slice's part of the range."""
        one = self._slices[position]
        start = max(0, start - self._offsets[position])
        stop = min(one.tokens, stop - self._offsets[position])
        if one.selection or self._needs_document_ends:
            rows, offsets = self._rows_and_offsets(position)
            first = np.searchsorted(offsets, start, "right") - 1
            last = np.searchsorted(offsets, stop)
            rows = rows[first:last].copy()
            offsets = offsets[first : last + 1]
        else:  # the tokens lie end to end, so the rows need not be read
            rows = self._reader.schema.new_rows(1)
            rows["offset"] = one.start
            offsets = np.array([0, one.tokens])
        rows["lengths"][:, 0] = np.diff(np.clip(offsets, start, stop))
        rows["offset"][0] += (start - offsets[0]) * self._reader.schema.widths[0]
        return rows

    def _as_whole_records(self, segments: Documents, record_offsets: Array) -> RecordBatch:
        """One segment for each record, with no document's id."""
        schema = segments.schema
        (column,) = schema.per_token
        records = len(record_offsets) - 1
        tokens = Ragged(segments.column(column.name).values, record_offsets)
        return RecordBatch(
            Documents.of(schema, {column.name: tokens}, schema.new_rows(records)), np.arange(records + 1)
        )


def _plan_whole_segments(context: TaskContext, task: RecordRange, batch_tokens: int) -> Iterator[PendingRead]:
    reader = TokenFileReader(context)

    def read(path: str, rows: Array, firsts: Array) -> RecordBatch:
        return RecordBatch(reader.chosen_documents([path], [rows[firsts[0] : firsts[-1]]]), firsts - firsts[0])

    before = 0
    for one in task.slices:
        # The slice's records that are in this shard, and one more for the end.
        numbers = np.arange(max(0, task.start - before), min(one.records, task.stop - before) + 1)
        if one.packed:
            rows = reader.rows([one])
            numbers += one.packed.first
            firsts = np.searchsorted(rows["record"], numbers)
            key = RecordKey(task.key.split, one.packed.group, int(numbers[0]))
        else:
            rows = reader.rows([one.rows_between(int(numbers[0]), int(numbers[-1]), reader.schema)])
            firsts = numbers - numbers[0]
            key = task.key._replace(record=task.key.record + before + int(numbers[0]) - task.start)
        tokens = np.diff(offsets_of(reader.schema.stored_tokens(rows))[firsts])
        for start, stop in spans_of_records(context.objective, tokens, batch_tokens):
            pending = functools.partial(read, one.path, rows, firsts[start : stop + 1])
            yield PendingRead(pending, key._replace(record=key.record + start), tokens[start:stop].sum() / batch_tokens)
        before += one.records
