"""Finds an input's files, in the order that the dataset promises."""

import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from pipeline import storage
from pipeline.common.compressed_list import CompressedList
from pipeline.common.errors import DataError, DatasetWarning, SettingsError, printable, size_text
from pipeline.common.hashing import content_digest
from pipeline.config import Input
from pipeline.config.input_formats import ARCHIVES
from pipeline.config.paths import missing_input
from pipeline.datasets.paths import SUFFIX
from pipeline.readers import selection
from pipeline.readers.selection import UnreadFiles
from pipeline.readers.tokenized_files import tokenized_among
from pipeline.storage import hub

Found = tuple[str, storage.FileInfo]  # with its path relative to the input

_DIGITS = re.compile(r"([0-9]+)")
_SPLIT_NAME = re.compile(r"(?<![a-z])((?P<train>train(ing)?)|val|valid|validation|dev|test[ab]?|eval)(?![a-z])")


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


def list_local(settings: Input, unread_files: UnreadFiles) -> tuple[str, Sequence[Found]]:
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
                    names_input_flags=True,
                ) from error
            return unread_files.note("broken link", root + relative)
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


class PathSet:
    """Holds a 128-bit hash of each path. Ten million take 200 MB, where a `set` of the same hashes takes over 1 GB."""

    def __init__(self) -> None:
        self._hashes: defaultdict[bytes, bytearray] = defaultdict(bytearray)  # end to end, by their first two bytes

    def add(self, path: str) -> None:
        digest = _hash(path)
        self._hashes[digest[:2]] += digest

    def __contains__(self, path: str) -> bool:
        digest = _hash(path)
        return digest in self._hashes.get(digest[:2], b"")


def _hash(path: str) -> bytes:
    return content_digest(path.encode("utf-8", "surrogatepass"))


@dataclass(frozen=True, slots=True)
class CorpusFile:
    """An input file, as it was when it was listed."""

    path: str  # absolute, and with no symbolic link, so that it also identifies the file
    size: int
    version: str
    name: str  # as the user would write it
    selected: bool = True  # see OpenFile

    def open(self) -> IO[bytes]:
        """A seekable stream that raises a DataError in place of any byte of another version of the file."""
        if self.version.startswith("content "):  # our own copy of a pipe or a download
            return storage.open_read(self.path)
        return storage.open_pinned(storage.FileInfo(self.path, self.size, self.version), self.name)


class CorpusFiles(CompressedList[CorpusFile]):
    """The files of a huge input."""

    item_type = CorpusFile


@dataclass
class Discovery:
    """What was found for one input."""

    files: Sequence[CorpusFile] = ()
    unread_files: UnreadFiles = field(default_factory=UnreadFiles)
    warnings: list[DatasetWarning] = field(default_factory=list)
    mixed_splits: tuple[str, str] | None = None  # a file that is named as training data, and one named as held out


def natural_key(relative: str) -> tuple[list[str | int], str]:
    """A sort key that puts part-2 before part-10."""
    parts: list[str | int] = _DIGITS.split(relative)
    parts[1::2] = map(int, parts[1::2])
    return parts, relative


def discover(settings: Input, claimed: PathSet, own_files: set[str]) -> Discovery:
    """Lists and sorts one input's files. `claimed` holds the paths of other inputs' files, and gets this one's."""
    result = Discovery()
    path = settings.path
    if storage.is_url(path) and not (storage.is_remote(path) or storage.is_hub(path)):
        fix = "Use gs://, s3://, hf://datasets/ or https://."
        raise SettingsError(f"input {storage.without_secrets(path)}: that kind of address is not supported", fix)
    if info := stat_file(path):
        root = path[: path.rfind("/") + 1]
        wanted = _named_file(settings, info, result.unread_files)
        if not wanted:
            message = f"input {printable(path)} is not read, because of --include or --exclude."
            result.warnings.append(DatasetWarning(message))
    else:
        root, found = list_remote(path) if storage.is_url(path) else list_local(settings, result.unread_files)
        found = Listing.sorted(found, key=lambda one: natural_key(one[0]))
        wanted = Listing.if_long(_select(settings, root, found, own_files, result))
        del found
        _check_usable(settings, wanted, result.unread_files)
        result.mixed_splits = _mixed_splits(relative for relative, info in wanted if info.path not in claimed)
    result.files = CorpusFiles.if_long(_claim(settings, root, wanted, claimed, result.unread_files))
    if wanted and not result.files:
        message = f"input {printable(path)} adds nothing: other inputs name its files, and their settings apply."
        result.warnings.append(DatasetWarning(message))
    return result


def check_one_split(settings: Input, found: Discovery) -> None:
    """Refuses a folder or a glob that has both training and held-out files. If --include chose them, it only warns."""
    if not found.mixed_splits:
        return
    train, held_out = found.mixed_splits
    what = f"input {settings.path} mixes train and validation files ({train}, {held_out}) in one split"
    fix = "Leave the held-out files out with --exclude, or give them as --validation_input."
    if not settings.include:
        pattern = f"*{os.path.splitext(train)[1]}"
        raise SettingsError(what, f"{fix} To use all of them, name them, as in --include '{pattern}'.")
    found.warnings.append(DatasetWarning(f"{what}. {fix}"))


def _claim(
    settings: Input, root: str, wanted: Sequence[Found], claimed: PathSet, unread_files: UnreadFiles
) -> Iterator[CorpusFile]:
    """The files that no other input has."""
    for relative, info in wanted:
        if info.path in claimed:
            unread_files.note("named twice", root + relative)
            continue
        claimed.add(info.path)
        selected = not settings.include or selection.matches(relative, settings.include)
        yield CorpusFile(info.path, info.size, info.version, printable(root + relative), selected)


def _named_file(settings: Input, info: storage.FileInfo, unread_files: UnreadFiles) -> Sequence[Found]:
    """The one file that an input names outright, unless --include or --exclude leaves it out."""
    name = info.path.rpartition("/")[2]
    if selection.matches(name, settings.exclude):
        unread_files.note("matching --exclude", info.path)
    elif not (selection.matches(name, settings.include or ["*"]) or selection.kind_of(name) in ARCHIVES):
        unread_files.note(selection.NOT_INCLUDED, info.path)
    else:
        return [(name, info if storage.is_url(info.path) else info._replace(path=os.path.realpath(info.path)))]
    return []


def _select(
    settings: Input, root: str, found: Sequence[Found], own_files: set[str], result: Discovery
) -> Iterator[Found]:
    """The files to read. The others are noted in `result`, with the reason."""
    manifests = own_files | {info.path for _, info in found if info.path.endswith(SUFFIX)}
    own_files = own_files | selection.own_shards((info.path for _, info in found), manifests)
    reasons = [
        "our own output" if info.path in own_files else selection.why_unread(relative, settings)
        for relative, info in found
    ]
    reasons = _with_tfrecord_reasons(settings, found, reasons)
    # With no data beside it, a README is the data.
    has_data = not {None, selection.UNKNOWN_KIND, selection.TOKENIZED}.isdisjoint(reasons)
    read = None if has_data else selection.ABOUT_THE_DATA
    for (relative, info), reason in zip(found, reasons, strict=True):
        if reason is None or (reason == read and selection.kind_of(relative) == "text"):
            yield relative, info
        else:
            result.unread_files.note(reason, root + relative, info.size)


def _with_tfrecord_reasons(settings: Input, found: Sequence[Found], reasons: list[str | None]) -> list[str | None]:
    """The reasons to pass files over, with those for TFRecords that hold no text, and for TFDS's other files."""
    tfrecords = [
        info
        for (relative, info), reason in zip(found, reasons, strict=True)
        if reason is None and selection.holds_examples(relative)
    ]
    if not tfrecords:
        return reasons
    tokenized = tokenized_among(tfrecords)
    sidecars = selection.tfds_sidecars([relative for relative, _ in found])
    completed = []
    for (relative, info), reason in zip(found, reasons, strict=True):
        if info.path in tokenized:
            reason = selection.TOKENIZED
        elif relative in sidecars and reason in (None, selection.UNKNOWN_KIND) and not settings.include:
            reason = selection.ABOUT_THE_DATA
        completed.append(reason)
    return completed


def _check_usable(settings: Input, wanted: Sequence[Found], unread_files: UnreadFiles) -> None:
    if not wanted and not unread_files.counts:
        raise SettingsError(f"input {settings.path} is empty", "Give a folder that holds your corpus.")
    check_mostly_read(f"input {settings.path}", len(wanted), sum(info.size for _, info in wanted), unread_files)


def check_mostly_read(what: str, files: int, size: int, unread_files: UnreadFiles) -> None:
    """Refuses a folder or an archive if what looks like data in it would mostly go unread."""
    example = unread_files.suspect
    name = example.rpartition("/")[2]
    pattern = name if selection.kind_of(name) else f"*{os.path.splitext(name)[1]}"
    fix = f"Name the files to read, as in --include '{pattern}'. Unknown kinds are text, unless --input_format is set."
    names_input_flags = True
    known = selection.by_name(example)
    if known:
        fix = f"{name} is {known.description}, not plain text. {known.fix}"
        names_input_flags = known is selection.WEB_ARCHIVE
    if not example and selection.TOKENIZED in unread_files.counts:
        fix = selection.GIVE_THE_TEXT
        names_input_flags = False
    if not files and unread_files.counts:
        listing = "; ".join(
            f"{count:,} {reason} ({', '.join(unread_files.names[reason][:3])})"
            for reason, count in unread_files.counts.items()
        )
        raise SettingsError(
            f"{what} has no usable file. Passed over: {listing}", fix, names_input_flags=names_input_flags
        )
    if unread_files.suspect_bytes > size:
        raise SettingsError(
            f"most of {what} would be passed over: {size_text(unread_files.suspect_bytes)} in files such as {example}, "
            f"against {size_text(size)} to read",
            fix + " Or leave them out with --exclude.",
            names_input_flags=True,
        )


def _mixed_splits(relatives: Iterable[str]) -> tuple[str, str] | None:
    """A training file and a held-out one, if two paths are the same up to the name of their splits."""
    train: dict[str, str] = {}
    held_out: dict[str, str] = {}
    for relative in relatives:
        for found in _SPLIT_NAME.finditer(relative.lower()):
            start = found.string[: found.start()]
            (train if found["train"] else held_out).setdefault(start, relative)
            if start in train and start in held_out:
                return printable(train[start]), printable(held_out[start])
    return None
