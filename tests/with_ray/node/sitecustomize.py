"""Faults for every Python process of a host, from outside the product. Python loads this if it is on PYTHONPATH.

- While FAULTS/hang holds a pattern, the first process to rename a file to a match writes its host to FAULTS/hung-GROUP,
  where GROUP is the group that matched, and then keeps touching FAULTS/alive until it is killed.
- Any folder named `nfs` stands in for NFS at its worst: a file that another host wrote there cannot be opened, looked
  up, moved or listed for a while, and flock does nothing.
"""

import errno
import fcntl
import os
import re
import socket
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

FAULTS = Path(os.environ["FAULTS"])
HOST = socket.gethostname()
HIDDEN_SECONDS = 1
real_stat, real_replace, real_scandir, real_flock = os.stat, os.replace, os.scandir, fcntl.flock


def hang_if_asked(target):
    with suppress(FileNotFoundError, FileExistsError):
        found = re.search((FAULTS / "hang").read_text(), target)
        if found:
            os.symlink(HOST, FAULTS / f"hung-{found[found.lastindex]}")
            while True:
                (FAULTS / "alive").touch()
                time.sleep(0.05)


def is_on_nfs(path):
    return isinstance(path, str) and "/nfs/" in path


def is_hidden(path):
    with suppress(OSError):
        if is_on_nfs(path) and os.getxattr(path, "user.host").decode() != HOST:
            return time.time() < real_stat(path).st_ctime + HIDDEN_SECONDS
    return False


def refuse_if_hidden(path):
    if is_hidden(path):
        (FAULTS / f"hidden-from-{HOST}").touch()
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def stat(path, **options):
    refuse_if_hidden(path)
    return real_stat(path, **options)


def replace(source, target, **options):
    if isinstance(target, str):
        hang_if_asked(target)
    refuse_if_hidden(source)
    if is_on_nfs(target):
        os.setxattr(source, "user.host", HOST.encode())
    real_replace(source, target, **options)


def scandir(folder="."):
    if not is_on_nfs(folder):
        return real_scandir(folder)
    return nullcontext([entry for entry in real_scandir(folder) if not is_hidden(entry.path)])


def flock(file, operation):
    if not is_on_nfs(getattr(file, "name", None)):
        real_flock(file, operation)


os.stat, os.replace, os.scandir, fcntl.flock = stat, replace, scandir, flock
sys.addaudithook(lambda event, arguments: refuse_if_hidden(arguments[0]) if event == "open" else None)
