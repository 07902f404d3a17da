"""TFRecord files that any program wrote: how to recognise one, and cut it into records."""

import re
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from pipeline.datasets.containers import framing
from pipeline.readers.blocks import BLOCK_BYTES

MAX_EXAMPLE_BYTES = 2**31 - 1  # protobuf's limit

_ZLIB_START = re.compile(rb"[\x08\x18\x28\x38\x48\x58\x68\x78]")  # deflate, with any size of window


def starts_as_tfrecord(head: bytes) -> bool:
    """Whether the first 8 bytes, a record's length, are followed by their checksum."""
    return head[8 : framing.HEADER_BYTES] == framing.checksum(head[:8])


def is_zlib_tfrecord(head: bytes) -> bool:
    """Whether a file holds TFRecords, or nothing, in zlib. Text can start as zlib does, so the content must tell."""
    if not _ZLIB_START.match(head):
        return False
    decompressor = zlib.decompressobj()
    try:
        content = decompressor.decompress(head, framing.HEADER_BYTES)
    except zlib.error:
        return False
    return starts_as_tfrecord(content) or (decompressor.eof and not content)


class Frame(NamedTuple):
    """A record whose header is valid, so that the next one can be found whatever this one holds."""

    offset: int
    length: int
    body: bytes | None  # the payload and its checksum, or None if the record was too long to hold

    @property
    def end(self) -> int:
        return self.offset + self.length + framing.FRAMING_BYTES

    def payload(self) -> bytes:
        """The checked payload. Raises `CorruptRecord`."""
        if self.body is None:
            raise framing.CorruptRecord(f"the record has {self.length:,} bytes, too many to parse", self.offset)
        return framing.payload_of(self.body, self.length, self.offset)


def frames_of(stream: IO[bytes], max_bytes: int = MAX_EXAMPLE_BYTES) -> Iterator[Frame]:
    """The records of a stream. Raises `CorruptRecord` for damage that hides the rest."""
    offset = 0
    while head := stream.read(framing.HEADER_BYTES):
        length = framing.payload_length(head, offset)
        missing = length + framing.FRAMING_BYTES - framing.HEADER_BYTES
        body = None
        if length > max_bytes:
            while missing and (skipped := stream.read(min(missing, BLOCK_BYTES))):
                missing -= len(skipped)
        else:
            body = stream.read(missing)
            missing -= len(body)
        if missing:
            raise framing.CorruptRecord("the file is cut off inside the record", offset)
        frame = Frame(offset, length, body)
        yield frame
        offset = frame.end
