"""Cuts an input into input splits, which are read independently, and reads one.

An input split is a byte range of a JSON Lines file, some row groups of a Parquet file, or one or more whole files. No
boundary depends on the worker count or on another file's size, so most input splits outlive a change to the corpus.
"""

import functools
import itertools
import math
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from pipeline import storage
from pipeline.common.compressed_list import CompressedList, batched
from pipeline.common.errors import DataError
from pipeline.common.hashing import name_fraction
from pipeline.common.sizes import Sizes
from pipeline.common.threads import in_parallel
from pipeline.config import Input
from pipeline.config.input_formats import INPUT_FORMATS
from pipeline.readers import pages, selection
from pipeline.readers.blocks import HEAD_BYTES, blocks_of, encoding_of
from pipeline.readers.compression import SUFFIXES, compression_of, decompressed
from pipeline.readers.discovery import CorpusFile
from pipeline.readers.formats import columnar, json_lines
from pipeline.readers.records import InputRecords, ReadableFile, ReadContext
from pipeline.readers.sniffing import checked_format, format_of
from pipeline.storage import hub

_MAX_RANGE_BYTES = 256 << 20
_RANGES_PER_FILE = 128
_MAX_GROUP_BYTES = 64 << 20
_GROUP_GROWTH = 1 << 10  # bytes for each earlier file of the input
_FILES_CUT_AT_ONCE = 1 << 12
_OPENING_COST = 32 << 10  # opening a file takes as long as reading this many bytes
_MIN_FOOTERS_PER_SPLIT = 16  # each input split of a Parquet object downloads the footer again


@dataclass(frozen=True, slots=True)
class InputSplit:
    """What one task reads: some whole files, or a piece of one."""

    files: list[CorpusFile]
    size: int  # on disk
    start: int = 0  # bytes or row groups of its one file
    stop: int | None = None


class InputSplits(CompressedList[InputSplit]):
    """The input splits of a huge input."""

    item_type = InputSplit
    page_items = 32  # an input split may have thousands of files


def cut_input(files: Sequence[CorpusFile], settings: Input, sizes: Sizes) -> Iterator[InputSplit]:
    """An input's input splits, in the order of its files.

    A large file gets input splits of its own. Small files are grouped as in content-defined chunking: a hash of each
    file's name, weighted by its size, decides whether its group ends there. So a new file changes few groups.
    """
    group: list[CorpusFile] = []
    for index, file, own_splits in _with_own_splits(files, settings, sizes):
        is_large = bool(own_splits)
        if not is_large:
            group.append(file)
        ends_group = name_fraction(hub.without_revision(file.path)) * _group_bytes(index) < file.size + _OPENING_COST
        if group and (is_large or ends_group or index == len(files) - 1):
            yield InputSplit(group, sum(file.size for file in group))
            group = []
        yield from own_splits


def _with_own_splits(
    files: Sequence[CorpusFile], settings: Input, sizes: Sizes
) -> Iterator[tuple[int, CorpusFile, list[InputSplit]]]:
    """Each file with its position and, if it is large, its input splits. Large files are opened in parallel."""
    for batch in batched(enumerate(files), _FILES_CUT_AT_ONCE):
        large = {
            index: file for index, file in batch if file.size > max(2 * sizes.min_range_bytes, _group_bytes(index))
        }
        cut = dict(zip(large, in_parallel(lambda file: _cut_file(file, settings, sizes), large.values()), strict=True))
        yield from ((index, file, cut.get(index, [])) for index, file in batch)


def _group_bytes(index: int) -> int:
    """The mean size of a group of small files, at this position in the input.

    It grows, so that a few files spread over many workers, and a million files make few tasks.
    """
    return min(index * _GROUP_GROWTH, _MAX_GROUP_BYTES)


def _cut_file(file: CorpusFile, settings: Input, sizes: Sizes) -> list[InputSplit]:
    """The input splits of one large file. Only uncompressed JSON Lines and Parquet can be read from the middle."""
    split_bytes = min(max(file.size // _RANGES_PER_FILE, sizes.min_range_bytes), _MAX_RANGE_BYTES)
    kind = settings.input_format or selection.format_by_name(file.name)
    if kind in ("jsonl", "parquet") and not file.name.lower().endswith(SUFFIXES):
        with file.open() as stream:
            head = stream.read(HEAD_BYTES)
            kind = None if compression_of(head) else format_of(file.name, head, settings)
            if kind == "jsonl" and encoding_of(head, settings.input_encoding)[0] == "utf-8":
                cuts = itertools.pairwise([*range(0, file.size, split_bytes), file.size])
                return [InputSplit([file], stop - start, start, stop) for start, stop in cuts]
            if kind == "parquet":
                return _cut_by_row_groups(file, columnar.read_footer(stream, file.name), split_bytes)
    return [InputSplit([file], file.size)]


def _cut_by_row_groups(file: CorpusFile, footer: columnar.Footer, split_bytes: int) -> list[InputSplit]:
    row_groups = footer.row_groups
    if not row_groups:
        return [InputSplit([file], file.size)]
    if storage.is_url(file.path):
        split_bytes = max(split_bytes, footer.size * _MIN_FOOTERS_PER_SPLIT)
    count = min(row_groups, math.ceil(file.size / split_bytes))
    cuts = itertools.pairwise(row_groups * index // count for index in range(count + 1))
    return [
        InputSplit([file], file.size * stop // row_groups - file.size * start // row_groups, start, stop)
        for start, stop in cuts
    ]


class InputSplitReader:
    """Iterates over an input split's records. `bytes_read` says how far it has come, in bytes on disk.

    Without `extracts_pages`, the caller applies `pages.with_text` to the web pages that it wants.
    """

    def __init__(self, input_split: InputSplit, context: ReadContext, extracts_pages: bool = True) -> None:
        self._extracts_pages = extracts_pages
        self._input_split = input_split
        self._context = context
        self._bytes_of_finished_files = 0
        self._bytes_of_open_file: Callable[[], int] = lambda: 0

    @property
    def bytes_read(self) -> int:
        return min(self._bytes_of_finished_files + self._bytes_of_open_file(), self._input_split.size)

    def __iter__(self) -> Iterator[InputRecords]:
        for file in self._input_split.files:
            try:
                with file.open() as stream:
                    yield from self._read(file, stream)
            except (FileNotFoundError, PermissionError) as error:
                raise DataError(
                    f"{file.name} cannot be read: {error.strerror}",
                    "Fix that, or leave it out with --exclude.",
                    names_input_flags=True,
                ) from error
            finally:
                self._bytes_of_open_file = lambda: 0
            self._bytes_of_finished_files += file.size

    def _read(self, file: CorpusFile, stream: IO[bytes]) -> Iterator[InputRecords]:
        input_split = self._input_split
        if input_split.stop is not None:
            storage.limit_read_ahead(stream, input_split.stop)
        blocks = blocks_of(stream, self._context.sizes.block_bytes)
        opened = ReadableFile(file.name, blocks, stream, input_split.start, input_split.stop, file.selected)
        self._bytes_of_open_file = lambda: max(0, stream.tell() - input_split.start)
        for records in read_file(opened, self._context):
            if records.fraction_read is not None and opened.raw and records.name == file.name:
                estimate = records.fraction_read * min(file.size, input_split.size)
                self._bytes_of_open_file = functools.partial(int, estimate)
            if records.holds_pages and self._extracts_pages:
                records = records._replace(values=list(map(pages.with_text, records.values)), holds_pages=False)
            yield records


def read_file(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The records of a file or of an archive's member, whatever its compression and format."""
    head, blocks, was_compressed = decompressed(file.name, file.blocks)
    file.blocks = blocks
    if was_compressed:
        file.raw = None
    file_format = checked_format(file.name, head, context)
    if not context.fields.has_layout and file_format in ("csv", "tsv"):
        file_format = "text"  # its first row may be no header, so the caller gets the table unparsed
    return _reader_of(file_format)(file, context)


@functools.cache
def _reader_of(format_name: str) -> Callable[[ReadableFile, ReadContext], Iterator[InputRecords]]:
    """The function that reads a format. Its module is imported when the first such file is met."""
    input_format = INPUT_FORMATS[format_name]
    reader: Callable[..., Iterator[InputRecords]]
    reader = pkgutil.resolve_name(f"pipeline.readers.formats.{input_format.reader}")
    return functools.partial(reader, read_member=read_file) if input_format.is_archive else reader


def lines_before(input_split: InputSplit) -> int:
    """The number of lines before a byte range. This reads the file again, so it is for error messages only."""
    if not input_split.start:
        return 0
    with input_split.files[0].open() as stream:
        blocks = json_lines.lines_starting_in(stream, 0, input_split.start)
        return sum(block.count(b"\n") for block in blocks)
