"""The launcher's side of a run on local worker processes.

    launcher ── runner process (`pool_runner.py`) ─┬─ worker 1
       ▲                                           └─ worker 2
       └──── two pipes from each: its events, and whatever else it prints

The launcher never imports Beam for this. It plans while the runner process does, and then only listens, so it can
end the run at any moment, whatever state the runner is in.
"""

import json
import logging
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from pipeline import events
from pipeline.errors import RUN_AGAIN, PipelineError, from_wire
from pipeline.hashing import to_json
from pipeline.runtime.job_handle import Ticket

_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from pipeline.local.worker import main; main()"
_ENVIRONMENT = {
    "GRPC_VERBOSITY": "ERROR",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc hands each batch's arrays back to the system, and the next batch faults them in again.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_ARENA_MAX": "2",
    # Huge pages, for the tables that tokenizing and serialising look things up in: about 5% less time.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
_GRACE_SECONDS = 3


class WorkerPool:
    def __init__(self, workers: int, flags: Sequence[str], uses_clouds: bool) -> None:
        self._names = ["runner", *(f"worker {number + 1}" for number in range(workers))]
        pipes = [(os.pipe(), os.pipe()) for _ in self._names]
        # Nothing is written to this. When it closes, by our choice or by our death, the others end.
        lifeline, self._lifeline = os.pipe()
        theirs = [[event_pipe[1], print_pipe[1]] for event_pipe, print_pipe in pipes]
        self._runner = subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOTSTRAP, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=theirs[0][1],
            stderr=theirs[0][1],
            pass_fds=[lifeline, *(descriptor for pair in theirs for descriptor in pair)],
            env=_ENVIRONMENT | dict(os.environ) | {"no_grpc_proxy": "127.0.0.1"},
        )
        os.close(lifeline)
        self._selector = selectors.DefaultSelector()
        for index, pair in enumerate(pipes):
            for is_print, (ours, their_end) in enumerate(pair):
                os.close(their_end)
                self._selector.register(ours, selectors.EVENT_READ, (index, is_print, bytearray()))
        self._pids = [self._runner.pid]
        self._tell(
            json.dumps({"lifeline": lifeline, "pipes": theirs, "flags": list(flags), "uses_clouds": uses_clouds})
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lifeline)
        if len(self._pids) == 1:  # it has not forked, and watches nothing yet
            self._runner.kill()
        try:
            self._runner.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            for pid in reversed(self._pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._runner.wait()
        for key in list(self._selector.get_map().values()):
            os.close(key.fd)
        self._selector.close()
        with suppress(BrokenPipeError):
            assert self._runner.stdin
            self._runner.stdin.close()

    def _tell(self, line: str) -> None:
        assert self._runner.stdin
        with suppress(BrokenPipeError):  # its death is noticed when we listen
            self._runner.stdin.write(line.encode() + b"\n")
            self._runner.stdin.flush()

    def run(self, ticket: Ticket) -> None:
        self._tell(to_json(ticket))
        is_done, deadline = False, None
        while self._selector.get_map() and (deadline is None or time.monotonic() < deadline):
            for index, kind, fields in self._messages():
                if kind == "Forked":
                    self._pids += fields
                elif kind == "Done":
                    is_done = True
                elif kind == "Failed":
                    raise from_wire(fields["error"]) or RuntimeError(f"in {self._names[index]}:\n{fields['error']}")
                elif kind == "Log":
                    events.emit(events.Log(**fields | {"source": self._names[index]}))
                else:
                    events.emit(getattr(events, kind)(**fields))
            if deadline is None and self._runner.poll() is not None:
                deadline = time.monotonic() + _GRACE_SECONDS
        if not is_done:
            raise died("the runner", self._runner.pid, self._runner.wait())

    def _messages(self) -> Iterator[tuple[int, str, Any]]:
        """Whole lines only. What a process printed comes before its events, so that it is shown before its failure."""
        for key, _ in sorted(self._selector.select(0.5), key=lambda ready: -ready[0].data[1]):
            (index, is_print, held), data = key.data, os.read(key.fd, 1 << 16)
            if not data:
                self._selector.unregister(key.fd)
                os.close(key.fd)
            held += data or (b"\n" if is_print and held else b"")
            end = held.rfind(b"\n", max(0, len(held) - max(1, len(data)))) + 1
            lines, held[:end] = held[:end].split(b"\n")[:-1], b""
            for line in lines:
                if is_print:
                    pid = self._pids[index] if index < len(self._pids) else self._runner.pid
                    yield (
                        index,
                        "Log",
                        {"level": logging.WARNING, "message": line.decode("utf-8", "replace"), "pid": pid},
                    )
                else:
                    yield index, *json.loads(line)


def died(who: str, pid: int, status: int) -> PipelineError:
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
    memory = " If memory ran out, lower --processes." if status == -signal.SIGKILL else ""
    return PipelineError(f"{who} (process {pid}) {how}", RUN_AGAIN + memory)
