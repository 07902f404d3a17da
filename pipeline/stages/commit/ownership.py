"""Which files in an output folder are ours to replace, and which stand in the way."""

import fnmatch
import os
import posixpath
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from pipeline import storage
from pipeline.dataset_paths import REPORT_HEAD_BYTES, is_report, report_name
from pipeline.errors import SettingsError, plural, printable
from pipeline.runtime.work_files import look_up


def existing_files(output: str, patterns: Iterable[str]) -> set[str]:
    """The files in `output` that match patterns such as `validation/NAME_*`, as relative paths."""
    found = set()
    for pattern in patterns:
        folder, name_pattern = posixpath.split(pattern)
        prefix = name_pattern.partition("*")[0]
        for file in storage.list_files(storage.join(output, folder).rstrip("/") or "/", prefix):
            if fnmatch.fnmatchcase(name := posixpath.basename(file.path), name_pattern):
                found.add(posixpath.join(folder, name))
    return found


def occupied_paths(output: str, targets: Collection[str]) -> set[str]:
    """Those of the paths that we would write at which something is already, and anything where a folder must be."""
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


def as_they_are(output: str, files: Collection[str]) -> list[storage.FileInfo]:
    """The size and the version of each of these files that exists, under its relative path."""
    paths = sorted(files)
    found = look_up([storage.join(output, path) for path in paths])
    return [storage.FileInfo(path, one.size, one.version) for path, one in zip(paths, found, strict=True) if one]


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
        "Choose another --name or --output_dir, or move them away. --overwrite replaces only what a manifest lists.",
    )
