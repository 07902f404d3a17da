"""Runs an input's filters over its records, a batch at a time."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeline import storage
from pipeline.common.errors import BadRecord
from pipeline.common.texts import StructuredDocument, joined_text, parts_of
from pipeline.config.steps import StepSpec
from pipeline.readers.records import SkippedRecord
from pipeline.runtime.job import Job
from pipeline.steps import FUNCTION, filter_class
from pipeline.steps.base import Answer, Candidate, Drop, Filter, FilterFailed

WholeDocument = str | StructuredDocument


class Dropped(NamedTuple):
    """What a filter made of a record."""

    reason: str
    drop: Drop
    characters: int  # of its text, as a measure of the work that it took


@dataclass(slots=True)
class Judged:
    """A record on its way through the filters."""

    value: object  # as it was read, or as a function replaced it
    outcome: WholeDocument | Dropped | BadRecord = ""
    candidate: Candidate | None = None  # unless it is dropped or empty, or is no record at all
    changed_by: tuple[str, ...] = ()  # the filters that changed its document


class FilterChain:
    """An input's filters, in order. Each sees only what those before it kept."""

    def __init__(self, specs: Sequence[StepSpec], filters: Sequence[Filter]) -> None:
        self.specs = specs
        self.on_values: Callable[[Sequence[object]], None] | None = None  # is shown the records before they are judged
        self.answers: Counter[tuple[str, str | None]] = Counter()  # by reason and detail, which is None for "keep"
        self._filters = [(spec.reason, loaded) for spec, loaded in zip(specs, filters, strict=True)]

    @classmethod
    def of_job(cls, job: Job, input_number: int) -> "FilterChain":
        specs = job.sources[input_number].filters
        filters = []
        for spec in specs:
            # So that no state passes from one task to whichever its worker does next.
            starts_afresh = spec.kind == FUNCTION and spec.is_self_contained
            load = _load_filter if starts_afresh else _load_filter_once
            filters.append(load(spec, job.filter_data_path(spec.version)))
        return cls(specs, filters)

    def __bool__(self) -> bool:
        return bool(self.specs)

    def judge(self, values: Sequence[object], document_of: Callable[[object], WholeDocument]) -> list[Judged]:
        """What becomes of each record. A `FilterFailed` has the position of its record in `values`."""
        if self.on_values:
            self.on_values(values)
        records = [Judged(value, candidate=_without_text(value)) for value in values]
        # First, so that a record which is not wanted need not hold a document.
        for reason, step in self._filters:
            if not step.needs_text:
                self._apply(reason, step, records, document_of)
        for record in records:
            if not isinstance(record.outcome, Dropped):
                _take_document(record, document_of)
        for reason, step in self._filters:
            if step.needs_text:
                self._apply(reason, step, records, document_of)
        return records

    def _apply(
        self, reason: str, step: Filter, records: list[Judged], document_of: Callable[[object], WholeDocument]
    ) -> None:
        """Drops or replaces records as one filter says."""
        for record, answer in _answers(step, records):
            self.answers[reason, answer.detail if isinstance(answer, Drop) else None] += 1
            if isinstance(answer, Drop):
                assert record.candidate
                record.outcome = Dropped(reason, answer, len(record.candidate.text or _longest_text(record.value)))
                record.candidate = None
            elif answer is not None:
                before = record.outcome
                record.value = answer
                _take_document(record, document_of)
                record.changed_by += (reason,) if record.outcome != before else ()


NO_FILTERS = FilterChain((), ())


def _answers(step: Filter, records: list[Judged]) -> list[tuple[Judged, Answer]]:
    """The records that a filter is to see, with its answers."""
    answers: list[tuple[Judged, Answer]] = []
    candidates = {}
    for position, record in enumerate(records):
        if record.candidate and not isinstance(record.outcome, BadRecord):
            candidates[position] = record.candidate
        elif record.candidate and step.may_replace:
            answers.append((record, _answer_for_bad_record(step, record)))
    try:
        given = step.judge(list(candidates.values())) if candidates else []
    except FilterFailed as failure:
        failure.position = list(candidates)[failure.position]
        raise
    return answers + [(records[position], answer) for position, answer in zip(candidates, given, strict=True)]


def _answer_for_bad_record(step: Filter, record: Judged) -> Answer:
    """A function may mend or drop a record that holds no document. If it fails on one, the record stays bad."""
    bad = record.outcome
    assert record.candidate and isinstance(bad, BadRecord)
    try:
        return step.judge([record.candidate])[0]
    except FilterFailed as failure:
        record.outcome = BadRecord(bad.reason, f"{failure.what}. {bad.fix}", bad.found)
        return None


def _take_document(record: Judged, document_of: Callable[[object], WholeDocument]) -> None:
    """Sets a record's outcome to its document, or to why it has none."""
    try:
        document = "" if isinstance(record.value, SkippedRecord) else document_of(record.value)
    except BadRecord as bad:
        record.outcome = bad
        record.candidate = _without_text(record.value) if isinstance(record.value, dict) else None
        return
    text = joined_text(document)
    parts = [part.text for part in parts_of(document)]
    record.outcome = document
    record.candidate = Candidate(_as_record(record.value), text, parts) if text and not text.isspace() else None


def _load_filter(spec: StepSpec, data_path: str) -> Filter:
    return filter_class(spec.kind)(spec, storage.read_bytes(data_path) if spec.has_data else b"")


_load_filter_once = functools.lru_cache(16)(_load_filter)  # in each process, since its data may be large


def _without_text(value: object) -> Candidate | None:
    return Candidate(_as_record(value), "") if isinstance(value, dict | str) else None


def _as_record(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {"text": value}


def _longest_text(value: object) -> str:
    """What most likely is the text of a record whose document was never taken out."""
    values = value.values() if isinstance(value, dict) else [value]
    return max((text for text in values if isinstance(text, str)), key=len, default="")
