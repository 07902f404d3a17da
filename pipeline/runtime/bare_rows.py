"""Work files of bare rows: keys that have no tokens, and none of the columns that every document has."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pipeline.batches.documents import Schema
from pipeline.batches.ragged import Array
from pipeline.runtime.external_sort import SortPass, SortTask
from pipeline.runtime.partitions import PARTITION
from pipeline.runtime.state import SortedFile
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenSlice


class BareRows(Schema):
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


def write_rows(rows: Array, output: TaskOutput) -> list[TokenSlice]:
    """Writes the rows to a file and gives its slice, or none if there are no rows."""
    if not len(rows):
        return []
    path = output.new_path(".keys")
    with output.create(path) as file:
        file.write(rows.view(np.uint8))
    return [TokenSlice(path, len(rows), tokens=0, size=0, rows_at=0)]


def slice_of_rows(file: TokenSlice, start: int, stop: int, schema: BareRows) -> TokenSlice:
    """Some of the rows that `write_rows` wrote."""
    return TokenSlice(file.path, stop - start, tokens=0, size=0, rows_at=start * schema.row.itemsize)


@dataclass(frozen=True)
class BareSortPass(SortPass):
    """One pass of an external sort of bare rows."""

    def scatter_rows(self, rows: Array, buckets: Array, task: SortTask, output: TaskOutput) -> SortedFile:
        """Writes at least one row, and partitions them. Their `buckets` must ascend."""
        (file,) = write_rows(rows, output)
        ranges = self.ranges_of(buckets, task)
        starts = np.append(0, np.flatnonzero(ranges[1:] != ranges[:-1]) + 1)
        partitions = np.zeros(len(starts), PARTITION)
        partitions["range"] = ranges[starts]
        partitions["documents"] = np.diff(starts, append=len(rows))
        partitions["rows_at"] = starts * rows.itemsize
        return SortedFile(file.path, partitions.tobytes())
