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

SPLIT_OR_RAISE = "Split it, raise --max_record_bytes"

Item = tuple[int, object, int]  # a record's number, value and size


@dataclass
class ReadContext:
    """What a reader needs besides its file, and what it reports besides its records."""

    settings: Input
    fields: Fields
    max_bytes: int  # --max_record_bytes
    sizes: Sizes = field(default_factory=Sizes)
    # Readers fill these in.
    unread_files: UnreadFiles = field(default_factory=UnreadFiles)
    warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # the first of each kind
    class_names: tuple[str, ...] = ()  # of the label, from the metadata of the last file that had them

    def too_large(self, what: str = "the record", fix: str = SPLIT_OR_RAISE) -> BadRecord:
        """The error for something that is over --max_record_bytes."""
        return BadRecord(f"{what} is over {size_text(self.max_bytes)}", fix, names_input_flags=True)


@dataclass
class ReadableFile:
    """A file, or a member of an archive, that is open for reading."""

    name: str  # for messages; a member of an archive is ARCHIVE/MEMBER
    blocks: Blocks  # decompressed
    raw: IO[bytes] | None = None  # the same bytes as a seekable stream, unless they are compressed or in an archive
    start: int = 0  # with `stop`, the bytes or row groups that this input split has of the file
    stop: int | None = None
    selected: bool = True  # False for an archive that --include does not match, so that its members must
    depth: int = 0  # the number of archives around it

    def utf8_blocks(self, context: ReadContext) -> Blocks:
        """The content as UTF-8 with `\\n` line ends."""
        return blocks.as_utf8(self.name, self.blocks, context.settings.input_encoding)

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
    fields: dict[str, str | None] = field(default_factory=dict, compare=False)  # that name it, such as a page's URL


class InputRecords(NamedTuple):
    """A batch of one file's records. A value is as JSON gives it, or a LongText, a SkippedRecord or a BadRecord."""

    name: str  # of the file
    unit: str  # what `numbers` count: "line", "row" or "item"; empty where the file is the record
    numbers: Sequence[int]  # from 1
    values: Sequence[object]
    may_hold_surrogates: bool = False
    fraction_read: float | None = None  # for progress, where the position in the file does not show it
    last_line: int = 0  # the lines read so far, blank ones too: the next byte range's numbers go on from there
    holds_pages: bool = False  # whether a record's text may still be a `pages.Page`

    def ids(self, fields: Fields) -> list[str | None]:
        """Each record's --id_field. A skipped one may have it too."""
        return fields.ids([value.fields if isinstance(value, SkippedRecord) else value for value in self.values])


def place(name: str, unit: str, number: int) -> str:
    """Where a record is, for a message: "a.jsonl, line 7"."""
    return f"{name}, {unit} {number}" if unit else name


def batched(name: str, unit: str, items: Iterator[Item], may_hold_surrogates: bool = False) -> Iterator[InputRecords]:
    """Gathers a file's records into batches of about `BLOCK_BYTES`."""
    numbers: list[int] = []
    values: list[object] = []
    held = 0
    for number, value, size in items:
        numbers.append(number)
        values.append(value)
        held += size + 1
        if held >= BLOCK_BYTES:
            yield InputRecords(name, unit, numbers, values, may_hold_surrogates)
            numbers = []
            values = []
            held = 0
    if values:
        yield InputRecords(name, unit, numbers, values, may_hold_surrogates)
