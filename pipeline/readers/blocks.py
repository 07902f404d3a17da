"""Streams as iterators of byte blocks, which are easy to peek at, cut and stack."""

import io
import itertools
from collections.abc import Iterator
from typing import IO, Any

Blocks = Iterator[bytes]

BLOCK_BYTES = 1 << 17
HEAD_BYTES = 1 << 16


def blocks_of(stream: IO[bytes]) -> Blocks:
    return iter(lambda: stream.read(BLOCK_BYTES), b"")


def peek(blocks: Blocks, size: int = HEAD_BYTES) -> tuple[bytes, Blocks]:
    """At least `size` bytes from the start, if there are so many, and the whole stream again."""
    head = b""
    while len(head) < size and (block := next(blocks, None)) is not None:
        head += block
    return head, itertools.chain([head], blocks)


def split(blocks: Blocks, delimiter: bytes | None) -> Iterator[list[bytes]]:
    """Lists of cells. The first cell of each list goes on from the last cell of the list before."""
    held = b""
    for block in blocks:
        cells = (held + block).split(delimiter) if delimiter else [block]
        if delimiter and len(delimiter) > 1:
            # The end of a block may be the start of a delimiter.
            cells[-1], held = cells[-1][: 1 - len(delimiter)], cells[-1][1 - len(delimiter) :]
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
        was_too_long, size = size > max_bytes, size + len(first) - bool(others)
        whole: list[bytes | None] = []
        if size <= max_bytes:
            parts.append(first)
        elif not was_too_long:
            whole, parts = [None], []
        if others:
            whole += [b"".join(parts)] if size <= max_bytes else []
            parts, size = [last := others.pop()], len(last)
            if len(block) <= max_bytes:
                whole += others
            else:
                whole += [None if len(line) - 1 > max_bytes else line for line in others]
                whole += [None] if size > max_bytes else []
        if whole:
            yield whole
    if 0 < size <= max_bytes:
        yield [b"".join(parts)]


class _BlockStream(io.RawIOBase):
    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def as_stream(blocks: Blocks) -> IO[bytes]:
    return io.BufferedReader(_BlockStream(blocks), BLOCK_BYTES)
