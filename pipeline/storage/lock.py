"""Keeps two runs off one dataset."""

import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from pipeline import events, storage
from pipeline.errors import SettingsError

LEASE_SECONDS = 120


def held(path: str) -> AbstractContextManager[None]:
    return _lease(path) if storage.is_remote(path) else _file_lock(path)


def _busy(path: str, holder: str, more: str = "") -> SettingsError:
    return SettingsError(
        f"another run{holder} is writing this dataset (it holds {path})",
        f"Wait for it or stop it, or choose another --name, or another --output_dir and --work_dir.{more}",
    )


@contextmanager
def _file_lock(path: str) -> Iterator[None]:
    """The system releases it when its process dies."""
    while True:
        with open(path, "a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.seek(0)
                raise _busy(path, f" (process {file.read(20).strip()})") from None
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
                storage.delete(path)
            return


@contextmanager
def _lease(path: str) -> Iterator[None]:
    """Best effort: two runs that start in the same second may both get it."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        holder = json.loads(storage.read_bytes(path))
        is_dead = holder["host"] == socket.gethostname() and not _is_running(holder["pid"])
        if not is_dead and time.time() < holder["renewed"] + LEASE_SECONDS:
            lapse = f" If it has died, its claim lapses within {LEASE_SECONDS} seconds."
            raise _busy(path, f" (process {holder['pid']} on {holder['host']})", lapse)
    ours = {"host": socket.gethostname(), "pid": os.getpid()}

    def renew() -> None:
        storage.write_bytes(path, json.dumps(ours | {"renewed": time.time()}).encode())

    def is_ours() -> bool:
        """Not if this machine slept for so long that another run took over."""
        return bool(ours.items() <= json.loads(storage.read_bytes(path)).items())

    def keep_renewing() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with suppress(OSError, ValueError):
                if is_ours():
                    renew()

    renew()
    released = threading.Event()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(OSError, ValueError):
            if is_ours():
                storage.delete(path)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
