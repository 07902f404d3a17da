"""TFRecord as a container: the names of its shards, and the writer of a shard and its index."""

from pipeline.batches.features import Features
from pipeline.batches.ragged import Ragged
from pipeline.config import Config
from pipeline.containers.base import Writable
from pipeline.containers.tfrecord import example
from pipeline.containers.tfrecord.gzip_stream import Gzip
from pipeline.dataset_paths import index_folder


class TFRecordContainer:
    """Shards of `tf.train.Example` records, plain or in gzip, with an optional text index."""

    def __init__(self, config: Config) -> None:
        self._config = config

    @staticmethod
    def shard_globs(name: str) -> list[str]:
        return [f"{name}_*.tfrecords*", f"validation/{name}_*.tfrecords*", f"{name}-*.tfrecord-*"]

    def split_glob(self, split: str) -> str:
        return self._path(split, "*")

    def shard_path(self, split: str, index: int, shards: int, records: int) -> str:
        if self._config.trainer == "tfds":
            return self._path(split, f"{index:05}-of-{shards:05}")
        width = max(5, len(str(shards - 1)))  # equal widths keep sorted names in order
        return self._path(split, f"{index:0{width}}_{records}")  # gpt-neo takes the last number for the record count

    def _path(self, split: str, numbers: str) -> str:
        name = self._config.name
        if self._config.trainer == "tfds":
            return f"{name}-{split}.tfrecord-{numbers}"
        folder = "" if split == "train" else f"{split}/"
        suffix = ".gz" if self._config.compression == "gzip" else ""
        return f"{folder}{name}_{numbers}.tfrecords{suffix}"

    def index_path(self, shard_path: str) -> str | None:
        # In a folder of their own, no trainer's glob for shards finds the indexes.
        return f"{index_folder(self._config.name)}/{shard_path}.idx" if self._config.write_index else None

    def serialise(self, features: Features) -> Ragged:
        return example.serialise(features)

    def shard_writer(self, shard: Writable, index: Writable | None) -> "TFRecordShardWriter":
        return TFRecordShardWriter(shard, index, Gzip() if self._config.compression == "gzip" else None)


class TFRecordShardWriter:
    """Writes framed records to a shard, and a line of `OFFSET SIZE` for each to the index."""

    def __init__(self, shard: Writable, index: Writable | None, gzip: Gzip | None) -> None:
        self._shard = shard
        self._index = index
        self._gzip = gzip
        self._offset = 0

    def write(self, block: Ragged) -> None:
        data = block.values.data
        self._shard.write(self._gzip.compress(data) if self._gzip else data)
        if self._index is not None:
            starts = (block.offsets[:-1] + self._offset).tolist()
            lines = (f"{start} {size}\n" for start, size in zip(starts, block.lengths.tolist(), strict=True))
            self._index.write("".join(lines).encode())
        self._offset += len(data)

    def finish(self) -> None:
        if self._gzip:
            self._shard.write(self._gzip.flush())
