"""Opens a unit's files and hands each to its format's reader."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import IO

from pipeline import storage
from pipeline.errors import DataError
from pipeline.readers.blocks import Blocks, blocks_of
from pipeline.readers.compression import decompressed
from pipeline.readers.discovery import CorpusFile
from pipeline.readers.formats import archives, columnar, dat, json_lines, json_values, table, text
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.records import InputRecords, OpenFile, Reading
from pipeline.readers.sniffing import checked_format


def read_file(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    head, blocks, was_compressed = decompressed(file.name, file.blocks)
    file.blocks, file.raw = blocks, None if was_compressed else file.raw
    return READERS[checked_format(file.name, head, reading)](file, reading)


READERS: dict[str, Callable[[OpenFile, Reading], Iterator[InputRecords]]] = {
    "jsonl": json_lines.read,
    "json": json_values.read,
    "text": text.read,
    "csv": functools.partial(table.read, delimiter=","),
    "tsv": functools.partial(table.read, delimiter="\t"),
    "tsv_unquoted": functools.partial(table.read, delimiter="\t", quoted=False),
    "parquet": columnar.read_parquet,
    "arrow": columnar.read_arrow,
    "dat": dat.read,
    "tar": functools.partial(archives.read_tar, read_member=read_file),
    "zip": functools.partial(archives.read_zip, read_member=read_file),
}


class SplitReader:
    """Iterates over a unit's records, and knows how far it has come."""

    def __init__(self, unit: InputSplit, reading: Reading) -> None:
        self._unit, self._reading = unit, reading
        self._finished = 0
        self._position: Callable[[], int] = int

    @property
    def bytes_read(self) -> int:
        return min(self._finished + self._position(), self._unit.size)

    def __iter__(self) -> Iterator[InputRecords]:
        for file in self._unit.files:
            try:
                with storage.open_read(file.path) as stream:
                    yield from self._read(file, stream)
                    _check_unchanged(file, stream)
            except (FileNotFoundError, PermissionError) as error:
                raise DataError(
                    f"{file.name} cannot be read: {error.strerror}", "Mend that, or leave it out with --exclude."
                ) from error
            finally:
                self._position = int
            self._finished += file.size

    def _read(self, file: CorpusFile, stream: IO[bytes]) -> Iterator[InputRecords]:
        unit = self._unit
        opened = OpenFile(file.name, blocks_of(stream), stream, unit.start, unit.stop, file.selected)
        self._position = lambda: max(0, stream.tell() - unit.start)
        for records in read_file(opened, self._reading):
            if records.fraction_read is not None and opened.raw and records.name == file.name:
                self._position = functools.partial(int, records.fraction_read * min(file.size, unit.size))
            yield records


def _check_unchanged(file: CorpusFile, stream: IO[bytes]) -> None:
    if file.version.isdigit() and not storage.is_remote(file.path):
        now = storage.local_info(file.path, os.fstat(stream.fileno()))
        if (now.size, now.version) != (file.size, file.version):
            raise DataError(f"{file.name} changed during the run", "Run the command again once it is complete.")


def lines_before(unit: InputSplit) -> int:
    """A byte range numbers its lines from 1. This reads the file again, so it is for error messages only."""
    if not unit.start:
        return 0
    with storage.open_read(unit.files[0].path) as stream:
        blocks: Blocks = json_lines.lines_starting_in(stream, 0, unit.start)
        return sum(block.count(b"\n") for block in blocks)
