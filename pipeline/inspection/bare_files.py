"""Finds and opens bare files: TFRecord files that are given by their paths, with no manifest."""

import glob
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from pipeline import storage
from pipeline.common.errors import DataError, SettingsError, lfs_pointer, plural, printable
from pipeline.common.ragged import Array
from pipeline.config import Input
from pipeline.datasets.containers.example import parse_lists
from pipeline.datasets.containers.framing import CorruptRecord, Frame, frames_of, starts_as_tfrecord
from pipeline.datasets.containers.shard_reader import record_location
from pipeline.datasets.manifest import names_in
from pipeline.datasets.paths import SUFFIX
from pipeline.readers import selection
from pipeline.readers.blocks import HEAD_BYTES, as_stream, blocks_of
from pipeline.readers.compression import compression_of, decompress
from pipeline.readers.listing import ListedFile, list_local, list_remote, natural_key, stat_file

GET_AGAIN = "Restore what is damaged from a copy, or write it again."

_GIVE = "Give a dataset's folder or manifest, or TFRecord files."
# Small, because a decompressor that meets damage drops the output of its whole block, good records too.
_COMPRESSED_BLOCK_BYTES = 4096
_LEFT_BY_A_RUN = re.compile(r"[^/]+\.tokenizer/|\.[^/]+\.(staging|work)/")
_SIDECAR_SUFFIXES = (".idx", ".index", ".html")

_USUAL_NAMES = re.compile(r"text|inputs|targets|(\w+_)?tokens|(input|token)_ids")
# Whole words of a name, so that "spanish_tokens" is no span.
_OTHER_NUMBERS = re.compile(
    r"(?<![a-z])(masks?$|(position|segment|segmentation|type|weight|length|offset|span|time|timestamp|tag|count)s?"
    r"|index|indices|hash(es)?|num|n|(doc|document|example|sample|sequence|label)_?ids?)(?![a-z])"
)
_LABELS = re.compile(r"label|target")
_IGNORED_LABELS = (-100, -1)  # what trainers put where there is no loss


class BareFiles(NamedTuple):
    """The files to read, in order, and the paths of those beside them that are no TFRecord files."""

    files: list[storage.FileInfo]
    unread: list[str]


def find_bare_files(paths: Sequence[str]) -> BareFiles | None:
    """The TFRecord files that the paths name. None if the one path is meant as a dataset."""
    if len(paths) == 1 and _is_meant_as_dataset(paths[0]):
        return None
    found = {file.path: file for path in paths for file in _files_at(path)}
    if len(paths) == 1 and paths[0] in found:
        if not _may_be_tfrecord(found[paths[0]]):
            raise SettingsError(f"{printable(paths[0])} is neither a dataset nor a TFRecord file", _GIVE)
        return BareFiles(list(found.values()), [])
    others = {path for path in found if _is_something_else(path)}
    files = [file for path, file in found.items() if path not in others]
    if not any(selection.is_tfrecord_name(file.path) or _may_be_tfrecord(file) for file in files):
        raise SettingsError(f"no TFRecord file is among {printable(' '.join(paths[:3]))}", _GIVE)
    return BareFiles(files, sorted(others))


def _is_meant_as_dataset(path: str) -> bool:
    """Whether to open the path as a dataset. A file, a glob and a folder of another program's TFRecords are not."""
    if path.endswith(SUFFIX):
        return True
    if storage.is_file(path):
        return False
    names = [file.path.rpartition("/")[2] for file in storage.list_files(path)]
    if not names:
        return not (glob.has_magic(path) or selection.is_tfrecord_name(path))
    if any(name.endswith(SUFFIX) for name in names) or not any(map(selection.is_tfrecord_name, names)):
        return True
    # Our own shards without their manifest may be only a part of the dataset, and must not pass as valid.
    start = len(path.rstrip("/")) + 1
    return any(_LEFT_BY_A_RUN.match(file.path, start) for file in storage.list_files(path, recursive=True))


def _files_at(path: str) -> list[storage.FileInfo]:
    """The file that a path names, those of a glob, or the TFRecord files directly in a folder."""
    named = stat_file(path)
    if named:
        return [named]
    in_folder = storage.list_files(path)
    if in_folder:
        if names_in(path):
            raise SettingsError(f"{printable(path)} is a dataset, and is not the only path", "Give it by itself.")
        found = [(file.path, file) for file in in_folder if selection.is_tfrecord_name(file.path)]
    else:
        root, matches = _matches(path)
        found = [(relative, file._replace(path=root + relative)) for relative, file in matches]
    return [file for _, file in sorted(found, key=lambda match: natural_key(match[0]))]


def _matches(pattern: str) -> tuple[str, Sequence[ListedFile]]:
    try:
        return list_remote(pattern) if storage.is_url(pattern) else list_local(Input(pattern), selection.UnreadFiles())
    except DataError as error:  # whose advice is for a corpus
        raise DataError(error.what, "If it is a link, fix it.") from error


def _is_something_else(path: str) -> bool:
    """Whether a file's name shows that it is no TFRecord file."""
    name = path.rpartition("/")[2]
    kind = selection.format_by_name(name)
    if kind == "tfrecord":
        return False
    is_sidecar = name.endswith(_SIDECAR_SUFFIXES) or bool(selection.why_unwanted("/".join(path.split("/")[-2:])))
    return is_sidecar or kind not in (None, "unnamed") or selection.is_metadata_name(name)


def _may_be_tfrecord(file: storage.FileInfo) -> bool:
    """Whether a file's name or its first bytes suggest TFRecords, so that an error in it counts as damage."""
    with storage.open_read(file.path) as stream:
        head = stream.read(HEAD_BYTES)
    problem = lfs_pointer(printable(file.path), head)
    if problem:
        raise DataError(*problem)
    if selection.is_tfrecord_name(file.path) or starts_as_tfrecord(head):
        return True
    return bool(compression_of(head)) and not _is_something_else(file.path)


class BareFile:
    """An open file of records, plain or compressed."""

    def __init__(self, path: str) -> None:
        self.name = printable(path)
        self._path = path
        self.compression: str | None = None
        self.bytes_read = 0

    def location(self, number: int, offset: int) -> str:
        """Where a record is, for a message."""
        return record_location(self.name, number, offset, self.compression is not None)

    def frames(self) -> Iterator[Frame]:
        """The records in order. Raises `DataError` for damage that hides the rest."""
        number = 0
        offset = 0
        with storage.open_read(self._path) as file:
            self.compression = compression_of(file.read(HEAD_BYTES))
            file.seek(0)
            blocks = blocks_of(file, _COMPRESSED_BLOCK_BYTES)
            stream = as_stream(decompress(self.compression, blocks)) if self.compression else file
            try:
                for frame in frames_of(stream):
                    self.bytes_read = file.tell()
                    yield frame
                    number += 1
                    offset = frame.end
            except CorruptRecord as corrupt:
                doubt = ", or this is not a TFRecord file" if number == 0 and corrupt.has_bad_length else ""
                raise DataError(f"{self.location(number, offset)}: {corrupt.what}{doubt}", GET_AGAIN) from corrupt
            except DataError as error:  # of the decompressor, which is ahead of the records
                raise DataError(f"{self.location(number, offset)}, or later: {error.what}", GET_AGAIN) from error


def features_of(frame: Frame) -> dict[str, Array | None]:
    """A record's features as arrays, or None for a null one. Raises `CorruptRecord` or `MalformedRecord`."""
    return {name: stored.as_array() if stored else None for name, stored in parse_lists(frame.payload()).items()}


class BareRecord(NamedTuple):
    """A record that is not parsed yet, and where it is."""

    number: int  # over all the files
    file: BareFile
    number_in_file: int
    frame: Frame

    @property
    def location(self) -> str:
        return self.file.location(self.number_in_file, self.frame.offset)


def chosen_records(bare: BareFiles, first: int, count: int) -> Iterator[BareRecord]:
    """`count` records from number `first` on. A negative `first` counts from the end, which takes one more pass."""
    start = first if first >= 0 else _total(bare) + first
    records = itertools.islice(_records(bare), start, start + count) if start >= 0 else iter(())
    record = next(records, None)
    if record is None:
        total = _total(bare)
        raise SettingsError(
            f"there is no record {first}: there {'is' if total == 1 else 'are'} {plural(total, 'record')}",
            f"Give a --record from 0 to {total - 1}." if total else "Give a file that is not empty.",
        )
    yield record
    yield from records


def _records(bare: BareFiles) -> Iterator[BareRecord]:
    numbers = itertools.count()
    for info in bare.files:
        file = BareFile(info.path)
        for number_in_file, frame in enumerate(file.frames()):
            yield BareRecord(next(numbers), file, number_in_file, frame)


def _total(bare: BareFiles) -> int:
    return sum(1 for _ in _records(bare))


def holds_token_ids(name: str, longest: int, chosen: Collection[str]) -> bool:
    """Whether an int64 feature of up to `longest` values holds token ids. `chosen` are those that --feature names."""
    if chosen:
        return name in chosen
    name = name.lower()
    return not _OTHER_NUMBERS.search(name) and (longest > 1 or _USUAL_NAMES.fullmatch(name) is not None)


def outside_vocabulary(name: str, ids: Array, vocab_size: int) -> Array:
    """For each id, whether an embedding of this size has no row for it."""
    outside: Array = (ids < 0) | (ids >= vocab_size)
    if _LABELS.search(name.lower()):
        for ignored in _IGNORED_LABELS:
            outside &= ids != ignored
    return outside
