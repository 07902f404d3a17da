"""What a running task writes: its token files and selections, its counters and its progress."""

import itertools
import math
import time
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from pipeline.common import events
from pipeline.common.counters import Counters
from pipeline.common.documents import Documents, Schema
from pipeline.common.ragged import Array, offsets_of
from pipeline.runtime.token_files import TokenSlice
from pipeline.runtime.work_files import ChecksummedFile, WorkFile, create_work_file
from pipeline.runtime.work_folder import WorkFolder

_REPORT_SECONDS = 0.2  # each report wakes the launcher, on a core that a worker wants


class TaskOutput:
    """The files and counters of one task. The paths of its work files start with `prefix`."""

    def __init__(self, work: WorkFolder, stage: str, prefix: str, cost: int) -> None:
        self.prefix = prefix
        self.counters = Counters()
        self.files: list[WorkFile] = []
        self._work = work
        self._stage = stage
        self._cost = cost
        self._numbers = itertools.count()
        self._reported_bytes = 0
        self._reported_at = time.monotonic()
        self._unreported_tokens = 0

    def new_path(self, suffix: str) -> str:
        """A path for one more work file. A second attempt at the task gets the same ones."""
        return f"{self.prefix}.{next(self._numbers)}{suffix}"

    def create(self, path: str, durable: bool = False) -> AbstractContextManager[ChecksummedFile]:
        return create_work_file(self._work, path, self.files, durable)

    def progress(self, fraction: float, tokens: int = 0) -> None:
        """Notes how far the task has come, and reports that now and then."""
        self._unreported_tokens += tokens
        has_come_far = fraction * self._cost - self._reported_bytes > self._cost / 4
        if has_come_far or time.monotonic() > self._reported_at + _REPORT_SECONDS:
            self.report(fraction)

    def report(self, fraction: float) -> None:
        done = max(self._reported_bytes, int(min(fraction, 1) * self._cost))
        events.emit(events.Advanced(self._stage, done - self._reported_bytes, self._unreported_tokens))
        self._reported_bytes = done
        self._reported_at = time.monotonic()
        self._unreported_tokens = 0


class TokenFileWriter:
    """Writes documents to token files of a bounded size, so that any later task can hold one.

    `slices` has one slice for each finished file. If an exception passes through, the open file is discarded.
    """

    def __init__(self, output: TaskOutput, schema: Schema, max_bytes: float, max_documents: float = math.inf) -> None:
        self._output = output
        self._schema = schema
        self._max_bytes = max_bytes
        self._max_documents = max_documents
        self._opened = ExitStack()
        self._file: ChecksummedFile | None = None
        self._path = ""
        self._rows: list[Array] = []
        self._documents = 0
        self.slices: list[TokenSlice] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0]:
            self._opened.__exit__(*error)
        else:
            self.end_file()

    def add(self, documents: Documents) -> None:
        if len(documents):
            self.add_data(documents.data.values)
            self.add_rows(documents.rows)

    def add_data(self, values: Array) -> None:
        """Appends per-token values, whose rows are still to come."""
        if self._file is None:
            self._path = self._output.new_path(".tokens")
            self._file = self._opened.enter_context(self._output.create(self._path))
        self._file.write(values)

    def add_rows(self, rows: Array) -> None:
        """Notes the rows of the documents whose values were just added, and sets their places in the file."""
        assert self._file is not None
        offsets = offsets_of(self._schema.sizes(rows))
        rows["offset"] = offsets[:-1] + (self._file.size - offsets[-1])
        self._rows.append(rows)
        self._documents += len(rows)
        size = self._file.size + self._documents * self._schema.row.itemsize
        if size >= self._max_bytes or self._documents >= self._max_documents:
            self.end_file()

    def end_file(self) -> None:
        if self._file is None:
            return
        size = self._file.size
        for rows in self._rows:
            self._file.write(rows.view(np.uint8))
        self._opened.close()
        tokens = sum(int(self._schema.tokens(rows).sum()) for rows in self._rows)
        self.slices.append(TokenSlice(self._path, self._documents, tokens, size, rows_at=size))
        self._file = None
        self._rows = []
        self._documents = 0


def write_selection(output: TaskOutput, whole: TokenSlice, rows: Array, schema: Schema) -> list[TokenSlice]:
    """Writes some rows of `whole` as a selection, and gives its slice, or none if there are no rows."""
    if not len(rows):
        return []
    path = output.new_path(".selection")
    with output.create(path) as file:
        file.write(rows.view(np.uint8))
    return [replace(whole.holding(rows, schema), selection=path, rows_at=0)]
