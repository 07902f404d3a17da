"""Work files, and the check that one still holds what was written to it."""

import itertools
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from pipeline import storage
from pipeline.common.compressed_list import CompressedList, batched
from pipeline.common.hashing import ContentHash
from pipeline.common.ragged import Array
from pipeline.common.threads import in_parallel
from pipeline.runtime.work_folder import WorkFolder, is_staged

_FLUSH_BYTES = 16 << 20
LOOKED_UP_AT_ONCE = 1 << 18


@dataclass(frozen=True, slots=True)
class WorkFile:
    """A file that a task wrote, and what it must hold."""

    path: str
    size: int
    checksum: str
    version: str | None = None  # an object store's, where the file will be part of the dataset


class WorkFiles(CompressedList[WorkFile]):
    """The files that a job has in one folder."""

    item_type = WorkFile


class ChecksummedFile:
    """A file that is being written, and its checksum so far."""

    def __init__(self, file: IO[bytes], flushes_early: bool) -> None:
        self._file = file
        self._flushes_early = flushes_early
        self.content = ContentHash()
        self.size = 0

    def write(self, data: Any) -> None:
        if not len(data):
            return
        data = memoryview(data).cast("B")
        self._file.write(data)
        self.content.update(data)
        self.size += len(data)
        if self._flushes_early and self.size % _FLUSH_BYTES < len(data):
            # Starts writing to the disk early, so that the sync at the end has little to wait for.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def create_work_file(work: WorkFolder, path: str, written: list[WorkFile], durable: bool) -> Iterator[ChecksummedFile]:
    """Writes a file, whole or not at all, and then adds it to `written`. `durable` is for the dataset's own files."""
    whole_path = work.path(path)
    is_remote = storage.is_remote(whole_path)
    with storage.create(whole_path, durable) as opened:
        file = ChecksummedFile(opened, durable and not is_remote and hasattr(os, "posix_fadvise"))
        yield file
    stored = storage.stat(whole_path) if durable and is_remote else None
    written.append(WorkFile(path, file.size, file.content.digest().hex(), stored.version if stored else None))


def holds(found: storage.FileInfo | None, file: WorkFile) -> bool:
    """Whether a file that was found has the content that `file` describes."""
    if found is None or found.size != file.size:
        return False
    # An object store keeps whole objects only. A disk may keep a file's size and lose its content in a power cut.
    if storage.is_remote(found.path) and file.version in (None, found.version):
        return True
    content = ContentHash()
    try:
        with storage.open_read(found.path) as stream:
            while block := stream.read(1 << 20):
                content.update(block)
    except (FileNotFoundError, IsADirectoryError):
        return False
    return content.digest().hex() == file.checksum


def look_up(paths: Sequence[str]) -> list[storage.FileInfo | None]:
    """As `storage.stat` of each path, with one listing for each folder of an object store."""
    names_by_folder: defaultdict[str, list[str]] = defaultdict(list)
    for folder, name in map(posixpath.split, filter(storage.is_remote, paths)):
        names_by_folder[folder].append(name)
    listed = {
        file.path: file
        for folder, names in names_by_folder.items()
        for file in storage.list_files(folder, os.path.commonprefix(names))  # noqa: RUF071
    }
    return [listed.get(path) if storage.is_remote(path) else storage.stat(path) for path in paths]


def name_prefixes(digits: int) -> list[str]:
    """All hexadecimal strings of this length. The name of any task's file starts with one, since it is a hash."""
    return list(map("".join, itertools.product("0123456789abcdef", repeat=digits)))


def are_intact(work: WorkFolder, files: Sequence[WorkFile]) -> bool:
    """Whether a task's files, or a job's files in one folder, still hold what was written to them."""
    if len(files) > LOOKED_UP_AT_ONCE and storage.is_remote(work.root) and not is_staged(files[0].path):
        return _are_all_listed(work, files)
    return all(_hold_their_content(work, batch) for batch in batched(files, LOOKED_UP_AT_ONCE))


def _hold_their_content(work: WorkFolder, files: list[WorkFile]) -> bool:
    found = look_up([work.path(file.path) for file in files])
    return all(found) and all(in_parallel(lambda pair: holds(*pair), zip(found, files, strict=True)))


def _are_all_listed(work: WorkFolder, files: Sequence[WorkFile]) -> bool:
    """Compares millions of objects with their folder's listing, by a hash of each one's path and size."""
    folder = posixpath.dirname(work.path(files[0].path))

    def listed(prefix: str) -> Array:
        return np.array([hash((file.path, file.size)) for file in storage.list_files(folder, prefix)], np.int64)

    wanted = np.fromiter((hash((work.path(file.path), file.size)) for file in files), np.int64)
    return bool(np.isin(wanted, np.concatenate(in_parallel(listed, name_prefixes(2)))).all())
