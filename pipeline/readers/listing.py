"""Lists the files that a folder or a glob names, here, on an object store or on the Hugging Face Hub."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence

from pipeline import storage
from pipeline.compressed_list import CompressedList
from pipeline.config import Input
from pipeline.errors import DataError, SettingsError, printable
from pipeline.readers import selection
from pipeline.readers.selection import PassedOver
from pipeline.settings.paths import missing_input
from pipeline.storage import hub

Found = tuple[str, storage.FileInfo]  # with its path relative to the input


class Listing(CompressedList[Found]):
    """The files of a huge input."""

    item_type = Found


def _literal_start(pattern: str) -> tuple[str, str]:
    """What comes before a glob's first wildcard: a folder with its slash, and the start of a name in it."""
    folder, slash, prefix = re.split(r"[*?\[]", pattern)[0].rpartition("/")
    return folder + slash, prefix


def stat_file(path: str) -> storage.FileInfo | None:
    """The file that a path names outright, or None for a folder or a glob."""
    if storage.is_hub(path):
        return hub.stat(path)
    return storage.stat(path) if storage.is_remote(path) or not os.path.isdir(path) else None


def _remote_files(folder: str, prefix: str = "") -> Iterable[storage.FileInfo]:
    if storage.is_hub(folder):
        return hub.list_files(folder, prefix)
    return storage.walk_objects(folder, prefix)


def list_remote(path: str) -> tuple[str, Sequence[Found]]:
    """The folder that relative paths start from, and the objects that a folder or a glob names."""
    root = path.rstrip("/") + "/"
    found = Listing.if_long((info.path[len(root) :], info) for info in _remote_files(root))
    if not found and glob.has_magic(path):
        root, prefix = _literal_start(path)
        pattern = _glob_expression(path[len(root) :])
        candidates = ((info.path[len(root) :], info) for info in _remote_files(root, prefix))
        found = Listing.if_long(one for one in candidates if pattern.fullmatch(one[0]))
    if not found:
        raise SettingsError(*missing_input(path))
    return root, found


def _glob_expression(pattern: str) -> re.Pattern[str]:
    """A glob as a regular expression. Only ** crosses folders, and a folder that matches brings all its files."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.split(r"(\*\*/?|[*?]|\[!?[\w-]+\])", pattern.rstrip("/"))
    expression = "".join(
        wildcards.get(piece, piece.replace("[!", "[^")) if index % 2 else re.escape(piece)
        for index, piece in enumerate(pieces)
    )
    return re.compile(expression + "(?:/.*)?", re.DOTALL)


def list_local(settings: Input, passed_over: PassedOver) -> tuple[str, Sequence[Found]]:
    """The folder that relative paths start from, and the local files that a folder or a glob names."""
    path = settings.path
    is_folder = os.path.isdir(path)
    root = path.rstrip("/") + "/" if is_folder else _literal_start(path)[0]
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
                    "If it is a link, fix it; or leave it out with --exclude.",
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

    found = Listing.if_long(one for start in starts for one in visit(start.rstrip("/"), os.path.realpath(root + start)))
    if "**" in pattern:
        expression = _glob_expression(pattern)
        found = Listing.if_long(one for one in found if expression.fullmatch(one[0]))
        if not found:
            raise SettingsError(*missing_input(path))
    return root, found
