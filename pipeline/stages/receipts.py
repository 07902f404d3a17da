"""Receipts: what a task did, and the proof that its files are whole. A rerun skips a task that has one."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any, Self

import msgspec
import numpy as np

from pipeline import events, storage
from pipeline.batches import Array, Counts, TokenBatch
from pipeline.corpus.selection import PassedOver
from pipeline.hashing import ContentHash, from_json, json_bytes
from pipeline.manifest import Shard
from pipeline.spool import ROW, Spool
from pipeline.stages.job import Job

SPOOL_BYTES = 32 << 20
_FLUSH_BYTES = 16 << 20
_REPORT_SECONDS = 0.2  # each report wakes the launcher, on a core that a worker wants


@dataclass(frozen=True, slots=True)
class WorkFile:
    path: str
    size: int
    checksum: str


@dataclass(frozen=True)
class Rejections:
    file: WorkFile
    lines_before: int = 0  # a byte range numbers its lines from 1


@dataclass(frozen=True)
class WrittenShard:
    split: str
    shard: Shard
    parts: list[str]  # in the work folder: the shard, then any index


@dataclass
class Tally:
    """What each step adds to, and passes on."""

    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    examples: dict[str, str] = field(default_factory=dict)
    passed_over: PassedOver = field(default_factory=PassedOver)
    rejections: list[Rejections] = field(default_factory=list)


@dataclass
class Receipt(Tally):
    """Of one task; and, added up in the tasks' order, of a whole step."""

    files: list[WorkFile] = field(default_factory=list)
    spools: list[Spool] = field(default_factory=list)
    shards: list[WrittenShard] = field(default_factory=list)
    lines: int = 0
    continues_file: bool = False


def is_whole(job: Job, file: WorkFile) -> bool:
    path = job.path(file.path)
    info = storage.stat(path)
    if info is None or info.size != file.size:
        return False
    if storage.is_remote(path):
        return True
    # Work files are not synced to disk, so after a power cut one may have its size and not its content.
    content = ContentHash()
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            content.update(block)
    return content.digest().hex() == file.checksum


def load_receipt(job: Job, path: str) -> Receipt | None:
    """None unless it is there, with all its files whole."""
    with suppress(FileNotFoundError, ValueError, msgspec.ValidationError):
        receipt: Receipt = from_json(storage.read_bytes(job.path(path)), Receipt)
        files = [*receipt.files, *(rejections.file for rejections in receipt.rejections)]
        if receipt.counts and all(is_whole(job, file) for file in files):
            return receipt
    return None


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
        self.receipt, self.counts = Receipt(), Counts()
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


class SpoolWriter:
    """Writes documents to spools of a bounded size, so that any later task can hold one."""

    def __init__(self, output: Output, dtype: str, group: int = 0, max_bytes: float = SPOOL_BYTES) -> None:
        self._output, self._dtype, self._group, self._max_bytes = output, dtype, group, max_bytes
        self._open, self._rows = ExitStack(), list[Array]()
        self._file: CountingFile | None = None
        self._documents = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0]:
            self._open.__exit__(*error)
        else:
            self.end_spool()

    def add(self, documents: TokenBatch, rows: Array | None = None) -> None:
        if len(documents):
            rows = np.zeros(len(documents), ROW) if rows is None else rows
            rows["length"] = documents.lengths
            self.add_tokens(documents.values)
            self.add_rows(rows)

    def add_tokens(self, tokens: Array) -> None:
        if self._file is None:
            self._file = self._open.enter_context(self._output.create(f".{len(self._output.receipt.spools)}.spool"))
        if len(tokens):
            self._file.write(tokens.astype(self._dtype, copy=False))

    def add_rows(self, rows: Array) -> None:
        """For the documents whose tokens were just added."""
        self._rows.append(rows)
        self._documents += len(rows)
        if self._file and self._file.size + self._documents * ROW.itemsize >= self._max_bytes:
            self.end_spool()

    def end_spool(self) -> None:
        if self._file is None:
            return
        rows_at, receipt = self._file.size, self._output.receipt
        for rows in self._rows:
            self._file.write(rows.view(np.uint8))
        self._open.close()
        width = np.dtype(self._dtype).itemsize
        tokens = rows_at // width
        receipt.spools.append(Spool(receipt.files[-1].path, width, self._documents, tokens, rows_at, 0, self._group))
        self._file, self._rows, self._documents = None, [], 0
