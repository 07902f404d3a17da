"""Checks many shards, in this process or on several, and tells of the progress."""

import multiprocessing
import os
import signal
import threading
from concurrent import futures
from dataclasses import dataclass
from typing import Any

from pipeline import events, storage
from pipeline.errors import PipelineError
from pipeline.inspection.shard_check import Checked, Limits, ShardBundle, bundles_of, check_bundle
from pipeline.manifest import Dataset, Shard

STEP = "verify"
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Workers:
    count: int = 1
    storage_flags: tuple[str, ...] = ()


def check_shards(dataset: Dataset, shards: list[Shard], limits: Limits, workers: Workers) -> list[Checked]:
    events.emit(events.Started(STEP, sum(shard.bytes for shard in shards)))
    bundles = bundles_of(dataset, shards, limits, workers.count)
    if min(workers.count, len(bundles)) <= 1:
        return [checked for bundle in bundles for checked in check_bundle(bundle, _advance)]
    # Not forked: this process may have threads, and a store's connections.
    context = multiprocessing.get_context("spawn")
    read, (lifeline, held) = context.Value("q", 0), context.Pipe(duplex=False)
    setup = (read, lifeline)
    pool = futures.ProcessPoolExecutor(min(workers.count, len(bundles)), context, _start_worker, setup)
    try:
        checks, shown = [pool.submit(_check, bundle, workers.storage_flags) for bundle in bundles], 0
        for check in checks:
            is_done = False
            while not is_done:
                is_done = bool(futures.wait([check], _POLL_SECONDS).done)
                # Without the lock, which a killed worker may have taken with it.
                before, shown = shown, read.get_obj().value
                _advance(shown - before)
        results = [checked for check in checks for checked in check.result()]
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


def _check(bundle: ShardBundle, storage_flags: tuple[str, ...]) -> list[Checked]:
    with storage.using(storage_flags):
        return check_bundle(bundle, _count)


def _count(size: int) -> None:
    with _bytes_read.get_lock():
        _bytes_read.value += size
