"""The tokenize stage: reads, cleans and tokenizes each input split into token files."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from pipeline import storage
from pipeline.common.counters import Counters
from pipeline.common.hashing import fingerprint, from_json
from pipeline.common.threads import ordered_map
from pipeline.config.sources import TRAIN, VALIDATION, wants_provenance
from pipeline.datasets.manifest import DroppedSample
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.streams import without_copy_path
from pipeline.runtime import accounting
from pipeline.runtime.accounting import first_samples
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import ReadingNotes, State, TaskResult
from pipeline.runtime.task_output import TaskOutput, TokenFileWriter
from pipeline.runtime.token_files import Origin, TokenSlice, TokenSlices
from pipeline.runtime.work_folder import TOKENS_FOLDER
from pipeline.stages.provenance.notes import PlaceLog, placed_notes
from pipeline.stages.statistics import TextStatistics
from pipeline.stages.tokenize.kept import kept_documents
from pipeline.stages.tokenize.long_document import tokenize_long
from pipeline.stages.tokenize.prepare import is_long, regrouped, runner_for, tokenize_batch
from pipeline.stages.tokenize.skipped import SkipLog, check_total
from pipeline.steps.batch import TextBatch
from pipeline.steps.runner import StepLoader


@dataclass(frozen=True, slots=True)
class TokenizeTask:
    """One input split."""

    input: int
    split: InputSplit

    @property
    def cost(self) -> int:
        return self.split.size


class Tokenize(Stage[TokenizeTask]):
    """The first stage. A task knows nothing of its place in the dataset, so other jobs can reuse its tokens."""

    step = "tokenize"
    task_type = TokenizeTask

    def plan(self, context: TaskContext, state: State) -> Iterator[TokenizeTask]:
        with storage.open_read(context.job.input_splits_path) as file:
            yield from (from_json(line, TokenizeTask) for line in file)

    def task_prefix(self, job: Job, task: TokenizeTask) -> str:
        source = job.sources[task.input]
        settings = replace(source.settings, path=".", decontaminate=None)  # the filters' versions stand for those files
        split = replace(task.split, files=list(map(without_copy_path, task.split.files)))
        return f"{TOKENS_FOLDER}/{fingerprint(job.tokens_key, settings, source.steps, split)}"

    def run(self, context: TaskContext, task: TokenizeTask, output: TaskOutput) -> TaskResult:
        job = context.job
        source = job.sources[task.input]
        runner = runner_for(task.split, source, _step_loader(job.step_data_folder).steps_of(source), context.objective)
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

        def report(tokens: int) -> None:
            output.progress(runner.reader.bytes_read / max(1, task.cost), tokens)

        slices = []
        with SkipLog(job.config, output, places) as skipped:
            for are_long, batches in itertools.groupby(
                regrouped(curated_batches(), job.sizes.batch_characters), is_long
            ):
                if not are_long:
                    slices += _tokenize_short(context, batches, output, skipped, statistics, report)
                    continue
                for batch in batches:
                    slices += tokenize_long(context, batch, output, statistics, report)
                    skipped.add(batch)
        if places:
            places.finish()
        output.counters.add(statistics.counters)
        notes = ReadingNotes(
            examples=statistics.examples,
            warnings=runner.context.warnings,
            unread_files=runner.context.unread_files,
            rejected=skipped.rejected,
            text_bytes=output.counters["text"]["bytes"],
            read=output.counters["documents"]["read"],
            skipped=dict(output.counters["skipped"]),
            lines=lines,
            continues_file=task.split.start > 0,
        )
        return TaskResult(slices=slices, notes=notes, dropped_samples=skipped.samples)

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        job = context.job
        counters = Counters(state.counters[self.name])
        samples: list[DroppedSample] = []
        lines_before = 0
        for number, result in zip(_input_numbers(job), results, strict=True):
            assert result.notes
            records_before = counters["read_by_input"][str(number)]
            counters["documents_by_input"][str(number)] += sum(one.documents for one in result.slices)
            counters["tokens_by_input"][str(number)] += sum(one.tokens for one in result.slices)
            counters["bytes_by_input"][str(number)] += result.notes.text_bytes
            accounting.count_for_input(counters, number, result.notes.read, result.notes.skipped)
            lines_before = lines_before if result.notes.continues_file else 0
            if result.dropped_samples:
                placed = (_placed(sample, number, records_before, lines_before) for sample in result.dropped_samples)
                samples = first_samples([*samples, *placed])
            lines_before += result.notes.lines
        notes = _joined(result.notes for result in results if result.notes)
        check_total(job, notes, counters["skipped"]["bad_record"])
        context.objective.check_counts(counters)
        if wants_provenance(job.config):
            state = replace(state, provenance=placed_notes(job, results))
        state = replace(state, slices=TokenSlices.of(_placed_slices(job, results)))
        return replace(
            state,
            # Of two copies the first is kept, so validation goes first.
            slices=TokenSlices.of(state.slices_of(VALIDATION), state.slices_of(TRAIN)),
            notes=notes,
            dropped_samples=samples,
            counters={self.name: counters.plain()},
        )


@functools.lru_cache(4)  # the jobs of one Beam pipeline take turns on a worker
def _step_loader(folder: str) -> StepLoader:
    return StepLoader(lambda version: storage.read_bytes(f"{folder}/{version}"))


def _tokenize_short(
    context: TaskContext,
    batches: Iterable[TextBatch],
    output: TaskOutput,
    skipped: SkipLog,
    statistics: TextStatistics,
    report: Callable[[int], None],
) -> list[TokenSlice]:
    """Tokenizes batches on the task's threads, and writes them to token files in order."""
    objective = context.objective
    tokenized = ordered_map(lambda batch: (batch, tokenize_batch(objective, batch)), batches, context.threads)
    with TokenFileWriter(output, objective.schema, context.job.sizes.token_file_bytes) as writer:
        for batch, columns in tokenized:
            documents = kept_documents(objective, batch, columns, statistics)
            skipped.add(batch)
            writer.add(documents)
            report(int(documents.tokens.sum()))
    return writer.slices


def _input_numbers(job: Job) -> Iterator[int]:
    """The input that each input split is of."""
    return (number for number, size in enumerate(job.input_sizes) for _ in range(size.input_splits))


def _placed_slices(job: Job, results: Sequence[TaskResult]) -> Iterator[TokenSlice]:
    """The tasks' slices, each with its place in the job, which a task does not know."""
    records_read: Counter[int] = Counter()
    for position, (number, result) in enumerate(zip(_input_numbers(job), results, strict=True)):
        assert result.notes
        for token_slice in result.slices:
            yield msgspec.structs.replace(
                token_slice,
                split=job.sources[number].split,
                origin=Origin(number, position),
                records_before=records_read[number],
                tokens_by_input={number: token_slice.tokens},
            )
        records_read[number] += result.notes.read


def _placed(sample: DroppedSample, input_number: int, records_before: int, lines_before: int) -> DroppedSample:
    """A task's sample, counted from the start of its input and file."""
    assert sample.record is not None
    return replace(
        sample, input=input_number, record=records_before + sample.record, number=sample.number + lines_before
    )


def _joined(all_notes: Iterable[ReadingNotes]) -> ReadingNotes:
    """The notes of all input splits as one. Of each kind of example and warning, the first stays."""
    joined = ReadingNotes()
    lines_before = 0
    for notes in all_notes:
        joined.examples = notes.examples | joined.examples
        joined.warnings = notes.warnings | joined.warnings
        joined.unread_files.add(notes.unread_files)
        lines_before = lines_before if notes.continues_file else 0
        joined.rejected += [replace(rejected, lines_before=lines_before) for rejected in notes.rejected]
        lines_before += notes.lines
    return joined
