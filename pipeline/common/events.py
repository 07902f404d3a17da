"""How work reports to whoever watches it. Stages emit events; the launcher decides what the terminal shows."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from pipeline.common.errors import from_wire


@dataclass(frozen=True)
class Log:
    """A line for the log."""

    level: int
    message: str
    pid: int = field(default_factory=os.getpid)
    sender: str = ""  # "worker 2"; empty for the launcher


@dataclass(frozen=True)
class Started:
    """Some work begins, such as a stage. It has `total` bytes to get through, or an unknown number."""

    label: str  # names the work in the `Advanced` events that follow
    total: int | None
    title: str = ""  # what to show in place of the label


@dataclass(frozen=True)
class Advanced:
    """The work with this label has got through some more bytes."""

    label: str
    bytes: int
    tokens: int = 0
    reused: bool = False  # done by an earlier run, so it says nothing about speed


Event = Log | Started | Advanced
Listener = Callable[[Event], None]


def _to_logging(event: Event) -> None:
    """The listener on a remote runner's workers, where the runner collects what `logging` gets."""
    if isinstance(event, Log):
        logging.getLogger("pipeline").log(event.level, "%s", event.message)


# A context variable, so that runs in different threads each have their own. A new thread must copy the context.
_listener: ContextVar[Listener] = ContextVar("listener", default=_to_logging)


@contextmanager
def sent_to(listener: Listener) -> Iterator[None]:
    """Inside, events go to this listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def current_listener() -> Listener:
    return _listener.get()


def emit(event: Event) -> None:
    _listener.get()(event)


def debug(message: str) -> None:
    emit(Log(logging.DEBUG, message))


def info(message: str) -> None:
    emit(Log(logging.INFO, message))


def warn(message: str) -> None:
    emit(Log(logging.WARNING, message))


class _Relay(logging.Handler):
    """A logging handler that passes each record to its thread's listener, or else to the one given."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(logging.WARNING)
        self._listener = listener

    def emit(self, record: logging.LogRecord) -> None:
        message = f"{record.name}: {self.format(record)}".rstrip()
        # Beam logs the exceptions that it passes on, and ours are shown once, by the launcher.
        if not from_wire(message):
            _listener.get(self._listener)(Log(record.levelno, message))


def relay_logging() -> None:
    """Sends libraries' logs and warnings, from any thread, to the current listener. For processes that we own."""
    logging.root.handlers = [_Relay(current_listener())]
    logging.captureWarnings(True)
