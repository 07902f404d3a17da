"""A worker process of the pool, and the messages that it exchanges with the launcher. It never imports Beam."""

import gc
import importlib
import os
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import PipelineError, run_failures_explained, to_wire


@dataclass(frozen=True)
class Call:
    """What the launcher asks a worker to do."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    storage_flags: tuple[str, ...]


@dataclass(frozen=True)
class Success:
    """The result of a call."""

    value: Any


@dataclass(frozen=True)
class Failure:
    """The error that ended a call."""

    error: str  # from `errors.to_wire`, or a traceback


def main(descriptor: int, preload: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    sending = threading.Lock()

    def receive() -> None:
        """In a thread of its own, so that the worker ends with the launcher even in the middle of a call."""
        with suppress(EOFError, OSError):
            while True:
                calls.put(connection.recv_bytes())
        os._exit(0)

    def send(message: object) -> None:
        with sending, suppress(OSError):
            connection.send(message)

    threading.Thread(target=receive, daemon=True).start()
    with events.sent_to(send):
        events.relay_logging()
        for module in preload:
            importlib.import_module(module)
        gc.freeze()
        gc.enable()
        while True:
            send(_answer(calls.get()))


def _answer(message: bytes) -> Success | Failure:
    try:
        call: Call = pickle.loads(message)
        with storage.using(call.storage_flags), run_failures_explained():
            return Success(call.function(*call.arguments))
    except PipelineError as error:
        return Failure(to_wire(error))
    except Exception:
        return Failure(traceback.format_exc())
