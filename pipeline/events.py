"""How work reports to whoever watches it. Stages emit events; the launcher decides what the terminal shows."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pipeline.errors import from_wire


@dataclass(frozen=True)
class Log:
    level: int
    message: str
    pid: int = field(default_factory=os.getpid)
    source: str = ""  # "worker 2"; empty for the launcher


@dataclass(frozen=True)
class Started:
    """A step begins. It has `total` bytes to get through, or an unknown number."""

    step: str
    total: int | None


@dataclass(frozen=True)
class Advanced:
    step: str
    bytes: int
    tokens: int = 0
    reused: bool = False  # done by an earlier run, so it says nothing about speed


@dataclass(frozen=True)
class Failed:
    """Sent at once, because the local runner reports an exception only when every other worker is done too."""

    error: str  # from `errors.to_wire`, or a traceback


Event = Log | Started | Advanced | Failed
Listener = Callable[[Event], None]


def _to_logging(event: Event) -> None:
    """On a remote runner's workers, the runner collects what `logging` gets."""
    if isinstance(event, Log):
        logging.getLogger("pipeline").log(event.level, "%s", event.message)


_listeners: list[Listener] = [_to_logging]


@contextmanager
def sent_to(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def current_listener() -> Listener:
    return _listeners[-1]


def emit(event: Event) -> None:
    _listeners[-1](event)


def debug(message: str) -> None:
    emit(Log(logging.DEBUG, message))


def info(message: str) -> None:
    emit(Log(logging.INFO, message))


def warn(message: str) -> None:
    emit(Log(logging.WARNING, message))


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = f"{record.name}: {self.format(record)}".rstrip()
        # Beam logs the exceptions that it passes on, and ours are shown once, by the launcher.
        if _listeners[-1] is not _to_logging and not from_wire(message):
            emit(Log(record.levelno, message))


def relay_logging() -> None:
    """Turns libraries' logs and warnings into events. For processes that are wholly ours."""
    logging.root.handlers = [_Relay(logging.WARNING)]
    logging.captureWarnings(True)
