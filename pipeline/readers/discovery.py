"""Finds an input's files, in the order that the dataset promises."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from pipeline import dataset_paths, storage
from pipeline.compressed_list import CompressedList
from pipeline.config import Input
from pipeline.errors import SettingsError, printable, size_text
from pipeline.readers import selection, unsupported
from pipeline.readers.listing import Found, Listing, list_local, list_remote, stat_file
from pipeline.readers.path_set import PathSet
from pipeline.readers.selection import PassedOver
from pipeline.readers.tokenized_files import tokenized_among
from pipeline.settings.input_formats import ARCHIVES

_DIGITS = re.compile(r"([0-9]+)")
_SPLIT_NAME = re.compile(r"(?<![a-z])((?P<train>train(ing)?)|val|valid|validation|dev|test[ab]?|eval)(?![a-z])")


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
    passed_over: PassedOver = field(default_factory=PassedOver)
    warning: str | None = None
    mixed_splits: tuple[str, str] | None = None  # a file that is named as training data, and one named as held out


def natural_key(relative: str) -> tuple[list[str | int], str]:
    """A sort key that puts part-2 before part-10."""
    parts: list[str | int] = _DIGITS.split(relative)
    parts[1::2] = map(int, parts[1::2])
    return parts, relative


def discover(settings: Input, taken: PathSet, own_files: set[str]) -> Discovery:
    """Lists and sorts one input's files. `taken` holds the paths of other inputs' files, and gets this one's."""
    result = Discovery()
    path = settings.path
    if storage.is_url(path) and not (storage.is_remote(path) or storage.is_hub(path)):
        fix = "Use gs://, s3://, hf://datasets/ or https://."
        raise SettingsError(f"input {storage.without_secrets(path)}: that kind of address is not supported", fix)
    if info := stat_file(path):
        root = path[: path.rfind("/") + 1]
        wanted = _named_file(settings, info, result.passed_over)
        result.warning = None if wanted else f"input {printable(path)} is not read, because of --include or --exclude."
    else:
        root, found = list_remote(path) if storage.is_url(path) else list_local(settings, result.passed_over)
        found = Listing.sorted(found, key=lambda one: natural_key(one[0]))
        wanted = Listing.if_long(_select(settings, root, found, own_files, result))
        del found
        _check_usable(settings, wanted, result.passed_over)
        result.mixed_splits = _mixed_splits(relative for relative, info in wanted if info.path not in taken)
    result.files = CorpusFiles.if_long(_take(settings, root, wanted, taken, result.passed_over))
    if wanted and not result.files:
        result.warning = f"input {printable(path)} adds nothing: other inputs name its files, and their settings apply."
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
    found.warning = f"{what}. {fix}"


def _take(
    settings: Input, root: str, wanted: Sequence[Found], taken: PathSet, passed_over: PassedOver
) -> Iterator[CorpusFile]:
    """The files that no other input has."""
    for relative, info in wanted:
        if info.path in taken:
            passed_over.note("named twice", root + relative)
            continue
        taken.add(info.path)
        selected = not settings.include or selection.matches(relative, settings.include)
        yield CorpusFile(info.path, info.size, info.version, printable(root + relative), selected)


def _named_file(settings: Input, info: storage.FileInfo, passed_over: PassedOver) -> Sequence[Found]:
    """The one file that an input names outright, unless --include or --exclude leaves it out."""
    name = info.path.rpartition("/")[2]
    if selection.matches(name, settings.exclude):
        passed_over.note("matching --exclude", info.path)
    elif not (selection.matches(name, settings.include or ["*"]) or selection.kind_of(name) in ARCHIVES):
        passed_over.note(selection.NOT_INCLUDED, info.path)
    else:
        return [(name, info if storage.is_url(info.path) else info._replace(path=os.path.realpath(info.path)))]
    return []


def _select(
    settings: Input, root: str, found: Sequence[Found], own_files: set[str], result: Discovery
) -> Iterator[Found]:
    """The files to read. The others are noted in `result`, with the reason."""
    manifests = own_files | {info.path for _, info in found if info.path.endswith(dataset_paths.SUFFIX)}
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
            result.passed_over.note(reason, root + relative, info.size)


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


def _check_usable(settings: Input, wanted: Sequence[Found], passed_over: PassedOver) -> None:
    if not wanted and not passed_over.counts:
        raise SettingsError(f"input {settings.path} is empty", "Give a folder that holds your corpus.")
    check_mostly_read(f"input {settings.path}", len(wanted), sum(info.size for _, info in wanted), passed_over)


def check_mostly_read(what: str, files: int, size: int, passed_over: PassedOver) -> None:
    """Refuses a folder or an archive if what looks like data in it would mostly go unread."""
    example = passed_over.suspect
    name = example.rpartition("/")[2]
    pattern = name if selection.kind_of(name) else f"*{os.path.splitext(name)[1]}"
    fix = f"Name the files to read, as in --include '{pattern}'. Unknown kinds are text, unless --input_format is set."
    if known := unsupported.by_name(example):
        fix = f"{name} is {known.description}, not plain text. {known.fix}"
    if not example and selection.TOKENIZED in passed_over.counts:
        fix = selection.GIVE_THE_TEXT
    if not files and passed_over.counts:
        listing = "; ".join(
            f"{count:,} {reason} ({', '.join(passed_over.names[reason][:3])})"
            for reason, count in passed_over.counts.items()
        )
        raise SettingsError(f"{what} has no usable file. Passed over: {listing}", fix)
    if passed_over.suspect_bytes > size:
        raise SettingsError(
            f"most of {what} would be passed over: {size_text(passed_over.suspect_bytes)} in files such as {example}, "
            f"against {size_text(size)} to read",
            fix + " Or leave them out with --exclude.",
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
