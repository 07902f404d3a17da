"""Shares a step's tasks out. The local runner deals elements once, in turn, whatever they cost."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pipeline import events
from pipeline.errors import plural
from pipeline.hashing import to_json

_MAX_THREADS = 16  # more would only wait for the thread that reads and writes, and hold memory


@dataclass(frozen=True)
class Hand:
    tasks: list[tuple[int, str]]  # numbered, as JSON
    threads: int = 1


def deal(step: str, tasks: Iterable[Any], workers: int | None, cores: int) -> Iterator[Hand]:
    """One hand for each local worker, of near-equal cost. One that cannot be made smaller gets more threads."""
    if workers is None:
        yield from (Hand([(number, to_json(task))]) for number, task in enumerate(tasks))
        return
    costed = [(task.cost, number, to_json(task)) for number, task in enumerate(tasks)]
    total = sum(cost for cost, _, _ in costed)
    events.emit(events.Started(step, total))
    hands: list[tuple[int, int, list[tuple[int, str]]]] = [(0, index, []) for index in range(min(workers, len(costed)))]
    for cost, number, task in sorted(costed, key=lambda entry: -entry[0]):
        load, index, held = hands[0]
        held.append((number, task))
        heapq.heapreplace(hands, (load + max(1, cost), index, held))
    shares = (math.ceil(cores * load / max(1, total, load) - 0.2) for load, _, _ in hands)
    threads = [min(max(1, share), _MAX_THREADS) for share in shares]
    events.debug(f"{step}: dealt {plural(len(costed), 'task')} to {plural(sum(threads), 'thread')}")
    yield from (Hand(sorted(held), count) for (_, _, held), count in zip(hands, threads, strict=True))
