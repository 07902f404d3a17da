"""A range of records as blocks of bytes: built from their segments, or copied once they have been shuffled."""

from collections.abc import Iterator

import numpy as np

from pipeline.batches.documents import Column, Documents, Schema
from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import Ragged, offsets_of, spans_of
from pipeline.containers.base import Container
from pipeline.counters import Counters
from pipeline.runtime.job import TaskContext
from pipeline.runtime.threads import ordered_map
from pipeline.runtime.token_files import TokenFileReader
from pipeline.stages.write.plan_shards import RecordRange
from pipeline.stages.write.segments import PendingRead, plan_reads, spans_of_records
from pipeline.stats.token_statistics import TokenFrequencies

SERIALISED = Schema((Column("bytes", "u1"),))  # of token files that hold finished records in place of documents
_COPY_BYTES = 4 << 20


def copied_blocks(context: TaskContext, task: RecordRange) -> Iterator[Ragged]:
    """Reads records that are serialised already."""
    reader = TokenFileReader(context, SERIALISED)
    before = 0
    for one in task.slices:
        start = max(0, task.start - before)
        stop = min(one.documents, task.stop - before)
        rows = reader.rows([one.rows_between(start, stop, SERIALISED)])
        for first, last in spans_of(offsets_of(SERIALISED.sizes(rows)), _COPY_BYTES):
            yield reader.chosen_documents([one.path], [rows[first:last]]).data
        before += one.documents


def serialised_blocks(
    context: TaskContext, task: RecordRange, container: Container, counters: Counters
) -> Iterator[Ragged]:
    """Builds the records from their segments, and counts their tokens."""
    objective = task.objective(context)
    counted = {name: feature for name, feature in objective.features.items() if feature.counted}

    def serialise(pending: PendingRead) -> tuple[list[Ragged], Counters, Documents]:
        records = pending.read()
        blocks = []
        own_counters = Counters()
        for start, stop in spans_of_records(objective, records.tokens, context.job.sizes.block_tokens):
            key = pending.key._replace(record=pending.key.record + start)
            features = objective.build_records(records.slice(start, stop), key, own_counters)
            _count_written(features, counted, own_counters)
            blocks.append(container.serialise(features))
        return blocks, own_counters, records.segments

    reads = plan_reads(context._replace(objective=objective), task)
    frequencies = TokenFrequencies(objective)
    for blocks, own_counters, segments in ordered_map(serialise, reads, context.threads, lambda read: read.weight):
        counters.add(own_counters)
        frequencies.see_documents(segments)
        yield from blocks
    counters.add(frequencies.counters())


def _count_written(features: Features, counted: dict[str, Feature], counters: Counters) -> None:
    """Counts the tokens in finished features, so that the accounting checks the objective's own sums."""
    for name, feature in counted.items():
        rows = features[name]
        positions = np.asarray(rows.values if isinstance(rows, Ragged) else rows).size
        written = positions
        if feature.nonzero_unless_padding:
            written = int(np.count_nonzero(np.asarray(features[feature.nonzero_unless_padding])))
        counters["tokens"].update(written=written, padding=positions - written)
