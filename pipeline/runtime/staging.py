"""The hidden folder, inside the output folder, in which a new dataset waits until all of it is there."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pipeline import storage
from pipeline.errors import RUN_AGAIN, PipelineError, printable
from pipeline.hashing import fingerprint


@dataclass(frozen=True)
class Staging:
    """The staging folder of one dataset."""

    output: str
    name: str

    @property
    def folder(self) -> str:
        return storage.join(self.output, f".{self.name}.staging")

    @property
    def journal(self) -> str:
        return storage.join(self.folder, "journal.json")

    def job_folder(self, run_key: str) -> str:
        return storage.join(self.folder, run_key)

    def path(self, run_key: str, target: str) -> str:
        """Where a job stages the dataset's file `target`, under a name that no trainer's glob finds."""
        return storage.join(self.job_folder(run_key), f"{fingerprint(target)}.part")

    def clear_other_jobs(self, run_key: str) -> None:
        """Deletes the shards that abandoned jobs staged on a local disk, where this job may need their room."""
        if storage.is_remote(self.output) or not os.path.isdir(self.folder) or storage.stat(self.journal):
            return
        for name in set(os.listdir(self.folder)) - {run_key}:
            storage.delete_folder(self.job_folder(name))

    @contextmanager
    def full_disk_explained(self) -> Iterator[None]:
        """Says that it is the output's disk that is full, since another --work_dir would not help."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or storage.is_remote(self.output):
                raise
            raise PipelineError(
                f"{printable(self.output)}: {error.strerror}",
                "Free some space there, or choose an --output_dir on a larger disk. An old dataset stays until all of "
                f"the new one is beside it. {RUN_AGAIN}",
            ) from error
