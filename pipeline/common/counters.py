"""The counters that tasks keep and stages add up."""

from collections import Counter, defaultdict
from collections.abc import Mapping

PlainCounters = dict[str, dict[str, int]]


class Counters(defaultdict[str, Counter[str]]):
    """Named counters in named groups, such as `counters["skipped"]["empty"]`. A counter only ever rises."""

    def __init__(self, *initial: Mapping[str, Mapping[str, int]]) -> None:
        super().__init__(Counter)
        for counters in initial:
            self.add(counters)

    def add(self, other: Mapping[str, Mapping[str, int]]) -> None:
        for group, counts in other.items():
            self[group].update(counts)

    def plain(self) -> PlainCounters:
        """The counters that are not 0, as JSON can hold them."""
        return {group: {name: int(n) for name, n in counts.items() if n} for group, counts in self.items()}
