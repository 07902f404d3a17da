"""Runs an input's filters over its records, a batch at a time."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pipeline import storage
from pipeline.batches.texts import StructuredDocument, joined_text, parts_of
from pipeline.errors import BadRecord
from pipeline.filters import filter_class
from pipeline.filters.base import Candidate, Drop, Filter, FilterFailed
from pipeline.readers.records import SkippedRecord
from pipeline.runtime.job import Job
from pipeline.settings.filters import FilterSpec

WholeDocument = str | StructuredDocument


class Dropped(NamedTuple):
    """What a filter made of a record."""

    reason: str
    drop: Drop
    text: str


class FilterChain:
    """An input's filters, in order. Each sees only what those before it kept."""

    def __init__(self, specs: Sequence[FilterSpec], filters: Sequence[Filter]) -> None:
        self.specs = specs
        self.on_values: Callable[[Sequence[object]], None] | None = None  # is shown the records before they are judged
        self._filters = [(spec.reason, one) for spec, one in zip(specs, filters, strict=True)]

    @classmethod
    def of_job(cls, job: Job, input_number: int) -> "FilterChain":
        specs = job.sources[input_number].filters
        return cls(specs, [_load_filter(spec, job.filter_data_path(spec.version)) for spec in specs])

    def __bool__(self) -> bool:
        return bool(self.specs)

    def judge(
        self, values: Sequence[object], document_of: Callable[[object], WholeDocument]
    ) -> list[WholeDocument | Dropped | BadRecord]:
        """What becomes of each record. A `FilterFailed` has the position of its record in `values`."""
        if self.on_values:
            self.on_values(values)
        outcomes: dict[int, WholeDocument | Dropped | BadRecord] = {}
        candidates = {
            position: Candidate(_as_record(value), "")
            for position, value in enumerate(values)
            if isinstance(value, dict | str)
        }
        # First, so that a record which is not wanted need not hold a document.
        for position, dropped in self._drops(candidates, needs_text=False).items():
            outcomes[position] = dropped._replace(text=_longest_text(values[position]))
        for position, value in enumerate(values):
            if position in outcomes:
                continue
            try:
                document = outcomes[position] = "" if isinstance(value, SkippedRecord) else document_of(value)
            except BadRecord as bad:
                outcomes[position] = bad
                document = ""
            text = joined_text(document)
            if text and not text.isspace():
                candidates[position] = Candidate(_as_record(value), text, [part.text for part in parts_of(document)])
            else:
                candidates.pop(position, None)
        outcomes |= self._drops(candidates, needs_text=True)
        return [outcomes[position] for position in range(len(values))]

    def _drops(self, candidates: dict[int, Candidate], needs_text: bool) -> dict[int, Dropped]:
        """Takes out of `candidates` those that the filters of one sort drop."""
        drops = {}
        for reason, one in self._filters:
            if one.needs_text != needs_text or not candidates:
                continue
            positions = list(candidates)
            try:
                answers = one.judge(list(candidates.values()))
            except FilterFailed as failure:
                failure.position = positions[failure.position]
                raise
            for position, drop in zip(positions, answers, strict=True):
                if drop:
                    drops[position] = Dropped(reason, drop, candidates.pop(position).text)
        return drops


NO_FILTERS = FilterChain((), ())


@functools.lru_cache(16)
def _load_filter(spec: FilterSpec, data_path: str) -> Filter:
    """Loads a filter once in each process, since its data may be large."""
    return filter_class(spec.kind)(spec, storage.read_bytes(data_path) if spec.has_data else b"")


def _as_record(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {"text": value}


def _longest_text(value: object) -> str:
    """What most likely is the text of a record whose document was never taken out."""
    if isinstance(value, dict | list):
        return max(map(_longest_text, value.values() if isinstance(value, dict) else value), key=len, default="")
    return value if isinstance(value, str) else ""
