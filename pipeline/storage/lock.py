"""Keeps two runs off one dataset: a file lock on a local disk, and a lease on an object store.

A lease is a small object that names its holder. A thread renews it four times in each `LEASE_SECONDS`, and another run
may take it over once it has lapsed. Every write is conditional on the generation that was read, so only one run wins.
"""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

import msgspec

from pipeline.common import events
from pipeline.common.errors import RUN_AGAIN, PipelineError, SettingsError, printable
from pipeline.common.threads import start_thread
from pipeline.storage.files import delete, read_bytes, stat
from pipeline.storage.object_store import PreconditionFailed, store_of
from pipeline.storage.paths import FileInfo, is_remote

LEASE_SECONDS = 120
# How long a run that ends waits for its lease to be deleted. One that is left behind lapses by itself.
_RELEASE_SECONDS = 20
_RELEASE_SECONDS_IF_INTERRUPTED = 0.7

_leases: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("leases", default=())  # each one's path and token


def held(path: str, token: str = "") -> AbstractContextManager[None]:
    """Holds the lock at `path`, or raises a SettingsError that names the run that does.

    `token` is what the run's workers give to `check_not_taken`.
    """
    return _lease(path, token or os.urandom(8).hex()) if is_remote(path) else _file_lock(path)


def check_still_held() -> None:
    """Raises an error if the caller has lost a lease, as when its machine slept or was cut off for minutes."""
    for path, token in _leases.get():
        _confirm(path, token)


def check_not_taken(path: str, token: str) -> None:
    """Raises an error if a live run with another token holds the lease.

    A cluster's workers call this, because their job may outlive the launcher that renewed the lease.
    """
    if is_remote(path):
        _, holder = _read(path)
        if holder and holder.token != token and holder.is_alive():
            raise _lost(path)


def clear_if_dead(path: str) -> None:
    """Deletes a lock that a dead run has left, unless its folder is read-only."""
    with suppress(SettingsError, OSError):
        if stat(path):
            with held(path):
                pass


def _lost(path: str) -> PipelineError:
    return PipelineError(
        f"this run has lost its lock on the dataset ({printable(path)}), so it stops: another run may be writing there",
        f"Wait until any other run has ended. {RUN_AGAIN}",
    )


def _busy(path: str, holder: str, note: str = "") -> SettingsError:
    return SettingsError(
        f"another run ({printable(holder)}) is writing this dataset (it holds {path})",
        f"Wait for it or stop it, or choose another --name, or another --output_dir and --work_dir.{note}",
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
def _lease(path: str, token: str) -> Iterator[None]:
    """Holds a lease, and renews it in a thread."""
    _acquire(path, token)
    released = threading.Event()
    lost = threading.Event()

    def renew_until_released() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with suppress(OSError, PreconditionFailed):
                lease = _lease_if_ours(path, token)
                if lease:
                    _write(path, token, lease)
        with suppress(OSError, PreconditionFailed):
            lease = _lease_if_ours(path, token)
            if lease:
                store_of(path).delete(path, lease.generation)
            else:
                lost.set()

    def release(wait_seconds: float) -> None:
        _leases.reset(before)
        released.set()
        renewer.join(wait_seconds)

    renewer = start_thread(renew_until_released)
    before = _leases.set((*_leases.get(), (path, token)))
    try:
        yield
    except BaseException as error:
        release(_RELEASE_SECONDS if isinstance(error, Exception) else _RELEASE_SECONDS_IF_INTERRUPTED)
        if lost.is_set() and isinstance(error, OSError | PipelineError):  # the new holder may have cleared our work
            raise _lost(path) from error
        raise
    release(_RELEASE_SECONDS)


def _confirm(path: str, token: str) -> None:
    """Makes sure that a lease is ours, and has at least half of its time left."""
    while True:
        lease, holder = _read(path)
        if holder is None or holder.token != token:
            raise _lost(path)
        if time.time() < holder.renewed + LEASE_SECONDS / 2:
            return
        with suppress(PreconditionFailed, FileNotFoundError):  # it has just been renewed, taken or deleted
            _write(path, token, lease)
            return


def _acquire(path: str, token: str) -> None:
    """Writes our lease, unless a live run holds one."""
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
