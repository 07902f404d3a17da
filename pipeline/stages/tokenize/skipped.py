"""The one way in which the tokenize stage skips a record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.counters import Counters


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
    value: object = None  # the record as it was read; or once that is gone, its document; or None


class SkipLog:
    """Counts one input split's skipped records, and tells its listeners of each. They come in no fixed order."""

    def __init__(self, counters: Counters, listeners: Sequence[Callable[[Skip], None]] = ()) -> None:
        self.counters = counters
        self._listeners = listeners

    def add(self, skip: Skip) -> None:
        self.counters["skipped"][skip.reason] += 1
        for listener in self._listeners:
            listener(skip)
