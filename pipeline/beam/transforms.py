"""The Beam graph, which is the same on every runner.

    checkpoint ─▶ RunStage(tokenize) ─▶ checkpoint ─▶ RunStage(...) ─▶ ... ─▶ RunStage(commit)

    RunStage:     Plan ─▶ Distribute ─▶ Run ─▶ (all the results, as a side input) ─▶ Finish

Beam carries only tasks, their results and the paths of checkpoints. Tokens travel through the work folder.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from pipeline.counters import Counters
from pipeline.hashing import from_json, to_json
from pipeline.runtime.bundles import Counted
from pipeline.runtime.execution import Numbered
from pipeline.runtime.executor import Bundle, Executor
from pipeline.runtime.stage import AnyStage
from pipeline.stats.accounting import running_totals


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
