"""Assemble: decides what each record holds, where the receipts cannot tell, and spools the pieces in that order.

A group is the documents that start in a range of the stream, so it does not depend on the files that held them.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from pipeline.batches.ragged import Ragged, offsets_of
from pipeline.objectives.base import Place
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker
from pipeline.runtime.task_output import Output
from pipeline.runtime.token_file_writer import SpoolWriter
from pipeline.runtime.token_files import ROW, Assembly, Spool, read_documents, read_rows
from pipeline.stages.token_budget import overlapping, streams_of

# These decide output bytes. Packing wastes about half a record in each group.
RECORDS_PER_GROUP = 4096
MIN_GROUP_TOKENS, MAX_GROUP_TOKENS = 1 << 17, 1 << 23

_SPOOL_PIECES = 1 << 14  # a shard reads all the rows of each spool that it touches


@dataclass(frozen=True)
class Group:
    place: Place
    spools: list[Spool]
    start: int  # in tokens, from the start of the first spool
    stop: int

    @property
    def cost(self) -> int:
        return (self.stop - self.start) * self.spools[0].width


def plan(worker: Worker, state: Receipt) -> Iterator[Group]:
    size = min(max(worker.objective.chunk_size * RECORDS_PER_GROUP, MIN_GROUP_TOKENS), MAX_GROUP_TOKENS)
    for split, spools in streams_of(worker.job.config, state):
        offsets = offsets_of([spool.tokens for spool in spools]).tolist()
        groups = max(1, offsets[-1] // size) if spools else 0
        cuts = (offsets[-1] * number // max(1, groups) for number in range(groups + 1))
        for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
            own = overlapping(offsets, start, stop)
            yield Group(Place(split, number), spools[own], start - offsets[own.start], stop - offsets[own.start])


def assemble(worker: Worker, group: Group, output: Output) -> None:
    documents, records, tokens = _documents(worker.job.work, group), 0, 0
    if documents is None:
        return
    ends = {}  # by spool, the records up to its end
    with SpoolWriter(output, worker.objective.dtype, group.place.split, max_documents=_SPOOL_PIECES) as writer:
        for contents in worker.objective.assemble(documents, group.place, output.counts):
            rows = np.zeros(len(contents.pieces), ROW)
            rows["number"] = np.repeat(np.arange(len(contents)) + records, np.diff(contents.firsts))
            records, tokens = records + len(contents), tokens + len(contents.pieces.values)
            ends[len(output.receipt.spools)] = records
            writer.add(contents.pieces, rows)
            output.progress(tokens / len(documents.values))
    output.receipt.spools = [
        replace(spool, assembly=Assembly(group.place.group, first, end - first))
        for spool, (first, end) in zip(output.receipt.spools, itertools.pairwise([0, *ends.values()]), strict=True)
    ]


def _documents(work: str, group: Group) -> Ragged | None:
    """None where one long document covers the whole range."""
    parts, before = [], 0
    for spool in group.spools:
        offsets = offsets_of(read_rows(work, spool)["length"])
        first, last = np.searchsorted(offsets[:-1], [group.start - before, group.stop - before])
        if first < last:
            parts.append(spool.part(first, last - first, offsets[first], offsets[last] - offsets[first]))
        before += spool.tokens
    return read_documents(work, parts)[0] if parts else None
