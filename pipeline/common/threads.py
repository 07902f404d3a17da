"""Work on several threads: an ordered map for computing, and many requests at once for storage."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], threads: int, weight: Callable[[T], float] = lambda _: 1
) -> Iterator[R]:
    """Like `map`, in threads. Unlike an executor's own `map`, it reads only a few items ahead.

    An item counts as `weight(item)` usual ones, so that few large ones are held at a time.
    """
    if threads <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[tuple[Future[R], float]] = deque()
        for item in items:
            future = pool.submit(contextvars.copy_context().run, function, item)
            running.append((future, max(1, weight(item))))
            while sum(held for _, held in running) > threads + 1:
                yield running.popleft()[0].result()
        while running:
            yield running.popleft()[0].result()


def in_parallel(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Maps a function over items in a few threads, which hides the latency of many small requests.

    After a failure no new call starts, and the error of the earliest item is raised once the running calls have
    ended. Ctrl-C waits for nothing, because a request may be retrying for minutes.
    """
    arguments = list(items)
    waiting = iter(enumerate(arguments))
    results: list[Any] = [None] * len(arguments)
    errors: dict[int, BaseException] = {}
    stopped = threading.Event()
    lock = threading.Lock()

    def work() -> None:
        while not stopped.is_set():
            with lock:
                entry = next(waiting, None)
            if entry is None:
                return
            index, argument = entry
            try:
                results[index] = function(argument)
            except BaseException as error:
                errors[index] = error
                stopped.set()

    try:
        for thread in [start_thread(work) for _ in range(min(_THREADS, len(arguments)))]:
            thread.join()
    finally:
        stopped.set()
    if errors:
        raise errors[min(errors)]
    return results


def start_thread(function: Callable[[], None]) -> threading.Thread:
    """Starts a thread that has the caller's storage flags and listener.

    It is a daemon: Python would wait at exit for any other, and for those of a ThreadPoolExecutor.
    """
    thread = threading.Thread(target=contextvars.copy_context().run, args=[function], daemon=True)
    thread.start()
    return thread
