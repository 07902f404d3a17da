"""Reorder: sorts documents that do not fit in memory, from spools to spools.

Each task reads what it can hold, sorts that, and writes one file, which it reports as a part for each range of
buckets. The next pass gathers parts of the same range and narrows it. The last pass has whole buckets. A task
makes at most about `FAN_OUT` parts, so reads grow with the corpus times the passes, not with its square.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from pipeline.batches.ragged import Array, offsets_of, spans_of
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker
from pipeline.runtime.task_output import Output
from pipeline.runtime.token_file_writer import SpoolWriter
from pipeline.runtime.token_files import ROW, Spool, read_documents, shares_of
from pipeline.stages import shuffle as orders

TASK_BYTES = 64 << 20
FAN_OUT = 64
ORDERS: dict[str, type[orders.Order]] = {"dedupe": orders.ByContent, "reorder": orders.ForTraining}


@dataclass(frozen=True)
class ExchangeTask:
    spools: list[Spool]
    sizes: list[int]
    copy: int = 0
    starts: list[tuple[int, int]] | None = None  # each spool's first number and position, where rows have none yet

    @property
    def cost(self) -> int:
        return sum(spool.size for spool in self.spools)


def pass_names(order: str, estimated_bytes: float) -> list[str]:
    """The graph is fixed before the true size is known. A wrong estimate changes the fan-out, not the result."""
    scatters = max(1, math.ceil(math.log(max(2, estimated_bytes / orders.BUCKET_BYTES), FAN_OUT)))
    return [f"{order}-{number + 1}" for number in range(scatters + 1)]


def fan_out(buckets: int, scatters: int) -> int:
    return math.ceil(math.pow(buckets, 1 / scatters))


def position(worker: Worker, step: str) -> tuple[str, int, int]:
    """The order, how many of its passes came before this one, and how many come after."""
    name = step.partition("-")[0]
    passes = [other for other in worker.job.steps if other.partition("-")[0] == name]
    return name, passes.index(step), len(passes) - 1 - passes.index(step)


def plan(worker: Worker, step: str, state: Receipt) -> Iterator[ExchangeTask]:
    (name, before, after), sizes = position(worker, step), orders.bytes_by_input(worker, state)
    if before:
        spools = sorted(state.spools, key=lambda spool: spool.group)
        for run in _runs(spools, keep_groups_whole=not after):
            yield ExchangeTask(spools[run], sizes)
        return
    is_first_exchange = step == next(other for other in worker.job.steps if other.partition("-")[0] in ORDERS)
    counted = (
        offsets_of([spool.documents for spool in state.spools]),
        offsets_of([spool.size for spool in state.spools]),
    )
    starts = list(zip(*(offsets.tolist() for offsets in counted), strict=True))
    copies = ORDERS[name](worker, sizes).copies
    needed = [max(copies[int(source)] for source in spool.shares or ()) for spool in state.spools]
    for copy in range(max(needed, default=0)):
        chosen = [index for index, count in enumerate(needed) if copy < count]
        spools = [state.spools[index] for index in chosen]
        for run in _runs(spools, keep_groups_whole=False):
            yield ExchangeTask(
                spools[run], sizes, copy, [starts[n] for n in chosen[run]] if is_first_exchange else None
            )


def _runs(spools: list[Spool], keep_groups_whole: bool) -> Iterator[slice]:
    cuts = [
        index
        for index in range(len(spools))
        if not (keep_groups_whole and index and spools[index].group == spools[index - 1].group)
    ] + [len(spools)]
    sizes = offsets_of([spool.size for spool in spools])[cuts]
    return (slice(cuts[start], cuts[stop]) for start, stop in spans_of(sizes, TASK_BYTES))


def exchange(worker: Worker, task: ExchangeTask, output: Output) -> None:
    name, before, after = position(worker, output.step)
    order = ORDERS[name](worker, task.sizes)
    documents, rows = read_documents(worker.job.work, task.spools)
    if task.starts:
        _number(rows, task.spools, task.starts)
    chosen = np.arange(len(rows)) if before else order.admit(rows, task.copy, output.counts)
    chosen = chosen[order.arrange(rows[chosen], output.counts)]
    rows = rows[chosen]
    offsets = offsets_of(rows["length"])
    with SpoolWriter(output, task.spools[0].dtype, max_bytes=math.inf) as writer:
        for start, stop in spans_of(offsets, 1 << 20):
            writer.add(documents.take(chosen[start:stop]), rows[start:stop])
    if not len(rows):
        return
    if after:
        groups = order.buckets(rows) // fan_out(order.bucket_count, before + after) ** (after - 1)
    else:
        groups = rows["split"] * (name == "reorder")
    (whole,) = output.receipt.spools
    cuts = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1), len(rows)]
    output.receipt.spools = [
        replace(
            whole.part(start, stop - start, offsets[start], offsets[stop] - offsets[start]),
            group=int(groups[start]),
            shares=None if after else shares_of(rows[start:stop]),
        )
        for start, stop in itertools.pairwise(cuts)
    ]


def _number(rows: Array, spools: list[Spool], starts: list[tuple[int, int]]) -> None:
    """Encoding does not know a unit's place in the dataset, so the rows learn it here."""
    done = 0
    for spool, (number, offset) in zip(spools, starts, strict=True):
        own, done = rows[done : done + spool.documents], done + spool.documents
        own["number"] = number + np.arange(len(own))
        own["key"] = offset + offsets_of(own["length"] * spool.width + ROW.itemsize)[:-1]
        (own["input"],) = map(int, spool.shares or ())
        own["split"] |= spool.group
