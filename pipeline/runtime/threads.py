"""Lets one task use several cores, where there are fewer tasks than cores."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], threads: int, weight: Callable[[T], float] = lambda _: 1
) -> Iterator[R]:
    """Like `map`, and reads only a few items ahead, which an executor's own `map` does not promise.

    An item counts as `weight` usual ones, so that large ones are not held many at a time.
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
