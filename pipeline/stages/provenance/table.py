"""The last provenance stage: joins each bucket's outcomes with its place lists, into one file of the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline import storage
from pipeline.common.errors import printable
from pipeline.common.hashing import from_json, name_key
from pipeline.common.ragged import Array, offsets_of
from pipeline.config.sources import split_names
from pipeline.datasets.manifest import IN_EXCLUDED_DATASET, TableFile, document_name
from pipeline.datasets.paths import BY_ID, DOCUMENTS
from pipeline.runtime.external_sort import SortedFiles
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import KeySlice, TokenFileReader
from pipeline.stages.outcomes import DROPS, KEPT, OUTCOMES, TRUNCATED, PlaceList, PlaceRun, Provenance, statuses
from pipeline.stages.provenance.sort_outcomes import Numbering, feature_names, place_list_buckets
from pipeline.stages.provenance.table_files import (
    integers,
    lists_of,
    named,
    stage_index,
    stage_table,
    strings,
    with_table_files,
)


@dataclass(frozen=True)
class TableTask:
    """One bucket."""

    bucket: int
    place_lists: list[PlaceList]
    outcomes: list[KeySlice]
    statuses: list[str]
    cost: int


@dataclass(frozen=True)
class TableResult:
    """One file of the table, and the index of its ids."""

    files: list[TableFile]


class DocumentTable(Stage[TableTask, TableResult]):
    """Writes the table's files, with a row group for each place list, and for each file an index of its ids."""

    progress_label = "provenance"
    task_type = TableTask
    result_type = TableResult

    @property
    def name(self) -> str:
        return "document_table"

    def plan(self, context: TaskContext, state: State) -> Iterator[TableTask]:
        Numbering.of(context, state).save(context)  # again, since no checkpoint vouches for an earlier run's file
        names = statuses(state.get(Provenance))
        buckets = place_list_buckets(context, state)
        for bucket, slices in enumerate(state.get(SortedFiles).slices_by_bucket(len(buckets))):
            cost = sum(outcomes.stored_bytes(OUTCOMES) for outcomes in slices)
            yield TableTask(bucket, buckets[bucket], slices, names, cost)

    def run(self, context: TaskContext, task: TableTask, output: TaskOutput) -> TableResult:
        numbering = Numbering.load(context)
        outcomes = TokenFileReader(context, OUTCOMES).rows(task.outcomes)
        order = np.lexsort([outcomes[name] for name in ("start", "token_column", "output_record", "copy", "number")])
        firsts = numbering.first_of_bucket[task.bucket] + offsets_of(
            [place_list.records for place_list in task.place_lists]
        )
        bounds = np.searchsorted(outcomes["number"][order], firsts)
        name_keys: list[Array] = []

        def row_groups() -> Iterator[dict[str, Any]]:
            for position, place_list in enumerate(task.place_lists):
                documents = np.arange(firsts[position], firsts[position + 1])
                own = outcomes.take(order[bounds[position] : bounds[position + 1]])
                place_columns, keys = _place_columns(context, place_list)
                name_keys.append(keys)
                outcome_columns = _outcome_columns(context, own, documents, task.statuses, numbering)
                yield {"document": integers(documents), **place_columns, **outcome_columns}

        table = stage_table(context, output, DOCUMENTS, task.bucket, row_groups())
        documents = np.arange(firsts[0], firsts[-1])
        index = stage_index(context, output, BY_ID, task.bucket, np.concatenate(name_keys), documents)
        return TableResult([table, index])

    def finish(self, context: TaskContext, state: State, results: Sequence[TableResult]) -> State:
        return with_table_files(state, (file for result in results for file in result.files)).without(SortedFiles)


def _place_columns(context: TaskContext, place_list: PlaceList) -> tuple[dict[str, Any], Array]:
    """The columns that say where each document is from, and each one's key in the index of ids."""
    runs: list[PlaceRun] = from_json(storage.read_bytes(context.job.work.path(place_list.path)), list[PlaceRun])
    lines: list[int] = []
    ids: list[str | None] = []
    keys: list[int] = []
    for run in runs:
        before = place_list.lines_before if run.counted_in == "line" else 0
        numbers = [number + before for number in run.numbers]
        lines += numbers
        ids += run.ids
        for own_id, number in zip(run.ids, numbers, strict=True):
            keys.append(name_key(document_name(own_id, run.file, number if run.counted_in else None)))

    def repeated(by_run: list[str]) -> Any:
        codes = {name: code for code, name in enumerate(dict.fromkeys(by_run))}
        by_document = np.repeat([codes[name] for name in by_run], [len(run.numbers) for run in runs])
        return named(by_document, list(codes), by_document != codes.get("", -1))

    has_line = np.repeat([bool(run.counted_in) for run in runs], [len(run.numbers) for run in runs])
    columns = {
        "input": repeated([printable(context.job.sources[place_list.origin.input].name)] * len(runs)),
        "file": repeated([run.file for run in runs]),
        "line": integers(np.array(lines), has_line),
        "counted_in": repeated([run.counted_in for run in runs]),
        "id": strings(ids),
    }
    own = slice(place_list.start, place_list.start + place_list.records)
    return {name: column[own] for name, column in columns.items()}, np.array(keys[own], np.int64)


def _outcome_columns(
    context: TaskContext, outcomes: Array, documents: Array, names: list[str], numbering: Numbering
) -> dict[str, Any]:
    """The columns that say what became of each document. Its outcomes are side by side."""
    owners = outcomes["number"] - documents[0]

    def tokens_with(status: str) -> Array:
        lengths = (outcomes["stop"] - outcomes["start"]) * (outcomes["status"] == names.index(status))
        return np.bincount(owners, lengths, len(documents)).astype(np.int64)

    # A document has the first status that any of its outcomes has: it is kept if any token of any copy is written.
    status = np.full(len(documents), len(names))
    decides = outcomes["status"] != names.index(TRUNCATED)
    np.minimum.at(status, owners[decides], outcomes["status"][decides].astype(status.dtype))
    if (status == len(names)).any():
        raise AssertionError(f"no stage says what became of document {documents[status.argmax()]}")
    is_skipped = status > len(DROPS)

    is_repeat = np.array([name == IN_EXCLUDED_DATASET for name in names])[outcomes["status"]]
    is_duplicate = outcomes["has_original"] & ~is_repeat
    duplicates = outcomes[is_duplicate]
    originals = np.full(len(documents), -1)
    originals[owners[is_duplicate]] = numbering.numbers(
        duplicates["original_input_split"], duplicates["original_index"]
    )
    written = outcomes.compress(outcomes["status"] == names.index(KEPT))
    places = {
        "split": named(written["split"], split_names(context.job.config)),
        "record": integers(written["output_record"]),
        "feature": named(written["token_column"], feature_names(context.objective)),
        "start": integers(written["start"]),
        "stop": integers(written["stop"]),
        "copy": integers(written["copy"]),
    }
    return {
        "status": named(status, names),
        "duplicate_of": integers(originals, originals >= 0),
        **_repeat_columns(context, outcomes[is_repeat], documents),
        "tokens": integers(tokens_with(KEPT)),
        **{f"tokens_{reason}": integers(tokens_with(reason) * ~is_skipped) for reason in DROPS},
        "places": lists_of(np.searchsorted(written["number"], np.append(documents, documents[-1] + 1)), places),
    }


def _repeat_columns(context: TaskContext, outcomes: Array, documents: Array) -> dict[str, Any]:
    """The columns of --exclude_dataset. The original in these outcomes is a dataset's position, and a row there."""
    paths = [dataset.path for dataset in context.job.exclusions.datasets]
    if not paths:
        return {}
    owners = outcomes["number"] - documents[0]
    datasets = np.zeros(len(documents), np.int64)
    datasets[owners] = outcomes["original_input_split"]
    rows = np.full(len(documents), -1)
    rows[owners] = outcomes["original_index"]
    return {"repeats_dataset": named(datasets, paths, rows >= 0), "repeats_document": integers(rows, rows >= 0)}
