"""Token files: how documents travel from stage to stage. They are work files, and not a stored format.

A token file holds its documents' per-token columns, end to end, and then one row for each document. A row has the
document's place in the file, so a stage can choose documents without moving their tokens: it writes the rows that it
keeps to a small file of their own, a selection, and the next reader fetches only those documents.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from pipeline import storage
from pipeline.common.compressed_list import CompressedList
from pipeline.common.documents import Documents, Schema
from pipeline.common.errors import RUN_AGAIN, PipelineError
from pipeline.common.hashing import from_json
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.common.threads import in_parallel
from pipeline.runtime.job import TaskContext


class Origin(NamedTuple):
    """The input and the input split of a slice's documents. The rows cannot say, since other jobs reuse them."""

    input: int
    input_split: int


class PackedRecords(NamedTuple):
    """The output records that a packed slice holds."""

    group: int
    first: int  # the number of the first, in its group
    records: int


class TokenSlice(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A run of documents of one token file."""

    path: str  # inside the work folder
    documents: int
    tokens: int
    size: int  # the bytes of the documents' per-token columns
    rows_at: int  # the byte at which the rows start: in the selection, or else in the token file
    start: int = 0  # without a selection, the byte at which the documents start
    selection: str | None = None
    split: int = 0
    tokens_by_input: dict[int, int] | None = None
    origin: Origin | None = None
    records_before: int = 0  # with an origin: the input's records in earlier input splits
    packed: PackedRecords | None = None
    is_index: bool = False  # whether it stands for the slices that its file lists, between `start` and `rows_at`

    @property
    def records(self) -> int:
        """The number of output records in this slice, for objectives that do not cut fixed windows."""
        return self.packed.records if self.packed else self.documents

    @property
    def input(self) -> int:
        """The input that the documents are from. Only before a shuffle is there just one."""
        (number,) = self.tokens_by_input or {}
        return number

    def stored_bytes(self, schema: Schema) -> int:
        return self.size + self.documents * schema.row.itemsize

    def rows_between(self, start: int, stop: int, schema: Schema) -> "TokenSlice":
        """The slice with which to read only these rows. Its other counts stay those of the whole."""
        return replace(self, documents=stop - start, rows_at=self.rows_at + start * schema.row.itemsize)

    def holding(self, rows: Array, schema: Schema) -> "TokenSlice":
        """This slice, with the counts of these rows."""
        tokens = schema.tokens(rows)
        by_input = np.bincount(rows["input"], tokens)
        return replace(
            self,
            documents=len(rows),
            tokens=int(tokens.sum()),
            size=int(schema.sizes(rows).sum()),
            tokens_by_input={int(number): int(by_input[number]) for number in np.flatnonzero(by_input)},
        )


class TokenSlices(CompressedList[TokenSlice]):
    """A compressed list of slices, since a job may have millions."""

    item_type = TokenSlice


# A slice of a file that holds only rows, such as the keys of a sort. Its `documents` counts the rows.
KeySlice = TokenSlice
KeySlices = TokenSlices


def key_slice(path: str, rows: int, rows_at: int = 0) -> KeySlice:
    return KeySlice(path, rows, tokens=0, size=0, rows_at=rows_at)


def paths_of(slices: Iterable[TokenSlice]) -> Iterator[str]:
    """The files that these slices are read from."""
    for token_slice in slices:
        yield token_slice.path
        if token_slice.selection:
            yield token_slice.selection


class _Request(NamedTuple):
    """Byte ranges of one file that are near enough to be fetched together, and where they go."""

    path: str
    starts: Array
    stops: Array
    target: Array


class TokenFileReader:
    """Reads slices of a job's token files."""

    def __init__(self, context: TaskContext, schema: Schema | None = None) -> None:
        self._work = context.job.work
        self._max_gap = context.job.sizes.max_gap_bytes
        self._objective = context.objective
        self.schema = schema or context.objective.schema

    def expanded(self, slices: Sequence[TokenSlice]) -> Sequence[TokenSlice]:
        """The slices, with each slice of an index replaced by the slices that it lists."""
        if not any(token_slice.is_index for token_slice in slices):
            return slices

        def listed(token_slice: TokenSlice) -> Any:
            if not token_slice.is_index:
                return [token_slice]
            content = np.empty(token_slice.rows_at - token_slice.start, np.uint8)
            self._read_into(content, token_slice.path, token_slice.start)
            return from_json(content.tobytes(), list[TokenSlice])

        return list(itertools.chain.from_iterable(in_parallel(listed, slices)))

    def rows(self, slices: Sequence[TokenSlice]) -> Array:
        """The rows of the slices, end to end."""
        slices = self.expanded(slices)
        offsets = offsets_of([token_slice.documents for token_slice in slices])
        rows = np.empty(offsets[-1], self.schema.row)

        def load(position: int) -> None:
            token_slice = slices[position]
            own = rows[offsets[position] : offsets[position + 1]]
            self._read_into(own.view(np.uint8), token_slice.selection or token_slice.path, token_slice.rows_at)
            if token_slice.origin:
                own["input"], own["input_split"] = token_slice.origin

        self._for_each(load, len(slices))
        return rows

    def documents(self, slices: Sequence[TokenSlice]) -> Documents:
        """The documents of the slices, end to end."""
        slices = self.expanded(slices)
        rows = self.rows(slices)
        ends = np.cumsum([token_slice.documents for token_slice in slices])
        return self.chosen_documents([token_slice.path for token_slice in slices], np.split(rows, ends[:-1]))

    def chosen_documents(self, paths: Sequence[str], rows: Sequence[Array]) -> Documents:
        """The documents that the rows of each token file describe, truncated where a row says so."""
        if not any(own["truncated"].any() for own in rows):
            return self._stored_documents(paths, rows)
        # One file at a time, since the documents may be far longer than what is kept of them.
        batches = [
            self._objective.truncate(self._stored_documents([path], [own]))
            for path, own in zip(paths, rows, strict=True)
        ]
        documents = Documents.concatenate(batches)
        documents.rows["truncated"] = 0
        return documents

    def _stored_documents(self, paths: Sequence[str], rows: Sequence[Array]) -> Documents:
        sizes = [self.schema.sizes(own) for own in rows]
        ranges = [(own["offset"], own["offset"] + size) for own, size in zip(rows, sizes, strict=True)]
        data = Ragged(self.read_ranges(paths, ranges), offsets_of(np.concatenate(sizes)))
        return Documents(self.schema, data, np.concatenate(rows))

    def read_ranges(self, paths: Sequence[str], ranges: Sequence[tuple[Array, Array]]) -> Array:
        """The bytes between the ascending starts and stops of each file, end to end."""
        data = np.empty(sum(int((stops - starts).sum()) for starts, stops in ranges), np.uint8)
        requests = []
        filled = 0
        for path, (starts, stops) in zip(paths, ranges, strict=True):
            far_apart = np.flatnonzero(starts[1:] - stops[:-1] > self._max_gap) + 1
            for own_starts, own_stops in zip(np.split(starts, far_apart), np.split(stops, far_apart), strict=True):
                size = int((own_stops - own_starts).sum())
                if size:
                    requests.append(_Request(path, own_starts, own_stops, data[filled : filled + size]))
                    filled += size
        self._for_each(lambda position: self._fetch(requests[position]), len(requests))
        return data

    def _fetch(self, request: _Request) -> None:
        start = int(request.starts[0])
        size = int(request.stops[-1]) - start
        if size == len(request.target):
            self._read_into(request.target, request.path, start)
            return
        with_gaps = np.empty(size, np.uint8)
        self._read_into(with_gaps, request.path, start)
        request.target[:] = Ragged.of_ranges(with_gaps, request.starts - start, request.stops - start).values

    def _read_into(self, target: Array, path: str, start: int) -> None:
        path = self._work.path(path)
        if storage.read_into(path, int(start), target.data) != len(target):
            raise PipelineError(f"the work file {path} is cut short", RUN_AGAIN)

    def _for_each(self, load: Callable[[int], None], count: int) -> None:
        if storage.is_remote(self._work.root) and count > 1:
            in_parallel(load, range(count))
        else:
            for position in range(count):
                load(position)
