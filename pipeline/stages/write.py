"""The write stage: builds each shard's records, and stages the shard on the output's disk."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, replace

import msgspec

from pipeline import storage
from pipeline.common.errors import DatasetWarning, plural
from pipeline.common.ragged import Ragged, offsets_of, spans_of
from pipeline.config import Config
from pipeline.config.sources import TRAIN, split_names
from pipeline.datasets.containers import container_for
from pipeline.datasets.containers.base import Block, Writable
from pipeline.datasets.manifest import Shard, Split
from pipeline.datasets.trainers import shard_names_for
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
        container = container_for(job.config, job.tokenizer_info.vocab_size, context.objective.record_features)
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


def _shard_cuts(config: Config, records: int) -> list[int]:
    """The record at which each shard of a split starts, and the end."""
    if config.num_shards:
        shards = min(config.num_shards, records)  # none is empty
        return [records * index // max(1, shards) for index in range(shards + 1)]
    return [*range(0, records, config.files_per), records]


def _plan_shards(context: TaskContext, state: State) -> Iterator[ShardTask]:
    config = context.job.config
    shard_names = shard_names_for(config)
    for split, name in enumerate(split_names(config)):
        is_serialised = config.shuffle_records and split == TRAIN
        window = None if is_serialised else context.objective.window
        slices = state.slices_of(split)
        cuts = _shard_cuts(config, count_records(window, slices))
        if window and len(cuts) > 1:
            pieces = (piece for whole in slices for piece in _pieces(context, whole, cuts[1] * window))
            slices = TokenSlices.of(pieces)
        for index, own in enumerate(record_ranges(context.job, window, split, replace(state, slices=slices), cuts)):
            path = shard_names.path(name, index, len(cuts) - 1, own.records)
            yield ShardTask(**vars(own), path=path, is_serialised=is_serialised)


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
