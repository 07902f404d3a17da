"""Write: one shard, as a `.part` file in the work folder."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import Ragged
from pipeline.config.sources import SPLITS
from pipeline.containers import container_for
from pipeline.containers.base import Writable
from pipeline.counters import Counters
from pipeline.manifest import Shard
from pipeline.runtime.checkpoints import WrittenShard
from pipeline.runtime.job import Worker
from pipeline.runtime.task_output import Output
from pipeline.runtime.threads import ordered_map
from pipeline.stages.write.plan_shards import ShardPlan
from pipeline.stages.write.segments import Read, reads_of

_BLOCK_TOKENS = 1 << 18  # records are built this many tokens at a time, which keeps the arrays in cache


class _HashedFile:
    """Takes the SHA-256 of what is written to a file."""

    def __init__(self, file: Writable) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self.digest.update(data)


def write(worker: Worker, plan: ShardPlan, output: Output) -> None:
    container = container_for(worker.job.config)
    index_path = container.index_path(plan.path)
    records = 0
    with ExitStack() as files:
        shard = files.enter_context(output.create(".part", durable=True))
        index = files.enter_context(output.create(".index", durable=True)) if index_path else None
        hashed = _HashedFile(shard)
        writer = container.shard_writer(hashed, index)
        for block in _records(worker, plan, output.counts):
            writer.write(block)
            records += len(block)
            output.progress(records / plan.records)
        writer.finish()
    if records != plan.records:
        raise AssertionError(f"{plan.path} got {records} records, not the {plan.records} that were laid out")
    described = Shard(plan.path, records, shard.size, hashed.digest.hexdigest(), index_path)
    parts = [output.path(".part"), *([output.path(".index")] if index else [])]
    output.receipt.shards = [WrittenShard(SPLITS[plan.place.split], described, parts)]


def _records(worker: Worker, plan: ShardPlan, counts: Counters) -> Iterator[Ragged]:
    objective = worker.objective
    container = container_for(worker.job.config)
    counted = {name: feature for name, feature in objective.features.items() if feature.counted}

    def serialised(read: Read) -> tuple[list[Ragged], Counters]:
        contents, blocks, own_counts = read.contents(), [], Counters()
        for start, stop in objective.spans(contents.lengths, _BLOCK_TOKENS):
            place = read.place._replace(record=read.place.record + start)
            features = objective.records(contents.slice(start, stop), place, own_counts)
            _count_written(features, counted, own_counts)
            blocks.append(container.serialise(features))
        return blocks, own_counts

    for blocks, own_counts in ordered_map(serialised, reads_of(worker, plan), worker.threads, lambda read: read.weight):
        counts.add(own_counts)
        yield from blocks


def _count_written(features: Features, counted: dict[str, Feature], counts: Counters) -> None:
    """From the finished features, so that the ledger checks the objective's own sums."""
    for name, feature in counted.items():
        rows, telling = features[name], feature.nonzero_unless_padding
        positions = np.asarray(rows.values if isinstance(rows, Ragged) else rows).size
        written = int(np.count_nonzero(np.asarray(features[telling]))) if telling else positions
        counts["tokens"].update(written=written, padding=positions - written)
