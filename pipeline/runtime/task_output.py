"""A running task's files, counts and progress, which end in its receipt."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from pipeline import events, storage
from pipeline.counters import Counters
from pipeline.hashing import ContentHash, json_bytes
from pipeline.runtime.checkpoints import Receipt, WorkFile, load_receipt
from pipeline.runtime.job import Job

_FLUSH_BYTES = 16 << 20
_REPORT_SECONDS = 0.2  # each report wakes the launcher, on a core that a worker wants


class CountingFile:
    def __init__(self, file: IO[bytes], durable: bool = False) -> None:
        self._file, self._content, self.size = file, ContentHash(), 0
        self._flushes_early = durable and hasattr(os, "posix_fadvise")

    def write(self, data: Any) -> int:
        data = memoryview(data).cast("B")
        self._file.write(data)
        self._content.update(data)
        self.size += len(data)
        if self._flushes_early and self.size % _FLUSH_BYTES < len(data):
            # Starts the disk on it now, so that the sync at the end has little to wait for.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return len(data)

    def described(self, path: str) -> WorkFile:
        return WorkFile(path, self.size, self._content.digest().hex())


class Output:
    """Where one task puts its files and counts."""

    def __init__(self, job: Job, step: str, key: str, cost: int) -> None:
        self.job, self.step, self.key = job, step, key
        self.receipt, self.counts = Receipt(), Counters()
        self._cost, self._reported, self._unreported_tokens = cost, 0, 0
        self._reported_at = time.monotonic()

    @contextmanager
    def create(self, suffix: str, durable: bool = False) -> Iterator[CountingFile]:
        path = self.path(suffix)
        with storage.create(self.job.path(path), durable) as file:
            yield (counting := CountingFile(file, durable and not storage.is_remote(self.job.work)))
        self.receipt.files.append(counting.described(path))

    def path(self, suffix: str) -> str:
        return f"{self.step}/{self.key}{suffix}"

    def progress(self, fraction: float, tokens: int = 0) -> None:
        self._unreported_tokens += tokens
        has_come_far = fraction * self._cost - self._reported > self._cost / 4
        if has_come_far or time.monotonic() > self._reported_at + _REPORT_SECONDS:
            self.report(fraction)

    def report(self, fraction: float) -> None:
        done = max(self._reported, int(min(fraction, 1) * self._cost))
        events.emit(events.Advanced(self.step, done - self._reported, self._unreported_tokens))
        self._reported, self._unreported_tokens, self._reported_at = done, 0, time.monotonic()


def remembered(job: Job, step: str, key: str, cost: int, work: Callable[[Output], None]) -> Receipt:
    """Does `work`, unless an earlier run has. `key` must cover everything that its result depends on."""
    output = Output(job, step, key, cost)
    if receipt := load_receipt(job, output.path(".receipt")):
        events.debug(f"{step}: task {key} is done already")
        events.emit(events.Advanced(step, cost, reused=True))
        return receipt
    events.debug(f"{step}: task {key} starts")
    work(output)
    output.counts["tasks"][step] += 1
    output.receipt.counts = output.counts.plain()
    storage.write_bytes(job.path(output.path(".receipt")), json_bytes(output.receipt))
    output.report(1)
    return output.receipt
