"""TFRecord as a container: the names of its shards, and how a shard and its index are written."""

import array
import gzip
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, cast

import numpy as np

from pipeline import storage
from pipeline.common.documents import Features
from pipeline.common.errors import DataError, plural
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers import example, framing
from pipeline.datasets.containers.base import RESTORE, Container, ShardReader, StoredRecord, Writable
from pipeline.datasets.containers.example import parse_example
from pipeline.datasets.containers.framing import FRAMING_BYTES
from pipeline.datasets.paths import index_folder

_LEVEL = 1  # higher levels take several times as long, and save little on token ids
_BLOCK_BYTES = 1 << 18


class Gzip:
    """A gzip compressor whose output does not depend on how its input is cut.

    zlib does not promise that, and our cuts vary with the number of threads. So it is fed blocks of one size.
    """

    def __init__(self) -> None:
        self._zlib = zlib.compressobj(_LEVEL, wbits=31)
        self._held = bytearray()

    def compress(self, data: bytes | memoryview) -> bytes:
        self._held += data
        ready = len(self._held) - len(self._held) % _BLOCK_BYTES
        parts = [self._zlib.compress(self._held[at : at + _BLOCK_BYTES]) for at in range(0, ready, _BLOCK_BYTES)]
        del self._held[:ready]
        return b"".join(parts)

    def flush(self) -> bytes:
        return self._zlib.compress(self._held) + self._zlib.flush()


class TFRecordReader(ShardReader):
    """Finds records by the shard's index, else by their headers. It keeps no file open between reads."""

    checks = "every checksum, count, shape and id; TensorFlow parsed records of each shard"

    _offsets: Array  # where each record starts and the last one ends, after `prepare` or `scan`

    def prepare(self) -> None:
        self.require_intact()
        self._offsets = self._find_offsets(up_to=self.shard.records)

    def read(self, number: int) -> StoredRecord:
        start, stop = self._offsets[number : number + 2].tolist()
        data = storage.read_range(self.path, start, stop - start)
        try:
            length = framing.payload_length(data[: framing.HEADER_BYTES], start)
            payload = framing.payload_of(data[framing.HEADER_BYTES :], length, start)
        except framing.CorruptRecord as corrupt:
            raise self.damaged(number, start, corrupt.reason) from corrupt
        return StoredRecord(self.shard, number, start, payload)

    def read_range(self, start: int, stop: int) -> Iterator[StoredRecord]:
        self.require_intact()
        # A gzip stream can only be read from its beginning.
        number = start if self.dataset.manifest.compression == "none" else 0
        offset = int(self._find_offsets(up_to=number)[number]) if number else 0
        with storage.open_read(self.path) as file:
            file.seek(offset)
            try:
                for _, payload in itertools.islice(framing.read_records(self._uncompressed(file)), stop - number):
                    if number >= start:
                        yield StoredRecord(self.shard, number, offset, payload)
                    number += 1
                    offset += len(payload) + framing.FRAMING_BYTES
            except framing.CorruptRecord as corrupt:
                raise self.damaged(number, offset, corrupt.reason) from corrupt
        if number < stop:
            raise self.damaged(number, offset, "the file ends before this record")

    def scan(self, file: IO[bytes]) -> Iterator[StoredRecord | DataError]:
        stream = self._uncompressed(file)
        offsets = array.array("q", [0])  # the last is that of the record in hand
        try:
            while head := stream.read(framing.HEADER_BYTES):
                length = framing.payload_length(head, offsets[-1])
                yield self._scanned(stream.read(length + 4), length, len(offsets) - 1, offsets[-1])
                offsets.append(offsets[-1] + length + framing.FRAMING_BYTES)
        except framing.CorruptRecord as corrupt:
            raise self.damaged(len(offsets) - 1, offsets[-1], corrupt.reason) from corrupt
        except framing.GZIP_ERRORS as error:
            reason = f"the gzip stream is cut off or corrupt ({error})"
            raise self.damaged(len(offsets) - 1, offsets[-1], reason) from error
        self._offsets = np.array(offsets)
        found = len(offsets) - 1
        expected = self.shard.records
        manifest_says = f"the manifest says {plural(expected, 'record')}"
        if found < expected:
            raise self.damaged(found, offsets[found], f"the file is cut off before this record; {manifest_says}")
        if found > expected:
            raise self.damaged(expected, offsets[expected], f"the file goes on, and {manifest_says}")

    def _scanned(self, body: bytes, length: int, number: int, offset: int) -> StoredRecord | DataError:
        """The record with this body, or the error in its place. Raises `CorruptRecord` if the file ends in it."""
        try:
            return StoredRecord(self.shard, number, offset, framing.payload_of(body, length, offset))
        except framing.CorruptRecord as corrupt:
            if len(body) < length + 4:
                raise
            return self.damaged(number, offset, corrupt.reason)

    def check_index(self, shard_is_valid: bool) -> None:
        if self.shard.index is None:
            return
        path = self.dataset.path(self.shard.index)
        indexed = self._read_index()
        if indexed is None:
            raise DataError(f"{path} is missing", RESTORE)
        if shard_is_valid and not np.array_equal(indexed, self._offsets):
            number = int(np.argmax(indexed != self._offsets))
            wrong = f"record {number} starts at byte {self._offsets[number]}, not {indexed[number]}"
            raise DataError(f"{path}, line {number + 1}: {wrong}", RESTORE)

    def parse(self, payload: bytes) -> dict[str, Array]:
        return parse_example(payload)

    def _uncompressed(self, file: IO[bytes]) -> IO[bytes]:
        """The open shard as a stream of framed records."""
        is_gzip = self.dataset.manifest.compression == "gzip"
        return cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if is_gzip else file

    def _read_index(self) -> Array | None:
        """Where each record starts and the last one ends, or None if the shard has no index."""
        shard = self.shard
        if shard.index is None:
            return None
        path = self.dataset.path(shard.index)
        try:
            starts, sizes = np.array(storage.read_bytes(path).split(), np.int64).reshape(shard.records, 2).T
        except FileNotFoundError:
            return None
        except (ValueError, OverflowError) as error:
            raise DataError(f"{path} is not {shard.records:,} lines of an offset and a size", RESTORE) from error
        offsets = offsets_of(sizes)
        if (starts != offsets[:-1]).any() or (sizes < framing.FRAMING_BYTES).any() or offsets[-1] != shard.bytes:
            raise DataError(f"{path} has offsets and sizes that do not add up to its shard", RESTORE)
        return offsets

    def _find_offsets(self, up_to: int) -> Array:
        """Where records 0 to `up_to` start: from the index, else from their headers."""
        if (indexed := self._read_index()) is not None:
            return indexed
        offsets = array.array("q", [0])
        with storage.open_read(self.path) as file:
            for number in range(up_to):
                file.seek(offsets[-1])
                try:
                    length = framing.payload_length(file.read(framing.HEADER_BYTES), offsets[-1])
                except framing.CorruptRecord as corrupt:
                    raise self.damaged(number, corrupt.offset, corrupt.reason) from corrupt
                offsets.append(offsets[-1] + length + framing.FRAMING_BYTES)
        return np.array(offsets)


class TFRecordContainer(Container):
    """Shards of `tf.train.Example` records, plain or in gzip, with an optional index of `OFFSET SIZE` lines."""

    extension = "tfrecords"
    reader = TFRecordReader
    framing_bytes = FRAMING_BYTES

    @classmethod
    def shard_globs(cls, name: str) -> list[str]:
        return [f"{name}_*.tfrecords*", f"validation/{name}_*.tfrecords*", f"{name}-*.tfrecord-*"]

    def index_path(self, shard_path: str) -> str | None:
        # In a folder of their own, no trainer's glob for shards finds the indexes.
        return f"{index_folder(self.config.name)}/{shard_path}.idx" if self.config.write_index else None

    def serialise(self, features: Features) -> Ragged:
        return example.serialise(features)

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        gzip = Gzip() if self.config.compression == "gzip" else None
        offset = 0
        for block in blocks:
            data = block.values.data
            shard.write(gzip.compress(data) if gzip else data)
            if index is not None:
                starts = (block.offsets[:-1] + offset).tolist()
                lines = (f"{start} {size}\n" for start, size in zip(starts, block.lengths.tolist(), strict=True))
                index.write("".join(lines).encode())
            offset += len(data)
        if gzip:
            shard.write(gzip.flush())
