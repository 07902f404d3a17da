"""An external sort of documents, or of their keys alone, in passes.

Every document belongs to a bucket, and buckets follow the sort order. Each task reads what it can hold, sorts that, and
writes one file, partitioned by ranges of buckets. The next pass gathers the partitions of one range and narrows it. The
last pass has whole buckets, so their number never shows in the result. A task makes about `fan_out` partitions at
most, so the reads grow with the corpus times the passes, not with its square.

In a large sort each task does many such chunks, and reports one index of their partitions. So the planner shares out
only ranges of keys, and the tasks plan the chunks of their own ranges, in parallel.
"""

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from pipeline.common.documents import Documents, Schema
from pipeline.common.hashing import json_bytes
from pipeline.common.ragged import Array, offsets_of, spans_of
from pipeline.common.sizes import Sizes
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage, TaskT
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput, TokenFileWriter
from pipeline.runtime.token_files import KeySlice, TokenFileReader, TokenSlice, key_slice

# A run of a sorted file's documents whose buckets are in one range. In an index, it sums up all such runs of a task's
# files, and `start` and `rows_at` are the bytes between which the index lists them.
PARTITION = np.dtype([(name, "<i8") for name in ("range", "documents", "tokens", "size", "start", "rows_at")])

_COPY_BYTES = 2 << 20


@dataclass(frozen=True, slots=True)
class SortedFile:
    """A token file between two passes of a sort, and how it is partitioned."""

    path: str
    partitions: bytes  # an array of `PARTITION`, since a large sort has millions
    is_index: bool = False  # whether the file only lists the partitions of several others


@dataclass
class SortResult:
    """What a task leaves for the next pass. A stage whose tasks give more has a subclass."""

    sorted_files: list[SortedFile] = field(default_factory=list)


SortResultT = TypeVar("SortResultT", bound=SortResult)


class SortedFiles(StageOutput, frozen=True):
    """The files that the latest pass of a sort has written."""

    files: list[SortedFile] = msgspec.field(default_factory=list)
    buckets: int = 0

    def work_paths(self) -> Iterable[str]:
        return (file.path for file in self.files)

    def slices_by_bucket(self, buckets: int) -> Iterator[list[TokenSlice]]:
        """The slices of each of the first `buckets` buckets. It is for after the last scatter."""
        partitions, owners = _partitions_by_range(self.files)
        bounds = np.searchsorted(partitions["range"], np.arange(buckets + 1))
        for start, stop in itertools.pairwise(bounds):
            yield _slices_of_partitions(self.files, partitions[start:stop], owners[start:stop])


@dataclass(frozen=True)
class PartitionPass(Stage[TaskT, SortResultT]):
    """A pass that writes partitioned files. A first pass that makes what it sorts extends this, and not `SortPass`."""

    number: int  # from 0
    scatters: int  # the number of passes that partition

    result_type: ClassVar[type] = SortResult

    @property
    def name(self) -> str:
        return f"{super().name}_{self.number + 1}"

    @abstractmethod
    def count_buckets(self, context: TaskContext, state: State) -> int:
        """The number of buckets, from the state before the first pass."""

    def finish(self, context: TaskContext, state: State, results: Sequence[SortResultT]) -> State:
        buckets = state.get(SortedFiles).buckets if self.number else self.count_buckets(context, state)
        return state.with_output(SortedFiles([file for result in results for file in result.sorted_files], buckets))

    def scatter(
        self, documents: Documents, order: Array, buckets: Array, bucket_count: int, output: TaskOutput
    ) -> SortedFile:
        """Writes the documents in this order, in which their `buckets` ascend, and partitions them."""
        schema = documents.schema
        whole = write_in_order(documents, order, output)
        ranges = self._ranges_of(buckets[order], bucket_count)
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

    def scatter_rows(self, rows: Array, buckets: Array, bucket_count: int, output: TaskOutput) -> SortedFile:
        """As `scatter`, for at least one row that has no tokens. Their `buckets` must ascend."""
        (file,) = write_rows(rows, output)
        ranges = self._ranges_of(buckets, bucket_count)
        starts = np.append(0, np.flatnonzero(ranges[1:] != ranges[:-1]) + 1)
        partitions = np.zeros(len(starts), PARTITION)
        partitions["range"] = ranges[starts]
        partitions["documents"] = np.diff(starts, append=len(rows))
        partitions["rows_at"] = starts * rows.itemsize
        return SortedFile(file.path, partitions.tobytes())

    def _ranges_of(self, buckets: Array, bucket_count: int) -> Array:
        """The ranges that this pass puts these buckets in."""
        fan_out = math.ceil(math.pow(bucket_count, 1 / self.scatters))
        ranges: Array = buckets // fan_out ** (self.scatters - 1 - self.number)
        return ranges


@dataclass(frozen=True)
class SortTask:
    """Some slices to sort."""

    slices: list[TokenSlice]
    buckets: int
    cost: int
    first_slice: int = 0  # in a first pass: the position of the first slice among the job's
    bucket_starts: list[int] = field(default_factory=list)  # in a last pass: the position of each one's first slice


@dataclass(frozen=True)
class SortPass(PartitionPass[SortTask, SortResultT]):
    """A pass that sorts slices. The first `scatters` passes partition; one more, if there is one, only sorts."""

    task_type: ClassVar[type] = SortTask

    @property
    def is_scatter(self) -> bool:
        return self.number < self.scatters

    @abstractmethod
    def schema(self, context: TaskContext) -> Schema:
        """The columns of what is sorted."""

    @abstractmethod
    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        """What the first pass reads."""

    @abstractmethod
    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: SortResultT) -> None:
        """Does one chunk of a task, and adds what it writes to `result`."""

    def bytes_held(self, context: TaskContext, token_slice: TokenSlice) -> int:
        """The size of what a task sorts for one slice that it reads."""
        return token_slice.stored_bytes(self.schema(context))

    def count_buckets(self, context: TaskContext, state: State) -> int:
        total = sum(self.bytes_held(context, token_slice) for token_slice in self.unsorted(state))
        return total // context.job.sizes.bucket_bytes + 1

    def plan(self, context: TaskContext, state: State) -> Iterator[SortTask]:
        return self._plan_later_pass(context, state) if self.number else self._plan_first_pass(context, state)

    def _plan_first_pass(self, context: TaskContext, state: State) -> Iterator[SortTask]:
        slices = self.unsorted(state)
        buckets = self.count_buckets(context, state)
        offsets = self._offsets(context, slices)
        for start, stop in spans_of(offsets, _task_bytes(int(offsets[-1]), context.job.sizes)):
            yield SortTask(list(slices[start:stop]), buckets, int(offsets[stop] - offsets[start]), start)

    def _plan_later_pass(self, context: TaskContext, state: State) -> Iterator[SortTask]:
        earlier = state.get(SortedFiles)
        partitions, owners = _partitions_by_range(earlier.files)
        offsets = offsets_of(partitions["size"] + partitions["documents"] * self.schema(context).row.itemsize)
        max_bytes = _task_bytes(int(offsets[-1]), context.job.sizes)
        for start, stop in self._spans(offsets, _range_starts(partitions), max_bytes):
            slices = _slices_of_partitions(earlier.files, partitions[start:stop], owners[start:stop])
            bucket_starts = [] if self.is_scatter else _range_starts(partitions[start:stop]).tolist()
            yield SortTask(slices, earlier.buckets, int(offsets[stop] - offsets[start]), bucket_starts=bucket_starts)

    def _offsets(self, context: TaskContext, slices: Sequence[TokenSlice]) -> Array:
        return offsets_of([self.bytes_held(context, token_slice) for token_slice in slices])

    def _spans(self, offsets: Array, bucket_starts: Array | list[int], max_bytes: int) -> Iterator[tuple[int, int]]:
        """Cuts slices into runs of about `max_bytes`. The last pass must keep each bucket in one."""
        cuts = np.arange(len(offsets)) if self.is_scatter else np.append(bucket_starts, len(offsets) - 1)
        return ((int(cuts[first]), int(cuts[last])) for first, last in spans_of(offsets[cuts], max_bytes))

    def _chunks(self, context: TaskContext, task: SortTask) -> Iterator[SortTask]:
        """Cuts a task into chunks that fit in memory."""
        reader = TokenFileReader(context)
        slices = reader.expanded(task.slices) if self.is_scatter else task.slices
        offsets = self._offsets(context, slices)
        for start, stop in self._spans(offsets, task.bucket_starts, context.job.sizes.sort_task_bytes):
            own = list(reader.expanded(slices[start:stop]))
            yield SortTask(own, task.buckets, int(offsets[stop] - offsets[start]), task.first_slice + start)

    def run(self, context: TaskContext, task: SortTask, output: TaskOutput) -> SortResultT:
        result: SortResultT = self.result_type()
        done = 0
        for chunk in self._chunks(context, task):
            self.sort(context, chunk, output, result)
            done += chunk.cost
            output.progress(done / max(1, task.cost))
        result.sorted_files = as_one_file(result.sorted_files, output)
        return result


def as_one_file(files: list[SortedFile], output: TaskOutput) -> list[SortedFile]:
    """A task's files, or an index of them if there are several. That keeps the planner's memory small."""
    return [_write_index(files, output)] if len(files) > 1 else files


def write_in_order(documents: Documents, order: Array, output: TaskOutput) -> TokenSlice:
    """Writes at least one of the documents to one token file, without holding a second copy of them all."""
    sizes = documents.data.lengths[order] + documents.schema.row.itemsize
    with TokenFileWriter(output, documents.schema, max_bytes=math.inf) as writer:
        for start, stop in spans_of(offsets_of(sizes), _COPY_BYTES):
            writer.add(documents.take(order[start:stop]))
    return writer.slices[0]


class KeySchema(Schema):
    """A schema whose rows have only its `per_document` columns. `TokenFileReader.rows` reads them."""

    @functools.cached_property
    def row(self) -> np.dtype[Any]:
        return np.dtype([(column.name, column.dtype) for column in self.per_document])

    def of(self, **columns: ArrayLike) -> Array:
        """Rows with these columns, which broadcast. The others are 0."""
        rows = self.new_rows(np.broadcast(*columns.values()).size)
        for name, values in columns.items():
            rows[name] = values
        return rows


def write_rows(rows: Array, output: TaskOutput) -> list[KeySlice]:
    """Writes the rows to a file and gives its slice, or none if there are no rows."""
    if not len(rows):
        return []
    path = output.new_path(".keys")
    with output.create(path) as file:
        file.write(rows.view(np.uint8))
    return [key_slice(path, len(rows))]


def _partitions_by_range(files: Sequence[SortedFile]) -> tuple[Array, Array]:
    """All the partitions of some files in the order of their ranges, and the position of each one's file."""
    partitions = np.frombuffer(b"".join(file.partitions for file in files), PARTITION)
    counts = [len(file.partitions) // PARTITION.itemsize for file in files]
    order = np.argsort(partitions["range"], kind="stable")
    return partitions[order], np.repeat(np.arange(len(files)), counts)[order]


def _range_starts(partitions: Array) -> Array:
    """The position of each range's first partition, given them in the order of their ranges."""
    return np.flatnonzero(np.diff(partitions["range"], prepend=-1))


def _slices_of_partitions(files: Sequence[SortedFile], partitions: Array, owners: Array) -> list[TokenSlice]:
    return [
        TokenSlice(files[owner].path, documents, tokens, size, rows_at, start, is_index=files[owner].is_index)
        for owner, (_, documents, tokens, size, start, rows_at) in zip(
            owners.tolist(), partitions.tolist(), strict=True
        )
    ]


def _write_index(files: Sequence[SortedFile], output: TaskOutput) -> SortedFile:
    """Writes a list of the files' partitions for each range, and returns one partition a range that sums it up."""
    partitions, owners = _partitions_by_range(files)
    slices = _slices_of_partitions(files, partitions, owners)
    starts = _range_starts(partitions)
    lists = [json_bytes(slices[start:stop]) for start, stop in itertools.pairwise([*starts, len(slices)])]
    path = output.new_path(".index")
    with output.create(path) as file:
        file.write(b"".join(lists))
    sums = partitions[starts]
    for name in ("documents", "tokens", "size"):
        sums[name] = np.add.reduceat(partitions[name], starts)
    offsets = offsets_of(list(map(len, lists)))
    sums["start"] = offsets[:-1]
    sums["rows_at"] = offsets[1:]
    return SortedFile(path, sums.tobytes(), is_index=True)


def scatters_needed(buckets: float, sizes: Sizes) -> int:
    """The number of passes that reach single buckets. A wrong estimate changes the fan-out, not the result."""
    return max(1, math.ceil(math.log(max(2, buckets), sizes.fan_out)))


def bucket_of_hash(hashes: Array, buckets: int) -> Array:
    """Spreads 64-bit hashes evenly over buckets, in their order."""
    spread: Array = (hashes >> 32) * buckets >> 32
    return spread.astype(np.int64)


def _task_bytes(total: int, sizes: Sizes) -> int:
    """The bytes that each task of a pass takes: one chunk, or in a large sort enough chunks to keep tasks few."""
    return sizes.sort_task_bytes * (1 + total // (sizes.sort_task_bytes * sizes.many_tasks))
