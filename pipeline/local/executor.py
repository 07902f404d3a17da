"""Runs the graph in the launcher's own process, which is quicker for a small input."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipeline import events
from pipeline.errors import from_wire
from pipeline.runtime.job_handle import Ticket


@contextmanager
def logging_left_alone() -> Iterator[None]:
    """Beam calls `logging.basicConfig`, which does nothing while the root logger has a handler."""
    placeholder, beam = logging.NullHandler(), logging.getLogger("apache_beam.runners.common")
    logging.root.addHandler(placeholder)
    beam.addFilter(_is_not_our_error)
    try:
        yield
    finally:
        beam.removeFilter(_is_not_our_error)
        logging.root.removeHandler(placeholder)


def _is_not_our_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and from_wire(str(record.exc_info[1])))


def run_in_process(ticket: Ticket, flags: Sequence[str]) -> None:
    from pipeline.beam import fn_api

    # Beam works in threads of its own, which an interrupt does not reach. They stop at their next event.
    stopping, failures, show = threading.Event(), list[BaseException](), events.current_listener()

    def listen(event: events.Event) -> None:
        if stopping.is_set() and isinstance(event, events.Advanced):
            raise InterruptedError
        if not stopping.is_set():
            show(event)

    def work() -> None:
        try:
            fn_api.run_in_process(ticket, flags)
        except BaseException as error:
            failures.append(error)
        finally:
            ended.set()

    ended = threading.Event()
    with events.sent_to(listen):
        threading.Thread(target=work, daemon=True).start()
        try:
            ended.wait()
        finally:
            stopping.set()
            ended.wait(3)
    if failures:
        raise from_wire(str(failures[0])) or failures[0]
