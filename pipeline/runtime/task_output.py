"""Where a running task puts its files, its counters and its progress."""

import itertools
import time
from contextlib import AbstractContextManager

from pipeline import events
from pipeline.counters import Counters
from pipeline.runtime.state import ProvenanceNotes
from pipeline.runtime.work_files import ChecksummedFile, WorkFile, create_work_file
from pipeline.runtime.work_folder import WorkFolder

_REPORT_SECONDS = 0.2  # each report wakes the launcher, on a core that a worker wants


class TaskOutput:
    """The files and counters of one task. The paths of its work files start with `prefix`."""

    def __init__(self, work: WorkFolder, stage: str, prefix: str, cost: int) -> None:
        self.prefix = prefix
        self.counters = Counters()
        self.files: list[WorkFile] = []
        self.provenance = ProvenanceNotes()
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
