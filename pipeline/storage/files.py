"""Reads, writes, lists and deletes files on a local disk or an object store."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from pipeline.common.errors import printable
from pipeline.common.threads import in_parallel
from pipeline.storage.object_store import PreconditionFailed, store_of
from pipeline.storage.paths import FileInfo, bucket_and_key, is_remote, join, local_info, scheme_of
from pipeline.storage.pinned import open_pinned

_LARGE_FILE_BYTES = 1 << 20
_COPY_BLOCK_BYTES = 4 << 20


def stat(path: str) -> FileInfo | None:
    """What is at the path, or None if nothing is. On a local disk that may be a folder."""
    try:
        if not is_remote(path):
            return local_info(path, os.stat(path))
        _, key = bucket_and_key(path)
        return store_of(path).stat(path) if key else None
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_file(path: str) -> bool:
    return stat(path) is not None if is_remote(path) else os.path.isfile(path)


def walk_objects(folder: str, prefix: str = "", recursive: bool = True) -> Iterator[FileInfo]:
    """The objects in a folder of an object store whose names start with `prefix`, in no promised order."""
    objects = store_of(folder).list_objects(join(folder, prefix), recursive)
    return (file for file in objects if not file.path.endswith("/"))  # some tools mark a folder with an empty object


def list_files(folder: str, prefix: str = "", recursive: bool = False) -> list[FileInfo]:
    """The files in `folder` whose names start with `prefix`, sorted. A missing folder holds no files."""
    if is_remote(folder):
        return sorted(walk_objects(folder, prefix, recursive))
    files = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(prefix):
                continue
            if entry.is_file():
                with suppress(FileNotFoundError):  # deleted since the folder was read
                    files.append(local_info(join(folder, entry.name), entry.stat()))
            elif recursive and entry.is_dir(follow_symlinks=False):
                files += list_files(entry.path, recursive=True)
    return sorted(files)


def open_read(path: str) -> IO[bytes]:
    """A seekable stream."""
    if is_remote(path):
        return open_pinned(store_of(path).stat(path), printable(path))
    # With a given buffer size, `open` does not ask whether the file is a terminal.
    return open(path, "rb", 8192)


def read_bytes(path: str) -> bytes:
    if is_remote(path):
        return store_of(path).read(path)
    with open_read(path) as file:
        return file.read()


def read_range(path: str, start: int, size: int) -> bytes:
    """Reads `size` bytes in one request. Fewer come back if the file ends first."""
    if is_remote(path):
        return store_of(path).read(path, range(start, start + size)) if size > 0 else b""
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


def read_into(path: str, start: int, buffer: memoryview) -> int:
    """Reads as `read_range` does, without a copy where that can be done. Returns the number of bytes."""
    if is_remote(path):
        data = read_range(path, start, len(buffer))
        buffer[: len(data)] = data
        return len(data)
    with open(path, "rb") as file:
        file.seek(start)
        return file.readinto(buffer)


@contextmanager
def create(path: str, durable: bool = False) -> Iterator[IO[bytes]]:
    """Writes a file that appears complete or not at all, so two writers of the same content cannot harm each other.

    `durable` also makes the content outlast a power cut.
    """
    if is_remote(path):
        with _errors_naming(tempfile.gettempdir()), tempfile.NamedTemporaryFile() as staged:
            yield staged
            staged.flush()
            store_of(path).upload(staged.name, path)
        return
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    temporary = join(folder, f".{os.urandom(8).hex()}.tmp")
    try:
        with _errors_naming(path):
            with open(temporary, "wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(temporary, path)
    except BaseException:
        delete(temporary)
        raise


def write_bytes(path: str, content: bytes, durable: bool = False) -> None:
    with create(path, durable) as file:
        file.write(content)


def move(source: str, target: str) -> None:
    """Moves a file within or between disks and stores. Raises FileNotFoundError if the source is gone."""
    if not is_remote(source) and not is_remote(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with suppress(OSError):  # another device: copy instead
            os.replace(source, target)
            return
    if is_remote(source) and scheme_of(source) == scheme_of(target):
        store_of(source).copy(source, target)
    elif is_remote(target) and not is_remote(source):
        store_of(target).upload(source, target)
    else:
        with open_read(source) as reading, create(target, durable=True) as writing:
            shutil.copyfileobj(reading, writing, _COPY_BLOCK_BYTES)
    delete(source)


def delete(path: str) -> None:
    """Deletes a file, if it exists."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if is_remote(path):
            store_of(path).delete(path)
        else:
            os.remove(path)


def delete_if_unchanged(file: FileInfo) -> None:
    """Deletes a file, unless it has been replaced since `stat` gave `file`.

    S3 knows an object by its ETag, so there a replacement with the same bytes counts as unchanged.
    """
    if is_remote(file.path):
        # Some S3-compatible stores ignore the condition, so compare first.
        if stat(file.path) == file:
            with suppress(FileNotFoundError, PreconditionFailed):
                store_of(file.path).delete(file.path, file.generation)
        return
    with suppress(FileNotFoundError), open(file.path, "rb") as opened:
        # Whoever would replace the file must first delete it here, and so waits for this lock.
        with suppress(OSError):
            fcntl.flock(opened, fcntl.LOCK_EX)
        if stat(file.path) == file:
            delete(file.path)


def delete_if_empty(folder: str) -> None:
    with suppress(OSError):  # also where it is remote: an object store has no empty folders
        os.rmdir(folder)


def delete_folder(folder: str) -> None:
    """Deletes a folder with all that it holds, and follows no link."""
    if is_remote(folder):
        in_parallel(delete, [file.path for file in list_files(folder, recursive=True)])
        return
    # Large files go in parallel: one core takes a second to free two gigabytes.
    with suppress(OSError):
        files = [] if os.path.islink(folder) else list_files(folder, recursive=True)
        in_parallel(delete, [file.path for file in files if file.size > _LARGE_FILE_BYTES])
    shutil.rmtree(folder, ignore_errors=True)


def sync_folder(folder: str) -> None:
    """Makes the creations, renames and deletions in a folder outlast a power cut."""
    if is_remote(folder):
        return
    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync a folder
                raise
        finally:
            os.close(descriptor)


@contextmanager
def _errors_naming(path: str) -> Iterator[None]:
    """Adds a path to the errors of writing, such as a full disk, which come without one."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = path
        raise
