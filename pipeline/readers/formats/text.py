"""Text and Markdown: one document a file, or cut by --document_delimiter."""

import codecs
import functools
import itertools
from collections import deque
from collections.abc import Iterator

from pipeline.common.errors import not_utf8
from pipeline.common.texts import LongText
from pipeline.config.values import unescaped
from pipeline.readers.blocks import Blocks, with_newlines
from pipeline.readers.records import InputRecords, ReadableFile, ReadContext


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The documents of a text file."""
    delimiter = _as_in_files(context.settings.document_delimiter or "")
    chunks = _cut(file.utf8_blocks(context), delimiter)
    return _DocumentJoiner(file.name, chunks, delimiter, min(context.sizes.long_text_bytes, context.max_bytes)).read()


@functools.lru_cache(16)
def _as_in_files(delimiter: str) -> bytes:
    """The bytes that --document_delimiter stands for, once a file's line ends are `\\n`."""
    return b"".join(with_newlines(iter([unescaped(delimiter).encode("utf-8", "surrogateescape")])))


def _cut(blocks: Blocks, delimiter: bytes | None) -> Iterator[list[bytes]]:
    """Cuts each block at the delimiter into cells. A block's first cell continues the last cell of the block before."""
    held = b""
    for block in blocks:
        cells = (held + block).split(delimiter) if delimiter else [block]
        if delimiter and len(delimiter) > 1:
            # The end of a block may be the start of a delimiter.
            held = cells[-1][1 - len(delimiter) :]
            cells[-1] = cells[-1][: 1 - len(delimiter)]
        yield cells
    if held:
        yield [held]


class _DocumentJoiner:
    """Joins the cells of `_cut` into documents. One of over `long_bytes` is a LongText, read on demand."""

    def __init__(self, name: str, chunks: Iterator[list[bytes]], delimiter: bytes, long_bytes: int) -> None:
        self._name = name
        self._chunks = chunks
        self._long_bytes = long_bytes
        self._delimiter_lines = delimiter.count(b"\n")
        self._line = 1
        self._after_long: list[bytes] = []  # the cells that follow a long document in its last block

    def read(self) -> Iterator[InputRecords]:
        pieces: list[bytes] = []  # of the document that is still open
        size = 0
        is_first = True
        while cells := self._after_long or next(self._chunks, []):
            self._after_long = []
            pieces.append(cells[0])
            size += len(cells[0])
            if len(cells) > 1:
                yield self._batch([b"".join(pieces), *cells[1:-1]])
                pieces = [cells[-1]]
                size = len(cells[-1])
                is_first = False
            if size > self._long_bytes:
                blocks = self._long_blocks(pieces)
                yield InputRecords(self._name, "line", [self._line], [LongText(self._decoded(blocks))])
                deque(blocks, maxlen=0)  # what is left of it, if it was rejected
                pieces = []
                size = 0
                is_first = False
        # Nothing after the last delimiter is no document, but an empty file is an empty one.
        if size or is_first:
            yield self._batch([b"".join(pieces)])

    def _batch(self, documents: list[bytes]) -> InputRecords:
        """Decodes complete documents. Each is numbered by its first line, or by the line of its invalid byte."""
        lines = (document.count(b"\n") + self._delimiter_lines for document in documents)
        *numbers, self._line = itertools.accumulate(lines, initial=self._line)
        values: list[object] = []
        for document in documents:
            try:
                values.append(document.decode())
            except UnicodeDecodeError as error:
                numbers[len(values)] += document.count(b"\n", 0, error.start)
                values.append(not_utf8(error))
        return InputRecords(self._name, "line", numbers, values)

    def _long_blocks(self, start: list[bytes]) -> Iterator[bytes]:
        """A long document's bytes, from `start` up to the next delimiter."""
        for cells in itertools.chain(([piece] for piece in start), self._chunks):
            yield cells[0]
            self._line += cells[0].count(b"\n")
            if len(cells) > 1:
                self._line += self._delimiter_lines
                self._after_long = cells[1:]
                return

    def _decoded(self, blocks: Iterator[bytes]) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            for block in blocks:
                yield decoder.decode(block)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line = self._line + error.object.count(b"\n", 0, error.start)
            raise not_utf8(error, f"in line {line} of this document's file") from error
