"""Plans, runs and finishes a stage, with checkpoints. Every runner ends up in these functions.

Tasks and results pass between them as numbered JSON, and a state as the path of its checkpoint.
"""

import functools
import itertools
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import msgspec

from pipeline import storage
from pipeline.common import events
from pipeline.common.compressed_list import CompressedList, Pages, batched
from pipeline.common.counters import Counters, PlainCounters
from pipeline.common.hashing import fingerprint, from_json, to_json
from pipeline.common.threads import in_parallel
from pipeline.runtime.checkpoints import (
    FinishedTask,
    finished_task_type,
    intact_task,
    is_state_intact,
    load_state,
    save_checkpoint,
    save_state,
)
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.stage import AnyStage
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.work_files import WorkFile, WorkFiles
from pipeline.runtime.work_folder import folder_of, is_staged
from pipeline.storage import lock

Numbered = tuple[int, str]  # a task's number in its stage, and the task or its `FinishedTask` as JSON
Bundle = list[Numbered]  # the tasks that travel through Beam as one element

_GROUPS_IN_METRICS = ("documents", "tokens", "skipped")
_FILES_READ_AT_ONCE = 64
_RESULTS_DECODED_AT_ONCE = 1024


class Executor(Protocol):
    """Does a stage's work, on a cluster's worker or on this machine. A state is given as its checkpoint's path."""

    def plan(self, stage: AnyStage, checkpoint: str) -> Iterable[Bundle]:
        """The stage's tasks."""

    def run(self, stage: AnyStage, bundle: Bundle) -> Iterable[Numbered]:
        """The results of some tasks."""

    def finish(self, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
        """The checkpoint after the stage."""


class PlannedTask(NamedTuple):
    """A task, ready to be sent."""

    numbered: Numbered
    cost: int


def plan_stage(context: TaskContext, stage: AnyStage, checkpoint: str) -> Iterator[PlannedTask]:
    for number, task in enumerate(stage.plan(context, _load_state(context.job, checkpoint))):
        yield PlannedTask((number, to_json(task)), task.cost)


def run_task(context: TaskContext, stage: AnyStage, numbered: Numbered) -> Numbered:
    """Does a task, unless an earlier run has."""
    work = context.job.work
    number, text = numbered
    task = from_json(text, stage.task_type)
    prefix = stage.task_prefix(context.job, task)
    label = f"{stage.name}: task {posixpath.basename(prefix)}"
    checkpoint = f"{prefix}.checkpoint"
    earlier = intact_task(work, checkpoint, stage.result_type) if stage.is_checkpointed else None
    if earlier:
        events.debug(f"{label} is done already")
        events.emit(events.Advanced(stage.name, task.cost, reused=True))
        return number, to_json(earlier)
    events.debug(f"{label} starts")
    output = TaskOutput(work, stage.name, prefix, task.cost)
    result = stage.run(context, task, output)
    finished = FinishedTask(result, output.counters.plain(), output.files)
    if stage.is_checkpointed:
        save_checkpoint(work, checkpoint, finished)
    output.report(1)
    return number, to_json(finished)


def in_order(results: Iterable[Numbered]) -> list[str]:
    """The results in the tasks' order, each once even if a runner gave it twice."""
    return [text for _, text in sorted(dict(results).items())]


def finish_stage(context: TaskContext, stage: AnyStage, checkpoint: str, results: Iterable[str | bytes]) -> str:
    """Saves the state after a stage and returns its checkpoint. Only then are the files that it outdates deleted."""
    lock.check_still_held()  # or those files may be another run's by now
    job = context.job
    state = stage.finish(context, *_with_results(_load_state(job, checkpoint), stage, results))
    if state is None:
        return ""

    needed = state.needed_folders() | set(filter(is_staged, state.files))
    outdated = set(state.files) - needed
    state = replace(state, files={folder: files for folder, files in state.files.items() if folder in needed})
    if job.has_clean_up_stages:
        outdated |= {f"{job.folder}/{stage.name}", job.results_folder(stage.name)} - needed
        state = replace(state, outdated_folders=sorted({*state.outdated_folders, *outdated}))
    save_state(job.work, _checkpoint_after(job, stage), state)
    if not job.has_clean_up_stages:
        for folder in filter(job.may_delete, outdated):
            storage.delete_folder(job.work.path(folder))
    if not checkpoint and not job.config.exclude_ids:  # a takedown reads its documents again
        storage.delete_folder(job.work.streams)
    return _checkpoint_after(job, stage)


def _with_results(state: State, stage: AnyStage, texts: Iterable[str | bytes]) -> tuple[State, Sequence[Any]]:
    """The state with the tasks' counters and files added, and the tasks' results. No long list is held as objects."""
    kind = finished_task_type(stage.result_type)
    counters = Counters()
    folders: set[str] = set()
    written = Pages()

    def decoded_results() -> Iterator[Any]:
        for batch in batched(texts, _RESULTS_DECODED_AT_ONCE):
            batch_files = []
            for text in batch:
                finished = from_json(text, kind)
                counters.add(finished.counters)
                batch_files += finished.files
                yield finished.result
            folders.update(folder_of(file.path) for file in batch_files)
            written.append(batch_files)

    results = _compressed_list_type(stage.result_type).of(decoded_results())
    files = dict(state.files)
    for folder in sorted(folders):
        in_folder = (file for file in written.items(WorkFile) if folder_of(file.path) == folder)
        files[folder] = WorkFiles.of(files.get(folder, ()), in_folder)
    return replace(state.with_counters(counters), files=files), results


@functools.cache
def _compressed_list_type(item_type: type) -> type[CompressedList[Any]]:
    return type("Results", (CompressedList,), {"item_type": item_type})


def where_to_resume(job: Job, stages: Sequence[AnyStage]) -> tuple[int, str]:
    """The position of the first stage to run, and the checkpoint before it: the latest one that is intact."""
    for position in reversed(range(len(stages))):
        checkpoint = _checkpoint_after(job, stages[position])
        if is_state_intact(job.work, checkpoint):
            return position + 1, checkpoint
    return 0, ""


def _checkpoint_after(job: Job, stage: AnyStage) -> str:
    return f"{job.folder}/after-{stage.name}.state"


def _load_state(job: Job, checkpoint: str) -> State:
    return load_state(job.work, checkpoint) if checkpoint else State()


@dataclass(frozen=True)
class StoredResults:
    """What Beam carries in place of a bundle's results."""

    path: str  # of a work file with one result on each line
    counters: PlainCounters  # only for the runner's metrics


class Counted(msgspec.Struct):
    """The one field of a `FinishedTask` or of `StoredResults` that the metrics need."""

    counters: PlainCounters


def bundles_of(tasks: Iterable[Numbered], single_tasks: int) -> Iterator[Bundle]:
    """Groups tasks into bundles that grow slowly, so that none is a large share of the work.

    The first `single_tasks` tasks go in bundles of one, the next as many in bundles of two, and so on.
    """
    remaining = iter(tasks)
    bundled = 0
    while bundle := list(itertools.islice(remaining, 1 + bundled // single_tasks)):
        yield bundle
        bundled += len(bundle)


def store_results(job: Job, stage: AnyStage, results: list[Numbered]) -> Numbered:
    """Writes a bundle's results to a work file. Returns its `StoredResults`, under the first task's number."""
    first, _ = results[0]
    path = f"{job.results_folder(stage.name)}/{fingerprint(results)}.jsonl"
    storage.write_bytes(job.work.path(path), "\n".join(text for _, text in results).encode())
    counters = Counters(*(from_json(text, Counted).counters for _, text in results))
    return first, to_json(StoredResults(path, {group: dict(counters[group]) for group in _GROUPS_IN_METRICS}))


def load_results(job: Job, stored: Iterable[Numbered]) -> Iterator[bytes]:
    """The results of all of a stage's tasks, in their order."""
    paths = (job.work.path(from_json(text, StoredResults).path) for text in in_order(stored))
    for batch in batched(paths, _FILES_READ_AT_ONCE):
        for content in in_parallel(storage.read_bytes, batch):
            yield from content.split(b"\n")
