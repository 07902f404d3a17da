"""Megatron's indexed dataset as a container: each record is one document, and one sequence.

PREFIX.bin  the ids of all sequences, end to end
PREFIX.idx  a header; each sequence's length (int32); each one's offset in bytes (int64); and the number of the
            sequence at which each document starts, and the end (int64)

All numbers are little-endian. Neither file has a checksum of its own: the manifest has their SHA-256.
"""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from pipeline import storage
from pipeline.common.documents import Features
from pipeline.common.errors import DataError, plural
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers.base import RESTORE, Container, ShardReader, StoredRecord, Writable

_FEATURE = "text"
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, the ids' type, sequences, documents + 1
_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LEAST_VOCAB_FOR_INT32 = 65_500  # as in Megatron's own preprocessing, so that its tools can merge our files with theirs
_MAX_LENGTH = 2**31 - 1
_BLOCK_SEQUENCES = 1 << 18


def _id_dtype(vocab_size: int) -> np.dtype[Any]:
    return np.dtype("<u2" if vocab_size < _LEAST_VOCAB_FOR_INT32 else "<i4")


def _header(dtype: np.dtype[Any], sequences: int) -> bytes:
    return _HEADER.pack(_MAGIC, _VERSION, _TYPE_CODES[dtype.name], sequences, sequences + 1)


class MegatronReader(ShardReader):
    """Reads sequences at the offsets that the index gives. It keeps no file open between reads."""

    checks = "each file's SHA-256, and every count, offset and id"

    _offsets: Array  # after `prepare`

    @property
    def _dtype(self) -> np.dtype[Any]:
        return _id_dtype(self.dataset.manifest.tokenizer.vocab_size)

    def prepare(self) -> None:
        self.require_intact()
        self._offsets = self._read_index()

    def read(self, number: int) -> StoredRecord:
        start, stop = self._offsets[number : number + 2].tolist()
        return self._record(number, start, stop, storage.read_range(self.path, start, stop - start))

    def read_range(self, start: int, stop: int) -> Iterator[StoredRecord]:
        self.require_intact()
        offsets = self._read_index()
        with storage.open_read(self.path) as file:
            file.seek(int(offsets[start]))
            yield from self._records(file, offsets, range(start, stop))

    def scan(self, file: IO[bytes]) -> Iterator[StoredRecord | DataError]:
        return self._records(file, self._read_index(), range(self.shard.records))

    def parse(self, payload: bytes) -> dict[str, Array]:
        return {_FEATURE: np.frombuffer(payload, self._dtype).astype(np.int64)}

    def _records(self, file: IO[bytes], offsets: Array, numbers: range) -> Iterator[StoredRecord]:
        for number in numbers:
            start, stop = offsets[number : number + 2].tolist()
            yield self._record(number, start, stop, file.read(stop - start))

    def _record(self, number: int, start: int, stop: int, payload: bytes) -> StoredRecord:
        if len(payload) < stop - start:
            raise self.damaged(number, start, "the file is cut off inside the record")
        return StoredRecord(self.shard, number, start, payload)

    def _read_index(self) -> Array:
        """Where each sequence starts and the last one ends. Each number in the index is checked against the others."""
        path = self.dataset.path(self.shard.index or _index_path(self.shard.path))
        count = self.shard.records
        try:
            data = storage.read_bytes(path)
        except FileNotFoundError:
            raise DataError(f"{path} is missing", RESTORE) from None
        starts_at = _HEADER.size + 4 * count
        documents_at = starts_at + 8 * count
        if not data.startswith(_header(self._dtype, count)) or len(data) != documents_at + 8 * (count + 1):
            raise DataError(f"{path} is not an index of {plural(count, 'sequence')} of {self._dtype.name} ids", RESTORE)
        lengths = np.frombuffer(data, "<i4", count, _HEADER.size)
        starts = np.frombuffer(data, "<i8", count, starts_at)
        offsets: Array = offsets_of(lengths) * self._dtype.itemsize
        if (lengths < 0).any() or (starts != offsets[:-1]).any() or offsets[-1] != self.shard.bytes:
            raise DataError(f"{path} has offsets and lengths that do not add up to its shard", RESTORE)
        if (np.frombuffer(data, "<i8", count + 1, documents_at) != np.arange(count + 1)).any():
            raise DataError(f"{path} does not list one document for each sequence", RESTORE)
        return offsets


class MegatronContainer(Container):
    """Pairs of a .bin and an .idx file. The .bin is the shard."""

    extension = "bin"
    reader = MegatronReader
    framing_bytes = 0  # its index entry is about as large as a feature's name and headers, which it lacks

    @property
    def bytes_per_id(self) -> float:
        return _id_dtype(self.vocab_size).itemsize

    def index_path(self, shard_path: str) -> str:
        return _index_path(shard_path)

    def serialise(self, features: Features) -> Ragged:
        text = features[_FEATURE]
        assert isinstance(text, Ragged)
        if text.lengths.max(initial=0) > _MAX_LENGTH:
            raise DataError(
                f"a document has over {_MAX_LENGTH:,} tokens, which Megatron's index cannot hold",
                "Cut it with --document_delimiter.",
            )
        ids = text.values.astype(_id_dtype(self.vocab_size))
        return Ragged(ids.view(np.uint8), text.offsets * ids.itemsize)

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        assert index is not None
        dtype = _id_dtype(self.vocab_size)
        sequences = 0
        with tempfile.TemporaryFile(dir=scratch) as lengths:  # not in memory: one shard may hold a whole corpus
            for block in blocks:
                shard.write(block.values.data)
                lengths.write((block.lengths // dtype.itemsize).astype("<i4").tobytes())
                sequences += len(block)
            for part in _index_parts(lengths, sequences, dtype):
                index.write(part)


def _index_path(shard_path: str) -> str:
    return shard_path.removesuffix(".bin") + ".idx"


def _index_parts(lengths: IO[bytes], sequences: int, dtype: np.dtype[Any]) -> Iterator[bytes]:
    """The content of an index, from a file of the sequences' lengths."""
    yield _header(dtype, sequences)
    yield from _blocks_of(lengths)
    end = 0
    for block in _blocks_of(lengths):
        offsets = end + offsets_of(np.frombuffer(block, "<i4")) * dtype.itemsize
        yield offsets[:-1].astype("<i8").tobytes()
        end = int(offsets[-1])
    for first in range(0, sequences + 1, _BLOCK_SEQUENCES):
        yield np.arange(first, min(first + _BLOCK_SEQUENCES, sequences + 1), dtype="<i8").tobytes()


def _blocks_of(lengths: IO[bytes]) -> Iterator[bytes]:
    lengths.seek(0)
    while block := lengths.read(4 * _BLOCK_SEQUENCES):
        yield block
