"""Checks many shards, in this process or on the process pool, and tells of the progress."""

from dataclasses import dataclass

from pipeline import events
from pipeline.inspection.shard_check import Checked, Limits, bundles_of, check_bundle
from pipeline.local.pool import ProcessPool
from pipeline.manifest import Dataset, Shard

_STEP = "verify"


@dataclass(frozen=True)
class Workers:
    """How many processes check the shards, and how they reach object stores."""

    count: int = 1
    storage_flags: tuple[str, ...] = ()


def check_shards(dataset: Dataset, shards: list[Shard], limits: Limits, workers: Workers) -> list[Checked]:
    events.emit(events.Started(_STEP, sum(shard.bytes for shard in shards)))
    bundles = bundles_of(dataset, shards, limits, workers.count)
    count = min(workers.count, len(bundles))
    if count <= 1:
        results = [check_bundle(bundle, _advance) for bundle in bundles]
    else:
        with ProcessPool(count, workers.storage_flags) as pool:
            results = pool.map(check_bundle, [(bundle, _advance) for bundle in bundles])
    return [checked for result in results for checked in result]


def _advance(size: int) -> None:
    events.emit(events.Advanced(_STEP, size))
