"""Byte streams as iterators of blocks: peeking, cutting into lines, and decoding any text file as UTF-8."""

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
_WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le"}  # what these mean for a file that has no mark


def blocks_of(stream: IO[bytes], size: int = BLOCK_BYTES) -> Blocks:
    """A stream's content, from where it stands."""
    return iter(lambda: stream.read(size), b"")


def peek(blocks: Blocks, size: int = HEAD_BYTES) -> tuple[bytes, Blocks]:
    """At least `size` bytes from the start, if there are so many, and the whole stream again."""
    head = b""
    while len(head) < size and (block := next(blocks, None)) is not None:
        head += block
    return head, itertools.chain([head], blocks)


def lines(blocks: Blocks, max_bytes: int) -> Iterator[list[bytes | None]]:
    """The lines that each block completes, with their ends.

    A line of over `max_bytes` is given as None as soon as it is that long, and is never held.
    """
    pieces: list[bytes] = []  # of the line that is still open
    size = 0
    for block in filter(None, blocks):
        first, *others = io.BytesIO(block).readlines()  # four times as fast as `split`
        if block.endswith(b"\n"):
            others.append(b"")
        was_too_long = size > max_bytes
        size += len(first) - bool(others)  # a line's end does not count
        complete: list[bytes | None] = []
        if size <= max_bytes:
            pieces.append(first)
        elif not was_too_long:
            complete = [None]
            pieces = []
        if others:
            complete += [b"".join(pieces)] if size <= max_bytes else []
            pieces = [others.pop()]
            size = len(pieces[0])
            if len(block) <= max_bytes:
                complete += others
            else:
                complete += [None if len(line) - 1 > max_bytes else line for line in others]
                complete += [None] if size > max_bytes else []
        if complete:
            yield complete
    if 0 < size <= max_bytes:
        yield [b"".join(pieces)]


def as_stream(blocks: Blocks) -> IO[bytes]:
    """Blocks as a stream, for libraries that want one. It cannot seek."""
    return io.BufferedReader(_BlockStream(blocks), BLOCK_BYTES)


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


def as_utf8(name: str, blocks: Blocks, declared: str | None) -> Blocks:
    """A file's content as UTF-8 with `\\n` line ends. `declared` is --input_encoding."""
    head, blocks = peek(blocks, 4)
    encoding, mark = encoding_of(head, declared)
    blocks = itertools.chain([next(blocks)[mark:]], blocks)
    if encoding != "utf-8":
        if not encoding.startswith("utf"):
            blocks = _refusing_utf8(name, blocks, encoding)
        blocks = _transcoded(name, blocks, encoding)
    elif declared is None and _looks_binary(head):
        raise DataError(
            f"{name} is full of zero bytes: it is binary, or UTF-16 without a byte-order mark",
            "Pass --input_encoding utf-16-le (or utf-16-be), or leave the file out with --exclude.",
            names_input_flags=True,
        )
    return with_newlines(blocks)


def encoding_of(head: bytes, declared: str | None) -> tuple[str, int]:
    """The encoding, and the length of its byte-order mark. A mark outranks what was declared."""
    if head.startswith(_ANY_MARK):
        return next((encoding, len(mark)) for mark, encoding in _BYTE_ORDER_MARKS.items() if head.startswith(mark))
    if not declared:
        return "utf-8", 0
    return _WITHOUT_MARK.get(declared, declared), 0


def with_newlines(blocks: Blocks) -> Blocks:
    """The same content with CRLF and CR turned into `\\n`, also where a block ends between the two."""
    after_return = False
    for block in filter(None, blocks):
        if after_return:
            block = block.removeprefix(b"\n")
        after_return = block.endswith(b"\r")
        yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _looks_binary(head: bytes) -> bool:
    """Whether a file starts with more zero bytes than text has."""
    return b"\0" in head and head[:4096].count(0) > max(2, len(head[:4096]) // 8)


def _refusing_utf8(name: str, blocks: Blocks, encoding: str) -> Blocks:
    """Passes the blocks on, but raises an error if the first that is not ASCII is valid UTF-8."""
    for block in blocks:
        if _looks_like_utf8(block):
            raise DataError(
                f"{name} is valid UTF-8, which --input_encoding {encoding} would garble",
                'Leave the flag out, or give the file an [[input]] table with input_encoding = "utf-8". '
                f"If it really is {encoding}, convert it: iconv -f {encoding} -t utf-8.",
                names_input_flags=True,
            )
        yield block
        if not block.isascii():
            break
    yield from blocks


def _looks_like_utf8(head: bytes) -> bool:
    """Whether the bytes are valid UTF-8, and not only ASCII."""
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(head).isascii()
    except UnicodeDecodeError:
        return False


def _transcoded(name: str, blocks: Blocks, encoding: str) -> Blocks:
    """The blocks, converted from `encoding` to UTF-8."""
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
                names_input_flags=True,
            ) from error
        line += data.count(b"\n")
        yield data
