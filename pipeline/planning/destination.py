"""The output and work folders: whether they can be written, and the claim that keeps other runs off them."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

from pipeline import storage
from pipeline.common.errors import Problems, SettingsError, size_text
from pipeline.config import Config
from pipeline.datasets.paths import lock_path, manifest_path
from pipeline.datasets.trainers import trainer_for
from pipeline.runtime.work_folder import WorkFolder
from pipeline.storage import lock


@dataclass(frozen=True)
class Destination:
    """Where a run writes."""

    config: Config
    output: str
    work_parent: str

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config, storage.absolute(config.output_dir), storage.absolute(config.work_dir or config.output_dir))

    @property
    def work(self) -> WorkFolder:
        """The work folder. It is always one of our own, so that removing it removes nothing of the user's."""
        return WorkFolder(storage.join(self.work_parent, f".{self.config.name}.work"), self.output)

    @property
    def manifest(self) -> str:
        return manifest_path(self.output, self.config.name)

    def _flags_by_folder(self) -> dict[str, str]:
        return {self.work_parent: "--work_dir", self.output: "--output_dir"}

    def check_usable(self, problems: Problems) -> None:
        """Reports folders that cannot be written. One with a finished dataset is not tested: it may be up to date."""
        for folder, flag in self._flags_by_folder().items():
            if storage.is_url(folder) and not storage.is_remote(folder):
                problems.add(
                    f"{flag} {storage.without_secrets(folder)} cannot be written", "Use a folder, gs:// or s3://."
                )
                continue
            with problems.gathering():
                try:
                    if storage.is_remote(folder):
                        storage.list_files(folder, f"{self.config.name}.")
                    elif not os.path.exists(self.manifest):
                        tempfile.TemporaryFile(dir=_nearest_existing(folder)).close()
                except OSError as error:
                    raise _unwritable(flag, folder, error) from error
        trainer_for(self.config).check_destination(self.manifest, problems)

    @contextmanager
    def claimed(self, run_id: str) -> Iterator[None]:
        """Holds the dataset's lock in both folders."""
        flags = {_identity(folder): flag for folder, flag in self._flags_by_folder().items()}
        with ExitStack() as claims:
            for folder, flag in flags.items():
                try:
                    if not storage.is_remote(folder) and not os.path.isdir(folder):
                        os.makedirs(folder, exist_ok=True)
                        claims.callback(storage.delete_if_empty, folder)
                        storage.sync_folder(os.path.dirname(folder))
                    claims.enter_context(lock.held(lock_path(folder, self.config.name), run_id))
                except OSError as error:
                    raise _unwritable(flag, folder, error) from error
            yield

    def clear_dead_locks(self) -> None:
        """Deletes the locks of a run that died after it had finished the dataset."""
        for folder in self._flags_by_folder():
            lock.clear_if_dead(lock_path(folder, self.config.name))

    def space_warnings(self, work_bytes: float, shard_bytes: float, peak_bytes: float) -> Iterator[str]:
        """Warns of each disk that looks too small for what it must hold."""
        needs = {self.work_parent: work_bytes, self.output: shard_bytes}
        if _disk_of(self.work_parent) == _disk_of(self.output):
            needs = {self.output: peak_bytes}
        for folder, needed in needs.items():
            free = needed if storage.is_remote(folder) else shutil.disk_usage(_nearest_existing(folder)).free
            if needed > free:
                yield (
                    f"This run may need about {size_text(needed)} of disk in {folder}, and {size_text(free)} is free. "
                    "Free some space, or point --work_dir and --output_dir at a larger disk."
                )


def _identity(folder: str) -> str:
    return folder if storage.is_remote(folder) else os.path.realpath(folder)


def _disk_of(folder: str) -> int | None:
    return None if storage.is_remote(folder) else os.stat(os.path.realpath(_nearest_existing(folder))).st_dev


def _nearest_existing(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _unwritable(flag: str, folder: str, error: OSError) -> SettingsError:
    return SettingsError(
        f"{flag} {folder} cannot be written: {error.strerror}", "Choose a folder that you may write to."
    )
