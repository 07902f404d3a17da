"""Plans, runs and finishes a stage, with checkpoints. Every runner ends up in these functions.

Tasks and results pass between them as numbered JSON, and a state as the path of its checkpoint.
"""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pipeline import events, storage
from pipeline.counters import Counters
from pipeline.hashing import from_json, to_json
from pipeline.runtime.checkpoints import intact_checkpoint, load_checkpoint, save_checkpoint
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.stage import AnyStage
from pipeline.runtime.state import ProvenanceNotes, State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.work_folder import TOKENS_FOLDER, is_staged

Numbered = tuple[int, str]  # a task's number in its stage, and the task or its result as JSON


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
    if earlier := intact_checkpoint(work, f"{prefix}.checkpoint", TaskResult):
        events.debug(f"{label} is done already")
        events.emit(events.Advanced(stage.name, task.cost, reused=True))
        return number, to_json(earlier)
    events.debug(f"{label} starts")
    output = TaskOutput(work, stage.name, prefix, task.cost)
    result = stage.run(context, task, output)
    output.counters["tasks"]["done"] += 1
    provenance = None if output.provenance == ProvenanceNotes() else output.provenance
    result = replace(result, provenance=provenance, counters=output.counters.plain(), files=output.files)
    save_checkpoint(work, f"{prefix}.checkpoint", result)
    output.report(1)
    return number, to_json(result)


def finish_stage(context: TaskContext, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
    """Saves the state after a stage and returns its checkpoint. Only then are the files that it outdates deleted."""
    job = context.job
    counters = Counters()
    results_by_task: dict[int, TaskResult] = {}
    for number, text in results:
        result: TaskResult = from_json(text, TaskResult)
        counters.add(result.counters)
        results_by_task[number] = replace(result, counters={})  # a large job's would not fit in memory
    in_order = [results_by_task[number] for number in range(len(results_by_task))]

    before = _load_state(job, checkpoint)
    for result in in_order:
        if result.provenance:
            before.provenance.add(result.provenance)
    files = [*before.files, *(file for result in in_order for file in result.files)]
    before = replace(before, counters=before.counters | {stage.name: counters.plain()}, files=files)
    state = stage.finish(context, before, in_order)
    if state is None:
        return ""

    needed = state.needed_paths()
    state = replace(state, files=[file for file in files if file.path in needed or is_staged(file.path)])
    save_checkpoint(job.work, _checkpoint_after(job, stage), state)
    _delete_folders(job, {posixpath.dirname(file.path) for file in files}, state)
    if not checkpoint:
        storage.delete_folder(job.work.streams)
    return _checkpoint_after(job, stage)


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


def _delete_folders(job: Job, folders: set[str], state: State) -> None:
    """Deletes those of the stages' folders in which the state needs no file."""
    for folder in folders - {posixpath.dirname(file.path) for file in state.files}:
        if folder != TOKENS_FOLDER or not (job.config.keep_work_dir or job.work.is_shared()):
            storage.delete_folder(job.work.path(folder))
