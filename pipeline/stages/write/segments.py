"""Reads what a shard's records hold from its spools, in parts that threads can take."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pipeline.batches.ragged import Array, Ragged, offsets_of
from pipeline.objectives.base import LEAST_COST, Contents, Place
from pipeline.runtime.job import Worker
from pipeline.runtime.token_files import Spool, read_rows, read_tokens
from pipeline.stages.token_budget import overlapping
from pipeline.stages.write.plan_shards import ShardPlan

_READ_TOKENS = 1 << 21  # by all of a task's threads together


class Read(NamedTuple):
    contents: Callable[[], Contents]
    place: Place
    weight: float  # above 1 where a single record is larger than a read should be


def reads_of(worker: Worker, plan: ShardPlan) -> Iterator[Read]:
    size, window = _READ_TOKENS // worker.threads, worker.objective.window
    return _windows(worker, plan, size, window) if window else _whole_pieces(worker, plan, size)


def _windows(worker: Worker, plan: ShardPlan, size: int, window: int) -> Iterator[Read]:
    work, offsets = worker.job.work, offsets_of([spool.tokens for spool in plan.spools]).tolist()

    @functools.lru_cache(2)
    def document_ends(index: int) -> Array:
        ends: Array = offsets[index] + np.cumsum(read_rows(work, plan.spools[index])["length"])
        return ends

    def read(start: int, stop: int) -> Contents:
        own = overlapping(offsets, start, stop)
        tokens = read_tokens(work, plan.spools[own], start - offsets[own.start], stop - offsets[own.start])
        cuts = records = np.append(np.arange(0, len(tokens), window), len(tokens))
        if "segment_ids" in worker.objective.features:  # nothing else needs to know where documents end
            ends = np.concatenate(list(map(document_ends, range(own.start, own.stop))))
            cuts = np.union1d(records, np.clip(ends, start, stop) - start)
        return Contents(Ragged(tokens, cuts), np.searchsorted(cuts, records))

    step = max(1, size // max(window, LEAST_COST)) * window
    for start in range(plan.start, plan.stop, step):
        place = plan.place._replace(record=plan.place.record + (start - plan.start) // window)
        yield Read(functools.partial(read, start, min(start + step, plan.stop)), place, step / size)


def _whole_pieces(worker: Worker, plan: ShardPlan, size: int) -> Iterator[Read]:
    def read(spool: Spool, offsets: Array, firsts: Array) -> Contents:
        offsets = offsets[firsts[0] : firsts[-1] + 1]
        tokens = read_tokens(worker.job.work, [spool], offsets[0], offsets[-1])
        return Contents(Ragged(tokens, offsets - offsets[0]), firsts - firsts[0])

    before = 0
    for spool in plan.spools:
        rows, assembly = read_rows(worker.job.work, spool), spool.assembly
        numbers = np.arange(max(0, plan.start - before), min(spool.records, plan.stop - before) + 1)
        numbers += assembly.first if assembly else 0
        offsets, firsts = offsets_of(rows["length"]), np.searchsorted(rows["number"], numbers) if assembly else numbers
        for start, stop in worker.objective.spans(np.diff(offsets[firsts]), size):
            place = Place(plan.place.split, assembly.group if assembly else 0, int(numbers[start]))
            weight = (offsets[firsts[stop]] - offsets[firsts[start]]) / size
            yield Read(functools.partial(read, spool, offsets, firsts[start : stop + 1]), place, weight)
        before += spool.records
