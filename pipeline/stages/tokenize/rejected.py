"""Bad records: the limit on them, and the list of those that were skipped."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from pipeline import storage
from pipeline.common.errors import BadRecord, DataError
from pipeline.config import Config
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.records import InputRecords, place
from pipeline.readers.split_reader import lines_before
from pipeline.runtime.job import Job
from pipeline.runtime.state import ReadingNotes, RejectedRecords
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.work_files import ChecksummedFile
from pipeline.runtime.work_folder import REJECTED_FOLDER


class _Entry(NamedTuple):
    """One bad record, as a work file lists it."""

    file: str
    counted_in: str  # "line", "row" or "item"
    number: int
    reason: str
    message: str  # which may quote the record, and so stays out of the dataset
    fix: str


class RejectedWriter(ExitStack):
    """Lists one input split's bad records in a work file, which is made only if there is one."""

    def __init__(self, output: TaskOutput) -> None:
        super().__init__()
        self._output = output
        self._file: ChecksummedFile | None = None
        self.written: list[RejectedRecords] = []

    def add(self, records: InputRecords, number: int, bad: BadRecord) -> None:
        if self._file is None:
            path = f"{REJECTED_FOLDER}/{posixpath.basename(self._output.prefix)}.jsonl"
            self._file = self.enter_context(self._output.create(path))
            self.written.append(RejectedRecords(path))
        entry = _Entry(records.name, records.counted_in, number, bad.reason, str(bad), bad.fix)
        self._file.write(json.dumps(entry).encode() + b"\n")


def rejected_records(job: Job, notes: ReadingNotes) -> Iterator[dict[str, Any]]:
    """The entries of NAME.rejected.jsonl."""
    for entry in _entries(job, notes):
        yield {"file": entry.file, entry.counted_in: entry.number, "reason": entry.reason}


def _entries(job: Job, notes: ReadingNotes) -> Iterator[_Entry]:
    for rejected in notes.rejected:
        with storage.open_read(job.work.path(rejected.path)) as file:
            for line in file:
                entry = _Entry(*json.loads(line))
                yield entry._replace(number=entry.number + rejected.lines_before)


def check_limit(
    config: Config, bad_records: int, split: InputSplit, records: InputRecords, number: int, bad: BadRecord
) -> None:
    """Raises the error for a bad record, if it is one too many in its input split."""
    if _is_over_limit(config, bad_records):
        number += lines_before(split) if records.counted_in == "line" else 0
        raise _error(_Entry(records.name, records.counted_in, number, bad.reason, str(bad), bad.fix), config)


def check_total(job: Job, notes: ReadingNotes, bad_records: int) -> None:
    """Raises the error for the first bad record, if all the input splits together have too many."""
    if _is_over_limit(job.config, bad_records):
        raise _error(next(_entries(job, notes)), job.config)


def _is_over_limit(config: Config, bad_records: int) -> bool:
    limit = config.max_bad_records if config.on_bad_record == "skip" else 0
    return limit is not None and bad_records > limit


def _error(entry: _Entry, config: Config) -> DataError:
    what = f"{place(entry.file, entry.counted_in, entry.number)}: {entry.message}"
    if config.on_bad_record == "fail":
        return DataError(what, f"{entry.fix}, or pass --on_bad_record skip to list such records and go on.")
    return DataError(
        what, f"There are more bad records than --max_bad_records {config.max_bad_records}. {entry.fix}, or raise it."
    )
