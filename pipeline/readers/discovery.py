"""Finds an input's files, in the order that the dataset promises.

It lists the path, sorts the files by name, and leaves out those that are not data or that another input has claimed.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

from pipeline import storage
from pipeline.common.compressed_list import CompressedList
from pipeline.common.errors import DataError, DatasetWarning, SettingsError, printable, size_text
from pipeline.common.hashing import content_digest
from pipeline.config import Input
from pipeline.config.input_formats import ARCHIVES
from pipeline.datasets.containers.array_record import payloads_in
from pipeline.datasets.containers.example import parse_lists
from pipeline.datasets.containers.framing import frames_of
from pipeline.datasets.manifest import load_dataset
from pipeline.datasets.paths import SUFFIX
from pipeline.readers import selection
from pipeline.readers.blocks import HEAD_BYTES, as_stream, blocks_of
from pipeline.readers.compression import decompressed
from pipeline.readers.listing import ListedFile, Listing, list_local, list_remote, natural_key, stat_file
from pipeline.readers.selection import UnreadFiles
from pipeline.readers.sniffing import unsupported_by_name

_SPLIT_NAME = re.compile(r"(?<![a-z])((?P<train>train(ing)?)|val|valid|validation|dev|test[ab]?|eval)(?![a-z])")
CONTENT_VERSION = "content "  # starts the version of our own copy of a stream, before the hash of its content


@dataclass(frozen=True, slots=True)
class CorpusFile:
    """An input file, as it was when it was listed."""

    path: str  # absolute, and with no symbolic link, so that it also identifies the file
    size: int
    version: str
    name: str  # as the user would write it
    selected: bool = True  # see ReadableFile

    @property
    def is_copy(self) -> bool:
        """Whether this is our own copy of a pipe, a download or Python documents."""
        return self.version.startswith(CONTENT_VERSION)

    def open(self) -> IO[bytes]:
        """A seekable stream that raises a DataError in place of any byte of another version of the file."""
        if self.is_copy:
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


class PathSet:
    """A set of paths, held as 128-bit hashes. Ten million take 200 MB, where a `set` of the hashes takes over 1 GB."""

    def __init__(self) -> None:
        self._hashes: defaultdict[bytes, bytearray] = defaultdict(bytearray)  # end to end, by their first two bytes

    def add(self, path: str) -> None:
        digest = _hash(path)
        self._hashes[digest[:2]] += digest

    def __contains__(self, path: str) -> bool:
        digest = _hash(path)
        return digest in self._hashes.get(digest[:2], b"")


def discover(settings: Input, claimed: PathSet, own_files: set[str]) -> Discovery:
    """Lists and sorts one input's files.

    Args:
        settings: The input.
        claimed: The paths of the files that other inputs have. This input's are added.
        own_files: The paths of what this run writes, which is never read.
    """
    result = Discovery()
    path = settings.path
    if storage.is_url(path) and not (storage.is_remote(path) or storage.is_hub(path)):
        fix = "Use gs://, s3://, hf://datasets/ or https://."
        raise SettingsError(f"input {storage.without_secrets(path)}: that kind of address is not supported", fix)
    info = stat_file(path)
    if info:
        root = path[: path.rfind("/") + 1]
        wanted = _named_file(settings, info, result.unread_files)
        if not wanted:
            message = f"input {printable(path)} is not read, because of --include or --exclude."
            result.warnings.append(DatasetWarning(message))
    else:
        root, found = list_remote(path) if storage.is_url(path) else list_local(settings, result.unread_files)
        found = Listing.sorted(found, key=lambda file: natural_key(file[0]))
        wanted = Listing.if_long(_select(settings, root, found, own_files, result.unread_files))
        del found
        _check_usable(settings, wanted, result.unread_files)
        result.mixed_splits = _mixed_splits(relative for relative, info in wanted if info.path not in claimed)
    result.files = CorpusFiles.if_long(_claim(settings, root, wanted, claimed, result.unread_files))
    if wanted and not result.files:
        message = f"input {printable(path)} adds nothing: other inputs name its files, and their settings apply."
        result.warnings.append(DatasetWarning(message))
    return result


def check_one_split(settings: Input, found: Discovery, advises_validation: bool = True) -> None:
    """Refuses a folder or a glob that has both training and held-out files. If --include chose them, it only warns."""
    if not found.mixed_splits:
        return
    train, held_out = found.mixed_splits
    what = f"input {settings.path} mixes train and validation files ({train}, {held_out}) in one split"
    fix = "Leave the held-out files out with --exclude"
    fix += ", or give them as --validation_input." if advises_validation else "."
    if not settings.include:
        pattern = f"*{os.path.splitext(train)[1]}"
        raise SettingsError(
            what, f"{fix} To use all of them, name them, as in --include '{pattern}'.", names_input_flags=True
        )
    found.warnings.append(DatasetWarning(f"{what}. {fix}"))


def check_mostly_read(what: str, files: int, size: int, unread_files: UnreadFiles) -> None:
    """Refuses a folder or an archive if most of what may be data in it would go unread.

    Args:
        what: What messages call it.
        files: The number of its files that are read.
        size: Their bytes.
        unread_files: Its other files.
    """
    example = unread_files.suspect
    name = example.rpartition("/")[2]
    pattern = name if selection.format_by_name(name) else f"*{os.path.splitext(name)[1]}"
    fix = f"Name the files to read, as in --include '{pattern}'. Unknown kinds are text, unless --input_format is set."
    names_input_flags = True
    known = unsupported_by_name(example)
    if known:
        fix = f"{name} is {known.description}, not plain text. {known.fix}"
        names_input_flags = False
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


def _named_file(settings: Input, info: storage.FileInfo, unread_files: UnreadFiles) -> Sequence[ListedFile]:
    """The one file that an input names outright, unless --include or --exclude leaves it out."""
    name = info.path.rpartition("/")[2]
    if selection.matches(name, settings.exclude):
        unread_files.note(selection.EXCLUDED, info.path)
    elif not (selection.matches(name, settings.include or ["*"]) or selection.format_by_name(name) in ARCHIVES):
        unread_files.note(selection.NOT_INCLUDED, info.path)
    else:
        return [(name, info if storage.is_url(info.path) else info._replace(path=os.path.realpath(info.path)))]
    return []


def _select(
    settings: Input, root: str, found: Sequence[ListedFile], own_files: set[str], unread_files: UnreadFiles
) -> Iterator[ListedFile]:
    """The files to read. The others are noted in `unread_files`, with the reason."""
    manifests = own_files | {info.path for _, info in found if info.path.endswith(SUFFIX)}
    own_files = own_files | selection.own_shards((info.path for _, info in found), manifests)
    own_files |= _own_parquet(found, own_files)
    reasons = [
        selection.OWN_OUTPUT if info.path in own_files else selection.why_unread(relative, settings)
        for relative, info in found
    ]
    reasons = _with_tfrecord_reasons(settings, found, reasons)
    reasons = _with_text_shard_reasons(settings, found, reasons, manifests, own_files)
    # With no data beside it, a README is the data.
    has_data = not {None, selection.UNKNOWN_KIND, selection.TOKENIZED}.isdisjoint(reasons)
    for (relative, info), reason in zip(found, reasons, strict=True):
        is_readme_to_read = (
            not has_data and reason == selection.METADATA and selection.format_by_name(relative) == "text"
        )
        if reason is None or is_readme_to_read:
            yield relative, info
        else:
            unread_files.note(reason, root + relative, info.size)


def _own_parquet(found: Sequence[ListedFile], own_files: set[str]) -> set[str]:
    """The Parquet shards that hold tokens, or that are this run's own. Only their manifests tell them from data."""
    shards: set[str] = set()
    if any(info.path.endswith(".parquet") for _, info in found):
        for path in (info.path for _, info in found if info.path.endswith(SUFFIX)):
            with suppress(DataError):  # another program's file may have such a name
                dataset = load_dataset(path)
                if path in own_files or not dataset.manifest.holds_text:
                    shards.update(dataset.path(shard.path) for shard in dataset.manifest.all_shards())
    return shards


def _with_text_shard_reasons(
    settings: Input, found: Sequence[ListedFile], reasons: list[str | None], manifests: set[str], own_files: set[str]
) -> list[str | None]:
    """Adds the reasons to leave out shards of --objective text: they are this run's own, or they are held out.

    Other such shards are data. They are refused beside other data, from which they may have been made.
    """
    shards = selection.text_shards((info.path for _, info in found), manifests)
    if not shards:
        return reasons
    completed = []
    first_read: dict[bool, str] = {}  # by whether it is a shard
    for (relative, info), reason in zip(found, reasons, strict=True):
        manifest, is_held_out = shards.get(info.path, ("", False))
        if manifest in own_files:
            reason = selection.OWN_OUTPUT
        elif is_held_out:
            reason = selection.HELD_OUT
        elif reason is None:
            first_read.setdefault(bool(manifest), printable(relative))
        completed.append(reason)
    if len(first_read) > 1 and not settings.include:
        raise SettingsError(
            f"input {settings.path} has both text that this tool wrote ({first_read[True]}) and other data "
            f"({first_read[False]}), so the same documents may be read twice",
            "Leave one of the two out with --exclude. To read both, name them with --include.",
            names_input_flags=True,
        )
    return completed


def _with_tfrecord_reasons(settings: Input, found: Sequence[ListedFile], reasons: list[str | None]) -> list[str | None]:
    """Adds the reasons to leave out TFRecords that hold no text, and the files that TFDS keeps beside its shards."""
    tfrecords = [
        info
        for (relative, info), reason in zip(found, reasons, strict=True)
        if reason is None and selection.holds_examples(relative)
    ]
    if not tfrecords:
        return reasons
    tokenized = _tokenized_among(tfrecords)
    sidecars = selection.tfds_sidecars([relative for relative, _ in found])
    completed = []
    for (relative, info), reason in zip(found, reasons, strict=True):
        if info.path in tokenized:
            reason = selection.TOKENIZED
        elif relative in sidecars and reason in (None, selection.UNKNOWN_KIND) and not settings.include:
            reason = selection.METADATA
        completed.append(reason)
    return completed


def _tokenized_among(files: Iterable[storage.FileInfo]) -> set[str]:
    """The paths of the files that hold token ids and no text, such as another tool's training shards.

    Of a numbered series that does hold text, only one file is opened.
    """
    tokenized = set()
    series_with_text = set()
    for file in files:
        series = re.sub(r"\d+", "0", file.path)
        if series in series_with_text:
            continue
        if _is_tokenized(file):
            tokenized.add(file.path)
        else:
            series_with_text.add(series)
    return tokenized


def _is_tokenized(file: storage.FileInfo) -> bool:
    """Whether the first record has features, and all of them are numbers."""
    try:
        features = parse_lists(_first_payload(file))
    except (DataError, RuntimeError, ValueError):
        return False  # its reader will say what is wrong
    return bool(features) and all(stored and stored.dtype is not object for stored in features.values())


def _first_payload(file: storage.FileInfo) -> bytes:
    if selection.format_by_name(file.path) == "array_record":
        # A remote one would have to be downloaded whole, so it is left to its reader.
        return b"" if storage.is_url(file.path) else next(payloads_in(file.path), b"")
    name = printable(file.path)
    with storage.open_pinned(file, name) as stream:
        storage.limit_read_ahead(stream, HEAD_BYTES)
        _, blocks, _ = decompressed(name, blocks_of(stream, HEAD_BYTES))
        first = next(frames_of(as_stream(blocks)), None)
        return first.payload() if first else b""


def _check_usable(settings: Input, wanted: Sequence[ListedFile], unread_files: UnreadFiles) -> None:
    if not wanted and not unread_files.counts:
        raise SettingsError(f"input {settings.path} is empty", "Give a folder that holds your corpus.")
    check_mostly_read(f"input {settings.path}", len(wanted), sum(info.size for _, info in wanted), unread_files)


def _claim(
    settings: Input, root: str, wanted: Sequence[ListedFile], claimed: PathSet, unread_files: UnreadFiles
) -> Iterator[CorpusFile]:
    """The files that no other input has claimed. Claims them."""
    for relative, info in wanted:
        if info.path in claimed:
            unread_files.note("named twice", root + relative)
            continue
        claimed.add(info.path)
        selected = not settings.include or selection.matches(relative, settings.include)
        yield CorpusFile(info.path, info.size, info.version, printable(root + relative), selected)


def _mixed_splits(relatives: Iterable[str]) -> tuple[str, str] | None:
    """A training file and a held-out one, if two paths start alike and then name different splits."""
    train: dict[str, str] = {}
    held_out: dict[str, str] = {}
    for relative in relatives:
        for found in _SPLIT_NAME.finditer(relative.lower()):
            start = found.string[: found.start()]
            (train if found["train"] else held_out).setdefault(start, relative)
            if start in train and start in held_out:
                return printable(train[start]), printable(held_out[start])
    return None


def _hash(path: str) -> bytes:
    return content_digest(path.encode("utf-8", "surrogatepass"))
