"""The executor for a run on this machine."""

from collections.abc import Iterable, Sequence

from pipeline.common import events
from pipeline.common.errors import plural
from pipeline.runtime.execution import Bundle, Numbered, finish_stage, in_order, plan_stage, run_task
from pipeline.runtime.job import JobHandle, TaskContext
from pipeline.runtime.local.pool import MAX_THREADS, ProcessPool, schedule
from pipeline.runtime.stage import AnyStage, StageWithoutTasks

WORKER_MODULES = (__name__, "pipeline.stages")  # what a worker needs for any task


def progress_title(stage: AnyStage, stages: Sequence[AnyStage]) -> str:
    """A title such as "step 3 of 6: shuffle, pass 1 of 2". Stages without tasks take no time, and are not counted."""
    label = stage.progress_label
    labels = list(dict.fromkeys(other.progress_label for other in stages if not isinstance(other, StageWithoutTasks)))
    passes = [other.name for other in stages if other.progress_label == label]
    title = f"step {labels.index(label) + 1} of {len(labels)}: {label}"
    return title + (f", pass {passes.index(stage.name) + 1} of {len(passes)}" if len(passes) > 1 else "")


class LocalExecutor:
    """Plans and finishes stages in the launcher, and runs their tasks on a pool, or without one in the launcher too.

    All of a stage's tasks are one bundle, so that the pool can give them to workers as those come free.
    """

    def __init__(
        self, context: TaskContext, handle: JobHandle, stages: Sequence[AnyStage], pool: ProcessPool | None, cores: int
    ) -> None:
        self._context = context
        self._handle = handle
        self._stages = stages
        self._pool = pool
        self._cores = cores
        self._costs: list[int] = []  # of the tasks that were planned last
        self._done_ahead: dict[str, tuple[list[Bundle], list[Numbered]]] = {}

    def run_ahead(self, stage: AnyStage, checkpoint: str) -> None:
        """Runs a stage's tasks before Beam asks for them, so that the workers do not wait for its import."""
        bundles = self.plan(stage, checkpoint)
        self._done_ahead[stage.name] = bundles, [result for bundle in bundles for result in self.run(stage, bundle)]

    def plan(self, stage: AnyStage, checkpoint: str) -> list[Bundle]:
        if stage.name in self._done_ahead:
            return self._done_ahead[stage.name][0]
        tasks = list(plan_stage(self._context, stage, checkpoint))
        self._costs = [task.cost for task in tasks]
        return [[task.numbered for task in tasks]] if tasks else []

    def run(self, stage: AnyStage, bundle: Bundle) -> list[Numbered]:
        if stage.name in self._done_ahead:
            return self._done_ahead.pop(stage.name)[1]
        events.emit(events.Started(stage.name, sum(self._costs), progress_title(stage, self._stages)))
        queue = schedule(self._costs, self._cores) if self._pool else []
        threads = sum(task.threads for task in queue) or self._cores
        events.debug(f"{stage.name}: scheduled {plural(len(bundle), 'task')} on {plural(threads, 'thread')}")
        if self._pool:
            return self._pool.map(
                _run_on_worker, [(self._handle, stage, bundle[task.number], task.threads) for task in queue]
            )
        context = self._context._replace(threads=min(self._cores, MAX_THREADS))
        return [run_task(context, stage, task) for task in bundle]

    def finish(self, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
        events.debug(f"{stage.name}: finishing")
        return finish_stage(self._context, stage, checkpoint, in_order(results))


def _run_on_worker(handle: JobHandle, stage: AnyStage, task: Numbered, threads: int) -> Numbered:
    return run_task(handle.load()._replace(threads=threads), stage, task)
