"""The executor for a remote runner, on which each DoFn does its work itself."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pipeline.beam.job_options import on_worker
from pipeline.dataset_paths import lock_path
from pipeline.errors import PipelineError, to_wire
from pipeline.runtime.bundles import bundles_of, load_results, store_results
from pipeline.runtime.execution import Numbered, finish_stage, plan_stage, run_task
from pipeline.runtime.executor import Bundle
from pipeline.runtime.job_handle import JobHandle
from pipeline.runtime.stage import AnyStage
from pipeline.storage import lock


@dataclass(frozen=True)
class WorkerExecutor:
    """Makes small bundles, and leaves it to the runner to share them out. Their results go through work files."""

    handle: JobHandle
    finished: frozenset[str] = frozenset()  # the names of the stages in the graph that an earlier run has done
    reports_to_launcher: bool = True  # False in a user's pipeline, where no launcher of ours decodes the errors

    def plan(self, stage: AnyStage, checkpoint: str) -> Iterator[Bundle]:
        if stage.name in self.finished:
            return
        with self._on_worker():
            self._give_way_to_other_runs(stage)
            context = self.handle.load()
            tasks = (task.numbered for task in plan_stage(context, stage, checkpoint))
            yield from bundles_of(tasks, context.job.sizes.many_tasks)

    def run(self, stage: AnyStage, bundle: Bundle) -> list[Numbered]:
        with self._on_worker():
            context = self.handle.load()
            return [store_results(context.job, stage, [run_task(context, stage, task) for task in bundle])]

    def finish(self, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
        if stage.name in self.finished:
            return checkpoint
        with self._on_worker():
            self._give_way_to_other_runs(stage)
            try:
                context = self.handle.load()
                return finish_stage(context, stage, checkpoint, load_results(context.job, results))
            except (FileNotFoundError, PipelineError):
                if not stage.recover(self.handle):
                    raise
                return ""

    def _give_way_to_other_runs(self, stage: AnyStage) -> None:
        if stage.step == "commit":
            lock.check_not_taken(lock_path(self.handle.work.output, self.handle.name), self.handle.run_id)

    @contextmanager
    def _on_worker(self) -> Iterator[None]:
        """Sets the job's storage flags, and gives our errors a form that the launcher finds in any runner's report."""
        try:
            with on_worker(self.handle.storage_flags):
                yield
        except PipelineError as error:
            if not self.reports_to_launcher:
                raise
            raise RuntimeError(f"{error}\n{to_wire(error)}") from error
