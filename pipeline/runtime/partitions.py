"""The partitions of an external sort's files, and the index that lets a task of many files report them as one."""

import itertools
from collections.abc import Sequence

import numpy as np

from pipeline.batches.ragged import Array, offsets_of
from pipeline.hashing import json_bytes
from pipeline.runtime.state import SortedFile
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenSlice

# A run of a sorted file's documents whose buckets are in one range. In an index, it sums up all such runs of a task's
# files, and `start` and `rows_at` are the bytes between which the index lists them.
PARTITION = np.dtype([(name, "<i8") for name in ("range", "documents", "tokens", "size", "start", "rows_at")])


def partitions_by_range(files: Sequence[SortedFile]) -> tuple[Array, Array]:
    """All the partitions of some files in the order of their ranges, and the position of each one's file."""
    partitions = np.frombuffer(b"".join(file.partitions for file in files), PARTITION)
    counts = [len(file.partitions) // PARTITION.itemsize for file in files]
    order = np.argsort(partitions["range"], kind="stable")
    return partitions[order], np.repeat(np.arange(len(files)), counts)[order]


def range_starts(partitions: Array) -> Array:
    """The position of each range's first partition, given them in the order of their ranges."""
    return np.flatnonzero(np.diff(partitions["range"], prepend=-1))


def slices_of_partitions(files: Sequence[SortedFile], partitions: Array, owners: Array) -> list[TokenSlice]:
    return [
        TokenSlice(files[owner].path, documents, tokens, size, rows_at, start, is_index=files[owner].is_index)
        for owner, (_, documents, tokens, size, start, rows_at) in zip(
            owners.tolist(), partitions.tolist(), strict=True
        )
    ]


def write_index(files: Sequence[SortedFile], output: TaskOutput) -> SortedFile:
    """Lists some files' partitions by range. The next pass is planned from the sums, and its tasks read the lists."""
    partitions, owners = partitions_by_range(files)
    slices = slices_of_partitions(files, partitions, owners)
    starts = range_starts(partitions)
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
