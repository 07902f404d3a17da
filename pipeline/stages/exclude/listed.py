"""The stage that finds the documents which --exclude_ids lists, and gives their content keys.

It follows tokenizing, so that another list can reuse the tokens. A listed document may have none, because a filter
dropped it, while its copy has. So the stage looks the ids up in the place lists, and reads those records again.
"""

import bisect
import functools
import gzip
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from pipeline import storage
from pipeline.common.compressed_list import batched
from pipeline.common.documents import count_content_keys
from pipeline.common.errors import DataError, DatasetWarning, PipelineError, plural, printable
from pipeline.common.hashing import from_json, name_key
from pipeline.common.ragged import Array
from pipeline.common.values import listing
from pipeline.config import Config
from pipeline.config.sources import Source
from pipeline.config.steps import StepSpec
from pipeline.datasets.manifest import ExcludedIds
from pipeline.runtime.external_sort import write_rows
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import KeySlice, KeySlices, Origin, paths_of
from pipeline.stages.exclude.digests import ROW_GROUP, key_schema, stored_slices
from pipeline.stages.outcomes import PlaceRun, Provenance
from pipeline.stages.tokenize.kept import content_keys
from pipeline.stages.tokenize.stage import Tokenize, TokenizeTask, step_loader
from pipeline.steps import CONTAMINATED, FIELD, URL_BLOCKLIST, WHERE
from pipeline.steps.base import Step
from pipeline.steps.batch import TextBatch
from pipeline.steps.runner import StepRunner

# Planning leaves the sorted keys of the ids under the list's version, and their lines, with gzip, under this suffix.
LINES_SUFFIX = ".gz"

_UNMATCHED_SHOWN = 10
_IDS_AT_ONCE = 1 << 16
_ONLY_DROPPING = (WHERE, URL_BLOCKLIST, CONTAMINATED)  # steps that often differ between inputs, and change no text
_RESPELLED = re.compile(r'"(.*)"|(-?\d+)\.0')


def id_keys(ids: Iterable[str]) -> Array:
    """A hash of each id. It ignores what a spreadsheet or pandas may add: spaces, quotes, and ".0" after a number."""

    def key(text: str) -> int:
        respelled = _RESPELLED.fullmatch(text)
        return name_key(respelled[2] or respelled[1].replace('""', '"') if respelled else text)

    return np.fromiter(map(key, map(str.strip, ids)), np.int64)


class Excluded(StageOutput, frozen=True):
    """The content keys of all that is excluded, and how the list of ids has matched."""

    listed: KeySlices = KeySlices()
    stored: KeySlices = KeySlices()  # in the excluded datasets
    ids: ExcludedIds | None = None

    def work_paths(self) -> Iterable[str]:
        return paths_of(self.listed)


@dataclass(frozen=True)
class ListedTask:
    """One input split, and the paths of its place lists."""

    reading: TokenizeTask
    origin: Origin
    place_lists: list[str]

    @property
    def cost(self) -> int:
        return self.reading.cost


@dataclass
class ListedResult:
    """The content keys of one input split's listed documents, and the positions of their ids in the sorted list."""

    keys: list[KeySlice] = field(default_factory=list)
    matched: bytes = b""
    unbuilt: dict[str, str] = field(default_factory=dict)  # by function, a record that it dropped before it had a text


class FindListed(Stage[ListedTask, ListedResult]):
    """Gives the keys that each listed document would have after any input's steps, since a copy may be in any input."""

    progress_label = "exclude"
    task_type = ListedTask
    result_type = ListedResult

    def plan(self, context: TaskContext, state: State) -> Iterator[ListedTask]:
        if not context.job.config.exclude_ids:
            return
        place_lists = defaultdict(list)
        for place_list in state.get(Provenance).place_lists:
            place_lists[place_list.origin].append(place_list.path)
        for position, reading in enumerate(Tokenize().plan(context, state)):
            origin = Origin(reading.input, position)
            if origin in place_lists and context.job.sources[reading.input].settings.id_field:
                yield ListedTask(reading, origin, place_lists[origin])

    def run(self, context: TaskContext, task: ListedTask, output: TaskOutput) -> ListedResult:
        indices, matched = _look_up(context.job, task.place_lists)
        if not indices:
            return ListedResult()
        dtype = key_schema(context.job.config.near_dedupe).row
        result = ListedResult(matched=matched.tobytes())
        batches = _read_again(context.job, task.reading, indices, result.unbuilt)
        for rows in batched(_key_rows(context.job.config, indices, batches), ROW_GROUP):
            files = write_rows(np.array(rows, dtype), output)
            result.keys += [msgspec.structs.replace(file, origin=task.origin) for file in files]
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[ListedResult]) -> State:
        job = context.job
        _check_texts_are_known(state, results)
        listed = KeySlices.of(keys for result in results for keys in result.keys)
        ids = _count_matches(job, results) if job.config.exclude_ids else None
        return state.with_output(Excluded(listed, KeySlices.of(stored_slices(job)), ids))


def _check_texts_are_known(state: State, results: Iterable[ListedResult]) -> None:
    """Refuses to go on where a function that builds texts has withheld a listed one, whose copies would then stay."""
    edited = state.totals()["edited"]
    for result in results:
        for function, where in result.unbuilt.items():
            if edited[function]:
                raise DataError(
                    f"{where}: --exclude_ids cannot find this record's copies, since --filter {printable(function)} "
                    "drops it without giving it a text",
                    "Let the function return every record with its text, and drop records with --where or with a "
                    "second function. If this one holds no text, take its id off the list.",
                )


def _list_path(job: Job) -> str:
    return f"{job.step_data_folder}/{job.exclusions.ids_version}"


@functools.lru_cache(1)
def _sorted_keys(path: str) -> Array:
    return np.frombuffer(storage.read_bytes(path), "<i8")


def _look_up(job: Job, place_lists: list[str]) -> tuple[list[int], Array]:
    """The indices of an input split's listed records, and the positions of their ids among the sorted keys."""
    listed = _sorted_keys(_list_path(job))
    indices: list[int] = []
    matched = []
    before = 0
    for path in place_lists:
        runs: list[PlaceRun] = from_json(storage.read_bytes(job.work.path(path)), list[PlaceRun])
        ids = [own_id for run in runs for own_id in run.ids]
        keys = id_keys(own_id or "" for own_id in ids)
        positions = np.searchsorted(listed, keys)
        is_listed = (np.searchsorted(listed, keys, "right") > positions) & np.array(list(map(bool, ids)))
        indices += (before + np.flatnonzero(is_listed)).tolist()
        matched.append(positions[is_listed])
        before += len(ids)
    return indices, np.concatenate(matched)


def _count_matches(job: Job, results: Iterable[ListedResult]) -> ExcludedIds:
    is_matched = np.zeros(len(_sorted_keys(_list_path(job))), bool)
    for result in results:
        is_matched[np.frombuffer(result.matched, np.int64)] = True
    examples = list(itertools.islice(_unmatched(job, is_matched.copy()), _UNMATCHED_SHOWN))
    return ExcludedIds(job.exclusions.ids_version, len(is_matched), int(np.count_nonzero(~is_matched)), examples)


def _unmatched(job: Job, is_seen: Array) -> Iterator[str]:
    """The ids that are not yet seen, each once, in the file's order."""
    if is_seen.all():
        return
    listed = _sorted_keys(_list_path(job))
    with (
        storage.open_read(_list_path(job) + LINES_SUFFIX) as file,
        gzip.open(file, "rt", encoding="utf-8", newline="\n") as lines,
    ):
        for ids in batched(map(str.strip, lines), _IDS_AT_ONCE):
            for own_id, position in zip(ids, np.searchsorted(listed, id_keys(ids)).tolist(), strict=True):
                if not is_seen[position]:
                    is_seen[position] = True
                    yield own_id


def _key_rows(config: Config, indices: list[int], batches: Iterable[TextBatch]) -> Iterator[tuple[int, Array, int]]:
    """A row of `key_schema` for each form of each listed document."""
    # A record that gives no document this time is still known by its place.
    no_keys = np.zeros(count_content_keys(config.near_dedupe), np.uint64)
    yield from ((index, no_keys, 0) for index in indices)
    for batch in batches:
        yield from zip(batch.indices, content_keys(config, batch.documents), itertools.repeat(0))


def _read_again(job: Job, reading: TokenizeTask, indices: list[int], unbuilt: dict[str, str]) -> Iterator[TextBatch]:
    """The documents at these ascending indices, as they were read and after each of the job's lists of steps.

    `unbuilt` is filled as that of `ListedResult`.
    """
    own = job.sources[reading.input]
    templates = [spec for spec in own.steps if spec.kind == FIELD]  # which make the documents of this input alone
    for specs in dict.fromkeys([(), *map(_editing_steps, job.sources)]):
        loaded = step_loader(job.step_data_folder).steps_of(replace(own, steps=(*templates, *specs)))
        steps = [_KeepOnly(set(indices)), *loaded[: len(templates)], *map(_WithoutDrops, loaded[len(templates) :])]
        source = replace(own, steps=(_KeepOnly.spec, *templates, *specs))
        runner = StepRunner(reading.input_split, source, steps, job.config, job.sizes)
        runner.fields.with_types(job.field_types)
        for _, batch in runner:
            if batch:
                yield batch
            for entry in batch.dropped if specs == _editing_steps(own) else ():
                if entry.error and entry.detail and entry.detail not in unbuilt:
                    unbuilt[entry.detail] = batch.describe_place(entry.record_index)
            if runner.counters["documents"]["read"] > indices[-1]:
                break


def _editing_steps(source: Source) -> tuple[StepSpec, ...]:
    """The steps that may change an input's text."""
    return tuple(spec for spec in source.steps if spec.kind not in (FIELD, *_ONLY_DROPPING))


class _KeepOnly(Step):
    """Drops all records but some, before any text is extracted."""

    needs_text = False
    streams = True
    spec = StepSpec("listed", "", "listed")

    def __init__(self, indices: set[int]) -> None:
        super().__init__(self.spec, b"")
        self._indices = indices

    def __call__(self, batch: TextBatch) -> None:
        batch.drop({position: "" for position, index in enumerate(batch.indices) if index not in self._indices})
        batch.dropped = []  # or a user's function would be asked about the bad ones


class _WithoutDrops(Step):
    """Another step's edits. A document that it drops or fails on goes on as it was.

    If it drops a record that holds no document, its name becomes that bad record's `detail`.
    """

    streams = True  # a long text has no id, and so has been dropped

    def __init__(self, step: Step) -> None:
        self.name = step.name
        self._step = step

    def __call__(self, batch: TextBatch) -> None:
        singles = [replace(batch.slice(at, at + 1), records=[record]) for at, record in enumerate(batch.records)]
        # A user's function may mend a record that holds no document.
        singles += [replace(batch.slice(0, 0), dropped=[entry]) for entry in batch.dropped]
        for single in singles:
            unmended = list(single.dropped)
            with suppress(PipelineError):
                self._step(single)
                if single:
                    batch.restore(unmended)
                    position = bisect.bisect_left(batch.indices, single.indices[0])
                    batch.records[position] = single.records[0]
                    batch.documents[position] = single.documents[0]
                    batch.rewritten_by = single.rewritten_by
                elif unmended and single.dropped[0].reason == self.name:
                    batch.dropped[batch.dropped.index(unmended[0])] = unmended[0]._replace(detail=self.name)


def takedown_warnings(job: Job, state: State) -> Iterator[DatasetWarning]:
    ids = state.get(Excluded).ids
    if ids and ids.unmatched:
        more = ", …" if ids.unmatched > len(ids.examples) else "."
        yield DatasetWarning(
            f"{plural(ids.unmatched, 'id')} of --exclude_ids matched no document: {listing(ids.examples)}{more} "
            "Only values of --id_field can match, and not a file and a line."
        )
    if ids and job.config.keep_work_dir and job.work.root.startswith(storage.join(job.output, "")):
        yield DatasetWarning(
            f"The kept work folder .{printable(job.config.name)}.work holds the tokens of the excluded documents. "
            "Delete it before you share the dataset's folder, or keep it elsewhere with --work_dir."
        )
