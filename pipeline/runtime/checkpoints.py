"""Receipts: what a task did, and the proof that its files are whole. A rerun skips a task that has one."""

from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from pipeline import storage
from pipeline.hashing import ContentHash, from_json
from pipeline.manifest import DatasetWarning, Shard
from pipeline.readers.selection import PassedOver
from pipeline.runtime.job import Job
from pipeline.runtime.token_files import Spool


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
    warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # the readers', by kind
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
