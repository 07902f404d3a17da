"""The write stage: builds each shard's records, and stages the shard on the output's disk."""

import bisect
import hashlib
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline import storage
from pipeline.common.errors import DatasetWarning, SettingsError, plural
from pipeline.common.ragged import Array, Ragged, offsets_of, spans_of
from pipeline.common.threads import in_parallel
from pipeline.config.sources import TRAIN, split_names
from pipeline.datasets.containers import container_for
from pipeline.datasets.containers.base import Block, Writable
from pipeline.datasets.manifest import Shard, Split
from pipeline.datasets.trainers import trainer_for
from pipeline.objectives.base import Objective
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.runtime.work_folder import Staging
from pipeline.stages.records import SERIALISED, RecordRange, count_records, encoded_blocks, record_ranges
from pipeline.stages.statistics import TokenFrequencies, WrittenTokens, with_written_tokens

_MANY_SHARDS = 16  # from one slice
_COPY_BYTES = 4 << 20
_MAX_SHARD_RECORDS = 1 << 22  # on average, in shards of a default size; a reader may hold an offset for each


@dataclass(frozen=True)
class ShardTask(RecordRange):
    """One shard to write."""

    path: str  # in the finished dataset
    is_serialised: bool  # whether the slices hold finished records, as after --shuffle_records


@dataclass(frozen=True)
class WrittenShard:
    """A task's result: a shard that waits to be committed."""

    split: int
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
        return _plan_shards(context, state)

    def run(self, context: TaskContext, task: ShardTask, output: TaskOutput) -> WrittenShard:
        job = context.job
        container = container_for(job.config, job.tokenizer_info.vocab_size, task.objective(context).record_features)
        staging = Staging(job.output, job.config.name)
        index_path = container.index_path(task.path)
        # On a local disk, what a crash leaves in the staging folder is cleared with it.
        scratch = tempfile.gettempdir() if storage.is_remote(job.output) else staging.job_folder(job.run_key)
        frequencies = TokenFrequencies(context.objective)
        if task.is_serialised:
            blocks: Iterator[Sized] = map(container.from_shuffled, _copied_blocks(context, task))
        else:
            blocks = encoded_blocks(context, task, container.encode, output.counters, frequencies)
        with staging.full_disk_explained(), ExitStack() as files:

            def create(path: str) -> _Sha256File:
                return _Sha256File(files.enter_context(output.create(staging.path(job.run_key, path), durable=True)))

            shard_file = create(task.path)
            index_file = create(index_path) if index_path else None
            shard_file.write(_header(context, task))
            container.write_shard(_counted(blocks, task, output), shard_file, index_file, scratch)
        index_sha256 = index_file.digest.hexdigest() if index_file else None
        shard = Shard(task.path, task.records, shard_file.size, shard_file.digest.hexdigest(), index_path, index_sha256)
        return WrittenShard(task.key.split, shard, frequencies.summary())

    def finish(self, context: TaskContext, state: State, results: Sequence[WrittenShard]) -> State:
        names = split_names(context.job.config)
        by_split: dict[str, list[Shard]] = {name: [] for name in names}
        for result in results:
            by_split[names[result.split]].append(result.shard)
        state = with_written_tokens(state, (result.tokens for result in results)).with_output(Shards(by_split))
        if context.job.has_clean_up_stages and storage.is_remote(context.job.output):
            return replace(state, slices=TokenSlices())  # an object store damages no shard
        # The slices stay, so that a shard that is found damaged can be written again without tokenizing.
        return state


def shard_warnings(objective: Objective, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
    """The warnings about splits that are smaller than was asked for."""
    wanted = objective.config.num_shards
    for name, split in splits.items():
        shards = len(split.shards)
        if not split.records:
            has_prompts = not (objective.is_plain_text or objective.writes_text)
            shared = " Examples that share a prompt stay together; see --split_key." if has_prompts else ""
            yield DatasetWarning(
                f"The {name} split is empty: it got no documents, or too few tokens for one record.{shared}"
            )
        elif wanted and shards < wanted:
            yield DatasetWarning(f"The {name} split has {plural(shards, 'shard')}, not {wanted}: one for each record.")


def _shard_cuts(context: TaskContext, slices: TokenSlices, is_serialised: bool) -> list[int]:
    """The record at which each shard of a split starts, and the end. No shard is empty."""
    objective = context.objective
    config = objective.config
    container = container_for(config, objective.info.vocab_size)
    records = count_records(None if is_serialised else objective.window, slices)
    files_per = container.records_per_shard(config)
    if not records or (files_per and not config.num_shards):
        return [*range(0, records, files_per or 1), records]

    sizes = _RecordSizes(context, is_serialised)
    padded = sum(feature.length or 0 for feature in objective.record_features.values() if feature.counted)
    shards = config.num_shards or 1
    if container.shard_bytes and not config.num_shards:
        total = records * padded * sizes.token_bytes or sum(map(sizes.of_slice, slices)) * sizes.unit_bytes
        shards = max(math.ceil(total / container.shard_bytes), math.ceil(records / _MAX_SHARD_RECORDS))
        shards = min(shards, trainer_for(config).max_shards or shards)
    shards = min(shards, records)
    if padded or objective.window or not container.shard_bytes:
        return [records * index // shards for index in range(shards + 1)]
    ends = sizes.even_cuts(slices, shards)
    return _all_distinct(ends) if config.num_shards else _without_small_shards(ends)


class _Cut(NamedTuple):
    """A place between two records of a split, and what lies before it."""

    records: int
    size: int


class _RecordSizes:
    """Measures records that are whole segments: in tokens, or in bytes if they are serialised or hold other fields."""

    def __init__(self, context: TaskContext, is_serialised: bool) -> None:
        self._counts_bytes = is_serialised or bool(context.job.config.keep_fields)
        self._reader = TokenFileReader(context, SERIALISED if is_serialised else None)
        container = container_for(context.job.config, context.job.tokenizer_info.vocab_size)
        self.token_bytes = container.bytes_per_id * context.objective.conversion.id_copies
        self.unit_bytes = 1 if self._counts_bytes else self.token_bytes

    def of_slice(self, token_slice: TokenSlice) -> int:
        return token_slice.size if self._counts_bytes else token_slice.tokens

    def offsets(self, token_slice: TokenSlice) -> Array:
        """The size that lies before each record of a slice, and that of the whole."""
        rows = self._reader.rows([token_slice])
        schema = self._reader.schema
        offsets = offsets_of(schema.sizes(rows) if self._counts_bytes else schema.tokens(rows))
        if token_slice.packed:
            numbers = token_slice.packed.first + np.arange(token_slice.records + 1)
            offsets = offsets[np.searchsorted(rows["record"], numbers)]
        return offsets

    def even_cuts(self, slices: TokenSlices, shards: int) -> list[_Cut]:
        """The start, the end, and the places nearest to those that would give equal shards."""
        sizes = offsets_of(list(map(self.of_slice, slices))).tolist()
        records = offsets_of([token_slice.records for token_slice in slices]).tolist()

        def nearest(target: int) -> _Cut:
            position = bisect.bisect_right(sizes, target) - 1
            offsets = sizes[position] + self.offsets(slices[position])
            number = int(np.abs(offsets - target).argmin())
            return _Cut(records[position] + number, int(offsets[number]))

        inner = in_parallel(nearest, (sizes[-1] * index // shards for index in range(1, shards)))
        return [_Cut(0, 0), *inner, _Cut(records[-1], sizes[-1])]


def _all_distinct(cuts: list[_Cut]) -> list[int]:
    """Keeps the number of shards where long records make cuts fall together, by moving those apart."""
    shards = len(cuts) - 1
    moved = [0]
    for index, cut in enumerate(cuts[1:], 1):
        moved.append(min(max(cut.records, moved[-1] + 1), cuts[-1].records - (shards - index)))
    return moved


def _without_small_shards(cuts: list[_Cut]) -> list[int]:
    """Joins each shard of under half the mean size, as one beside a very long record may be, to its neighbour."""
    end = cuts[-1]
    least = end.size / (len(cuts) - 1) / 2
    kept = cuts[:1]
    for cut in cuts[1:-1]:
        if kept[-1].size + least <= cut.size <= end.size - least:
            kept.append(cut)
    return [cut.records for cut in (*kept, end)]


def _plan_shards(context: TaskContext, state: State) -> Iterator[ShardTask]:
    config = context.job.config
    trainer = trainer_for(config)
    shard_names = trainer.names()
    for split, name in enumerate(split_names(config)):
        is_serialised = config.shuffle_records and split == TRAIN
        window = None if is_serialised else context.objective.window
        slices = state.slices_of(split)
        cuts = _shard_cuts(context, slices, is_serialised)
        if trainer.max_shards and len(cuts) - 1 > trainer.max_shards:
            raise SettingsError(
                f"{trainer.flag} reads at most {trainer.max_shards:,} shards of a split, and --files_per "
                f"{config.files_per} gives {len(cuts) - 1:,}",
                "Raise it, or leave it out.",
            )
        if window and len(cuts) > 1:
            pieces = (piece for whole in slices for piece in _pieces(context, whole, cuts[1] * window))
            slices = TokenSlices.of(pieces)
        for index, own in enumerate(record_ranges(context.job, window, split, replace(state, slices=slices), cuts)):
            path = shard_names.path(name, index, len(cuts) - 1, own.records)
            yield ShardTask(**vars(own), path=path, is_serialised=is_serialised)


def _header(context: TaskContext, task: ShardTask) -> bytes:
    """What the trainer wants at the start of a shard of whole documents, which may tell their size."""
    trainer = trainer_for(context.job.config)
    if not trainer.header_bytes:
        return b""
    sizes = _RecordSizes(context, task.is_serialised)
    *whole, last = task.slices
    start = sizes.offsets(task.slices[0])[task.start]
    stop = sum(map(sizes.of_slice, whole)) + sizes.offsets(last)[task.stop - count_records(None, whole)]
    return trainer.header(context.job.tokenizer_info, int((stop - start) * sizes.unit_bytes))


def _pieces(context: TaskContext, whole: TokenSlice, shard_tokens: int) -> Iterator[TokenSlice]:
    """Cuts a slice into smaller ones, if many shards of windows would otherwise each read all of its rows."""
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


def _copied_blocks(context: TaskContext, task: RecordRange) -> Iterator[Ragged]:
    """Reads records that are serialised already."""
    reader = TokenFileReader(context, SERIALISED)
    before = 0
    for token_slice in task.slices:
        start = max(0, task.start - before)
        stop = min(token_slice.documents, task.stop - before)
        rows = reader.rows([token_slice.rows_between(start, stop, SERIALISED)])
        for first, last in spans_of(offsets_of(SERIALISED.sizes(rows)), _COPY_BYTES):
            yield reader.chosen_documents([token_slice.path], [rows[first:last]]).data
        before += token_slice.documents


def _counted(blocks: Iterator[Block], task: ShardTask, output: TaskOutput) -> Iterator[Block]:
    """Passes a shard's blocks on, reports progress, and checks that they hold the planned records."""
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
