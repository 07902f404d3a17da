"""Keeps two runs off one dataset: a file lock on a local disk, and a lease on an object store."""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import msgspec

from pipeline import events
from pipeline.errors import SettingsError, printable
from pipeline.storage.clients import store_of
from pipeline.storage.file_info import FileInfo
from pipeline.storage.files import delete, read_bytes, stat
from pipeline.storage.object_store import PreconditionFailed
from pipeline.storage.parallel import start_thread
from pipeline.storage.paths import is_remote

LEASE_SECONDS = 120
# How long a run that ends waits for its lease to be deleted. One that is left behind lapses by itself.
_RELEASE_SECONDS = 20
_RELEASE_SECONDS_IF_INTERRUPTED = 0.7


def held(path: str) -> AbstractContextManager[None]:
    """Holds the lock at `path`, or raises a SettingsError that names the run that does."""
    return _lease(path) if is_remote(path) else _file_lock(path)


def _busy(path: str, holder: str, more: str = "") -> SettingsError:
    return SettingsError(
        f"another run ({printable(holder)}) is writing this dataset (it holds {path})",
        f"Wait for it or stop it, or choose another --name, or another --output_dir and --work_dir.{more}",
    )


@contextmanager
def _file_lock(path: str) -> Iterator[None]:
    """A lock that the system releases when its process dies."""
    while True:
        with open(path, "a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.seek(0)
                raise _busy(path, f"process {file.read(20).strip()}") from None
            except OSError as error:
                events.warn(f"this file system has no locks ({error.strerror}): start no second run on this dataset")
            # The last holder may have removed the file between our opening and locking it.
            if not os.path.exists(path) or not os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                continue
            try:
                with suppress(OSError):  # a full disk is reported better later
                    file.truncate(0)
                    os.write(file.fileno(), str(os.getpid()).encode())
                yield
            finally:
                delete(path)
            return


class _Holder(msgspec.Struct):
    """The content of a lease."""

    host: str
    pid: int
    renewed: float
    token: str = ""  # tells apart the runs of one process

    def is_alive(self) -> bool:
        if self.host == socket.gethostname() and not _is_running(self.pid):
            return False
        return time.time() < self.renewed + LEASE_SECONDS


@contextmanager
def _lease(path: str) -> Iterator[None]:
    """A lock that lapses unless it is renewed. Every change to it is conditional, so only one run can win it."""
    token = os.urandom(8).hex()
    _acquire(path, token)
    released = threading.Event()

    def renew_until_released() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with suppress(OSError, PreconditionFailed):
                if lease := _lease_if_ours(path, token):
                    _write(path, token, lease)
        with suppress(OSError, PreconditionFailed):
            if lease := _lease_if_ours(path, token):
                store_of(path).delete(path, lease.generation)

    renewer = start_thread(renew_until_released)
    patience: float = _RELEASE_SECONDS
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            patience = _RELEASE_SECONDS_IF_INTERRUPTED
        raise
    finally:
        released.set()
        renewer.join(patience)


def _acquire(path: str, token: str) -> None:
    while True:
        lease, holder = _read(path)
        if holder and holder.token == token:
            return  # our write arrived, and only its answer was lost
        if holder and holder.is_alive():
            lapse = f" If it has died, its claim lapses within {LEASE_SECONDS} seconds."
            raise _busy(path, f"process {holder.pid} on {holder.host}", lapse)
        try:
            _write(path, token, lease)
            return
        except PreconditionFailed:
            continue
        except FileNotFoundError:
            if lease is None:  # so it is the bucket that is missing
                raise


def _read(path: str) -> tuple[FileInfo | None, _Holder | None]:
    """The lease, if there is one, and its holder, if it is intact."""
    lease = stat(path)
    try:
        return lease, msgspec.json.decode(read_bytes(path), type=_Holder) if lease else None
    except (FileNotFoundError, msgspec.DecodeError):
        return lease, None


def _lease_if_ours(path: str, token: str) -> FileInfo | None:
    """The lease, unless this machine slept for so long that another run took it over."""
    lease, holder = _read(path)
    return lease if holder and holder.token == token else None


def _write(path: str, token: str, replacing: FileInfo | None) -> None:
    holder = _Holder(socket.gethostname(), os.getpid(), time.time(), token)
    store_of(path).write_if_unchanged(path, msgspec.json.encode(holder), replacing.generation if replacing else None)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
