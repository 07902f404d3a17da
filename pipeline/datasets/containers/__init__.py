"""The file formats that hold records, and the files that trainers want beside them.

A training machine imports this package, so nothing in it but `trainers` may import the settings at run time.
"""

from typing import TYPE_CHECKING

from pipeline.common.errors import DataError, quote
from pipeline.datasets.containers.array_record import ArrayRecordContainer
from pipeline.datasets.containers.base import Container, ShardReader
from pipeline.datasets.containers.megatron import MegatronContainer
from pipeline.datasets.containers.tfrecord import TFRecordContainer
from pipeline.datasets.manifest import Dataset, Shard

if TYPE_CHECKING:
    from pipeline.config import Config

CONTAINERS: dict[str, type[Container]] = {
    "tfrecord": TFRecordContainer,
    "array_record": ArrayRecordContainer,
    "megatron": MegatronContainer,
}


def container_for(config: "Config", vocab_size: int) -> Container:
    """The container that a run with these settings writes."""
    return CONTAINERS[config.output_format](config, vocab_size)


def container_of(dataset: Dataset) -> type[Container]:
    """The kind of container that holds a finished dataset."""
    output_format = dataset.manifest.output_format
    if output_format not in CONTAINERS:
        raise DataError(
            f"{dataset.folder} has the output format {quote(output_format)}, which this release cannot read",
            "Upgrade tfrecord-pipeline.",
        )
    return CONTAINERS[output_format]


def shard_reader(dataset: Dataset, shard: Shard) -> ShardReader:
    """A reader of one shard of a finished dataset. It opens nothing until it is used."""
    return container_of(dataset).reader(dataset, shard)


def shard_globs(config: "Config") -> list[str]:
    """The patterns by which trainers would look for the shards of a run with these settings."""
    return CONTAINERS[config.output_format].shard_globs(config.name)
