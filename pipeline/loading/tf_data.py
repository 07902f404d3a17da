"""`tf_dataset`: a split as a parsed `tf.data.Dataset`. Importing this imports TensorFlow."""

import os
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from pipeline import storage
from pipeline.errors import SettingsError
from pipeline.loading import shards
from pipeline.loading.shards import Stretch
from pipeline.manifest import Dataset, Shard, find_dataset

_TRIAL_RECORDS = 8


def tf_dataset(
    path: str | os.PathLike[str], split: str = "train", *, num_hosts: int = 1, host_index: int | None = None
) -> "tf.data.Dataset":
    """A split's records in order, each a dictionary of tensors, with static shapes and exact cardinality.

    `path` is a dataset's folder or manifest. Each of `num_hosts` gets its own run of records, however many shards
    there are, and the runs differ in length by at most one.
    """
    host_index = 0 if host_index is None and num_hosts == 1 else host_index  # else all would read the same run
    if not (isinstance(num_hosts, int) and isinstance(host_index, int) and 0 <= host_index < num_hosts):
        raise SettingsError(
            f"there is no host_index={host_index!r} among num_hosts={num_hosts!r}",
            "Give whole numbers, with host_index from 0 to num_hosts - 1.",
        )
    with shards.explained():
        dataset = find_dataset(os.fspath(path))
        whole = shards.split_of(dataset, split)
        start, stop = (whole.records * host // num_hosts for host in (host_index, host_index + 1))
        stretches = list(shards.stretches(whole, start, stop))
        if not storage.is_remote(dataset.folder):  # there it would take a request for each shard
            for stretch in stretches:
                shards.require_whole(dataset, stretch.shard)
    read = _read_by_tensorflow if tensorflow_reads(dataset.folder) else _read_by_us
    specification = _specification(dataset)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def parse(payload: Any) -> Any:
        return tf.io.parse_single_example(payload, specification)

    records = read(dataset, stretches).map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    return records.apply(tf.data.experimental.assert_cardinality(stop - start))


def tensorflow_reads(folder: str) -> bool:
    """It has no reader for s3://, and its reader for gs:// goes to Google whatever the environment says."""
    if folder.startswith("gs://"):
        return "STORAGE_EMULATOR_HOST" not in os.environ and "gs" in tf.io.gfile.get_registered_schemes()
    return not storage.is_remote(folder)


def tensorflow_complaint(dataset: Dataset, shard: Shard) -> str | None:
    """What TensorFlow has against a shard's first records, if anything."""
    count = min(shard.records, _TRIAL_RECORDS)
    try:
        if storage.is_remote(dataset.folder):  # TensorFlow would not know the command's credentials
            payloads = [stored.payload for stored in shards.read_stretch(dataset, Stretch(shard, 0, count))]
        else:
            payloads = list(tf.data.TFRecordDataset(dataset.path(shard.path), _compression(dataset)).take(count))
        if payloads:
            tf.io.parse_example(payloads, _specification(dataset))
    except tf.errors.OpError as error:
        return " ".join(error.message.split())
    return None


def _compression(dataset: Dataset) -> str:
    return "GZIP" if dataset.manifest.compression == "gzip" else ""


def _specification(dataset: Dataset) -> dict[str, Any]:
    return {
        name: tf.io.FixedLenSequenceFeature([], tf.as_dtype(feature.dtype), allow_missing=True)
        if feature.length is None
        else tf.io.FixedLenFeature([feature.length], tf.as_dtype(feature.dtype))
        for name, feature in dataset.manifest.features.items()
    }


def _read_by_tensorflow(dataset: Dataset, stretches: list[Stretch]) -> Any:
    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def read(path: Any, start: Any, stop: Any) -> Any:
        return tf.data.TFRecordDataset(path, _compression(dataset)).take(stop).skip(start)

    paths = tf.constant([dataset.path(stretch.shard.path) for stretch in stretches], tf.string)
    starts = tf.constant([stretch.start for stretch in stretches], tf.int64)
    stops = tf.constant([stretch.stop for stretch in stretches], tf.int64)
    return tf.data.Dataset.from_tensor_slices((paths, starts, stops)).flat_map(read)


def _read_by_us(dataset: Dataset, stretches: list[Stretch]) -> Any:
    def payloads() -> Iterator[bytes]:
        for stretch in stretches:
            yield from (stored.payload for stored in shards.read_stretch(dataset, stretch))

    return tf.data.Dataset.from_generator(payloads, output_signature=tf.TensorSpec([], tf.string))
