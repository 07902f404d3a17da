"""`tf_dataset`: a split as a parsed `tf.data.Dataset`. Importing this imports TensorFlow."""

import contextvars
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from pipeline import storage
from pipeline.common.documents import Feature
from pipeline.common.errors import SettingsError
from pipeline.common.threads import in_parallel
from pipeline.datasets import random_access
from pipeline.datasets.containers import container_of, reader_of
from pipeline.datasets.containers.tfrecord import TFRecordReader
from pipeline.datasets.manifest import Dataset, Shard, find_dataset
from pipeline.datasets.random_access import ShardRange
from pipeline.storage.flags import REQUESTER_PAYS, current_flags

_TRIAL_RECORDS = 8  # of each shard
_TRIAL_BATCH = 1024
_SMALL_SHARD_BYTES = 64 << 10  # parsing all of it is quicker than setting up a reader that stops early


def tf_dataset(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    num_hosts: int = 1,
    host_index: int | None = None,
    with_index: bool = False,
    requester_pays: bool = False,
) -> "tf.data.Dataset":
    """A split's records in order, each a dictionary of tensors, with static shapes and exact cardinality.

    `path` is a dataset's folder or manifest. Each of `num_hosts` gets its own run of records, however many shards
    there are, and the runs differ in length by at most one. `with_index` adds `record_index`, the record's number in
    the whole split, for `trace --record`.
    """
    host_index = 0 if host_index is None and num_hosts == 1 else host_index  # else all would read the same run
    if not (isinstance(num_hosts, int) and isinstance(host_index, int) and 0 <= host_index < num_hosts):
        raise SettingsError(
            f"there is no host_index={host_index!r} among num_hosts={num_hosts!r}",
            "Give whole numbers, with host_index from 0 to num_hosts - 1.",
        )
    with storage.paying(requester_pays), random_access.explained():
        dataset = find_dataset(os.fspath(path))
        chosen = random_access.split_of(dataset, split)
        start, stop = (chosen.records * host // num_hosts for host in (host_index, host_index + 1))
        ranges = list(random_access.ranges_of(chosen, start, stop))
        if not storage.is_remote(dataset.folder):  # there it would take a request for each shard
            for shard_range in ranges:
                reader_of(dataset, shard_range.shard).require_intact()
    if with_index:
        random_access.check_no_index(dataset)
    first = start if with_index else None
    read = _parsed_by_tensorflow if container_of(dataset).is_read_by_tensorflow else _parsed_by_us
    with storage.paying(requester_pays):
        return read(dataset, ranges, first).apply(tf.data.experimental.assert_cardinality(stop - start))


def _parsed_by_tensorflow(dataset: Dataset, ranges: list[ShardRange], first: int | None) -> Any:
    """`first` is the number of the first record, if the records are to have their numbers.

    They get them as they are read, since a user's options can reorder the parsing, and shard the files.
    """
    read = _read_by_tensorflow if _tensorflow_reaches(dataset.folder) else _read_by_us
    specification = _specification(dataset)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def parse(payload: Any) -> Any:
        return tf.io.parse_single_example(payload, specification)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def parse_numbered(number: Any, payload: Any) -> Any:
        return _with_index(number, parse(payload))

    payloads = read(dataset, ranges, first)
    return payloads.map(parse if first is None else parse_numbered, num_parallel_calls=tf.data.AUTOTUNE)


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _with_index(number: Any, record: dict[str, Any]) -> dict[str, Any]:
    return record | {random_access.RECORD_INDEX: number}


def _parsed_by_us(dataset: Dataset, ranges: list[ShardRange], first: int | None) -> Any:
    """For the containers that TensorFlow has no reader for."""

    def records() -> Iterator[dict[str, Any]]:
        for shard_range in ranges:
            yield from (stored.features for stored in random_access.read_range(dataset, shard_range))

    features = dataset.manifest.features
    signature = {name: tf.TensorSpec([feature.length], _dtype(feature)) for name, feature in features.items()}
    parsed = _from_generator(records, signature)
    return parsed if first is None else parsed.enumerate(first).map(_with_index)


def _from_generator(generate: Callable[[], Iterator[Any]], signature: Any) -> Any:
    """A dataset that reads with the storage flags of this moment, on whichever thread TensorFlow asks for an item."""
    built_in = contextvars.copy_context()

    def items() -> Iterator[Any]:
        context = built_in.copy()
        generator = generate()
        while (item := context.run(next, generator, None)) is not None:
            yield item

    return tf.data.Dataset.from_generator(items, output_signature=signature)


def _tensorflow_reaches(folder: str) -> bool:
    """Whether TensorFlow itself can read the files in this folder.

    It has no reader for s3://, and its reader for gs:// goes to Google whatever the environment says, and
    names no project to bill.
    """
    if folder.startswith("gs://") and REQUESTER_PAYS not in current_flags():
        return "STORAGE_EMULATOR_HOST" not in os.environ and "gs" in tf.io.gfile.get_registered_schemes()
    return not storage.is_remote(folder)


def tensorflow_errors(dataset: Dataset, shards: Sequence[Shard]) -> dict[str, str]:
    """Parses the first records of these shards with TensorFlow, and gives its errors by the shard's path.

    They are tried together, because starting a `tf.data` pipeline takes far longer than reading a small shard.
    After an error each half is tried again, until the shards at fault are found.
    """
    try:
        _parse_first_records(dataset, shards)
    except tf.errors.OpError as error:
        reason = " ".join(error.message.split())
    except UnicodeDecodeError:  # TensorFlow fails on its own message where that quotes a record's bytes
        reason = "a record is not a tf.train.Example that it can read"
    else:
        return {}
    if len(shards) == 1:
        return {shards[0].path: reason}
    half = len(shards) // 2
    return tensorflow_errors(dataset, shards[:half]) | tensorflow_errors(dataset, shards[half:])


def _parse_first_records(dataset: Dataset, shards: Sequence[Shard]) -> None:
    # TensorFlow would not know the command's credentials for an object store.
    batches = _downloaded_batches if storage.is_remote(dataset.folder) else _local_batches
    for batch in batches(dataset, shards):
        tf.io.parse_example(batch, _specification(dataset))


def _first_records(shard: Shard) -> ShardRange:
    return ShardRange(shard, 0, min(shard.records, _TRIAL_RECORDS))


def _downloaded_batches(dataset: Dataset, shards: Sequence[Shard]) -> Iterator[Any]:
    def download(shard: Shard) -> list[bytes]:
        return list(_payloads(dataset, _first_records(shard)))

    yield from filter(None, in_parallel(download, shards))


def _local_batches(dataset: Dataset, shards: Sequence[Shard]) -> Iterator[Any]:
    small = [dataset.path(shard.path) for shard in shards if shard.bytes <= _SMALL_SHARD_BYTES]
    large = [_first_records(shard) for shard in shards if shard.bytes > _SMALL_SHARD_BYTES]
    if small:
        yield from tf.data.TFRecordDataset(small, _compression(dataset)).batch(_TRIAL_BATCH)
    if large:
        yield from _read_by_tensorflow(dataset, large).batch(_TRIAL_RECORDS)


def _compression(dataset: Dataset) -> str:
    return "GZIP" if dataset.manifest.compression == "gzip" else ""


def _specification(dataset: Dataset) -> dict[str, Any]:
    """What TensorFlow's parsers need to know of the features."""
    return {name: _feature_specification(feature) for name, feature in dataset.manifest.features.items()}


def _dtype(feature: Feature) -> Any:
    return tf.string if feature.dtype == "bytes" else tf.as_dtype(feature.dtype)


def _feature_specification(feature: Feature) -> Any:
    dtype = _dtype(feature)
    if feature.length is None:
        return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
    return tf.io.FixedLenFeature([feature.length], dtype)


def _read_by_tensorflow(dataset: Dataset, ranges: list[ShardRange], first: int | None = None) -> Any:
    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def read(path: Any, start: Any, stop: Any, number: Any) -> Any:
        payloads = tf.data.TFRecordDataset(path, _compression(dataset)).take(stop).skip(start)
        return payloads if first is None else payloads.enumerate(number)

    paths = tf.constant([dataset.path(shard_range.shard.path) for shard_range in ranges], tf.string)
    starts = tf.constant([shard_range.start for shard_range in ranges], tf.int64)
    stops = tf.constant([shard_range.stop for shard_range in ranges], tf.int64)
    numbers = tf.cumsum(stops - starts, exclusive=True) + (first or 0)
    return tf.data.Dataset.from_tensor_slices((paths, starts, stops, numbers)).flat_map(read)


def _read_by_us(dataset: Dataset, ranges: list[ShardRange], first: int | None) -> Any:
    def payloads() -> Iterator[bytes]:
        for shard_range in ranges:
            yield from _payloads(dataset, shard_range)

    read = _from_generator(payloads, tf.TensorSpec([], tf.string))
    return read if first is None else read.enumerate(first)


def _payloads(dataset: Dataset, shard_range: ShardRange) -> Iterator[bytes]:
    reader = TFRecordReader(dataset, shard_range.shard)
    return (payload.data for payload in reader.payloads(shard_range.start, shard_range.stop))
