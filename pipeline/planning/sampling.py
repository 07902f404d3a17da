"""The sampler: tries the start of a few input splits in the launcher, to find mistakes early and estimate the whole.

It runs the same steps as the workers. `sample_checks.py` has the mistakes that it looks for.
"""

import itertools
import math
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pipeline.common.counters import Counters
from pipeline.common.errors import DatasetWarning, Problems
from pipeline.common.texts import LongText, StructuredDocument, joined_text
from pipeline.objectives.base import Objective
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.planning.sample_checks import InputFindings, check_sample
from pipeline.readers.input_splits import InputSplit
from pipeline.stages.statistics import TextStatistics, TokenFrequencies
from pipeline.stages.tokenize.kept import kept_documents
from pipeline.stages.tokenize.prepare import DOCUMENT_COST, PREPARED, runner_for, tokenize_batch
from pipeline.stages.tokenize.skipped import count_dropped
from pipeline.steps.base import Step
from pipeline.steps.batch import TextBatch, fields_of
from pipeline.steps.runner import StepLoader
from pipeline.tokenization.engine import CheckedGigatoken

_MAX_INPUTS_SAMPLED = 16


class _Effort(NamedTuple):
    """How much of each input is sampled."""

    input_splits: int
    read_characters: int  # of each input split; at least one batch of the tokenizer's is read
    tokenized_characters: int  # of those


_QUICK = _Effort(8, 0, 1 << 15)
_THOROUGH = _Effort(24, 1 << 22, 1 << 19)


class InputEstimate(NamedTuple):
    """What one input is expected to hold."""

    documents: float = 0
    tokens: float = 0
    seconds: float = 0  # to read and tokenize it on one core
    text_bytes: float = 0  # after the steps

    def times(self, factor: float) -> "InputEstimate":
        return InputEstimate(*(figure * factor for figure in self))


@dataclass(frozen=True)
class Sample:
    """What the sample showed."""

    statistics: TextStatistics
    frequencies: TokenFrequencies
    estimates: list[InputEstimate] = field(default_factory=list)  # by input
    counts: list[tuple[int, dict[str, int]]] = field(default_factory=list)  # by input: read, and skipped by reason
    texts: list[str] = field(default_factory=list)  # that were tokenized
    reader_warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # by kind


def sample_corpus(corpus: Corpus, objective: Objective, problems: Problems) -> Sample:
    """Samples every input. Of very many it samples some, and takes each other to be like the last of those."""
    sample = Sample(TextStatistics(objective), TokenFrequencies(objective))
    readable = [number for number, found in enumerate(corpus.inputs) if found.input_splits]
    chosen = readable[:: math.ceil(len(readable) / _MAX_INPUTS_SAMPLED) or 1]
    effort = _THOROUGH if objective.config.dry_run else _QUICK
    effort = effort._replace(input_splits=max(2, effort.input_splits // max(1, len(chosen))))
    loader = StepLoader(corpus.data_of)
    per_byte = InputEstimate()
    findings = []
    for number, found in enumerate(corpus.inputs):
        counters = Counters()
        if number in chosen:
            sampler = _InputSampler(found, loader.steps_of(found.source), objective, effort, sample)
            per_byte = sampler.estimate_per_byte(problems)
            counters = sampler.counters
            findings.append(sampler.findings)
        sample.estimates.append(per_byte.times(found.size))
        sample.counts.append((counters["documents"]["read"], dict(counters["skipped"])))
        sample.statistics.counters.add(counters)
    check_sample(findings, sample.texts, objective, not corpus.has_unread_streams, problems)
    with problems.gathering():
        objective.check_counts(sample.statistics.counters)
    return sample


class _InputSampler:
    """Reads the start of a few of one input's splits, and tokenizes the start of that."""

    def __init__(
        self, found: FoundInput, steps: list[Step], objective: Objective, effort: _Effort, sample: Sample
    ) -> None:
        self.counters = Counters()
        self.findings = InputFindings(found.source)
        self._found = found
        self._steps = steps
        self._objective = objective
        self._effort = effort
        self._sample = sample
        self._documents = 0
        self._file_bytes = 0
        self._text_bytes = 0
        self._tokens = 0
        self._tokenized_bytes = 0

    def estimate_per_byte(self, problems: Problems) -> InputEstimate:
        """Takes the sample, and gives what one byte of the input's files is expected to hold."""
        input_splits = self._found.input_splits
        # An id that only some files have must not look misspelt.
        least = _QUICK.input_splits if self._found.source.settings.id_field else 0
        count = min(max(least, self._effort.input_splits), len(input_splits))
        reading_seconds = 0.0
        tokenizing_seconds = 0.0
        for index in range(count):
            with problems.gathering():
                started = time.perf_counter()
                batch = self._read(input_splits[index * len(input_splits) // count])
                read_at = time.perf_counter()
                reading_seconds += read_at - started
                if batch:
                    self._tokenize(batch)
                    tokenizing_seconds += time.perf_counter() - read_at
                    self._compare_engines(batch)
        scale = self._text_bytes / max(1, self._tokenized_bytes)
        seconds = reading_seconds + tokenizing_seconds * scale
        estimate = InputEstimate(self._documents, self._tokens * scale, seconds, self._text_bytes)
        return estimate.times(1 / max(1, self._file_bytes))

    def _read(self, input_split: InputSplit) -> TextBatch | None:
        """Runs the steps on the start of an input split, and gives the documents to tokenize."""
        runner = runner_for(input_split, self._found.source, self._steps, self._objective)
        runner.context.warnings = self._sample.reader_warnings
        to_read = max(self._effort.read_characters, self._objective.sizes.batch_characters)
        to_tokenize = self._effort.tokenized_characters
        chosen = None
        batches = iter(runner)  # held, because the reader forgets its position once this is closed
        for records, batch in batches:
            dropped = count_dropped(batch, self._objective.config)
            self.findings.see(records, batch, dropped, runner.fields)
            has_long_text = self._cut_long_texts(batch)
            sizes = [len(text.encode()) for text in batch.texts]
            self._documents += len(batch)
            self._text_bytes += sum(sizes)
            to_read -= sum(sizes) + DOCUMENT_COST * len(records.values)
            to_read -= sum(_longest_text(entry.record) for entry in dropped)
            if to_tokenize > 0 and batch:
                sizes_before = itertools.accumulate(sizes[:-1], initial=0)
                start = batch.slice(0, sum(size < to_tokenize for size in sizes_before))
                to_tokenize -= sum(sizes)
                if chosen:
                    chosen.extend(start)
                chosen = chosen or start
            if to_read <= 0 or has_long_text:
                break
        self._file_bytes += runner.reader.bytes_read
        self.counters.add(runner.counters)
        self.findings.passed += runner.passed
        self.findings.field_names |= runner.fields.columns_seen
        return chosen

    def _cut_long_texts(self, batch: TextBatch) -> bool:
        """Replaces each long text by the start that is in memory already. True if there was one."""
        positions = [position for position, document in enumerate(batch.documents) if isinstance(document, LongText)]
        for position in positions:
            text = batch.documents[position]
            batch.documents[position] = "".join(itertools.islice(text.pieces, text.pieces_held))
        return bool(positions)

    def _tokenize(self, batch: TextBatch) -> None:
        limit = self._effort.tokenized_characters
        for position, document in enumerate(batch.documents):
            if isinstance(document, str):
                batch.documents[position] = document[:limit]
                batch.columns[PREPARED][position] = self._objective.prepare(document[:limit], Counters())
        # On a copy, since the documents that are too short would leave it.
        copy = replace(batch, dropped=[])
        documents = kept_documents(
            self._objective, copy, tokenize_batch(self._objective, batch), self._sample.statistics
        )
        self._sample.frequencies.see_documents(documents)
        self._tokens += int(documents.tokens.sum())
        self._tokenized_bytes += sum(len(joined_text(document).encode()) for document in batch.documents)
        self._sample.texts.extend(itertools.chain.from_iterable(map(_texts_of, batch.documents)))

    def _compare_engines(self, batch: TextBatch) -> None:
        """With --tokenizer_engine, compares all of the sample's texts. The run compares only some."""
        tokenizer = self._objective.tokenizer
        if isinstance(tokenizer, CheckedGigatoken):
            batch.map(tokenizer.compare, list(map(_texts_of, batch.documents)))


def _texts_of(document: str | StructuredDocument) -> list[str]:
    return [document] if isinstance(document, str) else document.texts()


def _longest_text(record: object) -> int:
    """The length of what most likely is a record's text."""
    return max((len(value) for value in fields_of(record).values() if isinstance(value, str)), default=0)
