"""Spools: the files in which tokens travel from step to step.

A spool file is the documents' tokens, end to end, and then one `ROW` for each document. It is no stored format.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from pipeline import storage
from pipeline.batches import Array, TokenBatch, offsets_of
from pipeline.errors import PipelineError
from pipeline.storage.object_stores import in_parallel

ROW = np.dtype(
    [
        ("length", "<i8"),
        ("digest", "<u8", 2),  # of the content, when --dedupe needs it
        ("number", "<i8"),  # among the kept documents; set when reordering starts
        ("key", "<u8"),  # what reordering sorts by
        ("input", "<u4"),
        ("split", "<u4"),
    ]
)


class Spool(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A run of documents in a spool file: all of them, or a part. Compact, as a large shuffle plans millions."""

    path: str  # inside the work folder
    width: int  # of a token, in bytes
    documents: int
    tokens: int
    rows_at: int
    tokens_at: int = 0
    group: int = 0  # the split; between the passes of an exchange, the range of buckets
    shares: dict[str, int] | None = None  # tokens by input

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


def _read(work: str, spool: Spool, start: int, count: int, dtype: Any) -> Array:
    path, size = storage.join(work, spool.path), int(count) * np.dtype(dtype).itemsize
    data = storage.read_range(path, int(start), size)
    if len(data) != size:
        raise PipelineError(f"the work file {path} is cut short", "Run the same command: it is made again.")
    return np.frombuffer(data, dtype)


def read_rows(work: str, spool: Spool) -> Array:
    return _read(work, spool, spool.rows_at, spool.documents, ROW)


def read_tokens(work: str, spool: Spool, start: int, stop: int) -> Array:
    return _read(work, spool, spool.tokens_at + start * spool.width, stop - start, spool.dtype)


def read_documents(work: str, spools: Sequence[Spool]) -> tuple[TokenBatch, Array]:
    """The tokens and the rows of several spools, in two reads each."""
    tokens, documents = offsets_of([s.tokens for s in spools]), offsets_of([s.documents for s in spools])
    values, rows = np.empty(tokens[-1], spools[0].dtype), np.empty(documents[-1], ROW)

    def load(index: int) -> None:
        values[tokens[index] : tokens[index + 1]] = read_tokens(work, spools[index], 0, spools[index].tokens)
        rows[documents[index] : documents[index + 1]] = read_rows(work, spools[index])

    if storage.is_remote(work):
        in_parallel(load, range(len(spools)))
    else:
        for index in range(len(spools)):
            load(index)
    return TokenBatch(values, offsets_of(rows["length"])), rows
