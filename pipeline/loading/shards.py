"""Finds records in a dataset's shards, and reads them in order."""

import array
import gzip
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple, cast

import numpy as np

from pipeline import storage
from pipeline.batches.features import aligned_with, dtype_of
from pipeline.batches.ragged import Array, offsets_of
from pipeline.containers.tfrecord import framing
from pipeline.containers.tfrecord.parsing import parse_example
from pipeline.errors import DataError, PipelineError, SettingsError, plural, quote
from pipeline.manifest import Dataset, Shard, Split

RESTORE = "Restore what is damaged from a copy, or make the dataset again with --overwrite."


class ShardRange(NamedTuple):
    """Some records of one shard, by their numbers in it."""

    shard: Shard
    start: int
    stop: int


class StoredRecord(NamedTuple):
    """One record's serialised features, and where they are."""

    shard: Shard
    number: int  # in the shard
    offset: int  # in a gzip shard, among the uncompressed bytes
    payload: bytes


@contextmanager
def explained() -> Iterator[None]:
    """Turns the system's complaints about files into errors for users."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise PipelineError(f"{where}{error.strerror or error}", "Check the path, and your access to it.") from error


def split_of(dataset: Dataset, name: str) -> Split:
    """The split of this name, which a user gave."""
    splits = dataset.manifest.splits
    if name not in splits:
        raise SettingsError(f"{dataset.folder} has no split {quote(str(name))}", f"It has: {', '.join(splits)}.")
    return splits[name]


def record_number(dataset: Dataset, split: str, given: int) -> int:
    """The number of the record that a user gave as --record. A negative one counts from the end."""
    total = split_of(dataset, split).records
    if not -total <= given < total:
        raise SettingsError(
            f"there is no record {given}: the {split} split has {plural(total, 'record')}",
            f"Give a --record from 0 to {total - 1}." if total else "Choose another --split.",
        )
    return given % total


def ranges_of(split: Split, start: int, stop: int) -> Iterator[ShardRange]:
    """Where the split's records from `start` up to `stop` are."""
    for shard in split.shards:
        if max(start, 0) < min(stop, shard.records):
            yield ShardRange(shard, max(start, 0), min(stop, shard.records))
        start -= shard.records
        stop -= shard.records


def location(dataset: Dataset, shard: Shard, number: int, offset: int) -> str:
    """Where a record is, for a message."""
    unit = "uncompressed byte" if dataset.manifest.compression == "gzip" else "byte"
    return f"{dataset.path(shard.path)}, record {number}, {unit} {offset}"


def damaged(dataset: Dataset, shard: Shard, number: int, offset: int, reason: str) -> DataError:
    """The error for a record that cannot be read."""
    return DataError(f"{location(dataset, shard, number, offset)}: {reason}", RESTORE)


def require_intact(dataset: Dataset, shard: Shard) -> None:
    """Raises `DataError` unless the shard is there, with the manifest's size."""
    path = dataset.path(shard.path)
    found = storage.stat(path)
    if found is None:
        raise DataError(f"{path} is missing", RESTORE)
    if found.size != shard.bytes:
        raise DataError(f"{path} has {found.size:,} bytes, and the manifest says {shard.bytes:,}", RESTORE)


def uncompressed(dataset: Dataset, file: IO[bytes]) -> IO[bytes]:
    """An open shard as a stream of framed records."""
    return cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if dataset.manifest.compression == "gzip" else file


def read_index(dataset: Dataset, shard: Shard) -> Array | None:
    """Where each record starts and the last one ends, or None if the shard has no index."""
    if shard.index is None:
        return None
    path = dataset.path(shard.index)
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


def record_offsets(dataset: Dataset, shard: Shard, up_to: int) -> Array:
    """Where records 0 to `up_to` start: from the index, else from their headers."""
    if (indexed := read_index(dataset, shard)) is not None:
        return indexed
    offsets = array.array("q", [0])
    with storage.open_read(dataset.path(shard.path)) as file:
        for number in range(up_to):
            file.seek(offsets[-1])
            try:
                length = framing.payload_length(file.read(framing.HEADER_BYTES), offsets[-1])
            except framing.CorruptRecord as corrupt:
                raise damaged(dataset, shard, number, corrupt.offset, corrupt.reason) from corrupt
            offsets.append(offsets[-1] + length + framing.FRAMING_BYTES)
    return np.array(offsets)


def read_range(dataset: Dataset, shard_range: ShardRange) -> Iterator[StoredRecord]:
    """Reads the records of a range in order, and checks their checksums."""
    shard, start, stop = shard_range
    require_intact(dataset, shard)
    # A gzip stream can only be read from its beginning.
    number = start if dataset.manifest.compression == "none" else 0
    offset = int(record_offsets(dataset, shard, up_to=number)[number]) if number else 0
    with storage.open_read(dataset.path(shard.path)) as file:
        file.seek(offset)
        try:
            for _, payload in itertools.islice(framing.read_records(uncompressed(dataset, file)), stop - number):
                if number >= start:
                    yield StoredRecord(shard, number, offset, payload)
                number += 1
                offset += len(payload) + framing.FRAMING_BYTES
        except framing.CorruptRecord as corrupt:
            raise damaged(dataset, shard, number, offset, corrupt.reason) from corrupt
    if number < stop:
        raise damaged(dataset, shard, number, offset, "the file ends before this record")


def features_of(dataset: Dataset, stored: StoredRecord) -> dict[str, Array]:
    """Parses a record into its features, in the manifest's order."""
    try:
        features = parse_example(stored.payload)
        if mismatch := shape_mismatch(dataset, features):
            raise ValueError(mismatch)
    except ValueError as error:
        raise damaged(dataset, stored.shard, stored.number, stored.offset, str(error)) from error
    return {name: features[name] for name in dataset.manifest.features}


def shape_mismatch(dataset: Dataset, features: dict[str, Array]) -> str | None:
    """How a record's features differ from the manifest's in name, type or length, if they do."""
    declared = dataset.manifest.features
    if features.keys() != declared.keys():
        return f"the record's features are {sorted(features)}, and the manifest says {sorted(declared)}"
    for name, feature in declared.items():
        values = features[name]
        if dtype_of(values) != feature.dtype:
            return f"feature {name} is {dtype_of(values)}, and the manifest says {feature.dtype}"
        if feature.length is not None and len(values) != feature.length:
            return f"feature {name} has {len(values)} values, and the manifest says {feature.length}"
        if feature.max_length is not None and len(values) > feature.max_length:
            return f"feature {name} has {len(values)} values, and the manifest allows {feature.max_length}"
        tokens = aligned_with(name, declared)
        if tokens and len(values) != len(features[tokens]):
            return f"features {tokens} and {name} differ in length"
    return None
