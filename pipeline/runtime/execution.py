"""Plans, runs and finishes a stage, with checkpoints. Every runner ends up in these functions.

Tasks and results pass between them as numbered JSON, and a state as the path of its checkpoint.
"""

import itertools
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import msgspec

from pipeline import storage
from pipeline.common import events
from pipeline.common.compressed_list import batched
from pipeline.common.counters import Counters, PlainCounters
from pipeline.common.hashing import fingerprint, from_json, to_json
from pipeline.common.threads import in_parallel
from pipeline.runtime.checkpoints import intact_checkpoint, load_checkpoint, save_checkpoint
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.stage import AnyStage
from pipeline.runtime.state import ProvenanceNotes, State, TaskResult, TaskResults
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.work_files import WorkFiles
from pipeline.runtime.work_folder import folder_of, is_staged
from pipeline.storage import lock

Numbered = tuple[int, str]  # a task's number in its stage, and the task or its result as JSON

_GROUPS_IN_METRICS = ("documents", "tokens", "skipped")
_FILES_READ_AT_ONCE = 64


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
    if stage.is_checkpointed and (earlier := intact_checkpoint(work, f"{prefix}.checkpoint", TaskResult)):
        events.debug(f"{label} is done already")
        events.emit(events.Advanced(stage.name, task.cost, reused=True))
        return number, to_json(earlier)
    events.debug(f"{label} starts")
    output = TaskOutput(work, stage.name, prefix, task.cost)
    result = stage.run(context, task, output)
    output.counters["tasks"]["done"] += 1
    provenance = None if output.provenance == ProvenanceNotes() else output.provenance
    result = replace(result, provenance=provenance, counters=output.counters.plain(), files=output.files)
    if stage.is_checkpointed:
        save_checkpoint(work, f"{prefix}.checkpoint", result)
    output.report(1)
    return number, to_json(result)


def in_order(results: Iterable[Numbered]) -> list[str]:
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
    save_checkpoint(job.work, _checkpoint_after(job, stage), state)
    if not job.has_clean_up_stages:
        for folder in filter(job.may_delete, outdated):
            storage.delete_folder(job.work.path(folder))
    if not checkpoint:
        storage.delete_folder(job.work.streams)
    return _checkpoint_after(job, stage)


def _with_results(state: State, stage: AnyStage, texts: Iterable[str | bytes]) -> tuple[State, TaskResults]:
    """The state with the tasks' counters, provenance and files; and the results, without their counters."""
    counters = Counters()
    folders: set[str] = set()

    def take_in(text: str | bytes) -> TaskResult:
        result: TaskResult = from_json(text, TaskResult)
        counters.add(result.counters)
        result.counters = {}
        folders.update(folder_of(file.path) for file in result.files)
        if result.provenance:
            state.provenance.add(result.provenance)
        return result

    results = TaskResults.of(map(take_in, texts))
    files = dict(state.files)
    for folder in sorted(folders):
        made = (file for result in results for file in result.files if folder_of(file.path) == folder)
        files[folder] = WorkFiles.of(files.get(folder, ()), made)
    return replace(state, counters=state.counters | {stage.name: counters.plain()}, files=files), results


def where_to_resume(job: Job, stages: Sequence[AnyStage]) -> tuple[int, str]:
    """How many stages an earlier run of this job finished, with all that the next needs intact; and its checkpoint."""
    for position in reversed(range(len(stages))):
        checkpoint = _checkpoint_after(job, stages[position])
        if intact_checkpoint(job.work, checkpoint, State):
            return position + 1, checkpoint
    return 0, ""


def _checkpoint_after(job: Job, stage: AnyStage) -> str:
    return f"{job.folder}/after-{stage.name}.json"


def _load_state(job: Job, checkpoint: str) -> State:
    return load_checkpoint(job.work, checkpoint, State) if checkpoint else State()


Bundle = list[Numbered]  # the tasks that travel through Beam as one element


class Executor(Protocol):
    """Does a stage's work, on a cluster's worker or on this machine. A state is given as its checkpoint's path."""

    def plan(self, stage: AnyStage, checkpoint: str) -> Iterable[Bundle]:
        """The stage's tasks."""

    def run(self, stage: AnyStage, bundle: Bundle) -> Iterable[Numbered]:
        """The results of some tasks."""

    def finish(self, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
        """The checkpoint after the stage."""


@dataclass(frozen=True)
class StoredResults:
    """What Beam carries in place of a bundle's results."""

    path: str  # of a work file with one result on each line
    counters: PlainCounters  # only for the runner's metrics


class Counted(msgspec.Struct):
    """The part of a task result, or of stored results, that the metrics need."""

    counters: PlainCounters


def bundles_of(tasks: Iterable[Numbered], single_tasks: int) -> Iterator[Bundle]:
    """So many tasks go one by one, as many bundles take two, and so on. No bundle is then a large share of the work."""
    remaining = iter(tasks)
    bundled = 0
    while bundle := list(itertools.islice(remaining, 1 + bundled // single_tasks)):
        yield bundle
        bundled += len(bundle)


def store_results(job: Job, stage: AnyStage, results: list[Numbered]) -> Numbered:
    """Writes a bundle's results to a work file. What stands for them has the number of the first."""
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
