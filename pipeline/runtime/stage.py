"""The steps of a job, and how one hands over to the next.

Each step plans its tasks once, from the state that the last one left, and then runs them anywhere, in any order:

    encode -> fit -> dedupe passes -> reorder passes -> assemble -> write      (encode and write always)

Any of this is safe to run twice, even at once: the same arguments write the same files, each whole or not at all.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from msgspec.structs import force_setattr

from pipeline import storage
from pipeline.config import Config
from pipeline.config.sources import Source, reorders
from pipeline.counters import Counters
from pipeline.hashing import fingerprint, from_json, json_bytes
from pipeline.objectives.base import Objective
from pipeline.runtime import external_sort as exchange
from pipeline.runtime.checkpoints import Receipt, Tally, load_receipt
from pipeline.runtime.job import Job, Worker
from pipeline.runtime.task_output import Output, remembered
from pipeline.stages import limit_length as fit
from pipeline.stages import pack as assemble
from pipeline.stages.token_budget import close_streams
from pipeline.stages.tokenize import stage as encode
from pipeline.stages.tokenize.rejected import check_bad_records
from pipeline.stages.write import plan_shards as lay_out
from pipeline.stages.write import stage as write

STREAM_COPIES = "streams"


@dataclass(frozen=True)
class Step:
    task_type: type
    plan: Callable[[Worker, Receipt], Iterator[Any]]
    run: Callable[[Worker, str, Any], Receipt]


def _once(work: Callable[[Worker, Any, Output], None]) -> Callable[[Worker, str, Any], Receipt]:
    def run(worker: Worker, step: str, task: Any) -> Receipt:
        key = fingerprint(worker.job.run_key, task)
        return remembered(worker.job, step, key, task.cost, functools.partial(work, worker, task))

    return run


_STEPS = {
    "encode": Step(encode.EncodeTask, encode.plan, encode.encode),
    "fit": Step(fit.FitTask, fit.plan, _once(fit.fit)),
    "assemble": Step(assemble.Group, assemble.plan, _once(assemble.assemble)),
    "write": Step(lay_out.ShardPlan, lay_out.lay_out, _once(write.write)),
}


def step_named(name: str) -> Step:
    if name in _STEPS:
        return _STEPS[name]
    return Step(
        exchange.ExchangeTask, lambda worker, state: exchange.plan(worker, name, state), _once(exchange.exchange)
    )


def step_names(config: Config, sources: list[Source], objective: Objective, spool_bytes: float) -> list[str]:
    most_repeats = max(source.repeat for source in sources)
    # Documents that stay in order go to a few neighbouring buckets, however large the corpus is.
    scattered_bytes = spool_bytes * most_repeats if config.shuffle or config.dedupe else 0
    return [
        "encode",
        *(["fit"] if objective.has_length_limit else []),
        *(exchange.pass_names("dedupe", spool_bytes) if config.dedupe else []),
        *(exchange.pass_names("reorder", scattered_bytes) if reorders(config, sources) else []),
        *(["assemble"] if objective.assembles else []),
        "write",
    ]


def _state_path(job: Job, index: int) -> str:
    return f"{job.own_folder}/after-{job.steps[index]}.json"


def finished_steps(job: Job) -> int:
    """How many steps an earlier run of this job got through, with everything that the next one needs still whole."""
    return next((n + 1 for n in reversed(range(len(job.steps))) if load_receipt(job, _state_path(job, n))), 0)


def saved_state(job: Job, finished: int) -> Receipt:
    return from_json(storage.read_bytes(job.path(_state_path(job, finished - 1))), Receipt) if finished else Receipt()


def finish_step(worker: Worker, index: int, receipts: Iterable[tuple[int, Receipt]]) -> Receipt:
    """Adds up a step's numbered receipts and saves the sum. Only then is the step before it superseded."""
    job = worker.job
    before = from_json(storage.read_bytes(job.path(_state_path(job, index - 1))), Tally) if index else Tally()
    state = _added_up(before, receipts)
    if job.steps[index] == "encode":
        check_bad_records(job, state)
    if job.steps[index + 1 :] in (["assemble", "write"], ["write"]) and job.steps[index] != "assemble":
        close_streams(worker, state)
    storage.write_bytes(job.path(_state_path(job, index)), json_bytes(state))
    superseded = job.steps[index - 1] if index else STREAM_COPIES
    if not (superseded == "encode" and job.config.keep_work_dir):
        storage.delete_folder(job.path(superseded))
    return state


def _added_up(before: Tally, receipts: Iterable[tuple[int, Receipt]]) -> Receipt:
    state, counts, rest = Receipt(**vars(before)), Counters(before.counts), {}
    for number, receipt in receipts:
        counts.add(receipt.counts)
        receipt.counts, rest[number] = {}, receipt
        for earlier, spool in itertools.pairwise(receipt.spools):
            if spool.path == earlier.path:  # one string for a file's many parts, of which a large shuffle has millions
                force_setattr(spool, "path", earlier.path)
    state.counts, lines = counts.plain(), 0
    for receipt in (rest.pop(number) for number in sorted(rest)):
        state.files += receipt.files
        state.spools += receipt.spools
        state.shards += receipt.shards
        state.examples = receipt.examples | state.examples
        state.warnings = receipt.warnings | state.warnings
        state.passed_over.add(receipt.passed_over)
        lines = lines if receipt.continues_file else 0
        state.rejections += [replace(rejections, lines_before=lines) for rejections in receipt.rejections]
        lines += receipt.lines
    return state
