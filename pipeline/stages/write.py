"""The write stage: builds each shard's records, and stages the shard on the output's disk."""

import functools
import hashlib
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline import storage
from pipeline.common.counters import Counters
from pipeline.common.documents import LEAST_COST, Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.errors import DatasetWarning, plural
from pipeline.common.ragged import Array, Ragged, offsets_of, overlapping, spans_of
from pipeline.common.threads import ordered_map
from pipeline.config import Config
from pipeline.config.sources import SPLITS, TRAIN, splits_of
from pipeline.datasets.containers import container_for
from pipeline.datasets.containers.base import Block, Writable
from pipeline.datasets.manifest import Shard, Split
from pipeline.datasets.trainers import shard_names_for
from pipeline.objectives.base import Objective, RecordKey
from pipeline.runtime.checkpoints import load_checkpoint, save_checkpoint
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.runtime.work_folder import Staging
from pipeline.stages.count_labels import Labels
from pipeline.stages.statistics import TokenFrequencies, WrittenTokens, with_written_tokens

_MANY_SHARDS = 16  # from one slice

SERIALISED = Schema((Column("bytes", "u1"),))  # of token files that hold finished records in place of documents
_COPY_BYTES = 4 << 20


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


@dataclass(frozen=True)
class ShardTask(RecordRange):
    """One shard to write."""

    path: str  # in the finished dataset
    is_serialised: bool  # whether the slices hold finished records, as after --shuffle_records


def shard_cuts(config: Config, records: int) -> list[int]:
    """The record at which each shard of a split starts, and the end."""
    if config.num_shards:
        shards = min(config.num_shards, records)  # none is empty
        return [records * index // max(1, shards) for index in range(shards + 1)]
    return [*range(0, records, config.files_per), records]


def count_records(window: int | None, slices: Sequence[TokenSlice]) -> int:
    """The number of records that a split's final slices give."""
    return -(-sum(one.tokens for one in slices) // window) if window else sum(one.records for one in slices)


def record_ranges(job: Job, window: int | None, split: int, state: State, cuts: list[int]) -> Iterator[RecordRange]:
    """Cuts a split's records at these numbers."""
    label_names = state.get(Labels).names
    labels_checkpoint = f"{job.folder}/labels.json" if label_names else ""
    if labels_checkpoint:
        save_checkpoint(job.work, labels_checkpoint, label_names)
    slices = state.slices_of(split)
    step = window or 1  # what one record takes of a slice's tokens or records
    offsets = offsets_of([one.tokens if window else one.records for one in slices]).tolist()
    total = offsets[-1]
    mean_bytes = sum(one.size for one in slices) / max(1, total)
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


def plan_shards(context: TaskContext, state: State) -> Iterator[ShardTask]:
    config = context.job.config
    shard_names = shard_names_for(config)
    for split in splits_of(config):
        is_serialised = config.shuffle_records and split == TRAIN
        window = None if is_serialised else context.objective.window
        slices = state.slices_of(split)
        cuts = shard_cuts(config, count_records(window, slices))
        if window and len(cuts) > 1:
            pieces = (piece for whole in slices for piece in _pieces(context, whole, cuts[1] * window))
            slices = TokenSlices.of(pieces)
        for index, own in enumerate(record_ranges(context.job, window, split, replace(state, slices=slices), cuts)):
            path = shard_names.path(SPLITS[split], index, len(cuts) - 1, own.records)
            yield ShardTask(**vars(own), path=path, is_serialised=is_serialised)


def _pieces(context: TaskContext, whole: TokenSlice, shard_tokens: int) -> Iterator[TokenSlice]:
    """A slice of windows' tokens, cut small if many shards would each have to read all of its rows."""
    step = context.job.sizes.packed_file_segments
    needs_rows = whole.selection or context.objective.needs_document_ends
    if not needs_rows or whole.documents <= step or whole.tokens < _MANY_SHARDS * shard_tokens:
        yield whole
        return
    reader = TokenFileReader(context)
    rows = reader.rows([whole])
    tokens_left = whole.tokens  # the budget may end the slice inside its last document
    for start in range(0, len(rows), step):
        own = rows[start : start + step]
        piece = whole.rows_between(start, start + len(own), reader.schema).holding(own, reader.schema)
        yield msgspec.structs.replace(piece, tokens=min(piece.tokens, tokens_left), start=int(own["offset"][0]))
        tokens_left -= piece.tokens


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


def spans_of_records(objective: Objective, tokens: Array, batch_tokens: int) -> Iterator[tuple[int, int]]:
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


def copied_blocks(context: TaskContext, task: RecordRange) -> Iterator[Ragged]:
    """Reads records that are serialised already."""
    reader = TokenFileReader(context, SERIALISED)
    before = 0
    for one in task.slices:
        start = max(0, task.start - before)
        stop = min(one.documents, task.stop - before)
        rows = reader.rows([one.rows_between(start, stop, SERIALISED)])
        for first, last in spans_of(offsets_of(SERIALISED.sizes(rows)), _COPY_BYTES):
            yield reader.chosen_documents([one.path], [rows[first:last]]).data
        before += one.documents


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

    def build(pending: PendingRead) -> tuple[list[Block], Counters, Documents]:
        records = pending.read()
        blocks = []
        own_counters = Counters()
        for start, stop in spans_of_records(objective, records.tokens, context.job.sizes.block_tokens):
            key = pending.key._replace(record=pending.key.record + start)
            features = objective.build_records(records.slice(start, stop), key, own_counters)
            _count_written(features, counted, own_counters)
            blocks.append(encode(features))
        return blocks, own_counters, records.segments

    reads = plan_reads(context._replace(objective=objective), task)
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


@dataclass(frozen=True)
class WrittenShard:
    """A task's result: a shard that waits to be committed."""

    split: str
    shard: Shard
    tokens: WrittenTokens


class Shards(StageOutput, frozen=True):
    """The staged shards, by the name of their split. A split without records has an empty list."""

    by_split: dict[str, list[Shard]] = msgspec.field(default_factory=dict)


class Write(Stage[ShardTask, WrittenShard]):
    """Writes the shards, one in each task. None gets its final name before the commit."""

    progress_label = "write"
    task_type = ShardTask
    result_type = WrittenShard

    def plan(self, context: TaskContext, state: State) -> Iterable[ShardTask]:
        return plan_shards(context, state)

    def run(self, context: TaskContext, task: ShardTask, output: TaskOutput) -> WrittenShard:
        job = context.job
        container = container_for(job.config, job.tokenizer_info.vocab_size)
        staging = Staging(job.output, job.config.name)
        index_path = container.index_path(task.path)
        # On a local disk, what a crash leaves in the staging folder is cleared with it.
        scratch = tempfile.gettempdir() if storage.is_remote(job.output) else staging.job_folder(job.run_key)
        frequencies = TokenFrequencies(context.objective)
        if task.is_serialised:
            blocks: Iterator[Sized] = map(container.from_shuffled, copied_blocks(context, task))
        else:
            blocks = encoded_blocks(context, task, container.encode, output.counters, frequencies)
        with staging.full_disk_explained(), ExitStack() as files:

            def create(path: str) -> _Sha256File:
                return _Sha256File(files.enter_context(output.create(staging.path(job.run_key, path), durable=True)))

            shard_file = create(task.path)
            index_file = create(index_path) if index_path else None
            container.write_shard(_counted(blocks, task, output), shard_file, index_file, scratch)
        index_sha256 = index_file.digest.hexdigest() if index_file else None
        shard = Shard(task.path, task.records, shard_file.size, shard_file.digest.hexdigest(), index_path, index_sha256)
        return WrittenShard(SPLITS[task.key.split], shard, frequencies.summary())

    def finish(self, context: TaskContext, state: State, results: Sequence[WrittenShard]) -> State:
        by_split: dict[str, list[Shard]] = {SPLITS[split]: [] for split in splits_of(context.job.config)}
        for result in results:
            by_split[result.split].append(result.shard)
        state = with_written_tokens(state, (result.tokens for result in results)).with_output(Shards(by_split))
        if context.job.has_clean_up_stages and storage.is_remote(context.job.output):
            return replace(state, slices=TokenSlices())  # an object store damages no shard
        # The slices stay, so that a shard that is found damaged can be written again without tokenizing.
        return state


def _counted(blocks: Iterator[Block], task: ShardTask, output: TaskOutput) -> Iterator[Block]:
    """Passes a shard's blocks on, tells of the progress, and checks that they hold the planned records."""
    records = 0
    for block in blocks:
        yield block
        records += len(block)
        output.progress(records / task.records)
    if records != task.records:
        raise AssertionError(f"{task.path} got {records} records, not the {task.records} that were planned")


class _Sha256File:
    """A file that keeps the SHA-256 of what is written to it."""

    def __init__(self, file: Writable) -> None:
        self._file = file
        self.digest = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self.digest.update(data)
        self.size += len(data)


def shard_warnings(objective: Objective, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
    """The warnings about splits that are smaller than was asked for."""
    wanted = objective.config.num_shards
    for name, split in splits.items():
        shards = len(split.shards)
        if not split.records:
            shared = "" if objective.is_plain_text else " Examples that share a prompt stay together; see --split_key."
            yield DatasetWarning(
                f"The {name} split is empty: it got no documents, or too few tokens for one record.{shared}"
            )
        elif wanted and shards < wanted:
            yield DatasetWarning(f"The {name} split has {plural(shards, 'shard')}, not {wanted}: one for each record.")
