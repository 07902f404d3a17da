"""The records that the tokenize stage skips: their counts, the limit on bad ones, and the list of those."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from pipeline import storage
from pipeline.common.errors import BadRecord, DataError
from pipeline.config import Config
from pipeline.datasets.manifest import DroppedSample
from pipeline.readers.records import place
from pipeline.runtime.accounting import SAMPLES_PER_REASON
from pipeline.runtime.job import Job
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.work_files import ChecksummedFile
from pipeline.runtime.work_folder import REJECTED_FOLDER
from pipeline.stages.outcomes import PlaceLog
from pipeline.stages.tokenize.results import RejectedRecords
from pipeline.steps.batch import Dropped, Place, TextBatch


class _RejectedEntry(NamedTuple):
    """One bad record, as a work file lists it."""

    file: str
    unit: str
    number: int
    reason: str
    message: str  # which may quote the record, and so stays out of the dataset
    fix: str


def count_dropped(batch: TextBatch, config: Config) -> list[Dropped]:
    """Takes out what a batch has dropped, in order, and counts it. One bad record too many is an error."""
    dropped = sorted(batch.dropped, key=lambda entry: entry.record_index)
    batch.dropped = []
    skipped = batch.counters["skipped"]
    for entry in dropped:
        skipped[entry.reason] += 1
        if entry.error and _is_over_limit(config, skipped["bad_record"]):
            raise _too_many(batch.describe_place(entry.record_index), str(entry.error), entry.error.fix, config)
    return dropped


class SkipLog(ExitStack):
    """Counts one task's skipped records, and notes them for the report, provenance and NAME.rejected.jsonl."""

    def __init__(self, config: Config, output: TaskOutput, places: PlaceLog | None) -> None:
        super().__init__()
        self.samples: list[DroppedSample] = []  # the first few for each reason
        self.rejected: list[RejectedRecords] = []  # the work file, if there is a bad record
        self._config = config
        self._output = output
        self._places = places
        self._file: ChecksummedFile | None = None
        self._sampled: dict[str, int] = {}

    def add(self, batch: TextBatch) -> None:
        """Takes what a batch has dropped since it was last added."""
        for index, reason, detail, _, error in count_dropped(batch, self._config):
            self._sampled[reason] = self._sampled.get(reason, 0) + 1
            if self._sampled[reason] <= SAMPLES_PER_REASON:
                self.samples.append(DroppedSample(0, reason, index, detail, *batch.place(index)))
            if self._places:
                self._places.add_skip(index, reason)
            if error:
                self._write_rejected(batch.place(index), error)

    def _write_rejected(self, where: Place, error: BadRecord) -> None:
        if self._file is None:
            path = f"{REJECTED_FOLDER}/{posixpath.basename(self._output.prefix)}.jsonl"
            self._file = self.enter_context(self._output.create(path))
            self.rejected.append(RejectedRecords(path))
        self._file.write(json.dumps(_RejectedEntry(*where, error.reason, str(error), error.fix)).encode() + b"\n")


def rejected_records(job: Job, lists: list[RejectedRecords]) -> Iterator[dict[str, Any]]:
    """The entries of NAME.rejected.jsonl."""
    for entry in _entries(job, lists):
        yield {"file": entry.file, entry.unit: entry.number, "reason": entry.reason}


def check_total(job: Job, lists: list[RejectedRecords], bad_records: int) -> None:
    """Raises the error for the first bad record, if all the input splits together have too many."""
    if _is_over_limit(job.config, bad_records):
        entry = next(_entries(job, lists))
        raise _too_many(place(entry.file, entry.unit, entry.number), entry.message, entry.fix, job.config)


def _entries(job: Job, lists: list[RejectedRecords]) -> Iterator[_RejectedEntry]:
    for rejected in lists:
        with storage.open_read(job.work.path(rejected.path)) as file:
            for line in file:
                entry = _RejectedEntry(*json.loads(line))
                yield entry._replace(number=entry.number + rejected.lines_before)


def _is_over_limit(config: Config, bad_records: int) -> bool:
    limit = config.max_bad_records if config.on_bad_record == "skip" else 0
    return limit is not None and bad_records > limit


def _too_many(where: str, message: str, fix: str, config: Config) -> DataError:
    if config.on_bad_record == "fail":
        advice = f"{fix}, or pass --on_bad_record skip to list such records and go on."
    else:
        advice = f"There are more bad records than --max_bad_records {config.max_bad_records}. {fix}, or raise it."
    return DataError(f"{where}: {message}", advice)
