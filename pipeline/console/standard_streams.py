"""Keeps a closed or full stdout or stderr from failing a run."""

import os
import sys
from contextlib import suppress

from pipeline.errors import PipelineError

_STDERR_DESCRIPTOR = 2


def replace_closed_streams() -> None:
    """Puts the null device in place of each standard stream that is closed.

    Otherwise the next file to be opened would get its descriptor, and a library's message could land in a shard.
    """
    descriptor = os.open(os.devnull, os.O_RDWR)  # the lowest that is free
    while descriptor <= _STDERR_DESCRIPTOR:
        os.set_inheritable(descriptor, True)
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None or getattr(stream, "closed", False):
            setattr(sys, name, open(os.devnull, "w", errors="backslashreplace"))  # noqa: SIM115


def print_result(text: str) -> None:
    """Prints what a command was run for. Raises `BrokenPipeError` if the reader has gone, as `head` does."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PipelineError(f"stdout cannot be written: {error.strerror}", "Send it somewhere else.") from error


def discard_unwritable_output() -> None:
    """Drops what stdout and stderr hold and cannot write, on which Python would fail as it exits."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
