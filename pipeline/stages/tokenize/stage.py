"""The tokenize stage: reads, cleans and tokenizes each input split into token files."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from pipeline import storage
from pipeline.common.hashing import fingerprint, from_json
from pipeline.common.threads import ordered_map
from pipeline.config.sources import TRAIN, wants_provenance
from pipeline.config.steps import StepSpec
from pipeline.datasets.manifest import DroppedSample
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.streams import without_copy_path
from pipeline.runtime.accounting import first_samples
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput, TokenFileWriter
from pipeline.runtime.token_files import Origin, TokenSlice, TokenSlices
from pipeline.runtime.work_folder import TOKENS_FOLDER
from pipeline.stages.outcomes import PlaceLog, Provenance
from pipeline.stages.statistics import TextStatistics, add_counts
from pipeline.stages.tokenize.kept import kept_documents
from pipeline.stages.tokenize.long_document import tokenize_long
from pipeline.stages.tokenize.prepare import is_long, regrouped, runner_for, tokenize_batch
from pipeline.stages.tokenize.results import InputCounts, TokenizedCorpus, TokenizeResult
from pipeline.stages.tokenize.skipped import SkipLog, check_total
from pipeline.steps.batch import HITS_GROUP, TextBatch
from pipeline.steps.runner import StepLoader


@dataclass(frozen=True, slots=True)
class TokenizeTask:
    """One input split."""

    input: int
    input_split: InputSplit

    @property
    def cost(self) -> int:
        return self.input_split.size


class Reading(NamedTuple):
    """The documents that a task is reading."""

    batches: Iterable[TextBatch]  # as `Prepare` leaves them
    count_skipped: Callable[[TextBatch], None]  # takes what a batch has dropped since
    bytes_read: Callable[[], int]
    total_bytes: int


class Tokenize(Stage[TokenizeTask, TokenizeResult]):
    """The first stage. A task knows nothing of its place in the dataset, so other jobs can reuse its tokens."""

    progress_label = "tokenize"
    task_type = TokenizeTask
    result_type = TokenizeResult

    def plan(self, context: TaskContext, state: State) -> Iterator[TokenizeTask]:
        with storage.open_read(context.job.input_splits_path) as file:
            yield from (from_json(line, TokenizeTask) for line in file)

    def task_prefix(self, job: Job, task: TokenizeTask) -> str:
        source = job.sources[task.input]
        # The filters' versions stand for the files of --decontaminate.
        settings = replace(source.settings, path=".", name=None, decontaminate=None)
        input_split = replace(task.input_split, files=list(map(without_copy_path, task.input_split.files)))
        return f"{TOKENS_FOLDER}/{fingerprint(job.tokens_key, settings, source.steps, input_split)}"

    def run(self, context: TaskContext, task: TokenizeTask, output: TaskOutput) -> TokenizeResult:
        job = context.job
        source = job.sources[task.input]
        runner = runner_for(
            task.input_split, source, step_loader(job.step_data_folder).steps_of(source), context.objective
        )
        runner.counters = output.counters
        statistics = TextStatistics(context.objective)
        places = PlaceLog(context, output, source.settings) if wants_provenance(job.config) else None
        lines = 0

        def curated_batches() -> Iterator[TextBatch]:
            nonlocal lines
            for records, batch in runner:
                lines = records.last_line
                if places:
                    places.add_records(records)
                skipped.add(batch)
                yield batch

        with SkipLog(job.config, output, places) as skipped:
            reading = Reading(curated_batches(), skipped.add, lambda: runner.reader.bytes_read, task.cost)
            slices = self.write(context, reading, output, statistics)
        output.counters.add(statistics.counters)
        return TokenizeResult(
            slices=slices,
            read=output.counters["documents"]["read"],
            text=replace(statistics.text, surrogates_replaced=runner.surrogates_replaced),
            skipped=dict(output.counters["skipped"]),
            lines=lines,
            continues_file=task.input_split.start > 0,
            samples=skipped.samples,
            rejected=skipped.rejected,
            reader_warnings=runner.context.warnings,
            unread_files=runner.context.unread_files,
            hits=dict(output.counters.pop(HITS_GROUP, {})),
            provenance=places.finish() if places else None,
        )

    def write(
        self, context: TaskContext, reading: Reading, output: TaskOutput, statistics: TextStatistics
    ) -> list[TokenSlice]:
        """Writes the documents that the steps have kept."""
        return write_tokens(context, reading, output, statistics)

    def finish(self, context: TaskContext, state: State, results: Sequence[TokenizeResult]) -> State:
        job = context.job
        counters = state.totals()
        corpus = _joined(job, results)
        check_total(job, corpus.rejected, counters["skipped"]["bad_record"])
        context.objective.check_counts(counters)
        if wants_provenance(job.config):
            state = state.with_output(_provenance(job, results))
        state = replace(state.with_output(corpus), slices=TokenSlices.of(_placed_slices(job, results)))
        # Of two copies the first is kept, so validation goes first.
        return replace(state, slices=TokenSlices.of(state.validation_slices(), state.slices_of(TRAIN)))


@functools.lru_cache(4)  # the jobs of one Beam pipeline take turns on a worker
def step_loader(folder: str) -> StepLoader:
    def read_data(spec: StepSpec) -> bytes:
        path = f"{folder}/{spec.version}"
        return os.fsencode(path) if spec.file_bytes else storage.read_bytes(path)

    return StepLoader(read_data)


def write_tokens(
    context: TaskContext, reading: Reading, output: TaskOutput, statistics: TextStatistics
) -> list[TokenSlice]:
    """Tokenizes documents, and writes them to token files in order."""

    def report(tokens: int) -> None:
        output.progress(reading.bytes_read() / max(1, reading.total_bytes), tokens)

    slices = []
    for are_long, batches in itertools.groupby(regrouped(reading.batches, context.job.sizes.batch_characters), is_long):
        if not are_long:
            slices += _tokenize_short(context, reading._replace(batches=batches), output, statistics)
            continue
        for batch in batches:
            slices += tokenize_long(context, batch, output, statistics, report)
            reading.count_skipped(batch)
    return slices


def _tokenize_short(
    context: TaskContext, reading: Reading, output: TaskOutput, statistics: TextStatistics
) -> list[TokenSlice]:
    """Tokenizes batches on the task's threads, and writes them to token files in order."""
    objective = context.objective
    tokenized = ordered_map(lambda batch: (batch, tokenize_batch(objective, batch)), reading.batches, context.threads)
    with TokenFileWriter(output, objective.schema, context.job.sizes.token_file_bytes) as writer:
        for batch, columns in tokenized:
            documents = kept_documents(objective, batch, columns, statistics)
            reading.count_skipped(batch)
            writer.add(documents)
            tokens = 0 if objective.info.is_stand_in else int(documents.tokens.sum())
            output.progress(batch.bytes_read / max(1, reading.total_bytes), tokens)
    return writer.slices


class _Start(NamedTuple):
    """Where an input split starts in the job, which its task does not know."""

    origin: Origin
    records_before: int  # in its input
    lines_before: int  # in its file


def _with_starts(job: Job, results: Iterable[TokenizeResult]) -> Iterator[tuple[_Start, TokenizeResult]]:
    input_numbers = (number for number, size in enumerate(job.input_sizes) for _ in range(size.input_splits))
    records_read: Counter[int] = Counter()
    lines_before = 0
    for position, (number, result) in enumerate(zip(input_numbers, results, strict=True)):
        if not result.continues_file:
            lines_before = 0
        yield _Start(Origin(number, position), records_read[number], lines_before), result
        records_read[number] += result.read
        lines_before += result.lines


def _placed_slices(job: Job, results: Iterable[TokenizeResult]) -> Iterator[TokenSlice]:
    """The tasks' slices, each with its place in the job."""
    for start, result in _with_starts(job, results):
        number = start.origin.input
        for token_slice in result.slices:
            yield msgspec.structs.replace(
                token_slice,
                split=job.sources[number].split,
                origin=start.origin,
                records_before=start.records_before,
                tokens_by_input={number: token_slice.tokens},
            )


def _joined(job: Job, results: Iterable[TokenizeResult]) -> TokenizedCorpus:
    corpus = TokenizedCorpus(inputs=[InputCounts() for _ in job.sources])
    for start, result in _with_starts(job, results):
        counts = corpus.inputs[start.origin.input]
        counts.read += result.read
        add_counts(counts.skipped, result.skipped)
        corpus.count_tokenized(start.origin.input, result.slices, result.text)

        add_counts(corpus.hits, result.hits)
        corpus.unread_files.add(result.unread_files)
        corpus.rejected.extend(replace(rejected, lines_before=start.lines_before) for rejected in result.rejected)
        for kind, warning in result.reader_warnings.items():
            corpus.reader_warnings.setdefault(kind, warning)
        if result.samples:
            placed = (_placed_sample(sample, start) for sample in result.samples)
            corpus.samples[:] = first_samples([*corpus.samples, *placed])
    return corpus


def _placed_sample(sample: DroppedSample, start: _Start) -> DroppedSample:
    """A task's sample, counted from the start of its input and file."""
    assert sample.record is not None
    return replace(
        sample,
        input=start.origin.input,
        record=start.records_before + sample.record,
        number=start.lines_before + sample.number,
    )


def _provenance(job: Job, results: Iterable[TokenizeResult]) -> Provenance:
    """The tasks' notes for the provenance table, each with its place in the job."""
    place_lists = []
    outcomes = []
    without_id = 0
    for start, result in _with_starts(job, results):
        notes = result.provenance
        assert notes
        tokens = sum(token_slice.tokens for token_slice in result.slices)
        for place_list in notes.place_lists:
            share = tokens * place_list.records // result.read
            place_lists.append(replace(place_list, origin=start.origin, lines_before=start.lines_before, tokens=share))
        for noted in notes.outcomes:
            outcomes.append(replace(noted, slice=msgspec.structs.replace(noted.slice, origin=start.origin)))
        without_id += notes.without_id
    return Provenance(place_lists, outcomes, without_id=without_id)
