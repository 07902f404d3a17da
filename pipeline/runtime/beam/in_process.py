"""Runs the graph on Beam's own in-process runner, which opens no port.

Beam runs DoFns in threads that no interrupt reaches. So they only pass their work to the thread that started the run
and holds the lock. Once that thread is interrupted, nothing more is done, whatever state Beam is in.
"""

import contextvars
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from pipeline.runtime.beam.logs import logging_left_alone
from pipeline.runtime.execution import Bundle, Executor, Numbered
from pipeline.runtime.stage import AnyStage

_Work = Callable[[Executor], Any]


class InProcessRun:
    """One run of the graph. Entering it starts Beam in a thread of its own, and `serve` does what the DoFns ask."""

    def __init__(self, run_id: str, stages: Sequence[AnyStage], checkpoint: str) -> None:
        self._run_id = run_id
        self._requests: queue.SimpleQueue[tuple[_Work, Future[Any]] | None] = queue.SimpleQueue()
        self._stopped: Future[None] = Future()
        self._failure: BaseException | None = None
        arguments = (self._run_graph, stages, checkpoint)
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True)

    def __enter__(self) -> "InProcessRun":
        _runs[self._run_id] = self
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stopped.set_result(None)
        del _runs[self._run_id]
        if kind is None or issubclass(kind, Exception):  # an interrupt does not wait for Beam's import
            self._thread.join()

    def serve(self, executor: Executor) -> None:
        """Does the DoFns' work in this thread, until the graph has run."""
        while request := self._requests.get():
            work, answer = request
            answer.set_result(work(executor))
        if self._failure:
            raise self._failure

    def ask(self, work: _Work) -> Any:
        """Has `work` done by the serving thread. The answer is None if the run stops first."""
        answer: Future[Any] = Future()
        self._requests.put((work, answer))
        wait([answer, self._stopped], return_when=FIRST_COMPLETED)
        return answer.result() if answer.done() else None

    def _run_graph(self, stages: Sequence[AnyStage], checkpoint: str) -> None:
        try:
            with logging_left_alone():
                import apache_beam as beam
                from apache_beam.options.pipeline_options import PipelineOptions
                from apache_beam.runners.portability.fn_api_runner import FnApiRunner

                from pipeline.runtime.beam.graph import RunJob

                # By name, because `DirectRunner` would first try to download Prism.
                runner = FnApiRunner()
                options = PipelineOptions([])
                graph = beam.Pipeline(runner, options)
            if not self._stopped.done():
                graph | "CreateDataset" >> RunJob(stages, checkpoint, _RelayExecutor(self._run_id))
                # Not `graph.run`, which first copies the graph through protobuf and back, only to test that it can.
                runner.run_pipeline(graph, options).wait_until_finish()
        except BaseException as error:
            self._failure = error
        finally:
            self._requests.put(None)


_runs: dict[str, InProcessRun] = {}  # Beam pickles its DoFns, so they find their run by its id


@dataclass(frozen=True)
class _RelayExecutor:
    """The executor that the DoFns hold. It passes each call to its run, and does nothing once that has stopped."""

    run_id: str

    def plan(self, stage: AnyStage, checkpoint: str) -> Iterable[Bundle]:
        return self._ask(lambda executor: list(executor.plan(stage, checkpoint))) or ()

    def run(self, stage: AnyStage, bundle: Bundle) -> Iterable[Numbered]:
        return self._ask(lambda executor: list(executor.run(stage, bundle))) or ()

    def finish(self, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
        fetched = list(results)  # a side input can be read only in the DoFn's own thread
        return self._ask(lambda executor: executor.finish(stage, checkpoint, fetched)) or ""

    def _ask(self, work: _Work) -> Any:
        run = _runs.get(self.run_id)
        return run.ask(work) if run else None
