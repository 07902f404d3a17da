"""Opens an input split's files and hands each to its format's reader."""

import functools
import pkgutil
from collections.abc import Callable, Iterator
from typing import IO

from pipeline import storage
from pipeline.common.errors import DataError
from pipeline.config.input_formats import INPUT_FORMATS
from pipeline.readers.blocks import Blocks, blocks_of
from pipeline.readers.compression import decompressed
from pipeline.readers.discovery import CorpusFile
from pipeline.readers.formats import json_lines
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.records import InputRecords, OpenFile, ReadContext
from pipeline.readers.sniffing import checked_format


def read_file(file: OpenFile, context: ReadContext) -> Iterator[InputRecords]:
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
def _reader_of(format_name: str) -> Callable[[OpenFile, ReadContext], Iterator[InputRecords]]:
    """The function that reads a format. Its module is imported when the first such file is met."""
    input_format = INPUT_FORMATS[format_name]
    reader: Callable[..., Iterator[InputRecords]]
    reader = pkgutil.resolve_name(f"pipeline.readers.formats.{input_format.reader}")
    return functools.partial(reader, read_member=read_file) if input_format.is_archive else reader


class SplitReader:
    """Iterates over an input split's records, and knows how far it has come."""

    def __init__(self, split: InputSplit, context: ReadContext) -> None:
        self._split = split
        self._context = context
        self._bytes_of_finished_files = 0
        self._bytes_of_open_file: Callable[[], int] = lambda: 0

    @property
    def bytes_read(self) -> int:
        return min(self._bytes_of_finished_files + self._bytes_of_open_file(), self._split.size)

    def __iter__(self) -> Iterator[InputRecords]:
        for file in self._split.files:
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
        split = self._split
        if split.stop is not None:
            storage.limit_read_ahead(stream, split.stop)
        blocks = blocks_of(stream, self._context.sizes.block_bytes)
        opened = OpenFile(file.name, blocks, stream, split.start, split.stop, file.selected)
        self._bytes_of_open_file = lambda: max(0, stream.tell() - split.start)
        for records in read_file(opened, self._context):
            if records.fraction_read is not None and opened.raw and records.name == file.name:
                self._bytes_of_open_file = functools.partial(int, records.fraction_read * min(file.size, split.size))
            yield records


def lines_before(split: InputSplit) -> int:
    """The number of lines before a byte range. This reads the file again, so it is for error messages only."""
    if not split.start:
        return 0
    with split.files[0].open() as stream:
        blocks: Blocks = json_lines.lines_starting_in(stream, 0, split.start)
        return sum(block.count(b"\n") for block in blocks)
