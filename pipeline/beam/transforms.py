"""The one Beam graph that every runner executes.

    plan a step ──hands of tasks──▶ run them ──receipts──▶ plan the next step ──▶ ... ──▶ publish

Beam carries only task descriptions and receipts, as JSON. Tokens travel through the work folder.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import apache_beam as beam

from pipeline import events, storage
from pipeline.beam.job_options import on_worker
from pipeline.errors import PipelineError, to_wire
from pipeline.hashing import from_json, to_json
from pipeline.local.scheduling import Hand, deal
from pipeline.manifest import load_dataset
from pipeline.runtime import stage as steps
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker, load_worker
from pipeline.runtime.job_handle import Ticket
from pipeline.stages.commit.transaction import finish_publishing, publish

COUNTERS = {
    "documents_read": ("documents", "read"),
    "documents_kept": ("documents", "kept"),
    "bad_records": ("skipped", "bad_record"),
    "tokens_encoded": ("tokens", "encoded"),
    "tokens_written": ("tokens", "written"),
}


def build(pipeline: Any, ticket: Ticket) -> None:
    def once(label: str, function: Any, index: int, receipts: Any) -> Any:
        after = None if receipts is None else beam.pvalue.AsIter(receipts)
        return pipeline | f"start {label}" >> beam.Impulse() | label >> beam.FlatMap(function, ticket, index, after)

    receipts = None
    for index, name in list(enumerate(ticket.steps))[ticket.finished_steps :]:
        hands = once("lay out" if name == "write" else f"plan {name}", _plan, index, receipts)
        hands.element_type = beam.typehints.KV[int, str]
        receipts = hands | f"deal {name}" >> beam.GroupByKey() | name >> beam.FlatMap(_run, ticket, index)
    once("publish", _publish, len(ticket.steps), receipts)


@contextmanager
def _reported(ticket: Ticket) -> Iterator[None]:
    try:
        with on_worker(ticket.storage_flags):
            yield
    except PipelineError as error:
        events.emit(events.Failed(to_wire(error)))
        raise RuntimeError(f"{error}\n{to_wire(error)}") from error


def _state(worker: Worker, finished: int, receipts: Iterable[str] | None) -> Receipt:
    if receipts is None:
        return steps.saved_state(worker.job, finished)
    return steps.finish_step(worker, finished - 1, (from_json(one, tuple[int, Receipt]) for one in receipts))


def _plan(_: object, ticket: Ticket, index: int, receipts: Iterable[str] | None) -> Iterator[tuple[int, str]]:
    with _reported(ticket):
        worker, name = load_worker(ticket.job_path, ticket.run_id), ticket.steps[index]
        tasks = steps.step_named(name).plan(worker, _state(worker, index, receipts))
        yield from enumerate(map(to_json, deal(name, tasks, ticket.workers, ticket.cores)))


def _run(dealt: tuple[int, Iterable[str]], ticket: Ticket, index: int) -> Iterator[str]:
    with _reported(ticket):
        name, step = ticket.steps[index], steps.step_named(ticket.steps[index])
        for hand in (from_json(hand, Hand) for hand in dealt[1]):
            worker = load_worker(ticket.job_path, ticket.run_id)._replace(threads=hand.threads)
            for number, task in hand.tasks:
                receipt = step.run(worker, name, from_json(task, step.task_type))
                for counter, (group, key) in COUNTERS.items():
                    beam.metrics.Metrics.counter("pipeline", counter).inc(receipt.counts.get(group, {}).get(key, 0))
                yield to_json((number, receipt))


def _publish(_: object, ticket: Ticket, finished: int, receipts: Iterable[str] | None) -> Iterator[str]:
    with _reported(ticket):
        # A runner may try this again after it got part of the way, or all of it.
        if finish_publishing(ticket.work, ticket.output):
            return
        is_over = not storage.stat(ticket.job_path) and storage.stat(ticket.manifest)
        if is_over and load_dataset(ticket.manifest).manifest.fingerprint == ticket.fingerprint:
            return
        worker = load_worker(ticket.job_path, ticket.run_id)
        events.debug("publish: dealt 1 task")
        publish(worker, _state(worker, finished, receipts))
        yield ticket.manifest
