"""Streams as iterators of byte blocks, which are easy to peek at, cut and stack."""

import io
import itertools
from collections.abc import Iterator
from typing import IO, Any

Blocks = Iterator[bytes]

BLOCK_BYTES = 1 << 17
HEAD_BYTES = 1 << 16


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
