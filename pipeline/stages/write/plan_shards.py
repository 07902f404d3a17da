"""Gives every shard its exact range, from the slices' counts alone."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.batches.ragged import offsets_of, overlapping
from pipeline.config import Config
from pipeline.config.sources import SPLITS, splits_of
from pipeline.containers import container_for
from pipeline.objectives.base import RecordKey
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State
from pipeline.runtime.token_files import TokenSlice


@dataclass(frozen=True)
class ShardTask:
    """One shard to write."""

    path: str  # in the finished dataset
    key: RecordKey  # of its first record
    records: int
    slices: list[TokenSlice]
    start: int  # from the start of the first slice: in tokens for windows, else in records
    stop: int
    cost: int


def shard_cuts(config: Config, records: int) -> list[int]:
    """The record at which each shard of a split starts, and the end."""
    if config.num_shards:
        shards = min(config.num_shards, records)  # none is empty
        return [records * index // max(1, shards) for index in range(shards + 1)]
    return [*range(0, records, config.files_per), records]


def plan_shards(context: TaskContext, state: State) -> Iterator[ShardTask]:
    config = context.job.config
    container = container_for(config)
    window = context.objective.window
    step = window or 1  # what one record takes of a slice's tokens or records
    for split in splits_of(config):
        slices = state.slices_of(split)
        offsets = offsets_of([one.tokens if window else one.records for one in slices]).tolist()
        total = offsets[-1]
        mean_bytes = sum(one.size for one in slices) / max(1, total)
        cuts = shard_cuts(config, -(-total // step))
        for index, (first, last) in enumerate(itertools.pairwise(cuts)):
            start = first * step
            stop = min(last * step, total)
            own = overlapping(offsets, start, stop)
            yield ShardTask(
                path=container.shard_path(SPLITS[split], index, len(cuts) - 1, last - first),
                key=RecordKey(split, record=first),
                records=last - first,
                slices=slices[own],
                start=start - offsets[own.start],
                stop=stop - offsets[own.start],
                cost=int((stop - start) * mean_bytes),
            )
