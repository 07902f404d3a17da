"""Tries a bounded sample of the corpus in the launcher: to find mistakes early, and to estimate the whole."""

import functools
import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pipeline.common.counters import Counters
from pipeline.common.errors import DatasetWarning, Problems
from pipeline.common.texts import StructuredDocument, joined_text
from pipeline.config import Input
from pipeline.objectives.base import AnyObjective
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.planning.steps import filter_loader
from pipeline.planning.where_fields import WhereFields
from pipeline.readers.input_splits import InputSplit
from pipeline.stages.statistics import TextStatistics, TokenFrequencies
from pipeline.stages.tokenize.batching import DocumentReader, LongDocument, Places, TextBatch
from pipeline.stages.tokenize.filtering import FilterChain
from pipeline.stages.tokenize.kept import kept_documents
from pipeline.stages.tokenize.skipped import SkipLog
from pipeline.stages.tokenize.tokenize_batch import compare_engines, tokenize_batch
from pipeline.stages.warnings import check_stop_words

_MAX_INPUTS_SAMPLED = 16
_MAX_SKIPPED = 1000


@dataclass(frozen=True)
class Effort:
    """How much of the corpus is sampled."""

    splits: int
    read_bytes: int  # of each input split's text
    tokenized_characters: int  # of those


QUICK = Effort(8, 1, 1 << 15)
THOROUGH = Effort(24, 1 << 22, 1 << 19)


class InputEstimate(NamedTuple):
    """What one input is expected to hold."""

    documents: float = 0
    tokens: float = 0
    seconds: float = 0  # to read and tokenize it on one core

    def times(self, factor: float) -> "InputEstimate":
        return InputEstimate(*(figure * factor for figure in self))


@dataclass(frozen=True)
class Sample:
    """What the sample showed."""

    statistics: TextStatistics
    frequencies: TokenFrequencies
    estimates: list[InputEstimate] = field(default_factory=list)  # by input
    counts: list[tuple[int, dict[str, int]]] = field(
        default_factory=list
    )  # by input: records read, and skipped by reason
    where_fields: WhereFields = field(default_factory=WhereFields)
    texts: list[str] = field(default_factory=list)
    reader_warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # by kind


def sample_corpus(corpus: Corpus, objective: AnyObjective, problems: Problems) -> Sample:
    """Samples every input; or of very many some, and takes the others to be like the last of those."""
    sample = Sample(TextStatistics(objective), TokenFrequencies(objective))
    readable = [number for number, one in enumerate(corpus.inputs) if one.splits]
    chosen = readable[:: max(1, -(-len(readable) // _MAX_INPUTS_SAMPLED))]
    effort = THOROUGH if objective.config.dry_run else QUICK
    effort = replace(effort, splits=max(2, effort.splits // max(1, len(chosen))))
    per_byte = InputEstimate()
    filters_of = filter_loader(corpus)
    for number, one in enumerate(corpus.inputs):
        counters = Counters()
        if number in chosen:
            filters = filters_of(one.source)
            filters.on_values = functools.partial(sample.where_fields.see_records, filters.specs)
            per_byte = _InputSampler(objective, effort, sample, filters, counters).estimate_per_byte(one, problems)
            check_stop_words(one.source, filters.answers, problems)
        sample.estimates.append(per_byte.times(one.size))
        sample.counts.append((counters["documents"]["read"], dict(counters["skipped"])))
        sample.statistics.counters.add(counters)
    sample.where_fields.check(problems)
    with problems.gathering():
        objective.check_counts(sample.statistics.counters)
    _check_separator_lines(objective, sample.texts, problems)
    return sample


def _check_separator_lines(objective: AnyObjective, texts: list[str], problems: Problems) -> None:
    """Reports a text in which the separator ends several lines, which is how many corpora divide documents."""
    if objective.config.on_special_token or not objective.takes("document_delimiter"):
        return
    info = objective.info
    for literal in (literal for literal, token_id in info.special_tokens.items() if token_id in info.separator):
        if any(text.count(f"{literal}\n") > 1 for text in texts):
            problems.add(
                f"the separator {literal} ends several lines inside a document, and would be encoded as plain text",
                f"If it divides documents, pass --document_delimiter '{literal}' for text files, or else "
                "--on_special_token parse. To keep it as text, pass --on_special_token text.",
            )


class _TooManySkipped(Exception):
    """Stops reading an input split that holds little but bad records."""


class _InputSampler:
    """Reads the start of a few of one input's splits, and tokenizes a part of that."""

    def __init__(
        self, objective: AnyObjective, effort: Effort, sample: Sample, filters: FilterChain, counters: Counters
    ) -> None:
        self._objective = objective
        self._effort = effort
        self._sample = sample
        self._filters = filters
        self._counters = counters
        self._documents = 0
        self._file_bytes = 0
        self._text_bytes = 0
        self._reading_seconds = 0.0
        self._tokens = 0
        self._tokenized_bytes = 0
        self._tokenizing_seconds = 0.0

    def estimate_per_byte(self, found: FoundInput, problems: Problems) -> InputEstimate:
        count = min(self._effort.splits, len(found.splits))
        for split in (found.splits[index * len(found.splits) // count] for index in range(count)):
            with problems.gathering():
                started = time.perf_counter()
                batch = self._read(split, found.source.settings)
                self._reading_seconds += time.perf_counter() - started
                if batch.documents:
                    self._tokenize(batch, split)
                    compare_engines(self._objective, batch, split)
        untokenized = self._text_bytes / max(1, self._tokenized_bytes)
        seconds = self._reading_seconds + self._tokenizing_seconds * untokenized
        return InputEstimate(self._documents, self._tokens * untokenized, seconds).times(1 / max(1, self._file_bytes))

    def _read(self, split: InputSplit, settings: Input) -> TextBatch:
        """The documents to tokenize."""
        own_counters = Counters()

        def skip(*_: object) -> None:
            if own_counters["skipped"]["bad_record"] > _MAX_SKIPPED:
                raise _TooManySkipped

        reader = DocumentReader(split, settings, self._objective, SkipLog(own_counters), skip, self._filters)
        reader.reading.warnings = self._sample.reader_warnings
        chosen = TextBatch()
        enough = self._text_bytes + self._effort.read_bytes
        items = iter(reader)  # held, because the reader forgets its position once this is closed
        with suppress(_TooManySkipped):
            for item in items:
                chosen.places += item.places if isinstance(item, TextBatch) else [Places.of_one(item.index, item.place)]
                for index, document, prepared in _held_documents(item):
                    self._documents += 1
                    self._text_bytes += len(joined_text(document).encode())
                    self._choose(index, document, prepared, chosen)
                if isinstance(item, LongDocument):
                    break
                enough -= item.dropped_characters
                if self._text_bytes >= enough:
                    break
        self._file_bytes += reader.records.bytes_read
        self._counters.add(own_counters)
        self._sample.where_fields.see_names(self._filters.specs, reader.reading.fields.columns_seen)
        return chosen

    def _choose(self, index: int, document: str | StructuredDocument, prepared: Any, chosen: TextBatch) -> None:
        limit = self._effort.tokenized_characters
        if chosen.characters >= limit:
            return
        if isinstance(document, str) and len(document) > limit:
            document = document[:limit]
            prepared = self._objective.prepare(document, Counters())
        chosen.documents.append(document)
        chosen.prepared.append(prepared)
        chosen.indices.append(index)
        chosen.characters += len(joined_text(document))

    def _tokenize(self, batch: TextBatch, split: InputSplit) -> None:
        started = time.perf_counter()
        tokenized = tokenize_batch(self._objective, batch, split)
        documents = kept_documents(self._objective, batch, tokenized, SkipLog(Counters()), self._sample.statistics)
        self._tokenizing_seconds += time.perf_counter() - started
        self._sample.frequencies.see_documents(documents)
        self._tokens += int(documents.tokens.sum())
        for document in batch.documents:
            self._tokenized_bytes += len(joined_text(document).encode())
            self._sample.texts.extend([document] if isinstance(document, str) else document.texts())


def _held_documents(item: TextBatch | LongDocument) -> list[tuple[int, str | StructuredDocument, Any]]:
    """Each document with its index and its prepared form. Of a long one, the start that has been read already."""
    if isinstance(item, TextBatch):
        return list(zip(item.indices, item.documents, item.prepared, strict=True))
    start = "".join(itertools.islice(item.text.pieces, item.text.pieces_held))
    return [(item.index, start, start)]
