"""Megatron's indexed dataset as a container: each record is one document, and one sequence.

PREFIX.bin  the ids of all sequences, end to end
PREFIX.idx  a header; each sequence's length (int32); each one's offset in bytes (int64); and the number of the
            sequence at which each document starts, and the end (int64)

All numbers are little-endian. Neither file has a checksum of its own: the manifest has their SHA-256.
"""

import functools
import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from pipeline import storage
from pipeline.common.documents import Features
from pipeline.common.errors import DataError, plural
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers.base import Writable
from pipeline.datasets.containers.raw import FEATURE, RawContainer, RawReader
from pipeline.datasets.manifest import RESTORE, TOKENS_FORMAT_VERSION

_HEADER = struct.Struct("<9sQBQQ")  # magic, version, the ids' type, sequences, documents + 1
_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LEAST_VOCAB_FOR_INT32 = 65_500  # as in Megatron's own preprocessing, so that its tools can merge our files with theirs
_MAX_LENGTH = 2**31 - 1
_BLOCK_SEQUENCES = 1 << 18


class MegatronReader(RawReader):
    """Reads the whole index once, since each number in it is checked against the others."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return MegatronContainer.id_dtype(self.dataset.manifest.saved_tokenizer.vocab_size)

    def offsets(self, start: int, stop: int) -> Array:
        return self._all_offsets[start : stop + 1]

    def prepare(self) -> None:
        super().prepare()
        self.offsets(0, 0)

    @functools.cached_property
    def _all_offsets(self) -> Array:
        """Where each sequence starts and the last one ends."""
        path = self.dataset.path(self.shard.index or _index_path(self.shard.path))
        count = self.shard.records
        try:
            data = storage.read_bytes(path)
        except FileNotFoundError:
            raise DataError(f"{path} is missing", RESTORE) from None
        starts_at = _HEADER.size + 4 * count
        documents_at = starts_at + 8 * count
        if not data.startswith(_header(self.dtype, count)) or len(data) != documents_at + 8 * (count + 1):
            raise DataError(f"{path} is not an index of {plural(count, 'sequence')} of {self.dtype.name} ids", RESTORE)
        lengths = np.frombuffer(data, "<i4", count, _HEADER.size)
        starts = np.frombuffer(data, "<i8", count, starts_at)
        offsets: Array = offsets_of(lengths) * self.dtype.itemsize
        if (lengths < 0).any() or (starts != offsets[:-1]).any() or offsets[-1] != self.shard.bytes:
            raise DataError(f"{path} has offsets and lengths that do not add up to its shard", RESTORE)
        if (np.frombuffer(data, "<i8", count + 1, documents_at) != np.arange(count + 1)).any():
            raise DataError(f"{path} does not list one document for each sequence", RESTORE)
        return offsets


class MegatronContainer(RawContainer):
    """Pairs of a .bin and an .idx file. The .bin is the shard."""

    name = "megatron"
    other_extensions = ("idx",)
    reader = MegatronReader
    format_version = TOKENS_FORMAT_VERSION
    framing_bytes = 20  # in the index

    @staticmethod
    def id_dtype(vocab_size: int) -> np.dtype[Any]:
        return np.dtype("<u2" if vocab_size < _LEAST_VOCAB_FOR_INT32 else "<i4")

    def index_path(self, shard_path: str) -> str:
        return _index_path(shard_path)

    def encode(self, features: Features) -> Ragged:
        text = features[FEATURE]
        assert isinstance(text, Ragged)
        if text.lengths.max(initial=0) > _MAX_LENGTH:
            raise DataError(
                f"a document has over {_MAX_LENGTH:,} tokens, which Megatron's index cannot hold",
                "Cut it with --document_delimiter.",
            )
        return super().encode(features)

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        assert index is not None
        dtype = self.id_dtype(self.vocab_size)
        sequences = 0
        with tempfile.TemporaryFile(dir=scratch) as lengths:  # not in memory: one shard may hold a whole corpus
            for block in blocks:
                shard.write(block.values.data)
                lengths.write((block.lengths // dtype.itemsize).astype("<i4").tobytes())
                sequences += len(block)
            for data in _index_content(lengths, sequences, dtype):
                index.write(data)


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
