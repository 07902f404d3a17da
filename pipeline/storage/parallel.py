"""Many requests to a store or a disk at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def in_parallel(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Hides the latency of many small requests."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, items))
