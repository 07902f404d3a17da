"""The clean-up stage of a large job: deletes the work files that earlier stages have outdated, on many workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pipeline import storage
from pipeline.common.threads import in_parallel
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.work_files import name_prefixes


@dataclass(frozen=True)
class DeleteTask:
    """The files of one folder whose names start with `prefix`."""

    folder: str
    prefix: str
    cost: int = 1


@dataclass(frozen=True)
class CleanUp(Stage[DeleteTask, None]):
    """Deletes the outdated folders. In a small job, which has no such stage, `finish_stage` deletes them."""

    after: str  # the name of the stage before it

    progress_label = "clean up"
    task_type = DeleteTask
    is_checkpointed = False

    @property
    def name(self) -> str:
        return f"clean_up_after_{self.after}"

    def plan(self, context: TaskContext, state: State) -> Iterator[DeleteTask]:
        for folder in filter(context.job.may_delete, state.outdated_folders):
            yield from (DeleteTask(folder, prefix) for prefix in name_prefixes(context.job.sizes.prefix_digits))

    def run(self, context: TaskContext, task: DeleteTask, output: TaskOutput) -> None:
        files = storage.list_files(context.job.work.path(task.folder), task.prefix)
        in_parallel(storage.delete, [file.path for file in files])

    def finish(self, context: TaskContext, state: State, results: Sequence[None]) -> State:
        return replace(state, outdated_folders=[])
