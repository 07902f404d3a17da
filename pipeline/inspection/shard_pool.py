"""Checks many shards, in this process or on several, and tells of the progress."""

import multiprocessing
import os
import signal
import threading
from concurrent import futures
from dataclasses import dataclass, replace
from typing import Any

from pipeline import events, storage
from pipeline.errors import PipelineError
from pipeline.inspection.shard_check import Checked, Limits, check_shard
from pipeline.manifest import Dataset, Shard

STEP = "verify"
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Workers:
    count: int = 1
    storage_flags: tuple[str, ...] = ()


def check_shards(dataset: Dataset, shards: list[Shard], limits: Limits, workers: Workers) -> list[Checked]:
    events.emit(events.Started(STEP, sum(shard.bytes for shard in shards)))
    if min(workers.count, len(shards)) <= 1:
        return [check_shard(dataset, shard, limits, _advance) for shard in shards]
    # Not forked: this process may have threads, and a store's connections.
    context = multiprocessing.get_context("spawn")
    read, (lifeline, held) = context.Value("q", 0), context.Pipe(duplex=False)
    # It goes with every shard, so without the list of all the others.
    light = Dataset(dataset.folder, replace(dataset.manifest, splits={}))
    setup = (read, lifeline)
    pool = futures.ProcessPoolExecutor(min(workers.count, len(shards)), context, _start_worker, setup)
    try:
        checks, shown = [pool.submit(_check, light, shard, limits, workers.storage_flags) for shard in shards], 0
        for check in checks:
            is_done = False
            while not is_done:
                is_done = bool(futures.wait([check], _POLL_SECONDS).done)
                # Without the lock, which a killed worker may have taken with it.
                before, shown = shown, read.get_obj().value
                _advance(shown - before)
        results = [check.result() for check in checks]
        pool.shutdown()
    except futures.BrokenExecutor as error:
        raise PipelineError("a worker process died, perhaps for lack of memory", "Try fewer --processes.") from error
    finally:
        held.close()
        pool.shutdown(cancel_futures=True)
    return results


def _advance(size: int) -> None:
    events.emit(events.Advanced(STEP, size))


_bytes_read: Any = None  # in a worker: the count that all of them share


def _start_worker(bytes_read: Any, lifeline: Any) -> None:
    global _bytes_read
    _bytes_read = bytes_read
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # only the launcher writes to the terminal

    def end_with_launcher() -> None:
        lifeline.poll(None)  # returns when the launcher closes its end, or dies
        os._exit(1)

    threading.Thread(target=end_with_launcher, daemon=True).start()


def _check(dataset: Dataset, shard: Shard, limits: Limits, storage_flags: tuple[str, ...]) -> Checked:
    with storage.using(storage_flags):
        return check_shard(dataset, shard, limits, _count)


def _count(size: int) -> None:
    with _bytes_read.get_lock():
        _bytes_read.value += size
