"""Reads every byte of one shard, and holds it against the manifest."""

import array
import gzip
import hashlib
import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from pipeline import storage
from pipeline.containers.tfrecord import framing
from pipeline.containers.tfrecord.parsing import parse_example
from pipeline.errors import DataError, plural
from pipeline.loading import shards
from pipeline.manifest import Dataset, Shard

MAX_RECORDS_NAMED = 10
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Limits:
    vocab_size: int
    model_vocab_size: int | None = None


@dataclass
class Checked:
    problems: list[str] = field(default_factory=list)
    written: int = 0
    padding: int = 0
    highest_id: int = -1
    beyond_model: int = 0  # records with an id that the model has no row for
    first_beyond_model: str = ""


class _Hashed(io.RawIOBase):
    """Hashes a file as it is read."""

    def __init__(self, file: IO[bytes], advance: Callable[[int], None]) -> None:
        self._file, self._advance = file, advance
        self.digest, self.size = hashlib.sha256(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.digest.update(data)
        self.size += len(data)
        self._advance(len(data))
        return len(data)


def check_shard(dataset: Dataset, shard: Shard, limits: Limits, advance: Callable[[int], None]) -> Checked:
    """`advance` is told of the bytes read."""
    check = _ShardCheck(dataset, shard, limits)
    try:
        check.run(advance)
    except FileNotFoundError:
        check.result.problems.append(f"{dataset.path(shard.path)} is missing, with {plural(shard.records, 'record')}")
    except OSError as error:
        path = error.filename or dataset.path(shard.path)
        check.result.problems.append(f"{path} cannot be read: {error.strerror or error}")
    return check.result


class _ShardCheck:
    def __init__(self, dataset: Dataset, shard: Shard, limits: Limits) -> None:
        self._dataset, self._shard, self._limits = dataset, shard, limits
        self._offsets = array.array("q", [0])  # the last is that of the record in hand
        self._bad_records = 0
        self.result = Checked()

    def run(self, advance: Callable[[int], None]) -> None:
        shard, path, problems = self._shard, self._dataset.path(self._shard.path), self.result.problems
        with storage.open_read(path) as file:
            hashed = _Hashed(file, advance)
            with io.BufferedReader(hashed, _BLOCK_BYTES) as buffered:
                reached_end = self._check_records(shards.uncompressed(self._dataset, buffered))
        if self._bad_records > MAX_RECORDS_NAMED:
            problems.append(f"{path} has {plural(self._bad_records - MAX_RECORDS_NAMED, 'more bad record')}")
        found = len(self._offsets) - 1
        if reached_end and found < shard.records:
            problems.append(
                f"{self._place()}: the file is cut off before this record; the manifest says {shard.records:,} records"
            )
        elif found > shard.records:
            where = shards.place(self._dataset, shard, shard.records, self._offsets[shard.records])
            problems.append(f"{where}: the file goes on, and the manifest says {plural(shard.records, 'record')}")
        # Whatever was found above changes the size or the hash too, and says more.
        if not problems and hashed.size != shard.bytes:
            problems.append(f"{path} has {hashed.size:,} bytes, and the manifest says {shard.bytes:,}")
        if not problems and hashed.digest.hexdigest() != shard.sha256:
            problems.append(f"{path} has well-formed records, but its SHA-256 is not the manifest's")
        self._check_index(shard_is_sound=not problems)

    def _place(self) -> str:
        return shards.place(self._dataset, self._shard, len(self._offsets) - 1, self._offsets[-1])

    def _check_records(self, stream: IO[bytes]) -> bool:
        """False if damage hides where the next record starts."""
        try:
            while head := stream.read(framing.HEADER_BYTES):
                length = framing.payload_length(head, self._offsets[-1])
                body = stream.read(length + 4)
                try:
                    self._check_record(framing.payload_of(body, length, self._offsets[-1]))
                except framing.CorruptRecord as corrupt:
                    if len(body) < length + 4:
                        raise
                    self._bad_record(corrupt.reason)
                except ValueError as error:
                    self._bad_record(str(error))
                self._offsets.append(self._offsets[-1] + length + framing.FRAMING_BYTES)
        except framing.CorruptRecord as corrupt:
            self.result.problems.append(f"{self._place()}: {corrupt.reason}")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self.result.problems.append(f"{self._place()}: the gzip stream is cut off or corrupt ({error})")
        else:
            return True
        return False

    def _bad_record(self, reason: str) -> None:
        self._bad_records += 1
        if self._bad_records <= MAX_RECORDS_NAMED:
            self.result.problems.append(f"{self._place()}: {reason}")

    def _check_record(self, payload: bytes) -> None:
        features, result, highest = parse_example(payload), self.result, -1
        if mismatch := shards.shape_mismatch(self._dataset, features):
            raise ValueError(mismatch)
        for name, feature in self._dataset.manifest.features.items():
            values = features[name]
            if feature.token_ids and len(values):
                low, high, size = int(values.min()), int(values.max()), self._limits.vocab_size
                if low < 0 or high >= size:
                    outside = low if low < 0 else high
                    raise ValueError(f"feature {name} has id {outside}, and the tokenizer's are 0 to {size - 1}")
                highest = max(highest, high)
            if feature.counted:  # apart from the writer's count, which this is to check
                telling = feature.nonzero_unless_padding
                written = int(np.count_nonzero(features[telling])) if telling else len(values)
                result.written += written
                result.padding += len(values) - written
        result.highest_id = max(result.highest_id, highest)
        if self._limits.model_vocab_size is not None and highest >= self._limits.model_vocab_size:
            result.beyond_model += 1
            result.first_beyond_model = result.first_beyond_model or f"id {highest} in {self._place()}"

    def _check_index(self, shard_is_sound: bool) -> None:
        if self._shard.index is None:
            return
        path, problems = self._dataset.path(self._shard.index), self.result.problems
        try:
            offsets = shards.read_index(self._dataset, self._shard)
        except DataError as error:
            problems.append(error.problems[0].what)
            return
        if offsets is None:
            problems.append(f"{path} is missing")
        elif shard_is_sound and len(wrong := np.flatnonzero(offsets != np.array(self._offsets))):
            number = int(wrong[0])
            problems.append(
                f"{path}, line {number + 1}: record {number} starts at byte {self._offsets[number]}, "
                f"not {offsets[number]}"
            )
