"""The transaction that replaces one dataset by another.

All of the new dataset is staged on the output's disk first, and listed in a journal. Only then is anything changed:

    delete the old manifest ─▶ delete the outdated files ─▶ move the new files in ─▶ move the new manifest in

From the journal on, anyone can finish the commit. Each action may be done twice, and by two attempts at once.
"""

import fnmatch
import itertools
import os
import posixpath
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pipeline import storage
from pipeline.common.errors import RUN_AGAIN, PipelineError, SettingsError, plural, printable
from pipeline.common.hashing import content_digest
from pipeline.common.threads import in_parallel
from pipeline.datasets.manifest import Dataset
from pipeline.datasets.paths import REPORT_HEAD_BYTES, is_inside_folder, is_report, manifest_path, report_name
from pipeline.runtime.checkpoints import read_checked, with_checksum
from pipeline.runtime.work_files import WorkFile, holds, look_up
from pipeline.runtime.work_folder import Staging, WorkFolder
from pipeline.storage import lock


@dataclass(frozen=True)
class Journal:
    """A commit that is ready. Its paths are relative to the output folder."""

    run_key: str
    files: list[WorkFile]  # the new dataset's, at their final paths; the manifest is last
    old_manifest: str | None  # the checksum of the one that it replaces
    old_files: list[storage.FileInfo]  # all that it may replace or delete, as long as they stay as they were
    keeps_tokens: bool

    @property
    def paths(self) -> list[str]:
        return [*self.old_paths, *(file.path for file in self.files)]

    @property
    def old_paths(self) -> set[str]:
        return {file.path for file in self.old_files}


class Transaction:
    """The commit of one dataset into its output folder."""

    def __init__(self, work: WorkFolder, name: str) -> None:
        self._work = work
        self._name = name
        self._output = work.output
        self._staging = Staging(work.output, name)
        self._manifest = manifest_path(work.output, name)

    def read_journal(self) -> Journal | None:
        journal: Journal | None = read_checked(self._staging.journal, self._name, Journal)
        if journal is None:
            return None
        is_valid = journal.files and all(map(is_inside_folder, [journal.run_key, *journal.paths]))
        return journal if is_valid else None

    def own_files(self, existing: Dataset | None) -> set[str]:
        """The files that we wrote: those that the manifest lists, or the journal of a commit that removed it."""
        if existing:
            return {*existing.manifest.all_files(), posixpath.basename(self._manifest)}
        journal = self.read_journal()
        if journal is None:
            return set()
        # The old files are looked up first: one that is replaced meanwhile is then found to be new.
        old_paths = self._without_changed_files(journal).old_paths
        placed = self._look_up_placed(journal.files)
        is_ours = in_parallel(lambda pair: not pair[0] or holds(*pair), zip(placed, journal.files, strict=True))
        return old_paths | {file.path for file in itertools.compress(journal.files, is_ours)}

    def _without_changed_files(self, journal: Journal) -> Journal:
        """The journal, without the old files that someone has replaced since it was written."""
        found = self._look_up_placed(journal.old_files)
        unchanged = [
            file for file, now in zip(journal.old_files, found, strict=True) if now is None or now.has_content_of(file)
        ]
        return replace(journal, old_files=unchanged)

    def is_left_to_clear(self) -> bool:
        """Whether a commit has put its dataset in place, and stopped before it deleted its work files."""
        journal = self.read_journal()
        return journal is not None and journal.files[-1].checksum == self.read_manifest()[1]

    def read_manifest(self) -> tuple[storage.FileInfo | None, str | None]:
        """The manifest that is in place now, and its checksum."""
        found = storage.stat(self._manifest)
        with suppress(FileNotFoundError):
            if found:
                return found, content_digest(storage.read_bytes(self._manifest)).hex()
        return None, None

    def commit(self, journal: Journal) -> None:
        """Commits files that have just been staged or checked."""
        self._write_journal(journal)
        self._apply(journal)

    def begin(self, journal: Journal) -> None:
        """Does all that comes before the moves. Tasks then call `move_in`, and `complete` ends the commit."""
        self._write_journal(journal)
        self._clear_the_way(journal)

    def complete(self, run_key: str) -> None:
        journal = self.read_journal()
        if not journal or journal.run_key != run_key or not self._may_replace(journal, self.read_manifest()[1]):
            raise PipelineError(f"another run has taken over the commit of {self._manifest}", RUN_AGAIN)
        files = journal.files[:-1]
        for file, found in zip(files, self._look_up_placed(files), strict=True):
            if not found or found.size != file.size:
                raise PipelineError(f"the new {storage.join(self._output, file.path)} is not in place", RUN_AGAIN)
        self._conclude(journal)

    def _write_journal(self, journal: Journal) -> None:
        if not all(self._look_up_staged(journal)):
            raise PipelineError(f"another run has moved or removed the files in {self._staging.folder}", RUN_AGAIN)
        storage.sync_folder(self._staging.job_folder(journal.run_key))
        lock.check_still_held()
        with self._staging.full_disk_explained():
            storage.write_bytes(self._staging.journal, with_checksum(self._name, journal), durable=True)
        storage.sync_folder(self._staging.folder)
        storage.sync_folder(self._output)

    def finish_interrupted(self) -> bool:
        """Finishes the commit that another attempt began. False if there is none, or if it can no longer be done."""
        journal = self.read_journal()
        if journal is None or not self._may_replace(journal, self.read_manifest()[1]):
            return False
        outdated = journal.old_paths - {file.path for file in journal.files}
        journal = self._without_changed_files(journal)
        # The staged files are looked up first: one that is moved meanwhile is then found in place.
        staged = self._look_up_staged(journal)
        is_staged = in_parallel(lambda pair: holds(*pair), zip(staged, journal.files, strict=True))
        placed = self._look_up_placed(journal.files)
        is_placed = in_parallel(lambda pair: holds(*pair), zip(placed, journal.files, strict=True))
        if not all(in_staging or in_place for in_staging, in_place in zip(is_staged, is_placed, strict=True)):
            return False
        taken = {
            file.path
            for file, found, is_new in zip(journal.files, placed, is_placed, strict=True)
            if found and not is_new
        }
        foreign = (taken | outdated) - journal.old_paths
        if foreign:
            raise in_the_way(self._output, foreign)
        for found, is_intact in zip(staged, is_staged, strict=True):
            if found and not is_intact:  # it must not replace the good one that is in place
                storage.delete(found.path)
        self._apply(journal)
        return True

    def _look_up_staged(self, journal: Journal) -> list[storage.FileInfo | None]:
        return look_up([self._staging.path(journal.run_key, file.path) for file in journal.files])

    def _look_up_placed(self, files: Iterable[WorkFile | storage.FileInfo]) -> list[storage.FileInfo | None]:
        return look_up([storage.join(self._output, file.path) for file in files])

    @staticmethod
    def _may_replace(journal: Journal, manifest_checksum: str | None) -> bool:
        """Whether the manifest in place, if any, is the journal's old or new one, and not a later dataset's."""
        return manifest_checksum in (None, journal.old_manifest, journal.files[-1].checksum)

    def _apply(self, journal: Journal) -> None:
        self._clear_the_way(journal)
        self.move_in(journal.run_key, journal.files[:-1])
        self._conclude(journal)

    def _clear_the_way(self, journal: Journal) -> None:
        """Deletes the old manifest, and then the files that the new dataset does not have."""
        lock.check_still_held()
        manifest = journal.files[-1]
        found, checksum = self.read_manifest()
        if not self._may_replace(journal, checksum):
            raise PipelineError(f"another run has just replaced {self._manifest}", "Run the command again.")
        if found and checksum != manifest.checksum:
            storage.delete_if_unchanged(found)  # by now, another attempt may have put the new one there
        storage.sync_folder(self._output)

        self._delete_inside(journal.old_paths - {file.path for file in journal.files})

    def move_in(self, run_key: str, files: list[WorkFile]) -> None:
        in_parallel(lambda file: self._move_one_in(run_key, file), files)

    def _conclude(self, journal: Journal) -> None:
        """Moves the manifest in, after all the other files, and deletes the work files."""
        lock.check_still_held()
        *files, manifest = journal.files
        for folder in {folder for file in files for folder in _folders_above(file.path)}:
            storage.sync_folder(storage.join(self._output, folder))
        self._move_one_in(journal.run_key, manifest)
        storage.sync_folder(self._output)

        self._work.clear(journal.keeps_tokens)
        # The journal goes last, so that a rerun finishes the clearing too.
        storage.delete_folder(self._staging.folder)

    def _move_one_in(self, run_key: str, file: WorkFile) -> None:
        target = storage.join(self._output, file.path)
        try:
            storage.move(self._staging.path(run_key, file.path), target)
        except FileNotFoundError:
            if not holds(storage.stat(target), file):  # else another attempt has moved it
                raise PipelineError(f"the new {target} was lost before it was in place", RUN_AGAIN) from None

    def _delete_inside(self, files: set[str]) -> None:
        """Deletes files of the output folder, and the subfolders that this empties. It follows no link out of it."""
        if storage.is_remote(self._output):
            in_parallel(storage.delete, [storage.join(self._output, file) for file in files])
            return
        for file in sorted(files):
            if not is_behind_link(self._output, file):
                storage.delete(storage.join(self._output, file))
                for folder in filter(None, _folders_above(file)):
                    storage.delete_if_empty(storage.join(self._output, folder))


def existing_files(output: str, patterns: Iterable[str]) -> set[str]:
    """The files in `output` that match patterns such as `validation/NAME_*`, as relative paths."""
    found = set()
    for pattern in patterns:
        folder, name_pattern = posixpath.split(pattern)
        prefix = name_pattern.partition("*")[0]
        for file in storage.list_files(storage.join(output, folder).rstrip("/") or "/", prefix):
            name = posixpath.basename(file.path)
            if fnmatch.fnmatchcase(name, name_pattern):
                found.add(posixpath.join(folder, name))
    return found


def occupied_paths(output: str, targets: Collection[str]) -> set[str]:
    """The `targets` that exist already, and any of their folders that exists as something other than a folder."""
    paths = [storage.join(output, target) for target in targets]
    if storage.is_remote(output):
        return {target for target, found in zip(targets, look_up(paths), strict=True) if found}
    folders = {str(folder) for target in targets for folder in PurePosixPath(target).parents[:-1]}
    blocked = {folder for folder in folders if not os.path.isdir(storage.join(output, folder))}
    return {path for path in (*targets, *blocked) if os.path.lexists(storage.join(output, path))}


def is_behind_link(output: str, file: str) -> bool:
    """Whether a symbolic link takes a relative path out of the output folder. We delete nothing there."""
    if storage.is_remote(output):
        return False
    folder = Path(output, file).parent.resolve()
    return not folder.is_relative_to(Path(output).resolve())


def current_versions(output: str, files: Collection[str]) -> list[storage.FileInfo]:
    """The size and the version of each of these files that exists, under its relative path."""
    paths = sorted(files)
    found = look_up([storage.join(output, path) for path in paths])
    return [storage.FileInfo(path, info.size, info.version) for path, info in zip(paths, found, strict=True) if info]


def own_report(output: str, name: str) -> list[str]:
    """The report beside a dataset, if it is one that we wrote."""
    path = storage.join(output, report_name(name))
    try:
        is_ours = storage.is_file(path) and is_report(storage.read_range(path, 0, REPORT_HEAD_BYTES))
    except FileNotFoundError:
        return []
    return [report_name(name)] if is_ours else []


def in_the_way(output: str, files: Collection[str]) -> SettingsError:
    """The error for files that no manifest of ours lists, and that the dataset would replace or be mixed with."""
    return SettingsError(
        f"{printable(output)} holds {plural(len(files), 'file')} that this dataset would replace or be mixed with, "
        f"such as {printable(min(files))}",
        "Choose another --output_dir, or move them away. --overwrite replaces only what a manifest lists.",
    )


def _folders_above(relative: str) -> list[str]:
    """The folders that hold a relative path, from the innermost to the empty one."""
    parts = relative.split("/")[:-1]
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]
