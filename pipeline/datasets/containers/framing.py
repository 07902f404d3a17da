"""TFRecord framing, for our shards and for any other program's files.

A frame is a length (8 bytes), its checksum (4), a payload of that length, and the payload's checksum (4).
"""

import functools
import itertools
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import google_crc32c
import numpy as np

from pipeline.common.errors import UnplacedError
from pipeline.common.ragged import Ragged, offsets_of
from pipeline.datasets.manifest import RESTORE

HEADER_BYTES = 12
FRAMING_BYTES = 16  # the header, and the checksum after the payload
_CHECKSUM_BYTES = 4
_MAX_PAYLOAD_BYTES = 2**31 - 1  # protobuf's limit
_SKIP_BYTES = 1 << 17
_CUT_OFF = "the file is cut off inside the record"
_ZLIB_START = re.compile(rb"[\x08\x18\x28\x38\x48\x58\x68\x78]")  # deflate, with any size of window


class CorruptRecord(UnplacedError):
    """A frame is cut off, or fails a checksum. `has_bad_length` is also true of a file that is no TFRecord file."""

    def __init__(self, reason: str, has_bad_length: bool = False) -> None:
        super().__init__(reason, RESTORE)
        self.args = (reason, has_bad_length)
        self.has_bad_length = has_bad_length


class Frame(NamedTuple):
    """A record whose header is valid, so that the next one can be found whatever this one holds."""

    offset: int
    length: int
    body: bytes | None  # the payload and its checksum, or None if the record was too long to hold

    @property
    def end(self) -> int:
        return self.offset + self.length + FRAMING_BYTES

    def payload(self) -> bytes:
        """The checked payload. Raises `CorruptRecord`."""
        if self.body is None:
            raise CorruptRecord(f"the record has {self.length:,} bytes, too many to parse")
        if len(self.body) < self.length + _CHECKSUM_BYTES:
            raise CorruptRecord(_CUT_OFF)
        payload = self.body[: self.length]
        if _checksum(payload) != self.body[self.length : self.length + _CHECKSUM_BYTES]:
            raise CorruptRecord("the checksum of the record's data does not match")
        return payload


def frames_of(stream: IO[bytes], max_bytes: int = _MAX_PAYLOAD_BYTES, offset: int = 0) -> Iterator[Frame]:
    """The frames of a stream, which stands at `offset`. Raises `CorruptRecord` for damage that hides the rest.

    A payload of over `max_bytes` is skipped, and never held in memory.
    """
    while head := stream.read(HEADER_BYTES):
        length = payload_length(head)
        missing = length + _CHECKSUM_BYTES
        body = None
        if length > max_bytes:
            while missing and (skipped := stream.read(min(missing, _SKIP_BYTES))):
                missing -= len(skipped)
        else:
            body = stream.read(missing)
            missing -= len(body)
        if missing:
            raise CorruptRecord(_CUT_OFF)
        yield Frame(offset, length, body)
        offset += length + FRAMING_BYTES


def payload_length(head: bytes) -> int:
    """The checked length in a frame's header. Raises `CorruptRecord`."""
    if len(head) < HEADER_BYTES:
        raise CorruptRecord("the file is cut off in the record's header")
    if not starts_as_tfrecord(head):
        raise CorruptRecord("the checksum of the record's length does not match", has_bad_length=True)
    return int.from_bytes(head[:8], "little")


def framed(payloads: Sequence[bytes]) -> Ragged:
    """The frames of these payloads as bytes, one sequence each."""
    lengths = list(map(len, payloads))
    frames = zip(map(_header, lengths), payloads, map(_checksum, payloads), strict=True)
    data = b"".join(itertools.chain.from_iterable(frames))
    return Ragged(np.frombuffer(data, np.uint8), offsets_of(np.add(lengths, FRAMING_BYTES)))


def starts_as_tfrecord(head: bytes) -> bool:
    """Whether the first 8 bytes, a record's length, are followed by their checksum."""
    return head[8:HEADER_BYTES] == _checksum(head[:8])


def is_zlib_tfrecord(head: bytes) -> bool:
    """Whether a file holds TFRecords, or nothing, in zlib. Text can start as zlib does, so the content must tell."""
    if not _ZLIB_START.match(head):
        return False
    decompressor = zlib.decompressobj()
    try:
        content = decompressor.decompress(head, HEADER_BYTES)
    except zlib.error:
        return False
    return starts_as_tfrecord(content) or (decompressor.eof and not content)


@functools.lru_cache(4096)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _checksum(packed)


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC32C."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")
