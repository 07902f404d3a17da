"""Files on this machine, on gs:// and on s3://, behind one small interface. Paths are never globs here."""

import errno
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from pipeline.storage import object_stores
from pipeline.storage.object_stores import store_of
from pipeline.storage.parallel import in_parallel

_LARGE_BYTES = 1 << 20


class FileInfo(NamedTuple):
    path: str
    size: int
    version: str  # changes when the content does


def is_url(path: str) -> bool:
    return "://" in path and re.match(r"[a-zA-Z][\w+.-]+://", path) is not None


def is_remote(path: str) -> bool:
    return path.startswith(("gs://", "s3://"))


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def absolute(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def without_secrets(path: str) -> str:
    """A web address may carry a password or a signature."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", path) if is_web(path) else path


def local_info(path: str, status: os.stat_result) -> FileInfo:
    return FileInfo(path, status.st_size, str(status.st_mtime_ns))


def stat(path: str) -> FileInfo | None:
    if is_remote(path):
        found = store_of(path).stat(path)
        return FileInfo(path, *found) if found else None
    try:
        return local_info(path, os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_file(path: str) -> bool:
    return stat(path) is not None if is_remote(path) else os.path.isfile(path)


def list_files(folder: str, prefix: str = "", recursive: bool = False) -> list[FileInfo]:
    """The files in `folder` whose names start with `prefix`. None, if there is no such folder."""
    if is_remote(folder):
        return [FileInfo(*found) for found in store_of(folder).list(join(folder, prefix), recursive)]
    files = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(prefix) and entry.is_file():
                files.append(local_info(join(folder, entry.name), entry.stat()))
            elif entry.name.startswith(prefix) and recursive and entry.is_dir(follow_symlinks=False):
                files += list_files(entry.path, recursive=True)
    return sorted(files)


def open_read(path: str) -> IO[bytes]:
    """A seekable stream."""
    # With a given buffer size, `open` does not ask whether the file is a terminal.
    return object_stores.open_read(path) if is_remote(path) else open(path, "rb", 8192)


def read_bytes(path: str) -> bytes:
    with open_read(path) as file:
        return file.read()


def read_range(path: str, start: int, size: int) -> bytes:
    """One request. Fewer bytes come back if the file ends first."""
    if is_remote(path):
        return store_of(path).read(path, start, size) if size else b""
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


def read_into(path: str, start: int, buffer: memoryview) -> int:
    """As `read_range`, without a copy where that can be done. Returns the number of bytes."""
    if is_remote(path):
        data = read_range(path, start, len(buffer))
        buffer[: len(data)] = data
        return len(data)
    with open(path, "rb") as file:
        file.seek(start)
        return file.readinto(buffer)


@contextmanager
def create(path: str, durable: bool = False) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, so two writers of the same content cannot harm each other.

    `durable` also makes it outlast a power cut.
    """
    if is_remote(path):
        with tempfile.NamedTemporaryFile() as staged:
            yield staged
            staged.flush()
            store_of(path).upload(staged.name, path)
        return
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    temporary = join(folder, f".{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        delete(temporary)
        if isinstance(error, OSError) and error.errno and error.filename is None:
            error.filename = path
        raise


def write_bytes(path: str, content: bytes, durable: bool = False) -> None:
    with create(path, durable) as file:
        file.write(content)


def move(source: str, target: str) -> None:
    if is_remote(source) and source[:5] == target[:5]:
        store_of(source).copy(source, target)
    else:
        if not is_remote(source) and not is_remote(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with suppress(OSError):  # another device: copy instead
                return os.replace(source, target)
        with open_read(source) as reading, create(target, durable=True) as writing:
            shutil.copyfileobj(reading, writing, 1 << 22)
    return delete(source)


def delete(path: str) -> None:
    if is_remote(path):
        store_of(path).delete(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.remove(path)


def delete_if_empty(folder: str) -> None:
    with suppress(OSError):  # also where it is remote: an object store has no empty folders
        os.rmdir(folder)


def delete_folder(folder: str) -> None:
    if is_remote(folder):
        in_parallel(delete, [file.path for file in list_files(folder, recursive=True)])
    else:
        # Freeing a large file takes the kernel a second for two gigabytes, on one core.
        with suppress(OSError):
            files = [] if os.path.islink(folder) else list_files(folder, recursive=True)
            in_parallel(delete, [file.path for file in files if file.size > _LARGE_BYTES])
        shutil.rmtree(folder, ignore_errors=True)


def delete_if_unchanged(file: FileInfo) -> None:
    """Deletes a file, unless it has been replaced since `stat` gave `file`."""
    if is_remote(file.path):
        if stat(file.path) == file:
            delete(file.path)
        return
    with suppress(FileNotFoundError), open(file.path, "rb") as opened:
        # Whoever would replace the file must first delete it here, and so waits for this lock.
        with suppress(OSError):
            fcntl.flock(opened, fcntl.LOCK_EX)
        if stat(file.path) == file:
            delete(file.path)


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
def using(beam_flags: Sequence[str]) -> Iterator[None]:
    """Inside, object stores are reached with these of Beam's flags, such as --s3_endpoint_url."""
    object_stores.use_beam_flags(beam_flags)
    yield
