"""Injects faults into real runs, from outside the product. Python loads this if its folder is on PYTHONPATH.

FAULT is `ACTION:PATTERN`. It strikes once, in whichever process first renames a file to a path that matches.
"""

import contextlib
import errno
import logging
import os
import re
import signal
import sys
import time
import warnings

ACTION, _, PATTERN = os.environ.get("FAULT", "").partition(":")
LAUNCHER = int(os.environ.setdefault("FAULT_LAUNCHER", str(os.getpid())))
chatted = set()


def chatter():
    for number in range(30):
        logging.warning("log %d %d %s end", os.getpid(), number, "x" * 9000)
        line = f"native {os.getpid()} {number} {'y' * 9000} end\n".encode()
        for start in range(0, len(line), 1000):
            os.write(2, line[start : start + 1000])
    warnings.warn(f"warned {os.getpid()}", stacklevel=1)
    print(f"printed {os.getpid()} \x1b[2J", end="")


def strike(event, arguments):
    if event != "os.rename" or not re.search(PATTERN, str(arguments[1])):
        return
    if ACTION == "chatter":
        if os.getpid() not in chatted:
            chatted.add(os.getpid())
            chatter()
        return
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.environ["FAULT_MARK"])
        if ACTION == "full_disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if ACTION == "kill_self":
            os.kill(os.getpid(), signal.SIGKILL)
        if ACTION == "kill_launcher":
            os.kill(LAUNCHER, signal.SIGKILL)
        time.sleep(3 if ACTION == "pause" else 100)


if ACTION == "die_at_start":
    if os.getpid() != LAUNCHER:
        os._exit(3)
elif ACTION:
    sys.addaudithook(strike)
