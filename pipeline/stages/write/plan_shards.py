"""Lay out: gives every shard its exact range, from the receipts alone."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.batches.ragged import offsets_of
from pipeline.config import Config
from pipeline.config.sources import SPLITS
from pipeline.containers import container_for
from pipeline.objectives.base import Place
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker
from pipeline.runtime.token_files import Spool
from pipeline.stages.token_budget import overlapping, streams_of


@dataclass(frozen=True)
class ShardPlan:
    path: str
    place: Place
    records: int
    spools: list[Spool]
    start: int  # from the start of the first spool: in tokens for windows, else in records
    stop: int
    cost: int


def shard_cuts(config: Config, records: int) -> list[int]:
    if config.num_shards:
        shards = min(config.num_shards, records)  # none is empty
        return [records * index // max(1, shards) for index in range(shards + 1)]
    return [*range(0, records, config.files_per), records]


def lay_out(worker: Worker, state: Receipt) -> Iterator[ShardPlan]:
    config, window = worker.job.config, worker.objective.window
    for split, spools in streams_of(config, state):
        offsets = offsets_of([spool.tokens if window else spool.records for spool in spools]).tolist()
        total, step = offsets[-1], window or 1
        item_bytes = sum(spool.tokens * spool.width for spool in spools) / max(1, total)
        cuts = shard_cuts(config, -(-total // step))
        for index, (first, last) in enumerate(itertools.pairwise(cuts)):
            start, stop = first * step, min(last * step, total)
            own = overlapping(offsets, start, stop)
            yield ShardPlan(
                path=container_for(config).shard_path(SPLITS[split], index, len(cuts) - 1, last - first),
                place=Place(split, record=first),
                records=last - first,
                spools=spools[own],
                start=start - offsets[own.start],
                stop=stop - offsets[own.start],
                cost=int((stop - start) * item_bytes),
            )
