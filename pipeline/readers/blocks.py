"""Streams as iterators of byte blocks, and any text file as UTF-8 with Unix line ends."""

import codecs
import io
import itertools
from collections.abc import Iterator
from typing import IO, Any

from pipeline.common.errors import DataError

Blocks = Iterator[bytes]

BLOCK_BYTES = 1 << 17
HEAD_BYTES = 1 << 16

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ANY_MARK = tuple(_BYTE_ORDER_MARKS)


def blocks_of(stream: IO[bytes], size: int = BLOCK_BYTES) -> Blocks:
    """A stream's content, from where it stands."""
    return iter(lambda: stream.read(size), b"")


def peek(blocks: Blocks, size: int = HEAD_BYTES) -> tuple[bytes, Blocks]:
    """At least `size` bytes from the start, if there are so many, and the whole stream again."""
    head = b""
    while len(head) < size and (block := next(blocks, None)) is not None:
        head += block
    return head, itertools.chain([head], blocks)


def split(blocks: Blocks, delimiter: bytes | None) -> Iterator[list[bytes]]:
    """Cuts each block into a list of cells. A list's first cell goes on from the last cell of the list before."""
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


def lines(blocks: Blocks, max_bytes: int) -> Iterator[list[bytes | None]]:
    """Lists of lines, with their ends. A line that is too long is None, given at once and never held."""
    parts: list[bytes] = []  # of the line that is still open
    size = 0
    for block in filter(None, blocks):
        first, *others = io.BytesIO(block).readlines()  # four times as fast as `split`
        if block.endswith(b"\n"):
            others.append(b"")
        was_too_long = size > max_bytes
        size += len(first) - bool(others)  # a line's end does not count
        complete: list[bytes | None] = []
        if size <= max_bytes:
            parts.append(first)
        elif not was_too_long:
            complete = [None]
            parts = []
        if others:
            complete += [b"".join(parts)] if size <= max_bytes else []
            parts = [others.pop()]
            size = len(parts[0])
            if len(block) <= max_bytes:
                complete += others
            else:
                complete += [None if len(line) - 1 > max_bytes else line for line in others]
                complete += [None] if size > max_bytes else []
        if complete:
            yield complete
    if 0 < size <= max_bytes:
        yield [b"".join(parts)]


class _BlockStream(io.RawIOBase):
    """A raw stream that reads from blocks."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = filter(None, blocks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


def as_stream(blocks: Blocks) -> IO[bytes]:
    """Blocks as a stream, for libraries that want one. It cannot seek."""
    return io.BufferedReader(_BlockStream(blocks), BLOCK_BYTES)


def encoding_of(head: bytes, declared: str | None) -> tuple[str, int]:
    """The encoding, and the length of its byte-order mark. A mark outranks what was declared."""
    if head.startswith(_ANY_MARK):
        return next((encoding, len(mark)) for mark, encoding in _BYTE_ORDER_MARKS.items() if head.startswith(mark))
    return {None: "utf-8", "utf-8-sig": "utf-8", "utf-16": "utf-16-le"}.get(declared, declared) or "utf-8", 0


def looks_binary(head: bytes) -> bool:
    """Whether a file starts with more zero bytes than text has."""
    return b"\0" in head and head[:4096].count(0) > max(2, len(head[:4096]) // 8)


def _looks_like_utf8(head: bytes) -> bool:
    """Whether the bytes are valid UTF-8, and not only ASCII."""
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(head).isascii()
    except UnicodeDecodeError:
        return False


def utf8(name: str, blocks: Blocks, declared: str | None) -> Blocks:
    """A file's content as UTF-8 with `\\n` line ends."""
    head, blocks = peek(blocks, 4)
    encoding, mark = encoding_of(head, declared)
    blocks = itertools.chain([next(blocks)[mark:]], blocks)
    if encoding != "utf-8":
        if not encoding.startswith("utf"):
            blocks = _refusing_utf8(name, blocks, encoding)
        blocks = _transcoded(name, blocks, encoding)
    elif declared is None and looks_binary(head):
        raise DataError(
            f"{name} is full of zero bytes: it is binary, or UTF-16 without a byte-order mark",
            "Pass --input_encoding utf-16-le (or utf-16-be), or leave the file out with --exclude.",
        )
    return with_newlines(blocks)


def _refusing_utf8(name: str, blocks: Blocks, encoding: str) -> Blocks:
    """The same blocks, unless the first that is more than ASCII shows that the file is UTF-8 and not `encoding`."""
    for block in blocks:
        if _looks_like_utf8(block):
            raise DataError(
                f"{name} is valid UTF-8, which --input_encoding {encoding} would garble",
                'Leave the flag out, or give the file an [[input]] table with input_encoding = "utf-8". '
                f"If it really is {encoding}, convert it: iconv -f {encoding} -t utf-8.",
            )
        yield block
        if not block.isascii():
            break
    yield from blocks


def _transcoded(name: str, blocks: Blocks, encoding: str) -> Blocks:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    for block in itertools.chain(filter(None, blocks), [b""]):
        try:
            data = decoder.decode(block, final=not block).encode()
        except UnicodeError as error:
            line += block[: getattr(error, "start", 0)].decode(encoding, "replace").count("\n")
            raise DataError(
                f"{name}, line {line}: the bytes are not {encoding} ({getattr(error, 'reason', error)})",
                "Pass the file's real encoding as --input_encoding, or fix the file.",
            ) from error
        line += data.count(b"\n")
        yield data


def with_newlines(blocks: Blocks) -> Blocks:
    """The same content with CRLF and CR turned into `\\n`, also where a block ends between the two."""
    after_return = False
    for block in filter(None, blocks):
        if after_return:
            block = block.removeprefix(b"\n")
        after_return = block.endswith(b"\r")
        yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
