"""The pack stage: decides which segments share a record, and writes them in that order.

It works on groups. A group is the documents that start in a range of a split's tokens, so it does not depend on the
files that held them.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from pipeline.common.documents import Documents
from pipeline.common.ragged import offsets_of, overlapping
from pipeline.config.sources import splits_of
from pipeline.objectives.base import RecordKey
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput, TokenFileWriter
from pipeline.runtime.token_files import PackedRecords, TokenFileReader, TokenSlice, TokenSlices

# These decide output bytes. Packing wastes about half a record in each group.
_RECORDS_PER_GROUP = 4096
_MIN_GROUP_TOKENS = 1 << 17


@dataclass(frozen=True)
class PackTask:
    """One group."""

    key: RecordKey
    slices: list[TokenSlice]
    start: int  # in tokens, from the start of the first slice
    stop: int
    cost: int


@dataclass(frozen=True)
class PackResult:
    """The token files of one group, with the segments in the order of their records."""

    slices: list[TokenSlice]


class Pack(Stage[PackTask, PackResult]):
    """Lets the objective pack each group. It writes segments, not features, which are far larger."""

    progress_label = "pack"
    task_type = PackTask
    result_type = PackResult

    def plan(self, context: TaskContext, state: State) -> Iterator[PackTask]:
        objective = context.objective
        group_tokens = min(
            max(objective.chunk_size * _RECORDS_PER_GROUP, _MIN_GROUP_TOKENS), objective.sizes.max_group_tokens
        )
        token_bytes = np.dtype(objective.token_dtype).itemsize
        for split in splits_of(context.job.config):
            slices = state.slices_of(split)
            if not slices:
                continue
            offsets = offsets_of([token_slice.tokens for token_slice in slices]).tolist()
            groups = max(1, offsets[-1] // group_tokens)
            cuts = (offsets[-1] * group // groups for group in range(groups + 1))
            for group, (start, stop) in enumerate(itertools.pairwise(cuts)):
                own = overlapping(offsets, start, stop)
                before = offsets[own.start]
                yield PackTask(
                    RecordKey(split, group), slices[own], start - before, stop - before, (stop - start) * token_bytes
                )

    def run(self, context: TaskContext, task: PackTask, output: TaskOutput) -> PackResult:
        documents = _read_group(context, task)
        if not len(documents):  # one long document covers the whole range
            return PackResult([])
        sizes = context.job.sizes
        group_tokens = int(documents.tokens.sum())
        records = 0
        tokens = 0
        records_by_file = {}  # the records up to the end of each file
        with TokenFileWriter(output, documents.schema, sizes.token_file_bytes, sizes.packed_file_segments) as writer:
            for batch in context.objective.pack(documents, task.key, output.counters):
                batch.segments.rows["record"] = records + np.repeat(np.arange(len(batch)), np.diff(batch.firsts))
                records += len(batch)
                tokens += int(batch.tokens.sum())
                records_by_file[len(writer.slices)] = records
                writer.add(batch.segments)
                output.progress(tokens / group_tokens)
        bounds = itertools.pairwise([0, *records_by_file.values()])
        slices = [
            msgspec.structs.replace(
                token_slice, split=task.key.split, packed=PackedRecords(task.key.group, first, end - first)
            )
            for token_slice, (first, end) in zip(writer.slices, bounds, strict=True)
        ]
        return PackResult(slices)

    def finish(self, context: TaskContext, state: State, results: Sequence[PackResult]) -> State:
        return replace(state, slices=TokenSlices.of(packed for result in results for packed in result.slices))


def _read_group(context: TaskContext, task: PackTask) -> Documents:
    reader = TokenFileReader(context)
    chosen = []
    before = 0
    for token_slice in task.slices:
        rows = reader.rows([token_slice])
        starts = before + offsets_of(reader.schema.tokens(rows))[:-1]
        chosen.append(rows[(task.start <= starts) & (starts < task.stop)])
        before += token_slice.tokens
    return reader.chosen_documents([token_slice.path for token_slice in task.slices], chosen)
