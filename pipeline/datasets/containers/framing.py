"""TFRecord framing: a length, its checksum, the payload, and its checksum."""

import functools
import gzip
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import google_crc32c

HEADER_BYTES = 12
FRAMING_BYTES = 16  # the header, and the checksum after the payload
GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)


class CorruptRecord(Exception):
    """The record that starts at `offset` cannot be read."""

    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason, offset)
        self.reason = reason
        self.offset = offset


def checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC32C."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


@functools.lru_cache(4096)
def header(length: int) -> bytes:
    """What comes before a payload of `length` bytes."""
    packed = struct.pack("<Q", length)
    return packed + checksum(packed)


def payload_length(head: bytes, offset: int) -> int:
    """The length in the header of the record at `offset`, checked."""
    if len(head) < HEADER_BYTES:
        raise CorruptRecord("the file is cut off in the record's header", offset)
    if checksum(head[:8]) != head[8:HEADER_BYTES]:
        raise CorruptRecord("the checksum of the record's length does not match", offset)
    return int.from_bytes(head[:8], "little")


def payload_of(body: bytes, length: int, offset: int) -> bytes:
    """The payload of the record at `offset`, checked. `body` is what follows the header."""
    if len(body) < length + 4:
        raise CorruptRecord("the file is cut off inside the record", offset)
    payload = body[:length]
    if checksum(payload) != body[length : length + 4]:
        raise CorruptRecord("the checksum of the record's data does not match", offset)
    return payload


def read_records(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each record's offset and checked payload. In a gzip stream, offsets count uncompressed bytes."""
    offset = 0
    try:
        while head := stream.read(HEADER_BYTES):
            length = payload_length(head, offset)
            yield offset, payload_of(stream.read(length + 4), length, offset)
            offset += length + FRAMING_BYTES
    except GZIP_ERRORS as error:
        raise CorruptRecord(f"the gzip stream is cut off or corrupt ({error})", offset) from error
