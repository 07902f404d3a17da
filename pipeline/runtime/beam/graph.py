"""The Beam graph, which is the same on every runner.

    checkpoint ─▶ RunStage(tokenize) ─▶ checkpoint ─▶ RunStage(...) ─▶ ... ─▶ RunStage(commit)

    RunStage:     Plan ─▶ Distribute ─▶ Run ─▶ (all the results, as a side input) ─▶ Finish

Beam carries only tasks, their results and the paths of checkpoints. Tokens travel through the work folder.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.options.value_provider import RuntimeValueProvider

from pipeline import storage
from pipeline.common.counters import Counters
from pipeline.common.errors import (
    CLUSTER_ADVICE,
    DATAFLOW_ADVICE,
    LOCAL_ADVICE,
    PipelineError,
    ResourceAdvice,
    run_failures_explained,
    to_wire,
)
from pipeline.common.hashing import from_json, to_json
from pipeline.datasets.paths import lock_path
from pipeline.runtime.accounting import running_totals
from pipeline.runtime.execution import (
    Bundle,
    Counted,
    Executor,
    Numbered,
    bundles_of,
    finish_stage,
    load_results,
    plan_stage,
    run_task,
    store_results,
)
from pipeline.runtime.job import JobHandle
from pipeline.runtime.stage import AnyStage
from pipeline.storage import lock
from pipeline.storage.flags import CREDENTIAL_FLAGS


class RunJob(beam.PTransform):  # type: ignore[misc]
    """Runs a job's stages one after another, from the state in `checkpoint`."""

    def __init__(self, stages: Sequence[AnyStage], checkpoint: str, executor: Executor) -> None:
        super().__init__()
        self._stages = stages
        self._checkpoint = checkpoint
        self._executor = executor

    def expand(self, start: Any) -> Any:
        first = self._checkpoint
        checkpoint = start | beam.Impulse() | "Start" >> beam.Map(lambda _: first).with_output_types(str)
        return run_stages(checkpoint, self._stages, self._executor)


def run_stages(checkpoint: Any, stages: Sequence[AnyStage], executor: Any) -> Any:
    """Applies each stage in turn. `executor` is an `Executor`, or a side input that gives one."""
    for stage in stages:
        checkpoint = checkpoint | stage.name >> RunStage(stage, executor)
    return checkpoint


class RunStage(beam.PTransform):  # type: ignore[misc]
    """Runs one stage. Its input and its output each have one element, the checkpoint before it and the one after."""

    def __init__(self, stage: AnyStage, executor: Any) -> None:
        super().__init__()
        self._stage = stage
        self._executor = executor

    def expand(self, checkpoint: Any) -> Any:
        results = (
            checkpoint
            | "Plan" >> beam.ParDo(_PlanFn(self._stage), self._executor)
            | "Distribute" >> beam.GroupByKey()  # or a runner would fuse all the tasks onto the worker that plans
            | "Run" >> beam.ParDo(_RunFn(self._stage), self._executor)
        )
        return checkpoint | "Finish" >> beam.ParDo(_FinishFn(self._stage), self._executor, beam.pvalue.AsIter(results))


class _StageFn(beam.DoFn):  # type: ignore[misc]
    """A DoFn that has one part of a stage's work done by the executor."""

    def __init__(self, stage: AnyStage) -> None:
        super().__init__()
        self._stage = stage


class _PlanFn(_StageFn):
    """Turns the checkpoint into numbered bundles of tasks, as JSON."""

    def process(self, checkpoint: str, executor: Any) -> Iterator[tuple[int, str]]:
        yield from enumerate(map(to_json, executor.plan(self._stage, checkpoint)))


class _RunFn(_StageFn):
    """Turns a bundle into its tasks' results."""

    def process(self, numbered: tuple[int, Iterable[str]], executor: Any) -> Iterator[tuple[int, str]]:
        _, (bundle, *_) = numbered
        for result in executor.run(self._stage, from_json(bundle, Bundle)):
            _update_metrics(result)
            yield result


class _FinishFn(_StageFn):
    """Turns the checkpoint and all the results into the next checkpoint."""

    def process(self, checkpoint: str, executor: Any, results: Any) -> Iterator[str]:
        yield executor.finish(self._stage, checkpoint, results)


def _update_metrics(result: Numbered) -> None:
    for name, change in running_totals(Counters(from_json(result[1], Counted).counters)).items():
        if change:
            beam.metrics.Metrics.counter("pipeline", name).inc(change)


@contextmanager
def on_worker(storage_flags: Sequence[str]) -> Iterator[None]:
    """The context of every DoFn: object stores can be reached, and failures get the advice that fits the runner.

    `storage_flags` come from the graph, because some worker pools get no options. Dataflow's graph holds no
    credentials, so those are taken from the options.
    """
    credentials = [f"{flag}={value}" for flag in CREDENTIAL_FLAGS if (value := _option(flag.removeprefix("--")))]
    with run_failures_explained(_advice()), storage.using([*credentials, *storage_flags]):
        yield


def _option(name: str) -> str:
    return str(RuntimeValueProvider.get_value(name, str, ""))


def _advice() -> ResourceAdvice:
    if "dataflow" in _option("runner").lower():
        return DATAFLOW_ADVICE
    return LOCAL_ADVICE if RuntimeValueProvider.runtime_options is None else CLUSTER_ADVICE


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
        if stage.is_commit:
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
