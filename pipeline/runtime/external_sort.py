"""An external sort of documents, or of their keys alone, in passes.

Every document belongs to a bucket, and buckets follow the sort order. Each task reads what it can hold, sorts that, and
writes one file, partitioned by ranges of buckets. The next pass gathers the partitions of one range and narrows it. The
last pass has whole buckets, so their number never shows in the result. A task makes about `fan_out` partitions at
most, so the reads grow with the corpus times the passes, not with its square.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pipeline.batches.documents import Documents, Schema
from pipeline.batches.ragged import Array, offsets_of, spans_of
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import SortedFile, State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_file_writer import TokenFileWriter
from pipeline.runtime.token_files import TokenSlice
from pipeline.sizes import Sizes

# A run of a sorted file's documents whose buckets are in one range.
PARTITION = np.dtype([(name, "<i8") for name in ("range", "documents", "tokens", "size", "start", "rows_at")])
_COPY_BYTES = 2 << 20


def scatters_needed(buckets: float, sizes: Sizes) -> int:
    """The passes that it takes to reach single buckets. A wrong estimate changes the fan-out, not the result."""
    return max(1, math.ceil(math.log(max(2, buckets), sizes.fan_out)))


def bucket_of_hash(hashes: Array, buckets: int) -> Array:
    """Spreads 64-bit hashes evenly over buckets, in their order."""
    spread: Array = (hashes >> 32) * buckets >> 32
    return spread.astype(np.int64)


def partitions_by_range(files: Sequence[SortedFile]) -> tuple[Array, Array]:
    """All the partitions of some files in the order of their ranges, and the position of each one's file."""
    partitions = np.frombuffer(b"".join(file.partitions for file in files), PARTITION)
    counts = [len(file.partitions) // PARTITION.itemsize for file in files]
    order = np.argsort(partitions["range"], kind="stable")
    return partitions[order], np.repeat(np.arange(len(files)), counts)[order]


def slices_of_partitions(files: Sequence[SortedFile], partitions: Array, owners: Array) -> list[TokenSlice]:
    return [
        TokenSlice(files[owner].path, documents, tokens, size, rows_at, start)
        for owner, (_, documents, tokens, size, start, rows_at) in zip(
            owners.tolist(), partitions.tolist(), strict=True
        )
    ]


def spans_of_slices(slices: Sequence[TokenSlice], schema: Schema, sizes: Sizes) -> Iterator[tuple[int, int]]:
    """Cuts slices into runs that one task can hold."""
    return spans_of(offsets_of([one.stored_bytes(schema) for one in slices]), sizes.sort_task_bytes)


@dataclass(frozen=True)
class SortTask:
    """Some slices to sort."""

    slices: list[TokenSlice]
    buckets: int
    cost: int
    first_slice: int = 0  # in a first pass: the position of the first slice among the job's
    first_number: int = 0  # in a first pass: the documents before it


@dataclass(frozen=True)
class SortPass(Stage[SortTask]):
    """One pass of an external sort. The first `scatters` passes partition; one more, if there is one, only sorts."""

    number: int  # from 0
    scatters: int

    task_type: ClassVar[type] = SortTask

    @property
    def name(self) -> str:
        return f"{super().name}_{self.number + 1}"

    @property
    def is_scatter(self) -> bool:
        return self.number < self.scatters

    @abstractmethod
    def schema(self, context: TaskContext) -> Schema:
        """The columns of what is sorted."""

    @abstractmethod
    def unsorted(self, state: State) -> list[TokenSlice]:
        """What the first pass reads."""

    def count_buckets(self, context: TaskContext, state: State) -> int:
        """The number of buckets, decided before the first pass."""
        schema = self.schema(context)
        return sum(one.stored_bytes(schema) for one in self.unsorted(state)) // context.job.sizes.bucket_bytes + 1

    def plan(self, context: TaskContext, state: State) -> Iterable[SortTask]:
        return self._plan_later_pass(context, state) if self.number else self._plan_first_pass(context, state)

    def _plan_first_pass(self, context: TaskContext, state: State) -> Iterator[SortTask]:
        schema = self.schema(context)
        slices = self.unsorted(state)
        buckets = self.count_buckets(context, state)
        first_numbers = offsets_of([one.documents for one in slices]).tolist()
        for start, stop in spans_of_slices(slices, schema, context.job.sizes):
            cost = sum(one.stored_bytes(schema) for one in slices[start:stop])
            yield SortTask(slices[start:stop], buckets, cost, start, first_numbers[start])

    def _plan_later_pass(self, context: TaskContext, state: State) -> Iterator[SortTask]:
        partitions, owners = partitions_by_range(state.sorted_files)
        offsets = offsets_of(partitions["size"] + partitions["documents"] * self.schema(context).row.itemsize)
        if self.is_scatter:
            cuts = np.arange(len(partitions) + 1)
        else:  # a bucket must stay in one task
            cuts = np.append(np.flatnonzero(np.diff(partitions["range"], prepend=-1)), len(partitions))
        for first_cut, last_cut in spans_of(offsets[cuts], context.job.sizes.sort_task_bytes):
            start, stop = cuts[first_cut], cuts[last_cut]
            slices = slices_of_partitions(state.sorted_files, partitions[start:stop], owners[start:stop])
            yield SortTask(slices, state.buckets, int(offsets[stop] - offsets[start]))

    def finish(self, context: TaskContext, state: State, results: list[TaskResult]) -> State:
        buckets = state.buckets if self.number else self.count_buckets(context, state)
        return replace(
            state, sorted_files=[file for result in results for file in result.sorted_files], buckets=buckets
        )

    def ranges_of(self, buckets: Array, task: SortTask) -> Array:
        """The ranges that this pass puts these buckets in."""
        fan_out = math.ceil(math.pow(task.buckets, 1 / self.scatters))
        ranges: Array = buckets // fan_out ** (self.scatters - 1 - self.number)
        return ranges

    def scatter(
        self, documents: Documents, order: Array, buckets: Array, task: SortTask, output: TaskOutput
    ) -> SortedFile:
        """Writes the documents in this order, in which their `buckets` ascend, and partitions them."""
        schema = documents.schema
        whole = write_in_order(documents, order, output)
        ranges = self.ranges_of(buckets[order], task)
        cuts = np.append(np.flatnonzero(np.diff(ranges, prepend=-1)), len(ranges))
        bytes_before = offsets_of(documents.data.lengths[order])[cuts]
        partitions = np.empty(len(cuts) - 1, PARTITION)
        partitions["range"] = ranges[cuts[:-1]]
        partitions["documents"] = np.diff(cuts)
        partitions["tokens"] = np.diff(offsets_of(documents.tokens[order])[cuts])
        partitions["size"] = np.diff(bytes_before)
        partitions["start"] = bytes_before[:-1]
        partitions["rows_at"] = whole.rows_at + cuts[:-1] * schema.row.itemsize
        return SortedFile(whole.path, partitions.tobytes())


def write_in_order(documents: Documents, order: Array, output: TaskOutput) -> TokenSlice:
    """Writes at least one of the documents to one token file, without holding a second copy of them all."""
    sizes = documents.data.lengths[order] + documents.schema.row.itemsize
    with TokenFileWriter(output, documents.schema, max_bytes=math.inf) as writer:
        for start, stop in spans_of(offsets_of(sizes), _COPY_BYTES):
            writer.add(documents.take(order[start:stop]))
    return writer.slices[0]
