"""Text and Markdown: one document a file, or cut by --document_delimiter."""

import codecs
import functools
import itertools
from collections import deque
from collections.abc import Iterator

from pipeline.batches.texts import LongText
from pipeline.errors import BadRecord
from pipeline.readers import decoding
from pipeline.readers.blocks import split
from pipeline.readers.records import InputRecords, OpenFile, Reading
from pipeline.settings.values import unescaped

LONG_BYTES = 1 << 22


def read(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    delimiter = _as_in_files(reading.settings.document_delimiter or "")
    chunks = split(file.utf8_blocks(reading), delimiter)
    return _Documents(file.name, chunks, delimiter, min(LONG_BYTES, reading.max_bytes)).read()


@functools.lru_cache(16)
def _as_in_files(delimiter: str) -> bytes:
    return b"".join(decoding.with_newlines(iter([unescaped(delimiter).encode("utf-8", "surrogateescape")])))


class _Documents:
    def __init__(self, name: str, chunks: Iterator[list[bytes]], delimiter: bytes, long_bytes: int) -> None:
        self._name, self._chunks, self._long_bytes = name, chunks, long_bytes
        self._delimiter_lines = delimiter.count(b"\n")
        self._line = 1
        self._after_long: list[bytes] = []

    def read(self) -> Iterator[InputRecords]:
        parts: list[bytes] = []
        size, is_first = 0, True
        while cells := self._after_long or next(self._chunks, []):
            self._after_long = []
            parts.append(cells[0])
            size += len(cells[0])
            if len(cells) > 1:
                yield self._whole([b"".join(parts), *cells[1:-1]])
                parts, size, is_first = [cells[-1]], len(cells[-1]), False
            if size > self._long_bytes:
                blocks = self._long_blocks(parts)
                yield InputRecords(self._name, "line", [self._line], [LongText(self._decoded(blocks))])
                deque(blocks, maxlen=0)  # what is left of it, if it was rejected
                parts, size, is_first = [], 0, False
        # Nothing after the last delimiter is no document, but an empty file is an empty one.
        if size or is_first:
            yield self._whole([b"".join(parts)])

    def _whole(self, documents: list[bytes]) -> InputRecords:
        lines = (document.count(b"\n") + self._delimiter_lines for document in documents)
        *numbers, self._line = itertools.accumulate(lines, initial=self._line)
        values: list[object] = []
        for document in documents:
            try:
                values.append(document.decode())
            except UnicodeDecodeError as error:
                numbers[len(values)] += document.count(b"\n", 0, error.start)
                values.append(decoding.not_utf8(error))
        return InputRecords(self._name, "line", numbers, values)

    def _long_blocks(self, start: list[bytes]) -> Iterator[bytes]:
        for cells in itertools.chain(([part] for part in start), self._chunks):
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
            bad, line = decoding.not_utf8(error), self._line + error.object.count(b"\n", 0, error.start)
            raise BadRecord(f"{bad.reason} (in line {line} of this document's file)", bad.fix) from error
