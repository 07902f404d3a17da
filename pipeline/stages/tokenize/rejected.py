"""The list of bad records that were skipped."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from pipeline import storage
from pipeline.errors import BadRecord
from pipeline.readers.records import InputRecords, place
from pipeline.runtime.checkpoints import Receipt, Rejections
from pipeline.runtime.job import Job
from pipeline.runtime.task_output import CountingFile, Output
from pipeline.stages.tokenize.batching import bad_record_error, is_over_limit

FOLDER = "rejected"  # apart from the unit's spools, which are deleted sooner


class RejectedList(ExitStack):
    """One unit's."""

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output, self._path = output, f"{FOLDER}/{output.key}.jsonl"
        self._file: CountingFile | None = None

    def add(self, records: InputRecords, number: int, bad: BadRecord) -> None:
        if self._file is None:
            file = self._file = CountingFile(self.enter_context(storage.create(self._output.job.path(self._path))))
            self.callback(lambda: self._output.receipt.rejections.append(Rejections(file.described(self._path))))
        self._file.write(json.dumps([records.name, records.counted_in, number, bad.reason, bad.fix]).encode() + b"\n")


def _entries(job: Job, state: Receipt) -> Iterator[tuple[str, str, int, str, str]]:
    for rejections in state.rejections:
        with storage.open_read(job.path(rejections.file.path)) as file:
            for name, counted_in, number, reason, fix in map(json.loads, file):
                yield name, counted_in, number + rejections.lines_before, reason, fix


def rejected_records(job: Job, state: Receipt) -> Iterator[dict[str, Any]]:
    for name, counted_in, number, reason, _ in _entries(job, state):
        yield {"file": name, counted_in: number, "reason": reason}


def check_bad_records(job: Job, state: Receipt) -> None:
    """Each unit knows only its own, and one from an earlier run may have had another limit."""
    config = job.config
    if is_over_limit(config, state.counts.get("skipped", {}).get("bad_record", 0)):
        name, counted_in, number, reason, fix = next(_entries(job, state))
        raise bad_record_error(f"{place(name, counted_in, number)}: {reason}", fix, config)
