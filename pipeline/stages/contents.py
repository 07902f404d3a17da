"""Reads what a shard's records hold from its spools, in parts that threads can take."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from pipeline.batches import Array, TokenBatch, offsets_of
from pipeline.objectives.base import LEAST_RECORD_COST, Contents, Place
from pipeline.spool import Spool, read_rows, read_tokens
from pipeline.stages.job import Worker
from pipeline.stages.lay_out import ShardPlan
from pipeline.stages.streams import overlapping

Read = Callable[[], tuple[Contents, Place]]

_READ_TOKENS = 1 << 21


def reads_of(worker: Worker, plan: ShardPlan) -> Iterator[Read]:
    return _windows(worker, plan, window) if (window := worker.objective.window) else _whole_pieces(worker, plan)


def _windows(worker: Worker, plan: ShardPlan, window: int) -> Iterator[Read]:
    work, offsets = worker.job.work, offsets_of([spool.tokens for spool in plan.spools]).tolist()

    @functools.lru_cache(2)
    def document_ends(index: int) -> Array:
        ends: Array = offsets[index] + np.cumsum(read_rows(work, plan.spools[index])["length"])
        return ends

    def read(start: int, stop: int) -> tuple[Contents, Place]:
        own = overlapping(offsets, start, stop)
        tokens = read_tokens(work, plan.spools[own], start - offsets[own.start], stop - offsets[own.start])
        cuts = records = np.append(np.arange(0, len(tokens), window), len(tokens))
        if "segment_ids" in worker.objective.features:  # nothing else needs to know where documents end
            ends = np.concatenate(list(map(document_ends, range(own.start, own.stop))))
            cuts = np.union1d(records, np.clip(ends, start, stop) - start)
        place = plan.place._replace(record=plan.place.record + (start - plan.start) // window)
        return Contents(TokenBatch(tokens, cuts), np.searchsorted(cuts, records)), place

    step = max(1, _READ_TOKENS // max(window, LEAST_RECORD_COST)) * window
    for start in range(plan.start, plan.stop, step):
        yield functools.partial(read, start, min(start + step, plan.stop))


def _whole_pieces(worker: Worker, plan: ShardPlan) -> Iterator[Read]:
    def read(spool: Spool, offsets: Array, firsts: Array, place: Place) -> tuple[Contents, Place]:
        offsets = offsets[firsts[0] : firsts[-1] + 1]
        tokens = read_tokens(worker.job.work, [spool], offsets[0], offsets[-1])
        return Contents(TokenBatch(tokens, offsets - offsets[0]), firsts - firsts[0]), place

    before = 0
    for spool in plan.spools:
        rows, skipped = read_rows(worker.job.work, spool), max(0, plan.start - before)
        offsets, firsts = offsets_of(rows["length"]), np.arange(skipped, min(spool.records, plan.stop - before) + 1)
        if spool.assembled:
            firsts = np.searchsorted(rows["number"], firsts)
        for start, stop in worker.objective.spans(np.diff(offsets[firsts]), _READ_TOKENS):
            place = Place(plan.place.split, int(rows["key"][0]) if spool.assembled else 0, skipped + start)
            yield functools.partial(read, spool, offsets, firsts[start : stop + 1], place)
        before += spool.records
