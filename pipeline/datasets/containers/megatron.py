"""Megatron's indexed dataset as a container: each record is one document, and one sequence.

PREFIX.bin  the ids of all sequences, end to end
PREFIX.idx  a header; each sequence's length (int32); each one's offset in bytes (int64); and the number of the
            sequence at which each document starts, and the end (int64)

All numbers are little-endian. Neither file has a checksum of its own: the manifest has their SHA-256.
"""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from pipeline import storage
from pipeline.common.documents import Features
from pipeline.common.errors import DataError, plural
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers.base import RecordBytesContainer, Writable
from pipeline.datasets.containers.shard_reader import Payload, Record, RecordBytesReader
from pipeline.datasets.manifest import RESTORE

if TYPE_CHECKING:
    from pipeline.config import Config

_FEATURE = "text"
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, the ids' type, sequences, documents + 1
_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LEAST_VOCAB_FOR_INT32 = 65_500  # as in Megatron's own preprocessing, so that its tools can merge our files with theirs
_MAX_LENGTH = 2**31 - 1
_BLOCK_SEQUENCES = 1 << 18


class MegatronReader(RecordBytesReader):
    """Reads sequences at the offsets that the index gives. It keeps no file open between reads."""

    checks = "each file's SHA-256, and every count, offset and id"

    _offsets: Array  # after `prepare`

    @property
    def _dtype(self) -> np.dtype[Any]:
        return _id_dtype(self.dataset.manifest.saved_tokenizer.vocab_size)

    def prepare(self) -> None:
        self.require_intact()
        self._offsets = self._read_index()

    def payload(self, number: int) -> Payload:
        start, stop = self._offsets[number : number + 2].tolist()
        return self._complete(number, start, stop, storage.read_range(self.path, start, stop - start))

    def payloads(self, start: int, stop: int) -> Iterator[Payload]:
        self.require_intact()
        offsets = self._read_index()
        with storage.open_read(self.path) as file:
            file.seek(int(offsets[start]))
            yield from self._payloads_in(file, offsets, range(start, stop))

    def scan_payloads(self, file: IO[bytes]) -> Iterator[Payload | DataError]:
        return self._payloads_in(file, self._read_index(), range(self.shard.records))

    def parse(self, data: bytes) -> Record:
        return {_FEATURE: np.frombuffer(data, self._dtype).astype(np.int64)}

    def _payloads_in(self, file: IO[bytes], offsets: Array, numbers: range) -> Iterator[Payload]:
        for number in numbers:
            start, stop = offsets[number : number + 2].tolist()
            yield self._complete(number, start, stop, file.read(stop - start))

    def _complete(self, number: int, start: int, stop: int, data: bytes) -> Payload:
        if len(data) < stop - start:
            raise self.damaged(number, start, "the file is cut off inside the record")
        return Payload(number, start, data)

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


class MegatronContainer(RecordBytesContainer):
    """Pairs of a .bin and an .idx file. The .bin is the shard."""

    name = "megatron"
    extension = "bin"
    other_extensions = ("idx",)
    reader = MegatronReader
    why_no_compression = "its readers open shards at any offset"
    why_no_write_index = "it always has an index of its own"
    holds_whole_documents = True
    framing_bytes = 0  # its index entry is about as large as a feature's name and headers, which it lacks

    @classmethod
    def refusals(cls, config: "Config") -> Iterator[tuple[str, str]]:
        yield from super().refusals(config)
        if config.objective != "lm":
            yield f"--objective {config.objective}", "it holds only the token ids of lm documents"
        elif config.packing not in (None, "none"):
            yield f"--packing {config.packing}", "it holds whole documents, which Megatron cuts into samples"
        if config.keep_fields:
            yield "--keep_fields", "it holds only token ids"

    @property
    def bytes_per_id(self) -> float:
        return _id_dtype(self.vocab_size).itemsize

    def index_path(self, shard_path: str) -> str:
        return _index_path(shard_path)

    def encode(self, features: Features) -> Ragged:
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
            for data in _index_content(lengths, sequences, dtype):
                index.write(data)


def _id_dtype(vocab_size: int) -> np.dtype[Any]:
    return np.dtype("<u2" if vocab_size < _LEAST_VOCAB_FOR_INT32 else "<i4")


def _header(dtype: np.dtype[Any], sequences: int) -> bytes:
    return _HEADER.pack(_MAGIC, _VERSION, _TYPE_CODES[dtype.name], sequences, sequences + 1)


def _index_path(shard_path: str) -> str:
    return shard_path.removesuffix(".bin") + ".idx"


def _index_content(lengths: IO[bytes], sequences: int, dtype: np.dtype[Any]) -> Iterator[bytes]:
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
