"""The file formats that hold records: the choices of --output_format, one file each.

A training machine imports this package, so nothing in it may import the settings at run time.
"""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline.common.documents import Feature
from pipeline.common.errors import DataError, quote
from pipeline.datasets.containers.base import Container
from pipeline.datasets.containers.shard_reader import ShardReader
from pipeline.datasets.manifest import Dataset, Shard

if TYPE_CHECKING:
    from pipeline.config import Config

_CLASSES = (
    "tfrecord:TFRecordContainer",
    "array_record:ArrayRecordContainer",
    "raw:RawContainer",
    "megatron:MegatronContainer",
    "json_lines:JsonLinesContainer",
    "parquet:ParquetContainer",
)

CONTAINERS: dict[str, type[Container[Any]]] = {
    container.name: container for container in (pkgutil.resolve_name(f"{__name__}.{path}") for path in _CLASSES)
}


def container_for(config: "Config", vocab_size: int, features: Mapping[str, Feature] | None = None) -> Container[Any]:
    """The container that a run with these settings writes."""
    return CONTAINERS[config.output_format](config, vocab_size, features)


def container_of(dataset: Dataset) -> type[Container[Any]]:
    """The kind of container that holds a finished dataset."""
    output_format = dataset.manifest.output_format
    if output_format not in CONTAINERS:
        raise DataError(
            f"{dataset.folder} has the output format {quote(output_format)}, which this release cannot read",
            "Upgrade tfrecord-pipeline.",
        )
    return CONTAINERS[output_format]


def reader_of(dataset: Dataset, shard: Shard) -> ShardReader:
    """A reader of one shard of a finished dataset. It opens nothing until it is used."""
    return container_of(dataset).reader(dataset, shard)
