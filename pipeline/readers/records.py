"""What a format's reader is given, and what it gives back."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from pipeline.common.errors import BadRecord, DatasetWarning, size_text
from pipeline.common.sizes import Sizes
from pipeline.config import Input
from pipeline.readers import blocks
from pipeline.readers.blocks import BLOCK_BYTES, Blocks, as_stream
from pipeline.readers.fields import Fields
from pipeline.readers.selection import UnreadFiles


@dataclass
class ReadContext:
    """The rules for reading one input, with what was left unread and what was assumed."""

    settings: Input
    fields: Fields
    max_bytes: int
    sizes: Sizes = field(default_factory=Sizes)
    unread_files: UnreadFiles = field(default_factory=UnreadFiles)
    warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # by kind
    class_names: tuple[str, ...] = ()  # of the label, from the metadata of the last file that had them
    takes_any_layout: bool = False  # the caller names no fields, and finds the texts itself. CSV and TSV come unparsed

    def warn(self, kind: str, message: str, example: str = "") -> None:
        """Keeps the first warning of each kind. Corpus text belongs in `example`, never in `message`."""
        self.warnings.setdefault(kind, DatasetWarning(message, example))

    def too_large(self, what: str = "the record") -> BadRecord:
        """The error for something that is over --max_record_bytes."""
        return BadRecord(f"{what} is over {size_text(self.max_bytes)}", "Split it, raise --max_record_bytes")


@dataclass
class OpenFile:
    """A file, or a member of an archive, that is open for reading."""

    name: str  # for messages; a member of an archive is ARCHIVE/MEMBER
    blocks: Blocks  # decompressed
    raw: IO[bytes] | None = None  # the same bytes, where they can be had with seeking
    start: int = 0  # this input split's bytes or row groups
    stop: int | None = None
    selected: bool = True  # False for an archive that --include did not name: it must name the members
    depth: int = 0  # of archives around it

    def utf8_blocks(self, context: ReadContext) -> Blocks:
        """The content as UTF-8 with `\\n` line ends."""
        return blocks.utf8(self.name, self.blocks, context.settings.input_encoding)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The content as a stream that can seek. That takes a temporary copy if it is compressed or in an archive."""
        if self.raw:
            self.raw.seek(0)
            yield self.raw
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(as_stream(self.blocks), copy)
            copy.seek(0)
            yield copy


@dataclass(frozen=True)
class SkippedRecord:
    """A record that holds no document. It counts as read, and as skipped for this reason."""

    reason: str


class InputRecords(NamedTuple):
    """A batch of one file's records. A value is as JSON gives it, or a LongText, a SkippedRecord or a BadRecord."""

    name: str
    counted_in: str  # "line", "row" or "item"; empty where the file is the record
    numbers: Sequence[int]
    values: Sequence[object]
    may_hold_surrogates: bool = False
    fraction_read: float | None = None  # where the bytes taken from the file do not tell
    last_line: int = 0  # read so far, blank or not, where a later byte range will go on counting


def place(name: str, counted_in: str, number: int) -> str:
    """Where a record is, for a message: "a.jsonl, line 7"."""
    return f"{name}, {counted_in} {number}" if counted_in else name


def batched(
    name: str, counted_in: str, items: Iterator[tuple[int, object, int]], may_hold_surrogates: bool = False
) -> Iterator[InputRecords]:
    """Gathers (number, value, size) into batches of about a block."""
    numbers: list[int] = []
    values: list[object] = []
    held = 0
    for number, value, size in items:
        numbers.append(number)
        values.append(value)
        held += size + 1
        if held >= BLOCK_BYTES:
            yield InputRecords(name, counted_in, numbers, values, may_hold_surrogates)
            numbers = []
            values = []
            held = 0
    if values:
        yield InputRecords(name, counted_in, numbers, values, may_hold_surrogates)
