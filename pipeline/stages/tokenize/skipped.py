"""The one way in which the tokenize stage skips a record."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.common.counters import Counters
from pipeline.datasets.manifest import DroppedSample
from pipeline.runtime.accounting import SAMPLES_PER_REASON


class RecordPlace(NamedTuple):
    """Where a record is in its file."""

    file: str
    counted_in: str  # "line", "row" or "item"; empty where the file is the record
    number: int  # lines count from the start of the input split


@dataclass(slots=True)
class Skip:
    """A record that was read and is not kept."""

    index: int  # among the input split's records
    reason: str
    place: RecordPlace
    detail: str = ""  # such as the rule that it broke; never anything that the record holds


class SkipLog:
    """Counts one input split's skipped records, and tells its listeners of each. They come in no fixed order."""

    def __init__(self, counters: Counters, listeners: Sequence[Callable[[Skip], None]] = ()) -> None:
        self.counters = counters
        self._listeners = listeners

    def add(self, skip: Skip) -> None:
        self.counters["skipped"][skip.reason] += 1
        for listener in self._listeners:
            listener(skip)


class SkipSampler:
    """A listener that keeps the places of the first few documents for each reason. One reason's come in order."""

    def __init__(self) -> None:
        self.samples: list[DroppedSample] = []
        self._counts: Counter[str] = Counter()

    def __call__(self, skip: Skip) -> None:
        if self._counts[skip.reason] < SAMPLES_PER_REASON:
            self._counts[skip.reason] += 1
            self.samples.append(DroppedSample(0, skip.reason, skip.index, skip.detail, *skip.place))
