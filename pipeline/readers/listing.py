"""Lists the files that a folder or a glob names, here or on an object store."""

import glob
import os
import re
import stat
from collections.abc import Iterator

from pipeline import storage
from pipeline.config import Input
from pipeline.errors import DataError, SettingsError, printable
from pipeline.readers import selection
from pipeline.readers.selection import PassedOver
from pipeline.settings.paths import missing_input

Found = tuple[str, storage.FileInfo]  # with its path relative to the input


def _glob_root(pattern: str) -> str:
    return pattern[: re.split(r"[*?\[]", pattern)[0].rfind("/") + 1]


def list_remote(path: str) -> tuple[str, list[Found]]:
    root = path.rstrip("/") + "/"
    found = [(info.path[len(root) :], info) for info in storage.list_files(root, recursive=True)]
    if not found and glob.has_magic(path):
        root = _glob_root(path)
        pattern = _glob_expression(path[len(root) :])
        everything = ((info.path[len(root) :], info) for info in storage.list_files(root, recursive=True))
        found = [(relative, info) for relative, info in everything if pattern.fullmatch(relative)]
    if not found:
        raise SettingsError(*missing_input(path))
    return root, found


def _glob_expression(pattern: str) -> re.Pattern[str]:
    """As a local glob: only ** crosses folders, and a folder that matches brings all its files."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.split(r"(\*\*/?|[*?]|\[!?[\w-]+\])", pattern.rstrip("/"))
    expression = "".join(
        wildcards.get(piece, piece.replace("[!", "[^")) if index % 2 else re.escape(piece)
        for index, piece in enumerate(pieces)
    )
    return re.compile(expression + "(?:/.*)?", re.DOTALL)


def list_local(settings: Input, passed_over: PassedOver) -> tuple[str, list[Found]]:
    path = settings.path
    is_folder = os.path.isdir(path)
    root = path.rstrip("/") + "/" if is_folder else _glob_root(path)
    pattern = "" if is_folder else path[len(root) :]
    # The library's own ** would follow a loop of links for ever.
    walks_all = is_folder or ("**" in pattern and os.path.isdir(root or "."))
    starts = [""] if walks_all else sorted(glob.glob(pattern, root_dir=root or "."))
    if not starts:
        raise SettingsError(*missing_input(path))
    walked: set[str] = set()

    def visit(relative: str, real: str) -> Iterator[Found]:
        try:
            status = os.stat(real)
        except OSError as error:
            if not selection.why_unread(relative, settings):
                raise DataError(
                    f"{printable(root + relative)} cannot be read: {error.strerror}",
                    "If it is a link, mend it; or leave it out with --exclude.",
                ) from error
            return passed_over.note("broken link", root + relative)
        if stat.S_ISREG(status.st_mode):
            yield relative, storage.local_info(real, status)
        elif not stat.S_ISDIR(status.st_mode):
            passed_over.note("not a regular file", root + relative)
        elif reason := selection.why_unwanted(relative):
            passed_over.note(reason, f"{root}{relative}/")
        elif real not in walked:
            walked.add(real)
            # Real entries before links, so that a link to a sibling does not rename the sibling.
            for entry in sorted(os.scandir(real), key=lambda entry: (entry.is_symlink(), entry.name)):
                target = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                if not (entry.is_symlink() and (real + "/").startswith(target.rstrip("/") + "/")):
                    yield from visit(f"{relative}/{entry.name}" if relative else entry.name, target)
        return None

    found = {one[0]: one for start in starts for one in visit(start.rstrip("/"), os.path.realpath(root + start))}
    if "**" in pattern:
        expression = _glob_expression(pattern)
        if not (found := {relative: one for relative, one in found.items() if expression.fullmatch(relative)}):
            raise SettingsError(*missing_input(path))
    return root, list(found.values())
