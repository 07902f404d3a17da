"""The file formats that hold records, and the files that trainers want beside them."""

from pipeline.config import Config
from pipeline.containers.base import Container
from pipeline.containers.tfrecord.container import TFRecordContainer

CONTAINERS: dict[str, type[Container]] = {
    "tfrecord": TFRecordContainer,
}


def container_for(config: Config) -> Container:
    """The container that a run with these settings writes."""
    return CONTAINERS["tfrecord"](config)


def shard_globs(name: str) -> list[str]:
    """The patterns that find the shards of the dataset called `name`, in any container."""
    return [pattern for container in CONTAINERS.values() for pattern in container.shard_globs(name)]
