"""Keeps two runs off one dataset: a lease on an object store, and on a disk a lock file that is a lease too.

A lease is a small object that names its holder. A thread renews it four times in each `LEASE_SECONDS`, and another run
may take it over once it has lapsed. Every write is conditional on the generation that was read, so only one run wins.

On a disk, `flock` ends with its process, but on a shared file system it may not reach other hosts. So the lock file is
created exclusively, names its holder, and is renewed. A run that finds another host's waits for it to be renewed or
to lapse, so that a job that is restarted on another host goes on by itself.
"""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import IO

import msgspec

from pipeline.common import events
from pipeline.common.errors import RUN_AGAIN, PipelineError, SettingsError, printable
from pipeline.common.threads import start_thread
from pipeline.storage.files import delete, read_bytes, stat
from pipeline.storage.object_store import PreconditionFailed, store_of
from pipeline.storage.paths import FileInfo, is_remote

LEASE_SECONDS = 120
FILE_RENEWAL_SECONDS = 2.0
_MISSED_RENEWALS = 5  # after which a lock file of this host has lapsed, although its process id is in use
_PAUSE_SECONDS = 0.1
# How long a run that ends waits for its lease to be deleted. One that is left behind lapses by itself.
_RELEASE_SECONDS = 20
_RELEASE_SECONDS_IF_INTERRUPTED = 0.7

_leases: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("leases", default=())  # each one's path and token


def held(path: str, token: str = "", waits: bool = True) -> AbstractContextManager[None]:
    """Holds the lock at `path`, or raises a SettingsError that names the run that does.

    `token` is what the run's workers give to `check_not_taken`. `waits` is for another run's lock file to lapse.
    """
    token = token or os.urandom(8).hex()
    return _lease(path, token) if is_remote(path) else _file_lock(path, token, waits)


def check_still_held() -> None:
    """Raises an error if the caller has lost a lease, as when its machine slept or was cut off for minutes."""
    for path, token in _leases.get():
        if is_remote(path):
            _confirm(path, token)
        elif not _is_our_file(path, token):
            raise _lost(path)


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
            with held(path, waits=False):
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


class _Holder(msgspec.Struct):
    """The content of a lease."""

    host: str
    pid: int
    renewed: float
    token: str = ""  # tells apart the runs of one process

    def description(self) -> str:
        return f"process {self.pid}" + (f" on {self.host}" if self.host != socket.gethostname() else "")

    def is_alive(self) -> bool:
        if self.host == socket.gethostname() and not _is_running(self.pid):
            return False
        return time.time() < self.renewed + LEASE_SECONDS

    def seconds_to_lapse(self) -> float:
        """How long its lock file must stay unrenewed for another run to take it."""
        if not self.is_alive():
            return 0
        return _MISSED_RENEWALS * FILE_RENEWAL_SECONDS if self.host == socket.gethostname() else LEASE_SECONDS


@contextmanager
def _file_lock(path: str, token: str, waits: bool) -> Iterator[None]:
    """Holds a lock file, and renews it in a thread."""
    released = threading.Event()

    def renew_until_released() -> None:
        while not released.wait(FILE_RENEWAL_SECONDS):
            _renew_file(file, token)

    with _create_lock_file(path, waits) as file:
        _renew_file(file, token)
        renewer = start_thread(renew_until_released)
        before = _leases.set((*_leases.get(), (path, token)))
        try:
            yield
        except (OSError, PipelineError) as error:
            if not _is_our_file(path, token):  # the new holder may have cleared our work
                raise _lost(path) from error
            raise
        finally:
            _leases.reset(before)
            released.set()
            renewer.join()
            if _is_our_file(path, token):
                delete(path)


def _create_lock_file(path: str, waits: bool) -> IO[bytes]:
    """Creates the lock file and locks it, once no other is in the way. NFS does an exclusive creation on its server."""
    while True:
        try:
            file = open(path, "xb", buffering=0)  # noqa: SIM115
        except FileExistsError:
            _remove_once_lapsed(path, waits)
            continue
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)  # which another run holds only while it reads the file
        return file


def _remove_once_lapsed(path: str, waits: bool) -> None:
    """Watches another run's lock file until it is gone, or deletes it once it has lapsed. A renewal is an error."""
    first = None
    started = time.monotonic()
    with suppress(FileNotFoundError):
        while True:
            with open(path, "r+b") as file:
                content = _read_unless_locked(file, path)
                holder = _holder_in(content)
                if holder is None:  # an empty one may have been created this moment
                    seconds = 0 if content else FILE_RENEWAL_SECONDS
                elif (first and holder != first) or (holder.is_alive() and not waits):
                    raise _busy(path, holder.description())
                else:
                    seconds = holder.seconds_to_lapse()
                if time.monotonic() >= started + seconds:
                    if os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                        delete(path)
                    return
            if holder and not first:
                events.info(f"Waiting up to {seconds:.0f} s to see if {printable(holder.description())} still runs.")
                first = holder
            time.sleep(_PAUSE_SECONDS)
    if os.path.islink(path):  # that leads nowhere
        delete(path)
    time.sleep(_PAUSE_SECONDS)  # it is gone, or not visible here yet


def _read_unless_locked(file: IO[bytes], path: str) -> bytes:
    """Locks and reads another run's lock file. Raises an error if `flock` shows that the run lives."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = _holder_in(file.read())
        raise _busy(path, holder.description() if holder else "its process is unknown") from None
    except OSError:
        pass  # this file system has no locks
    return file.read()


def _renew_file(file: IO[bytes], token: str) -> None:
    """Writes over the open file, which is never another run's. Whole seconds keep its length the same."""
    holder = _Holder(socket.gethostname(), os.getpid(), int(time.time()), token)
    with suppress(OSError):  # a full disk is reported better later
        os.pwrite(file.fileno(), msgspec.json.encode(holder), 0)
        os.close(os.dup(file.fileno()))  # NFS sends what was written when a descriptor is closed


def _is_our_file(path: str, token: str) -> bool:
    try:
        content = read_bytes(path)
    except FileNotFoundError:
        return False
    except OSError:  # SMB lets no other descriptor read a locked file
        return True
    return not content or token.encode() in content  # it stays empty on a full disk


def _holder_in(content: bytes) -> _Holder | None:
    try:
        return msgspec.json.decode(content, type=_Holder)
    except msgspec.DecodeError:
        return None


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
        return lease, _holder_in(read_bytes(path)) if lease else None
    except FileNotFoundError:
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
