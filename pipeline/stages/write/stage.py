"""The write stage: builds each shard's records, and stages the shard on the output's disk."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from pipeline import storage
from pipeline.batches.ragged import Ragged
from pipeline.config.sources import SPLITS
from pipeline.containers import container_for
from pipeline.containers.base import Writable
from pipeline.manifest import Shard
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.staging import Staging
from pipeline.runtime.state import State, TaskResult, WrittenShard
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenSlices
from pipeline.stages.write.plan_shards import ShardTask, plan_shards
from pipeline.stages.write.serialised import copied_blocks, serialised_blocks


class Write(Stage[ShardTask]):
    """Writes the shards, one in each task. None gets its final name before the commit."""

    step = "write"
    task_type = ShardTask

    def plan(self, context: TaskContext, state: State) -> Iterable[ShardTask]:
        return plan_shards(context, state)

    def run(self, context: TaskContext, task: ShardTask, output: TaskOutput) -> TaskResult:
        job = context.job
        container = container_for(job.config, job.tokenizer_info.vocab_size)
        staging = Staging(job.output, job.config.name)
        index_path = container.index_path(task.path)
        # On a local disk, what a crash leaves in the staging folder is cleared with it.
        scratch = tempfile.gettempdir() if storage.is_remote(job.output) else staging.job_folder(job.run_key)
        if task.is_serialised:
            blocks = copied_blocks(context, task)
        else:
            blocks = serialised_blocks(context, task, container, output.counters)
        with staging.full_disk_explained(), ExitStack() as files:

            def create(path: str) -> _Sha256File:
                return _Sha256File(files.enter_context(output.create(staging.path(job.run_key, path), durable=True)))

            shard_file = create(task.path)
            index_file = create(index_path) if index_path else None
            container.write_shard(_counted(blocks, task, output), shard_file, index_file, scratch)
        index_sha256 = index_file.digest.hexdigest() if index_file else None
        shard = Shard(task.path, task.records, shard_file.size, shard_file.digest.hexdigest(), index_path, index_sha256)
        return TaskResult(shards=[WrittenShard(SPLITS[task.key.split], shard)])

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        state = replace(state, shards=[shard for result in results for shard in result.shards])
        if context.job.has_clean_up_stages and storage.is_remote(context.job.output):
            return replace(state, slices=TokenSlices())  # an object store damages no shard
        # The slices stay, so that a shard that is found damaged can be written again without tokenizing.
        return state


def _counted(blocks: Iterator[Ragged], task: ShardTask, output: TaskOutput) -> Iterator[Ragged]:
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
