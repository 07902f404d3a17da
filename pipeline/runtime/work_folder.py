"""The hidden folder that holds a run's unfinished work.

    .NAME.work/
      tokenize/  rejected/        the tokenize stage's files, which jobs for different outputs share
      OUTPUT-RUN.json             a job
      OUTPUT/streams/             copies of inputs that can be read only once
      OUTPUT/RUN/                 that job's plan and checkpoints, and a folder for each of its later stages

OUTPUT and RUN are hashes of the output folder's path and of the job.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pipeline import storage
from pipeline.common.errors import RUN_AGAIN, PipelineError, printable
from pipeline.common.hashing import fingerprint

TOKENS_FOLDER = "tokenize"
EDITED_TOKENS_FOLDER = "tokenize_edited"  # with --dedupe_lines, under which the folder above holds text
REJECTED_FOLDER = "rejected"  # apart from the tokens, which are deleted sooner


def is_staged(path: str) -> bool:
    """Whether a task's file is staged in the output folder. Only those have absolute paths or URLs."""
    return path.startswith("/") or storage.is_url(path)


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


@dataclass(frozen=True)
class WorkFolder:
    """A work folder, as the jobs for one output folder use it."""

    root: str
    output: str

    @property
    def own_folder(self) -> str:
        """The folder, inside `root`, that no job for another output touches."""
        return fingerprint(self.output)[:12]

    @property
    def streams(self) -> str:
        return storage.join(self.root, self.own_folder, "streams")

    def path(self, relative: str) -> str:
        """The whole path of a task's file."""
        return relative if is_staged(relative) else storage.join(self.root, relative)

    def job_path(self, run_key: str) -> str:
        return self.path(f"{self.own_folder}-{run_key}.json")

    def is_shared(self) -> bool:
        """Whether an unfinished job for another output may need the tokens here."""
        names = (file.path.rpartition("/")[2] for file in storage.list_files(self.root))
        return any(name.endswith(".json") and not name.startswith(self.own_folder) for name in names)

    def clear_streams(self) -> None:
        storage.delete_folder(self.streams)
        storage.delete_if_empty(self.path(self.own_folder))
        storage.delete_if_empty(self.root)

    def clear(self, keep_tokens: bool) -> None:
        """Deletes the work for this output, and the tokens too unless they are still wanted."""
        for job_file in storage.list_files(self.root, f"{self.own_folder}-"):
            storage.delete(job_file.path)
        storage.delete_folder(self.path(self.own_folder))
        if not keep_tokens and not self.is_shared():
            storage.delete_folder(self.root)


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
        """Turns a full disk into an error that names the output folder, since another --work_dir would not help."""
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
