"""Waits for files that another host has written to a shared file system.

An NFS client remembers that a name was absent, for up to a minute. A file that was replaced while it was open is stale.
"""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import TypeVar

from pipeline.common import events
from pipeline.common.errors import printable
from pipeline.storage.files import stat
from pipeline.storage.paths import is_url

T = TypeVar("T")

VISIBLE_WITHIN_SECONDS = 65.0  # a little over the default of NFS's acdirmax
_QUIET_SECONDS = 5
_PAUSE_SECONDS = 0.1
_SIGNS_OF_A_STALE_VIEW = (errno.ENOENT, errno.EEXIST, errno.ESTALE)


def becomes_visible(path: str, size: int | None = None, seconds: float = VISIBLE_WITHIN_SECONDS) -> bool:
    """Waits until a file is there, with this size if one is given. An object store is asked only once."""
    started = time.monotonic()
    has_said_so = False
    while True:
        found = stat(path)
        if found and size in (None, found.size):
            return True
        waited = time.monotonic() - started
        if is_url(path) or waited > seconds:
            return False
        if waited > _QUIET_SECONDS and not has_said_so:
            events.info(f"Waiting up to {seconds:.0f} s for {printable(path)} to become visible on this host.")
            has_said_so = True
        _refresh_folders_above(path)
        time.sleep(_PAUSE_SECONDS)


def once_visible(work: Callable[[], T], seconds: float = VISIBLE_WITHIN_SECONDS) -> T:
    """Does some work that is safe to repeat. If it fails for lack of a file, waits for that file and starts again."""
    awaited = set()
    while True:
        try:
            return work()
        except Exception as error:
            path = _stale_path(error)
            if path is None or path in awaited:
                raise
        awaited.add(path)
        if path and not becomes_visible(path, seconds=seconds):
            return work()  # another attempt may have moved the file, which the work can see by now


def _stale_path(error: BaseException | None) -> str | None:
    """The path of the file whose absence led to an error. It is empty for an open file, and None for other errors."""
    while error:
        if isinstance(error, OSError) and error.errno in _SIGNS_OF_A_STALE_VIEW:
            return str(error.filename or "")
        error = error.__cause__ or error.__context__
    return None


def _refresh_folders_above(path: str) -> None:
    """Opening a folder makes an NFS client ask whether it has changed, and if so forget which names were absent."""
    for folder in reversed(PurePath(path).parents):
        with suppress(OSError):
            os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
