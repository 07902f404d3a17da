"""The write stage: builds each shard's records, and stages the shard on the output's disk."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import Ragged
from pipeline.config.sources import SPLITS
from pipeline.containers import container_for
from pipeline.containers.base import Container, Writable
from pipeline.counters import Counters
from pipeline.manifest import Shard
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.staging import Staging
from pipeline.runtime.state import State, TaskResult, WrittenShard
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.threads import ordered_map
from pipeline.stages.write.plan_shards import ShardTask, plan_shards
from pipeline.stages.write.segments import PendingRead, plan_reads, spans_of_records


class Write(Stage[ShardTask]):
    """Writes the shards, one in each task. None gets its final name before the commit."""

    step = "write"
    task_type = ShardTask

    def plan(self, context: TaskContext, state: State) -> Iterable[ShardTask]:
        return plan_shards(context, state)

    def run(self, context: TaskContext, task: ShardTask, output: TaskOutput) -> TaskResult:
        job = context.job
        container = container_for(job.config)
        staging = Staging(job.output, job.config.name)
        index_path = container.index_path(task.path)
        records = 0
        with staging.full_disk_explained(), ExitStack() as files:

            def create(path: str) -> Writable:
                return files.enter_context(output.create(staging.path(job.run_key, path), durable=True))

            shard_file = _Sha256File(create(task.path))
            writer = container.shard_writer(shard_file, create(index_path) if index_path else None)
            for block in _serialised_blocks(context, task, container, output.counters):
                writer.write(block)
                records += len(block)
                output.progress(records / task.records)
            writer.finish()
        if records != task.records:
            raise AssertionError(f"{task.path} got {records} records, not the {task.records} that were planned")
        shard = Shard(task.path, records, shard_file.size, shard_file.digest.hexdigest(), index_path)
        return TaskResult(shards=[WrittenShard(SPLITS[task.key.split], shard)])

    def finish(self, context: TaskContext, state: State, results: list[TaskResult]) -> State:
        # The slices stay, so that a shard that is found damaged can be written again without tokenizing.
        return replace(state, shards=[shard for result in results for shard in result.shards])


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


def _serialised_blocks(
    context: TaskContext, task: ShardTask, container: Container, counters: Counters
) -> Iterator[Ragged]:
    objective = context.objective
    counted = {name: feature for name, feature in objective.features.items() if feature.counted}

    def serialise(pending: PendingRead) -> tuple[list[Ragged], Counters]:
        records = pending.read()
        blocks = []
        own_counters = Counters()
        for start, stop in spans_of_records(objective, records.tokens, context.job.sizes.block_tokens):
            key = pending.key._replace(record=pending.key.record + start)
            features = objective.build_features(records.slice(start, stop), key, own_counters)
            _count_written(features, counted, own_counters)
            blocks.append(container.serialise(features))
        return blocks, own_counters

    reads = plan_reads(context, task)
    for blocks, own_counters in ordered_map(serialise, reads, context.threads, lambda pending: pending.weight):
        counters.add(own_counters)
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
