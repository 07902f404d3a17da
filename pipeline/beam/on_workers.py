"""The executor for a remote runner, on which each DoFn does its work itself."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pipeline.beam.job_options import on_worker
from pipeline.errors import PipelineError, to_wire
from pipeline.runtime.execution import Numbered, finish_stage, plan_stage, run_task
from pipeline.runtime.executor import Bundle
from pipeline.runtime.job_handle import JobHandle
from pipeline.runtime.stage import AnyStage


@dataclass(frozen=True)
class WorkerExecutor:
    """Makes each task a bundle of its own, and leaves it to the runner to share them out."""

    handle: JobHandle

    def plan(self, stage: AnyStage, checkpoint: str) -> Iterator[Bundle]:
        with self._on_worker():
            yield from ([task.numbered] for task in plan_stage(self.handle.load(), stage, checkpoint))

    def run(self, stage: AnyStage, bundle: Bundle) -> list[Numbered]:
        with self._on_worker():
            return [run_task(self.handle.load(), stage, task) for task in bundle]

    def finish(self, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
        with self._on_worker():
            try:
                return finish_stage(self.handle.load(), stage, checkpoint, results)
            except (FileNotFoundError, PipelineError):
                if not stage.recover(self.handle):
                    raise
                return ""

    @contextmanager
    def _on_worker(self) -> Iterator[None]:
        """Sets the job's storage flags, and gives our errors a form that the launcher finds in any runner's report."""
        try:
            with on_worker(self.handle.storage_flags):
                yield
        except PipelineError as error:
            raise RuntimeError(f"{error}\n{to_wire(error)}") from error
