"""The sampler: tries a few input splits in the launcher, to find mistakes early and estimate the whole.

A run takes the start of each. A dry run takes records from all over them, since files are often sorted.
It runs the same steps as the workers. `sample_checks.py` has the mistakes that it looks for.
"""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents
from pipeline.common.errors import DatasetWarning, PipelineError, Problem, Problems
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array
from pipeline.common.texts import LongText, StructuredDocument
from pipeline.objectives.base import Objective
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.planning.sample_checks import InputFindings, check_sample, check_step_fields
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.records import InputRecords
from pipeline.stages.statistics import TextStatistics, TokenFrequencies
from pipeline.stages.tokenize.kept import kept_documents
from pipeline.stages.tokenize.prepare import DOCUMENT_COST, PREPARED, TEMPLATED, runner_for, tokenize_batch, whole_texts
from pipeline.stages.tokenize.skipped import count_dropped
from pipeline.steps import FIELD
from pipeline.steps.base import Step
from pipeline.steps.batch import TextBatch, fields_of
from pipeline.steps.runner import StepLoader
from pipeline.tokenization.engine import CheckedGigatoken
from pipeline.tokenization.escaping import FieldTokenizer

_MAX_INPUTS_SAMPLED = 16
_MAX_FILE_BYTES = 256 << 20  # of an input: some files, such as ArrayRecords in a bucket, must be copied whole
_MOST_OVERSHOOT = 4  # of `read_characters`, where a file's start has much less text in a byte than its end
_WEIGHT = "weight"  # a column of the batch that is tokenized


class _Effort(NamedTuple):
    """How much of each input is sampled."""

    input_splits: int
    read_characters: int  # of each input split; at least one batch of the tokenizer's is read
    tokenized_characters: int  # of those
    is_spread: bool = False  # whether those are spread over the input split, and not at its start


_QUICK = _Effort(8, 0, 1 << 15)
_THOROUGH = _Effort(24, 1 << 22, 1 << 19, is_spread=True)


class InputEstimate(NamedTuple):
    """What one input is expected to hold."""

    documents: float = 0
    tokens: float = 0
    seconds: float = 0  # to read and tokenize it on one core
    text_bytes: float = 0  # after the steps

    def times(self, factor: float) -> "InputEstimate":
        return InputEstimate(*(figure * factor for figure in self))


class WeightedDocuments(NamedTuple):
    """Some documents that were tokenized."""

    documents: Documents
    text_bytes: Array  # of each
    weights: Array  # how many of the corpus's documents each stands for


@dataclass(frozen=True)
class Sample:
    """What the sample showed."""

    statistics: TextStatistics
    frequencies: TokenFrequencies
    estimates: list[InputEstimate] = field(default_factory=list)  # by input
    counts: list[tuple[int, dict[str, int]]] = field(default_factory=list)  # by input: read, and skipped by reason
    texts: list[str] = field(default_factory=list)  # that were tokenized
    documents: list[WeightedDocuments] = field(default_factory=list)  # the same, as tokens
    reader_warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # by kind


def sample_corpus(
    corpus: Corpus,
    objective: Objective,
    problems: Problems,
    advise: Callable[[FoundInput, PipelineError, bool], str] = lambda *_: "",
) -> Sample:
    """Samples every input. Of very many it samples some, and takes each other to be like the last of those.

    `advise` gets an input whose records are mostly refused, its first error, and whether all inputs are like that.
    It gives a better fix, or nothing.
    """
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
            per_byte = sampler.estimate_per_byte()
            counters = sampler.counters
            findings.append(sampler.findings)
        sample.estimates.append(per_byte.times(found.size))
        sample.counts.append((counters["documents"]["read"], dict(counters["skipped"])))
        sample.statistics.counters.add(counters)
    misspelt = check_step_fields(findings, problems)
    are_all_refused = all(own.is_mostly_refused for own in findings)
    for number, own in zip(chosen, findings, strict=True):
        if any(spec.kind == FIELD for spec in misspelt.intersection(own.source.steps)):
            continue  # that is why its records are bad
        fix = advise(corpus.inputs[number], own.errors[0], are_all_refused) if own.is_mostly_refused else ""
        problems.extend([own.errors[0].of([Problem(own.errors[0].what, fix)])] if fix else own.errors)
    check_sample(findings, sample.texts, objective, not corpus.has_unread_streams, problems)
    with problems.gathering():
        objective.check_counts(sample.statistics.counters)
    return sample


class _Thinning:
    """Chooses records at random, so that about `characters` of their text spread over `stretch` bytes of a file.

    How much text those bytes hold is estimated from what has been read so far.
    """

    def __init__(self, characters: int, stretch: int) -> None:
        self.share = 1.0  # of the latest batch
        self.chosen_at = 0.0  # when that batch had been read
        self.expected_characters = 0.0  # in the whole stretch
        self._characters = characters
        self._stretch = stretch
        self._seen = 0.0
        self._random = HashRng(0, "sample")
        self._draws = itertools.count()

    def draw(self, count: int, share: float) -> list[bool]:
        """Whether each of so many items is among a random share of them."""
        is_drawn: list[bool] = (self._random.bits(next(self._draws), np.arange(count)) <= share * 2.0**64).tolist()
        return is_drawn

    def choose(self, records: InputRecords) -> InputRecords:
        self.chosen_at = time.perf_counter()
        self.share = min(1, self._characters / max(1, self.expected_characters))
        if self.share == 1 or LongText in set(map(type, records.values)):
            self.share = 1
            return records
        is_chosen = self.draw(len(records.values), self.share)
        numbers = list(itertools.compress(records.numbers, is_chosen))
        return records._replace(numbers=numbers, values=list(itertools.compress(records.values, is_chosen)))

    def see(self, characters: int, bytes_read: int) -> None:
        """Notes the size of the records that were chosen last."""
        self._seen += characters / self.share
        self.expected_characters = self._seen * self._stretch / max(1, bytes_read)


class _InputSampler:
    """Runs the steps on some records of a few of one input's splits, and tokenizes some of those."""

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
        # An id that only some files have must not look misspelt.
        least = _QUICK.input_splits if found.source.settings.id_field else 0
        self._count = min(max(least, effort.input_splits), len(found.input_splits))
        self._tokenized: list[WeightedDocuments] = []
        self._documents = 0.0
        self._file_bytes = 0
        self._text_bytes = 0.0
        self._tokens = 0.0
        self._weighted_bytes = 0.0  # of the documents that were tokenized
        self._tokenized_bytes = 0
        self._seconds_spared = 0.0  # that the steps would have spent on the records that were left out

    def estimate_per_byte(self) -> InputEstimate:
        """Takes the sample, and gives what one byte of the input's files is expected to hold."""
        input_splits = self._found.input_splits
        reading_seconds = 0.0
        tokenizing_seconds = 0.0
        places = np.linspace(0, len(input_splits), self._count, endpoint=self._effort.is_spread)
        for index in np.minimum(places.astype(int), len(input_splits) - 1).tolist():
            if self._file_bytes > _MAX_FILE_BYTES:
                break
            try:
                started = time.perf_counter()
                batch = self._read(input_splits[index])
                read_at = time.perf_counter()
                reading_seconds += read_at - started
                if batch:
                    self._tokenize(batch)
                    tokenizing_seconds += time.perf_counter() - read_at
                    self._compare_engines(batch)
            except PipelineError as error:
                self.findings.errors.append(error)
        scale = self._found.size / max(1, self._file_bytes)
        self._sample.documents.extend(own._replace(weights=own.weights * scale) for own in self._tokenized)
        tokens = self._tokens * self._text_bytes / max(1, self._weighted_bytes)
        tokenizing_seconds *= self._text_bytes / max(1, self._tokenized_bytes)
        seconds = reading_seconds + self._seconds_spared + tokenizing_seconds
        return InputEstimate(self._documents, tokens, seconds, self._text_bytes).times(1 / max(1, self._file_bytes))

    def _read(self, input_split: InputSplit) -> TextBatch | None:
        """Runs the steps on some records of an input split, and gives the documents to tokenize."""
        effort = self._effort
        runner = runner_for(input_split, self._found.source, self._steps, self._objective)
        runner.context.warnings = self._sample.reader_warnings
        to_read = max(effort.read_characters, self._objective.sizes.batch_characters)
        to_tokenize = effort.tokenized_characters
        stretch = min(input_split.size, effort.input_splits * to_read // self._count)
        thinning = _Thinning(to_read, stretch)
        if effort.is_spread:
            runner.choose = thinning.choose
            to_tokenize = max(to_tokenize, to_read * effort.input_splits // _THOROUGH.input_splits // self._count)
            to_read *= _MOST_OVERSHOOT
        chosen = None
        batches = iter(runner)  # held, because the reader forgets its position once this is closed
        for records, batch in batches:
            if thinning.share < 1:
                self._seconds_spared += (time.perf_counter() - thinning.chosen_at) * (1 / thinning.share - 1)
            self.findings.see(records, batch, runner.fields)
            dropped = count_dropped(batch, self._objective.config)
            has_long_text = self._cut_long_texts(batch)
            sizes = [len(text.encode()) for text in whole_texts(batch)]
            self._documents += len(batch) / thinning.share
            self._text_bytes += sum(sizes) / thinning.share
            if effort.is_spread:
                share = min(thinning.share, to_tokenize / max(1, thinning.expected_characters))
                is_chosen = thinning.draw(len(batch), share / thinning.share)
            else:
                share = 1
                is_chosen = [size < to_tokenize for size in itertools.accumulate(sizes, initial=0)][:-1]
                to_tokenize -= sum(sizes)
            if any(is_chosen):
                chosen = _with_chosen(chosen, batch, is_chosen, 1 / share)
            characters = sum(sizes) + DOCUMENT_COST * len(records.values)
            characters += sum(_longest_text(entry.record) for entry in dropped)
            thinning.see(characters, runner.reader.bytes_read)
            to_read -= characters
            is_past_stretch = effort.is_spread and stretch < min(input_split.size, runner.reader.bytes_read + 1)
            if to_read <= 0 or has_long_text or is_past_stretch:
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
        limit = max(self._effort.tokenized_characters, self._effort.read_characters)
        for position, document in enumerate(batch.documents):
            prepared = batch.columns[PREPARED][position]
            if isinstance(prepared, LongText) or (isinstance(document, str) and len(document) > limit):
                batch.documents[position] = document[:limit]
                if TEMPLATED in batch.columns:
                    batch.columns[TEMPLATED][position] = None
                batch.columns[PREPARED][position] = self._objective.prepare(document[:limit], Counters())
        sizes = np.array([len(text.encode()) for text in whole_texts(batch)])
        # On a copy, since the documents that are too short would leave it.
        copy = replace(batch, dropped=[])
        documents = kept_documents(
            self._objective, copy, tokenize_batch(self._objective, batch), self._sample.statistics
        )
        weights = np.array(copy.columns[_WEIGHT])
        kept_sizes = sizes[np.isin(batch.indices, copy.indices)]
        if len(documents):
            self._tokenized.append(WeightedDocuments(documents, kept_sizes, weights))
        self._sample.frequencies.see_documents(documents)
        self._tokens += float(documents.tokens @ weights)
        self._weighted_bytes += float(sizes @ batch.columns[_WEIGHT])
        self._tokenized_bytes += int(sizes.sum())
        self._sample.texts.extend(itertools.chain.from_iterable(map(_texts_of, batch.documents)))

    def _compare_engines(self, batch: TextBatch) -> None:
        """With --tokenizer_engine, compares all of the sample's texts. The run compares only some."""
        tokenizer = self._objective.tokenizer
        tokenizer = tokenizer.inner if isinstance(tokenizer, FieldTokenizer) else tokenizer
        if isinstance(tokenizer, CheckedGigatoken):
            batch.map(tokenizer.compare, list(map(_texts_of, batch.documents)))


def _with_chosen(earlier: TextBatch | None, batch: TextBatch, is_chosen: list[bool], weight: float) -> TextBatch:
    """The documents that were chosen earlier, and those of this batch, each of which stands for `weight`."""
    chosen = batch.slice(0, len(batch))
    chosen.drop({position: "" for position, is_wanted in enumerate(is_chosen) if not is_wanted})
    chosen.columns[_WEIGHT] = [weight] * len(chosen)
    if earlier:
        earlier.extend(chosen)
    return earlier or chosen


def _texts_of(document: str | StructuredDocument) -> list[str]:
    return [document] if isinstance(document, str) else document.texts()


def _longest_text(record: object) -> int:
    """The length of what most likely is a record's text."""
    return max((len(value) for value in fields_of(record).values() if isinstance(value, str)), default=0)
