"""Spools: the files in which tokens travel from step to step.

A spool file is the documents' tokens, end to end, and then one `ROW` for each document. It is no stored format.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from pipeline import storage
from pipeline.batches.ragged import Array, Ragged, offsets_of
from pipeline.errors import RUN_AGAIN, PipelineError
from pipeline.storage.parallel import in_parallel

ROW = np.dtype(
    [
        ("length", "<i8"),
        ("digest", "<u8", 2),  # of the content, when --dedupe needs it
        ("number", "<i8"),  # among the kept documents, once reordering starts; once assembled, of its record
        ("key", "<u8"),  # what reordering sorts by
        ("input", "<u4"),
        ("split", "<u4"),
    ]
)


class Assembly(NamedTuple):
    """The records whose pieces a spool's documents are."""

    group: int
    first: int  # its number in the group
    records: int


class Spool(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A run of documents in a spool file: all of them, or a part. Compact, as a large shuffle plans millions."""

    path: str  # inside the work folder
    width: int  # of a token, in bytes
    documents: int
    tokens: int
    rows_at: int
    tokens_at: int = 0
    group: int = 0  # the split; between the passes of an exchange, the range of buckets
    shares: dict[str, int] | None = None  # tokens by input
    assembly: Assembly | None = None

    @property
    def records(self) -> int:
        """Where records are not windows."""
        return self.assembly.records if self.assembly else self.documents

    @property
    def dtype(self) -> str:
        return f"<u{self.width}"

    @property
    def size(self) -> int:
        return self.tokens * self.width + self.documents * ROW.itemsize

    def part(self, first_document: int, documents: int, first_token: int, tokens: int) -> "Spool":
        return replace(
            self,
            documents=int(documents),
            tokens=int(tokens),
            rows_at=self.rows_at + int(first_document) * ROW.itemsize,
            tokens_at=self.tokens_at + int(first_token) * self.width,
            shares=None,
        )


def shares_of(rows: Array) -> dict[str, int]:
    tokens = np.bincount(rows["input"], rows["length"])
    return {str(number): int(tokens[number]) for number in np.flatnonzero(tokens)}


def _read_into(array: Array, work: str, spool: Spool, start: int) -> Array:
    path = storage.join(work, spool.path)
    if storage.read_into(path, int(start), array.view(np.uint8).data) != array.nbytes:
        raise PipelineError(f"the work file {path} is cut short", RUN_AGAIN)
    return array


def read_rows(work: str, spool: Spool) -> Array:
    return _read_into(np.empty(spool.documents, ROW), work, spool, spool.rows_at)


def read_tokens(work: str, spools: Sequence[Spool], start: int, stop: int) -> Array:
    """A range of the spools' tokens, taken end to end."""
    tokens, offsets = np.empty(stop - start, spools[0].dtype), offsets_of([spool.tokens for spool in spools]) - start

    def load(index: int) -> None:
        spool, first = spools[index], max(0, offsets[index])
        skipped = (first - offsets[index]) * spool.width
        _read_into(tokens[first : offsets[index + 1]], work, spool, spool.tokens_at + skipped)

    _each(work, load, np.flatnonzero((offsets[1:] > 0) & (offsets[:-1] < len(tokens))).tolist())
    return tokens


def read_documents(work: str, spools: Sequence[Spool]) -> tuple[Ragged, Array]:
    """The tokens and the rows of several spools, in two reads each."""
    documents = offsets_of([spool.documents for spool in spools])
    rows = np.empty(documents[-1], ROW)

    def load(index: int) -> None:
        _read_into(rows[documents[index] : documents[index + 1]], work, spools[index], spools[index].rows_at)

    _each(work, load, range(len(spools)))
    tokens = read_tokens(work, spools, 0, sum(spool.tokens for spool in spools))
    return Ragged(tokens, offsets_of(rows["length"])), rows


def _each(work: str, load: Callable[[int], None], indices: Sequence[int]) -> None:
    if storage.is_remote(work) and len(indices) > 1:
        in_parallel(load, indices)
    else:
        for index in indices:
            load(index)
