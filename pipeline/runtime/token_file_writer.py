"""Writes a task's documents to spools."""

import math
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from pipeline.batches.ragged import Array, Ragged
from pipeline.runtime.task_output import CountingFile, Output
from pipeline.runtime.token_files import ROW, Spool

SPOOL_BYTES = 32 << 20


class SpoolWriter:
    """Writes documents to spools of a bounded size, so that any later task can hold one."""

    def __init__(
        self,
        output: Output,
        dtype: str,
        group: int = 0,
        max_bytes: float = SPOOL_BYTES,
        max_documents: float = math.inf,
    ) -> None:
        self._output, self._dtype, self._group = output, dtype, group
        self._max_bytes, self._max_documents = max_bytes, max_documents
        self._open, self._rows = ExitStack(), list[Array]()
        self._file: CountingFile | None = None
        self._documents = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0]:
            self._open.__exit__(*error)
        else:
            self.end_spool()

    def add(self, documents: Ragged, rows: Array) -> None:
        if len(documents):
            rows["length"] = documents.lengths
            self.add_tokens(documents.values)
            self.add_rows(rows)

    def add_tokens(self, tokens: Array) -> None:
        if self._file is None:
            self._file = self._open.enter_context(self._output.create(f".{len(self._output.receipt.spools)}.spool"))
        if len(tokens):
            self._file.write(tokens.astype(self._dtype, copy=False))

    def add_rows(self, rows: Array) -> None:
        """For the documents whose tokens were just added."""
        self._rows.append(rows)
        self._documents += len(rows)
        size = (self._file.size if self._file else 0) + self._documents * ROW.itemsize
        if size >= self._max_bytes or self._documents >= self._max_documents:
            self.end_spool()

    def end_spool(self) -> None:
        if self._file is None:
            return
        rows_at, receipt = self._file.size, self._output.receipt
        for rows in self._rows:
            self._file.write(rows.view(np.uint8))
        self._open.close()
        width = np.dtype(self._dtype).itemsize
        tokens = rows_at // width
        receipt.spools.append(Spool(receipt.files[-1].path, width, self._documents, tokens, rows_at, 0, self._group))
        self._file, self._rows, self._documents = None, [], 0
