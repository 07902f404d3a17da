"""TFRecord as a container: framed `tf.train.Example` records, plain or in gzip, with an optional index."""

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
from pipeline.datasets.containers.base import RecordBytesContainer, Writable
from pipeline.datasets.containers.framing import FRAMING_BYTES, HEADER_BYTES, CorruptRecord, Frame
from pipeline.datasets.containers.shard_reader import Payload, RecordBytesReader
from pipeline.datasets.manifest import RESTORE
from pipeline.datasets.paths import index_folder

_LEVEL = 1  # higher levels take several times as long, and save little on token ids
_BLOCK_BYTES = 1 << 18


class TFRecordReader(RecordBytesReader):
    """Finds records by the shard's index, else by their headers. It keeps no file open between reads."""

    checks = "every checksum, count, shape and id; TensorFlow parsed records of each shard"

    _offsets: Array  # where each record starts and the last one ends, after `prepare` or `scan`

    def prepare(self) -> None:
        self.require_intact()
        self._offsets = self._find_offsets(up_to=self.shard.records)

    def payload(self, number: int) -> Payload:
        start, stop = self._offsets[number : number + 2].tolist()
        data = storage.read_range(self.path, start, stop - start)
        try:
            frame = Frame(start, framing.payload_length(data[:HEADER_BYTES]), data[HEADER_BYTES:])
            return Payload(number, start, frame.payload())
        except CorruptRecord as corrupt:
            raise corrupt.at(self.location(number, start)) from corrupt

    def payloads(self, start: int, stop: int) -> Iterator[Payload]:
        self.require_intact()
        # A gzip stream can only be read from its beginning.
        number = start if self.dataset.manifest.compression == "none" else 0
        offset = int(self._find_offsets(up_to=number)[number]) if number else 0
        with storage.open_read(self.path) as file:
            file.seek(offset)
            try:
                for frame in itertools.islice(self._frames(file, offset), stop - number):
                    data = frame.payload()
                    if number >= start:
                        yield Payload(number, offset, data)
                    number += 1
                    offset = frame.end
            except CorruptRecord as corrupt:
                raise corrupt.at(self.location(number, offset)) from corrupt
        if number < stop:
            raise self.damaged(number, offset, "the file ends before this record")

    def scan_payloads(self, file: IO[bytes]) -> Iterator[Payload | DataError]:
        offsets = array.array("q", [0])
        try:
            for number, frame in enumerate(self._frames(file, 0)):
                try:
                    yield Payload(number, frame.offset, frame.payload())
                except CorruptRecord as corrupt:
                    yield corrupt.at(self.location(number, frame.offset))
                offsets.append(frame.end)
        except CorruptRecord as corrupt:
            raise corrupt.at(self.location(len(offsets) - 1, offsets[-1])) from corrupt
        self._offsets = np.array(offsets)
        found = len(offsets) - 1
        expected = self.shard.records
        manifest_says = f"the manifest says {plural(expected, 'record')}"
        if found < expected:
            raise self.damaged(found, offsets[found], f"the file is cut off before this record; {manifest_says}")
        if found > expected:
            raise self.damaged(expected, offsets[expected], f"the file goes on, and {manifest_says}")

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

    def _frames(self, file: IO[bytes], offset: int) -> Iterator[Frame]:
        """The frames of the open shard, which stands at `offset`. In gzip, offsets count uncompressed bytes."""
        if self.dataset.manifest.compression == "gzip":
            file = cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb"))
        try:
            yield from framing.frames_of(file, offset=offset)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise CorruptRecord(f"the gzip stream is cut off or corrupt ({error})") from error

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
        if (starts != offsets[:-1]).any() or (sizes < FRAMING_BYTES).any() or offsets[-1] != shard.bytes:
            raise DataError(f"{path} has offsets and sizes that do not add up to its shard", RESTORE)
        return offsets

    def _find_offsets(self, up_to: int) -> Array:
        """Where records 0 to `up_to` start: from the index, else by seeking from header to header."""
        indexed = self._read_index()
        if indexed is not None:
            return indexed
        offsets = array.array("q", [0])
        with storage.open_read(self.path) as file:
            for number in range(up_to):
                file.seek(offsets[-1])
                try:
                    length = framing.payload_length(file.read(HEADER_BYTES))
                except CorruptRecord as corrupt:
                    raise corrupt.at(self.location(number, offsets[-1])) from corrupt
                offsets.append(offsets[-1] + length + FRAMING_BYTES)
        return np.array(offsets)


class TFRecordContainer(RecordBytesContainer):
    """Writes shards, and with --write_index an index of `OFFSET SIZE` lines for each."""

    name = "tfrecord"
    extension = "tfrecords"
    other_extensions = ("tfrecords.gz",)
    reader = TFRecordReader
    why_no_compression = None
    why_no_write_index = None
    is_read_by_tensorflow = True
    shard_bytes = None
    framing_bytes = FRAMING_BYTES

    def index_path(self, shard_path: str) -> str | None:
        # In a folder of their own, no trainer's glob for shards finds the indexes.
        return f"{index_folder(self.config.name)}/{shard_path}.idx" if self.config.write_index else None

    def encode(self, features: Features) -> Ragged:
        return framing.framed(example.payloads_of(features))

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        compressor = Gzip() if self.config.compression == "gzip" else None
        offset = 0
        for block in blocks:
            data = block.values.data
            shard.write(compressor.compress(data) if compressor else data)
            if index is not None:
                starts = (block.offsets[:-1] + offset).tolist()
                lines = (f"{start} {size}\n" for start, size in zip(starts, block.lengths.tolist(), strict=True))
                index.write("".join(lines).encode())
            offset += len(data)
        if compressor:
            shard.write(compressor.flush())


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
        outputs = [self._zlib.compress(self._held[at : at + _BLOCK_BYTES]) for at in range(0, ready, _BLOCK_BYTES)]
        del self._held[:ready]
        return b"".join(outputs)

    def flush(self) -> bytes:
        return self._zlib.compress(self._held) + self._zlib.flush()
