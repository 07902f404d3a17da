"""A pool of worker processes, as the launcher sees it.

Each worker is a new Python process (`worker.py`), so the caller's script needs no main guard. It has one connection
to the launcher, for calls, events and results, and one pipe for whatever it prints. The launcher alone writes to the
terminal. A worker ends when its connection closes, by the launcher's choice or by its death.
"""

import logging
import math
import multiprocessing
import os
import resource
import selectors
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from pipeline.common import events
from pipeline.common.errors import RUN_AGAIN, PipelineError, SettingsError, from_wire
from pipeline.runtime.local.worker import Call, Failure, Success

R = TypeVar("R")

# The collector is off for the imports, which make many objects and no garbage.
_BOOTSTRAP = """\
import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:]; \
from pipeline.runtime.local.worker import main; main(int(sys.argv[1]), sys.argv[2].split())"""
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc hands each batch's arrays back to the system, and the next batch faults them in again.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_ARENA_MAX": "2",
    # Huge pages, for the tables that tokenizing and serialising look things up in: about 5% less time.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
_DESCRIPTORS_PER_WORKER = 2
_SPARE_DESCRIPTORS = 128  # for the launcher's own files and connections

WORKER_BYTES = 600_000_000
MAX_THREADS = 16  # more would only wait for the thread that reads and writes, and hold memory
_IDLE_SHARE = 0.2  # of a core, that is not worth one more thread


class Scheduled(NamedTuple):
    """One task's place in the queue."""

    number: int
    threads: int


def schedule(costs: Sequence[int], cores: int) -> list[Scheduled]:
    """Orders tasks by cost, largest first so that the last to end is small, and gives each its threads.

    A task with several cores' share of the cost gets that many threads. The tasks of a last round share the idle cores.
    """
    total = max(1, sum(costs))
    order = sorted(range(len(costs)), key=lambda number: -costs[number])
    threads = [math.ceil(cores * costs[number] / total - _IDLE_SHARE) for number in order]
    full_rounds, left_over = divmod(len(costs), cores)
    if full_rounds and left_over:
        threads[-left_over:] = [cores // left_over] * left_over
    return [Scheduled(number, min(max(1, count), MAX_THREADS)) for number, count in zip(order, threads, strict=True)]


class WorkerDied(PipelineError):
    """A worker process ended in the middle of a call."""

    how = ""  # such as "was killed by SIGKILL"


class ProcessPool:
    """Runs calls on worker processes, which reach object stores with `storage_flags`. Leaving it ends them.

    The workers import the modules named in `preload` as they start. What they print is logged at `printed_level`,
    under `name` or else under their numbers.
    """

    def __init__(
        self,
        workers: int,
        storage_flags: Sequence[str],
        preload: Sequence[str] = (),
        name: str = "",
        printed_level: int = logging.WARNING,
    ) -> None:
        self._count = workers
        self._name = name
        self._printed_level = printed_level
        self._preload = preload
        self._storage_flags = tuple(storage_flags)
        self._workers: list[_Worker] = []

    def __enter__(self) -> Self:
        _allow_descriptors(self._count)
        try:
            for number in range(1, self._count + 1):
                self._workers.append(_Worker(self._name or f"worker {number}", self._preload, self._printed_level))
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.wait()
            if error_type is None:
                worker.relay_printed(has_ended=True)
            worker.printed.close()
            worker.connection.close()

    def map(self, function: Callable[..., R], calls: Sequence[tuple[Any, ...]]) -> list[R]:
        """The results of a module-level function for each tuple of arguments. Workers take calls as they come free."""
        waiting = deque(enumerate(calls))
        results: dict[int, R] = {}
        running: dict[_Worker, int] = {}

        def start_next(worker: _Worker) -> None:
            if waiting:
                running[worker], arguments = waiting.popleft()
                with suppress(OSError):  # its death is noticed below
                    worker.connection.send(Call(function, arguments, self._storage_flags))

        with selectors.DefaultSelector() as selector:
            for worker in self._workers:
                selector.register(worker.connection, selectors.EVENT_READ, worker)
                selector.register(worker.printed, selectors.EVENT_READ, worker)
                start_next(worker)
            while running:
                for key, _ in selector.select():
                    worker = key.data
                    if key.fileobj is worker.printed:
                        worker.relay_printed()
                        continue
                    success = worker.receive()
                    if success:
                        results[running.pop(worker)] = success.value
                        start_next(worker)
        return [results[number] for number in range(len(calls))]


class _Worker:
    """One worker process."""

    def __init__(self, name: str, preload: Sequence[str], printed_level: int) -> None:
        self.name = name
        self._printed_level = printed_level
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            arguments = [str(theirs.fileno()), " ".join(preload), *map(os.path.abspath, sys.path)]
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                pass_fds=[theirs.fileno()],
                env=_ENVIRONMENT | dict(os.environ),
            )
        assert self.process.stdout
        self.printed = self.process.stdout
        os.set_blocking(self.printed.fileno(), False)
        self._partial_line = b""

    def relay_printed(self, has_ended: bool = False) -> None:
        """Logs the whole lines that it has printed, and once it has ended the rest too."""
        *lines, self._partial_line = (self._partial_line + (self.printed.read() or b"")).split(b"\n")
        if has_ended and self._partial_line:
            lines.append(self._partial_line)
            self._partial_line = b""
        for line in lines:
            events.emit(events.Log(self._printed_level, line.decode("utf-8", "replace"), self.process.pid, self.name))

    def receive(self) -> Success | None:
        """Takes its next message, and returns it if it is a result. Raises the error if it has failed or died."""
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            self.relay_printed(has_ended=True)
            raise self._death(status) from None
        if isinstance(message, Success):
            return message
        if isinstance(message, Failure):
            self.relay_printed()
            raise from_wire(message.error) or RuntimeError(f"in {self.name}:\n{message.error}")
        if isinstance(message, events.Log) and not message.sender:
            message = replace(message, sender=self.name)
        events.emit(message)
        return None

    def _death(self, status: int) -> WorkerDied:
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        memory = " If memory ran out, lower --processes." if status == -signal.SIGKILL else ""
        error = WorkerDied(f"{self.name} (process {self.process.pid}) {how}", RUN_AGAIN + memory)
        error.how = how
        return error


def _allow_descriptors(workers: int) -> None:
    """Raises this process's limit on open files, if the workers need more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(os.listdir("/dev/fd"))
    needed = in_use + _SPARE_DESCRIPTORS + workers * _DESCRIPTORS_PER_WORKER
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise SettingsError(
            f"{workers} worker processes need {needed} open files, and the limit is {hard}",
            "Raise it (ulimit -n), or lower --processes.",
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


def cores(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The number of cores that this process may use, within any container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *_limits(root, membership, "cpu.max"),
        *_limits(root, membership, "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([allowed, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def memory(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The bytes of memory that this process may use, within any container's limit."""
    limits = [*_limits(root, membership, "memory.max"), *_limits(root, membership, "memory.limit_in_bytes")]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(limit) for (limit,) in limits if limit.isdigit())])


def worker_limit(model_bytes: int = 0) -> int:
    """The most workers that the cores and the memory allow, if each holds models of this size. So does the launcher."""
    return max(1, min(cores(), memory() // (WORKER_BYTES + model_bytes) - 1))


def _limits(root: Path, membership: Path, *names: str) -> Iterator[list[str]]:
    """The words in the files `names`, for our control group and for each one above it that has them."""
    folders = {root}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            own = root / controllers / group.lstrip("/")
            folders |= {folder for folder in (own, *own.parents) if folder.is_relative_to(root)}
    for folder in folders:
        with suppress(OSError):
            yield [word for name in names for word in (folder / name).read_text().split()]
