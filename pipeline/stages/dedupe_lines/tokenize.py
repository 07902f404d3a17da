"""The tokenize stage of a job with --dedupe_lines: removes the listed lines from each text file, and tokenizes it."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from pipeline.common.documents import CONTENT_KEYS, TEXT_COLUMN, Documents
from pipeline.common.errors import printable
from pipeline.common.hashing import ContentHash, fingerprint, json_bytes
from pipeline.common.ragged import Array
from pipeline.common.templated import TemplatedDocument
from pipeline.common.texts import is_blank
from pipeline.config.sources import TRAIN
from pipeline.objectives.base import Objective
from pipeline.objectives.kept_fields import with_copies_changed
from pipeline.runtime.external_sort import SortedFiles
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import KeySlice, TokenFileReader, TokenSlice
from pipeline.runtime.work_folder import EDITED_TOKENS_FOLDER, TOKENS_FOLDER
from pipeline.stages.dedupe_lines.repeats import lines_at, without_lines
from pipeline.stages.dedupe_lines.texts import LINE_PLACES, carried_columns, read_text_file, values_of
from pipeline.stages.outcomes import Provenance
from pipeline.stages.selection import Selection, with_selections
from pipeline.stages.statistics import TextCounts, TextStatistics
from pipeline.stages.tokenize.kept import content_keys
from pipeline.stages.tokenize.prepare import KEPT_FIELDS, PREPARED, TEMPLATED, in_pieces_if_long, whole_documents
from pipeline.stages.tokenize.results import TokenizedCorpus
from pipeline.stages.tokenize.stage import Reading, write_tokens
from pipeline.steps.batch import Places, TextBatch

_NAME = "dedupe_lines"  # under which edits are counted, and documents skipped


@dataclass(frozen=True)
class TextsTask:
    """One text file."""

    slice: TokenSlice
    repeats: list[KeySlice]  # the `LINE_PLACES` of the lines to remove
    corpus: str  # a hash of all the text files, which decide those
    cost: int


@dataclass
class TextsResult(Selection):
    """One text file's tokens, and an account of the documents that it skipped."""

    input: int = 0
    text: TextCounts = field(default_factory=TextCounts)


class TokenizeTexts(Stage[TextsTask, TextsResult]):
    """Turns text files into token files. Digests, bands, --minimum_size and the statistics see the final text."""

    progress_label = "tokenize"
    task_type = TextsTask
    result_type = TextsResult

    def plan(self, context: TaskContext, state: State) -> Iterator[TextsTask]:
        lists = state.get(SortedFiles).slices_by_bucket(len(state.slices))
        corpus = _hash_of_texts(state)
        for text_slice, repeats in zip(state.slices, lists, strict=True):
            removed = repeats if text_slice.split == TRAIN else []  # --validation_input stays whole
            yield TextsTask(text_slice, removed, corpus, text_slice.size)

    def task_prefix(self, job: Job, task: TextsTask) -> str:
        return f"{EDITED_TOKENS_FOLDER}/{fingerprint(task.corpus, task.slice)}"

    def run(self, context: TaskContext, task: TextsTask, output: TaskOutput) -> TextsResult:
        skipped: dict[str, list[int]] = {}  # indices, by reason
        bytes_read = 0

        def count_skipped(batch: TextBatch) -> None:
            for dropped in batch.dropped:
                if dropped.error:
                    raise dropped.error.at(batch.describe_place(dropped.record_index))
                skipped.setdefault(dropped.reason, []).append(dropped.record_index)
            batch.dropped = []

        def edited_batches() -> Iterator[TextBatch]:
            nonlocal bytes_read
            repeats = TokenFileReader(context, LINE_PLACES).rows(task.repeats)
            repeats = repeats.take(np.argsort(repeats["document"]))
            owners = repeats["document"].astype(np.int64)
            for first, documents in read_text_file(context, task.slice):
                bytes_read += len(documents.data.values)
                batch = _as_batch(context, task.slice, documents)
                batch.bytes_read = bytes_read
                batch.counters = output.counters
                if context.objective.has_own_content_keys:
                    batch.columns[CONTENT_KEYS] = list(content_keys(context.job.config, batch.documents))
                _remove_lines(batch, repeats["line"], np.searchsorted(owners, first + np.arange(len(batch) + 1)))
                count_skipped(batch)
                _prepare(context.objective, batch)
                yield batch

        statistics = TextStatistics(context.objective)
        reading = Reading(edited_batches(), count_skipped, lambda: bytes_read, task.cost)
        slices = write_tokens(context, reading, output, statistics)
        output.counters.add(statistics.counters)
        result = TextsResult([_placed(own, task.slice) for own in slices], input=task.slice.input, text=statistics.text)
        assert task.slice.origin
        for reason, indices in sorted(skipped.items()):
            rows = context.objective.schema.new_rows(len(indices))
            rows["index"] = sorted(indices)
            rows["input"], rows["input_split"] = task.slice.origin
            output.counters["skipped"][reason] += len(rows)
            result.note(context, output, reason, rows)
            result.sample(task.slice, reason, rows)
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[TextsResult]) -> State:
        state = with_selections(state, results).without(SortedFiles)
        state = state.with_output(_with_counts(state.get(TokenizedCorpus), results))
        return state.with_output(_with_tokens(state.get(Provenance), state.slices))


def _hash_of_texts(state: State) -> str:
    """A hash of the text files' order, splits and content, by which another job may reuse their tokens."""
    content = ContentHash()
    for entry in itertools.chain(state.slices, state.files.get(TOKENS_FOLDER, ())):
        content.update(json_bytes(entry))
    return content.digest().hex()


def _as_batch(context: TaskContext, text_slice: TokenSlice, documents: Documents) -> TextBatch:
    """Some documents of a text file. A message can name only their input, and their numbers among its records."""
    indices = documents.rows["index"].tolist()
    path = printable(context.job.sources[text_slice.input].settings.path)
    first_number = text_slice.records_before + 1
    columns: dict[str, list[Any]] = {name: values_of(documents, name) for name in carried_columns(context.job.config)}
    if TEMPLATED in columns:
        marked = (text.decode("utf-8", "surrogatepass") for text in columns[TEMPLATED])
        columns[TEMPLATED] = [TemplatedDocument(text) if text else None for text in marked]
    return TextBatch(
        indices=indices,
        records=[None] * len(indices),
        documents=[text.decode() for text in values_of(documents, TEXT_COLUMN.name)],
        places=[Places(0, path, "record", range(first_number, 1 << 62))],
        columns=columns,
        step_name=_NAME,
    )


def _remove_lines(batch: TextBatch, lines: Array, bounds: Array) -> None:
    """Removes `lines[bounds[i] : bounds[i + 1]]` from each document i, and drops those that have no text left."""
    emptied = {}
    templated = batch.columns.get(TEMPLATED)
    for position in np.flatnonzero(np.diff(bounds)).tolist():
        removed = lines_at(batch.documents[position], lines[bounds[position] : bounds[position + 1]].tolist())
        remove = functools.partial(without_lines, removed)
        text = remove(batch.documents[position])
        kept = batch.columns.get(KEPT_FIELDS)
        if kept:
            kept[position] = with_copies_changed(kept[position], str(batch.documents[position]), remove)
        batch.edit(position, text)
        if templated and templated[position]:
            templated[position] = templated[position].map_texts(remove)
        if is_blank(text):
            emptied[position] = ""
    batch.drop(emptied)


def _prepare(objective: Objective, batch: TextBatch) -> None:
    """Readies the final texts for the tokenizer. One that has fixed text is never cut into pieces."""
    batch.columns[PREPARED] = [objective.prepare(text, batch.counters) for text in whole_documents(objective, batch)]
    pairs = zip(batch.columns.get(TEMPLATED) or [None] * len(batch), batch.documents, strict=True)
    batch.documents = [text if templated else in_pieces_if_long(objective, text) for templated, text in pairs]


def _placed(token_slice: TokenSlice, text_slice: TokenSlice) -> TokenSlice:
    """A new slice, with the place in the job of the text that it was made from."""
    return msgspec.structs.replace(
        token_slice,
        split=text_slice.split,
        origin=text_slice.origin,
        records_before=text_slice.records_before,
        tokens_by_input={text_slice.input: token_slice.tokens},
    )


def _with_counts(read: TokenizedCorpus, results: Iterable[TextsResult]) -> TokenizedCorpus:
    """The read stage's account, with the figures of what was tokenized."""
    corpus = msgspec.structs.replace(read, inputs=[replace(counts, documents=0) for counts in read.inputs])
    for result in results:
        corpus.count_tokenized(result.input, result.slices, result.text)
    return corpus


def _with_tokens(provenance: Provenance, slices: Iterable[TokenSlice]) -> Provenance:
    """The notes, in which each place list has its share of its input split's tokens. That sizes the table's sort."""
    tokens: Counter[object] = Counter()
    records: Counter[object] = Counter()
    for token_slice in slices:
        tokens[token_slice.origin] += token_slice.tokens
    for place_list in provenance.place_lists:
        records[place_list.origin] += place_list.records
    place_lists = [
        replace(place_list, tokens=tokens[place_list.origin] * place_list.records // records[place_list.origin])
        for place_list in provenance.place_lists
    ]
    return msgspec.structs.replace(provenance, place_lists=place_lists)
