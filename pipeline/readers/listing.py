"""Lists the files that a path names, be it a file, a folder or a glob, on a disk, an object store or the Hub."""

import glob
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence

from pipeline import storage
from pipeline.common.compressed_list import CompressedList
from pipeline.common.errors import DataError, SettingsError, printable
from pipeline.config import Input
from pipeline.config.paths import missing_input
from pipeline.readers import selection
from pipeline.readers.selection import UnreadFiles
from pipeline.storage import hub

ListedFile = tuple[str, storage.FileInfo]  # a file's path relative to the input, and the file

_DIGITS = re.compile(r"([0-9]+)")


class Listing(CompressedList[ListedFile]):
    """The files of a huge input."""

    item_type = ListedFile


def stat_file(path: str) -> storage.FileInfo | None:
    """The file that a path names outright, or None for a folder or a glob."""
    if storage.is_hub(path):
        return hub.stat(path)
    return storage.stat(path) if storage.is_remote(path) or not os.path.isdir(path) else None


def list_remote(path: str) -> tuple[str, Sequence[ListedFile]]:
    """The folder that relative paths start from, and the objects that a folder or a glob names."""
    root = path.rstrip("/") + "/"
    found = Listing.if_long((info.path[len(root) :], info) for info in _remote_files(root))
    if not found and glob.has_magic(path):
        root, prefix = _literal_start(path)
        pattern = _glob_expression(path[len(root) :])
        candidates = ((info.path[len(root) :], info) for info in _remote_files(root, prefix))
        found = Listing.if_long((relative, info) for relative, info in candidates if pattern.fullmatch(relative))
    if not found:
        raise SettingsError(*missing_input(path))
    return root, found


def list_local(settings: Input, unread_files: UnreadFiles) -> tuple[str, Sequence[ListedFile]]:
    """The folder that relative paths start from, and the local files that a folder or a glob names.

    Links are followed, and no folder is walked twice. What cannot be a data file is noted in `unread_files`.
    """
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

    def visit(relative: str, real: str) -> Iterator[ListedFile]:
        """The files at or under a path. `real` is the same path, absolute and without links."""
        try:
            status = os.stat(real)
        except OSError as error:
            if not selection.why_unread(relative, settings):
                raise DataError(
                    f"{printable(root + relative)} cannot be read: {error.strerror}",
                    "If it is a link, fix it; or leave it out with --exclude.",
                    names_input_flags=True,
                ) from error
            unread_files.note("broken link", root + relative)
            return
        if stat.S_ISREG(status.st_mode):
            yield relative, storage.local_info(real, status)
        elif not stat.S_ISDIR(status.st_mode):
            unread_files.note("not a regular file", root + relative)
        elif reason := selection.why_unwanted(relative):
            unread_files.note(reason, f"{root}{relative}/")
        elif real not in walked:
            walked.add(real)
            # Real entries before links, so that a link to a sibling does not rename the sibling.
            for entry in sorted(os.scandir(real), key=lambda entry: (entry.is_symlink(), entry.name)):
                target = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                links_to_ancestor = entry.is_symlink() and (real + "/").startswith(target.rstrip("/") + "/")
                if not links_to_ancestor:
                    yield from visit(f"{relative}/{entry.name}" if relative else entry.name, target)

    walks = (visit(start.rstrip("/"), os.path.realpath(root + start)) for start in starts)
    found = Listing.if_long(itertools.chain.from_iterable(walks))
    if "**" in pattern:
        expression = _glob_expression(pattern)
        found = Listing.if_long((relative, info) for relative, info in found if expression.fullmatch(relative))
        if not found:
            raise SettingsError(*missing_input(path))
    return root, found


def natural_key(relative: str) -> tuple[list[str | int], str]:
    """A sort key that puts part-2 before part-10."""
    pieces: list[str | int] = _DIGITS.split(relative)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, relative


def _remote_files(folder: str, prefix: str = "") -> Iterable[storage.FileInfo]:
    if storage.is_hub(folder):
        return hub.list_files(folder, prefix)
    return storage.walk_objects(folder, prefix)


def _literal_start(pattern: str) -> tuple[str, str]:
    """What comes before a glob's first wildcard: a folder with its slash, and the start of a name in it."""
    folder, slash, prefix = re.split(r"[*?\[]", pattern)[0].rpartition("/")
    return folder + slash, prefix


def _glob_expression(pattern: str) -> re.Pattern[str]:
    """A glob as a regular expression. Only ** crosses folders, and a folder that matches brings all its files."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.split(r"(\*\*/?|[*?]|\[!?[\w-]+\])", pattern.rstrip("/"))
    expression = "".join(
        wildcards.get(piece, piece.replace("[!", "[^")) if index % 2 else re.escape(piece)
        for index, piece in enumerate(pieces)
    )
    return re.compile(expression + "(?:/.*)?", re.DOTALL)
