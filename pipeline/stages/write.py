"""Write: one shard, as a `.part` file in the work folder."""

import functools
import hashlib
import zlib
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from pipeline.batches import Array, Counts, TokenBatch, offsets_of, spans_of
from pipeline.config.sources import SPLITS
from pipeline.manifest import Shard
from pipeline.objectives.base import Place
from pipeline.spool import Spool, read_rows, read_tokens
from pipeline.stages.assemble import counted_records
from pipeline.stages.job import Worker
from pipeline.stages.lay_out import ShardPlan
from pipeline.stages.receipts import Output, WrittenShard
from pipeline.stages.streams import overlapping
from pipeline.stages.threads import ordered_map
from pipeline.tfrecord.example import serialise
from pipeline.tfrecord.sidecars import index_path

_READ_TOKENS = 1 << 21
_COPY_BYTES = 1 << 22
_GZIP_LEVEL = 1  # higher levels take several times as long, and save little on token ids


def write(worker: Worker, plan: ShardPlan, output: Output) -> None:
    config, digest, records, offset = worker.job.config, hashlib.sha256(), 0, 0
    gzip = zlib.compressobj(_GZIP_LEVEL, wbits=31) if config.compression == "gzip" else None
    with ExitStack() as files:
        shard = files.enter_context(output.create(".part", durable=True))
        index = files.enter_context(output.create(".index", durable=True)) if config.write_index else None

        def put(data: bytes | memoryview) -> None:
            shard.write(data)
            digest.update(data)

        for block in (
            _from_windows(worker, plan, output.counts) if worker.objective.window else _assembled(worker, plan)
        ):
            put(gzip.compress(block.values.data) if gzip else block.values.data)
            if index:
                entries = zip((block.offsets[:-1] + offset).tolist(), block.lengths.tolist(), strict=True)
                index.write("".join(f"{start} {size}\n" for start, size in entries).encode())
            records, offset = records + len(block), offset + len(block.values)
            output.progress(records / plan.records)
        if gzip:
            put(gzip.flush())
    if records != plan.records:
        raise AssertionError(f"{plan.path} got {records} records, not the {plan.records} that were laid out")
    described = Shard(
        plan.path, records, shard.size, digest.hexdigest(), index_path(config.name, plan.path) if index else None
    )
    parts = [output.path(".part"), *([output.path(".index")] if index else [])]
    output.receipt.shards = [WrittenShard(SPLITS[plan.place.split], described, parts)]


def _from_windows(worker: Worker, plan: ShardPlan, counts: Counts) -> Iterator[TokenBatch]:
    work, window = worker.job.work, worker.objective.window or 1
    offsets = offsets_of([spool.tokens for spool in plan.spools]).tolist()
    step = max(1, _READ_TOKENS // window) * window

    @functools.lru_cache(2)
    def document_ends(index: int) -> Array:
        ends: Array = offsets[index] + np.cumsum(read_rows(work, plan.spools[index])["length"])
        return ends

    def serialised(start: int) -> tuple[list[TokenBatch], Counts]:
        stop, own_counts = min(start + step, plan.stop), Counts()
        indices = range(len(plan.spools))[overlapping(offsets, start, stop)]
        tokens = np.concatenate([_slice(work, plan.spools[n], start - offsets[n], stop - offsets[n]) for n in indices])
        # Only segment ids need to know where documents end.
        ends = [document_ends(n) for n in indices] if "segment_ids" in worker.objective.features else []
        cuts = np.unique(np.clip(np.concatenate([[start, stop], *ends]), start, stop)) - start
        place = Place(plan.place.split, plan.place.number + (start - plan.start) // window)
        records = counted_records(worker.objective, TokenBatch(tokens, cuts), place, own_counts)
        return list(map(serialise, records)), own_counts

    for blocks, own_counts in ordered_map(serialised, range(plan.start, plan.stop, step), worker.threads):
        counts.add(own_counts)
        yield from blocks


def _slice(work: str, spool: Spool, start: int, stop: int) -> Array:
    return read_tokens(work, spool, max(0, start), min(spool.tokens, stop))


def _assembled(worker: Worker, plan: ShardPlan) -> Iterator[TokenBatch]:
    before = 0
    for spool in plan.spools:
        offsets = offsets_of(read_rows(worker.job.work, spool)["length"])
        offsets = offsets[max(0, plan.start - before) : plan.stop - before + 1]
        for first, last in spans_of(offsets, _COPY_BYTES):
            data = read_tokens(worker.job.work, spool, offsets[first], offsets[last])
            yield TokenBatch(data, offsets[first : last + 1] - offsets[first])
        before += spool.documents
