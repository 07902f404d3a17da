"""The runner process of `pool.py`: imports Beam once, forks the workers, and runs the graph on them.

Forking is safe here, where it would not be in the launcher: this process is new, and has opened no connection.
"""

import dataclasses
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from pipeline import events, storage
from pipeline.beam.importing import import_beam
from pipeline.errors import PipelineError, to_wire
from pipeline.hashing import from_json
from pipeline.local import pool
from pipeline.runtime.job import load_worker
from pipeline.runtime.job_handle import Ticket

Send = Callable[[str, object], None]


def _sender(descriptor: int) -> Send:
    lock, pipe = threading.Lock(), open(descriptor, "wb")  # noqa: SIM115  (open for the life of the process)

    def send(kind: str, fields: object) -> None:
        with lock, suppress(BrokenPipeError):
            pipe.write(json.dumps([kind, fields]).encode() + b"\n")
            pipe.flush()

    return send


def _listener(send: Send) -> events.Listener:
    return lambda event: send(type(event).__name__, dataclasses.asdict(event))


def _when_cut(lifeline: int, then: Callable[[], NoReturn]) -> None:
    def watch() -> None:
        os.read(lifeline, 1)
        then()

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle
    setup = json.loads(sys.stdin.readline())
    events.relay_logging()
    import_beam(without_clouds=not setup["uses_clouds"])
    from pipeline.beam import fn_api

    fn_api.ignore_lost_connections()
    if not (line := sys.stdin.readline()):
        return
    ticket = from_json(line, Ticket)
    workers = dict(_fork_worker(setup, index, ticket) for index in range(1, len(setup["pipes"])))
    for descriptor in (descriptor for pair in setup["pipes"][1:] for descriptor in pair):
        os.close(descriptor)
    send, ending, waiting = _sender(setup["pipes"][0][0]), threading.Lock(), iter(workers.values())
    pids, alive = list(workers), set(workers)
    send("Forked", pids)

    def end() -> NoReturn:
        ending.acquire()
        for pid in list(alive):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        watchdog.join()
        os._exit(0)

    def watch_workers() -> None:
        while alive:
            pid, status = os.wait()
            if pid in alive and not ending.locked():
                error = pool.died(f"worker {pids.index(pid) + 1}", pid, os.waitstatus_to_exitcode(status))
                send("Failed", {"error": to_wire(error)})
            alive.discard(pid)

    def call_worker(address: str, worker_id: str) -> None:
        os.write(next(waiting), f"{address} {worker_id}".encode())

    watchdog = threading.Thread(target=watch_workers, daemon=True)
    watchdog.start()
    _when_cut(setup["lifeline"], end)
    with events.sent_to(_listener(send)):
        try:
            fn_api.run_on_workers(ticket, setup["flags"], call_worker)
            send("Done", None)
        except BaseException:
            watchdog.join(0.5)  # if a worker's death is the cause, that says it better
            send("Failed", {"error": traceback.format_exc()})
        end()


def _fork_worker(setup: dict[str, Any], index: int, ticket: Ticket) -> tuple[int, int]:
    """Returns its process id, and the pipe on which it waits to be told where the runner listens."""
    from pipeline.beam import fn_api

    called, call = os.pipe()
    if pid := os.fork():
        os.close(called)
        return pid, call
    try:
        event_pipe, print_pipe = setup["pipes"][index]
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(print_pipe, 1)
        os.dup2(print_pipe, 2)
        for descriptor in {call, *(descriptor for pair in setup["pipes"] for descriptor in pair)} - {event_pipe}:
            os.close(descriptor)
        _when_cut(setup["lifeline"], lambda: os._exit(0))
        with events.sent_to(_listener(_sender(event_pipe))):
            # Now, while all are idle. If it fails, the first task will meet that again, and report it.
            with suppress(OSError, PipelineError), storage.using(ticket.storage_flags):
                load_worker(ticket.job_path, ticket.run_id)
            events.debug("started")
            if where := os.read(called, 512).decode():
                fn_api.serve(*where.split())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
