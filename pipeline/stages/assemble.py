"""Assemble: builds and serialises the records whose number the receipts cannot give.

A group is the documents that start in a range of the stream, so it does not depend on the files that held them.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.batches import Counts, Features, TokenBatch, offsets_of
from pipeline.objectives.base import Objective, Place
from pipeline.spool import Spool, read_documents, read_rows
from pipeline.stages.job import Worker
from pipeline.stages.receipts import Output, Receipt, SpoolWriter
from pipeline.stages.streams import overlapping, streams_of
from pipeline.stages.threads import ordered_map
from pipeline.tfrecord.example import serialise

# These decide output bytes. Packing wastes about half a record in each group.
RECORDS_PER_GROUP = 4096
MIN_GROUP_TOKENS, MAX_GROUP_TOKENS = 1 << 17, 1 << 23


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
    parts, before = [], 0
    for spool in group.spools:
        offsets = offsets_of(read_rows(worker.job.work, spool)["length"])
        first, last = np.searchsorted(offsets[:-1], [group.start - before, group.stop - before])
        if first < last:
            parts.append(spool.part(first, last - first, offsets[first], offsets[last] - offsets[first]))
        before += spool.tokens
    if not parts:
        return
    documents, _ = read_documents(worker.job.work, parts)
    records = counted_records(worker.objective, documents, group.place, output.counts)
    with SpoolWriter(output, "u1", group.place.split) as spools:
        for serialised in ordered_map(serialise, records, worker.threads):
            spools.add(serialised)
            output.progress(output.counts["tokens"]["written"] / len(documents.values))


def counted_records(objective: Objective, documents: TokenBatch, place: Place, counts: Counts) -> Iterator[Features]:
    """Counts `written` from the finished features, so that the ledger checks the objective's own sums."""
    counted = {name: feature for name, feature in objective.features.items() if feature.counted}
    for features in objective.records(documents, place, counts):
        for name, feature in counted.items():
            rows = features[name]
            positions = len(rows.values) if isinstance(rows, TokenBatch) else rows.size
            telling = feature.nonzero_unless_padding
            written = int(np.count_nonzero(np.asarray(features[telling]))) if telling else positions
            counts["tokens"].update(written=written, padding=positions - written)
        yield features
