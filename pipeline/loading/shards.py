"""Finds records in a dataset's shards, and reads them in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pipeline.batches.features import aligned_with, dtype_of
from pipeline.batches.ragged import Array
from pipeline.containers import shard_reader
from pipeline.containers.shard_reader import RESTORE as RESTORE
from pipeline.containers.shard_reader import ShardReader
from pipeline.containers.shard_reader import StoredRecord as StoredRecord
from pipeline.errors import PipelineError, SettingsError, plural, quote
from pipeline.manifest import Dataset, Shard, Split


class ShardRange(NamedTuple):
    """Some records of one shard, by their numbers in it."""

    shard: Shard
    start: int
    stop: int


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


def read_range(dataset: Dataset, shard_range: ShardRange) -> Iterator[StoredRecord]:
    """Reads the records of a range in order, and checks whatever checksums they have."""
    return shard_reader(dataset, shard_range.shard).read_range(shard_range.start, shard_range.stop)


def features_of(dataset: Dataset, stored: StoredRecord) -> dict[str, Array]:
    """Parses a record into its features, in the manifest's order."""
    return parsed_by(shard_reader(dataset, stored.shard), stored)


def parsed_by(reader: ShardReader, stored: StoredRecord) -> dict[str, Array]:
    """As `features_of`, for a caller that has the shard's reader."""
    try:
        features = reader.parse(stored.payload)
        if mismatch := shape_mismatch(reader.dataset, features):
            raise ValueError(mismatch)
    except ValueError as error:
        raise reader.damaged(stored.number, stored.offset, str(error)) from error
    return {name: features[name] for name in reader.dataset.manifest.features}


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
