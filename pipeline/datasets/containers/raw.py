"""A flat array of ids as a container: each record is one document, with its separator.

SHARD                 the ids of all documents, end to end, after the header of any trainer that wants one
NAME.index/SHARD.idx  the number of ids before each document, and the number of all (int64)

All numbers are little-endian. Only our own readers need the index.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, ClassVar

import numpy as np

from pipeline import storage
from pipeline.common.documents import Features
from pipeline.common.errors import DataError, plural
from pipeline.common.ragged import Array, Ragged
from pipeline.datasets.containers.base import RecordBytesContainer, Writable
from pipeline.datasets.containers.shard_reader import Payload, Record, RecordBytesReader
from pipeline.datasets.manifest import FORMAT_VERSION, RESTORE
from pipeline.datasets.paths import index_folder

if TYPE_CHECKING:
    from pipeline.config import Config

FEATURE = "text"
_OFFSET = np.dtype("<i8")
_BLOCK_RECORDS = 1 << 16  # whose offsets are held at a time: one shard may hold a whole corpus


class RawReader(RecordBytesReader):
    """Reads documents at the offsets that the index gives. It keeps no file open between reads."""

    checks = "each file's SHA-256, and every count, offset and id"

    @property
    def dtype(self) -> np.dtype[Any]:
        return RawContainer.id_dtype(self.dataset.manifest.saved_tokenizer.vocab_size)

    def payload(self, number: int) -> Payload:
        start, stop = self.offsets(number, number + 1).tolist()
        return self._complete(number, start, stop, storage.read_range(self.path, start, stop - start))

    def payloads(self, start: int, stop: int) -> Iterator[Payload]:
        self.require_intact()
        with storage.open_read(self.path) as file:
            file.seek(int(self.offsets(start, start)[0]))
            yield from self._payloads_in(file, start, stop)

    def scan_payloads(self, file: IO[bytes]) -> Iterator[Payload | DataError]:
        file.read(int(self.offsets(0, 0)[0]))
        return self._payloads_in(file, 0, self.shard.records)

    def parse(self, data: bytes) -> Record:
        return {FEATURE: np.frombuffer(data, self.dtype).astype(np.int64)}

    def offsets(self, start: int, stop: int) -> Array:
        """The bytes of the shard at which the records from `start` up to `stop` begin, and the last one ends."""
        all_ids = self._all_ids
        ids_before = self._read_entries(start, stop + 1)
        header_bytes = self.shard.bytes - all_ids * self.dtype.itemsize
        is_ascending = (np.diff(ids_before, prepend=0, append=all_ids) >= 0).all()
        if header_bytes < 0 or not is_ascending:
            raise DataError(f"{self._index_path} has offsets that do not add up to its shard", RESTORE)
        offsets: Array = header_bytes + ids_before * self.dtype.itemsize
        return offsets

    @property
    def _index_path(self) -> str:
        return self.dataset.path(self.shard.index or f"{self.shard.path}.idx")

    @functools.cached_property
    def _all_ids(self) -> int:
        records = self.shard.records
        found = storage.stat(self._index_path)
        if found is None:
            raise DataError(f"{self._index_path} is missing", RESTORE)
        if found.size != (records + 1) * _OFFSET.itemsize:
            raise DataError(f"{self._index_path} is not an index of {plural(records, 'document')}", RESTORE)
        return int(self._read_entries(records, records + 1)[0])

    def _read_entries(self, start: int, stop: int) -> Array:
        data = storage.read_range(self._index_path, start * _OFFSET.itemsize, (stop - start) * _OFFSET.itemsize)
        return np.frombuffer(data, _OFFSET)

    def _payloads_in(self, file: IO[bytes], start: int, stop: int) -> Iterator[Payload]:
        for first in range(start, stop, _BLOCK_RECORDS):
            offsets = self.offsets(first, min(first + _BLOCK_RECORDS, stop)).tolist()
            for number, (begin, end) in enumerate(itertools.pairwise(offsets), first):
                yield self._complete(number, begin, end, file.read(end - begin))

    def _complete(self, number: int, start: int, stop: int, data: bytes) -> Payload:
        if len(data) < stop - start:
            raise self.damaged(number, start, "the file is cut off inside the record")
        return Payload(number, start, data)


class RawContainer(RecordBytesContainer):
    """Arrays of ids, which `numpy.memmap` opens."""

    name = "raw"
    extension = "bin"
    other_extensions: ClassVar[tuple[str, ...]] = ("npy",)
    reader = RawReader
    format_version = FORMAT_VERSION
    why_no_compression = "its readers open shards at any offset"
    why_no_write_index = "it always has an index of its own"
    holds_whole_documents = True
    framing_bytes = _OFFSET.itemsize

    @staticmethod
    def id_dtype(vocab_size: int) -> np.dtype[Any]:
        """The type in which the ids of a vocabulary are stored."""
        return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")

    @classmethod
    def refusals(cls, config: "Config") -> Iterator[tuple[str, str]]:
        yield from super().refusals(config)
        if config.objective != "lm":
            yield f"--objective {config.objective}", "it holds only the token ids of lm documents"
        elif config.packing not in (None, "none"):
            yield f"--packing {config.packing}", "it holds whole documents, which the trainer cuts into samples"
        if config.keep_fields:
            yield "--keep_fields", "it holds only token ids"

    @property
    def bytes_per_id(self) -> float:
        return self.id_dtype(self.vocab_size).itemsize

    def index_path(self, shard_path: str) -> str:
        return f"{index_folder(self.config.name)}/{shard_path}.idx"

    def encode(self, features: Features) -> Ragged:
        text = features[FEATURE]
        assert isinstance(text, Ragged)
        ids = text.values.astype(self.id_dtype(self.vocab_size))
        return Ragged(ids.view(np.uint8), text.offsets * ids.itemsize)

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        assert index is not None
        id_bytes = self.id_dtype(self.vocab_size).itemsize
        ids = 0
        for block in blocks:
            shard.write(block.values.data)
            index.write((ids + block.offsets[:-1] // id_bytes).astype(_OFFSET).tobytes())
            ids += len(block.values) // id_bytes
        index.write(np.array([ids], _OFFSET).tobytes())
