"""Keeps Beam from repeating on the terminal what the launcher reports, and from configuring the caller's logging."""

import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO, cast

from pipeline.common import events
from pipeline.common.errors import from_wire

# Beam says these of every wheel, and of every bucket with the default policy.
_IDLE_ADVICE = re.compile("tfrecord_pipeline-.* must be binary-compatible|has soft-delete policy enabled")


@contextmanager
def beam_quieted() -> Iterator[None]:
    """Turns into debug lines Beam's logs of errors, which it raises anyway, and its advice that does not apply."""
    listener = events.current_listener()

    def is_worth_showing(record: logging.LogRecord) -> bool:
        is_from_beam = record.name == "root" or record.name.startswith("apache_beam")
        if is_from_beam and (record.levelno >= logging.ERROR or _IDLE_ADVICE.search(record.getMessage())):
            listener(events.Log(logging.DEBUG, f"{record.name}: {record.getMessage()}"))
            return False
        return True

    handlers = list(logging.root.handlers)
    for handler in handlers:
        handler.addFilter(is_worth_showing)
    try:
        with redirect_stderr(sys.stderr and cast(TextIO, _WithoutOurTracebacks(sys.stderr))):
            yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_worth_showing)


class _WithoutOurTracebacks:
    """A text stream that drops the tracebacks of our own errors, which a LOOPBACK worker prints in this process."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._thread = threading.local()

    def write(self, text: str) -> int:
        ends_dropped_text = text == "\n" and getattr(self._thread, "dropped", False)  # `print` writes that apart
        self._thread.dropped = text.startswith("Traceback") and from_wire(text) is not None
        return len(text) if self._thread.dropped or ends_dropped_text else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def logging_left_alone() -> Iterator[None]:
    """Keeps Beam's import from configuring the caller's logging, and from warning that BigQuery is not installed."""

    def is_worth_showing(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith("apitools not found")

    placeholder = logging.NullHandler()  # `basicConfig` does nothing while there is a handler
    logging.root.addHandler(placeholder)
    logging.root.addFilter(is_worth_showing)
    try:
        yield
    finally:
        logging.root.removeFilter(is_worth_showing)
        logging.root.removeHandler(placeholder)
