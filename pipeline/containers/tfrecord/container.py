"""TFRecord as a container: the names of its shards, and how a shard and its index are written."""

from collections.abc import Iterable

from pipeline.batches.features import Features
from pipeline.batches.ragged import Ragged
from pipeline.containers.base import Container, Writable
from pipeline.containers.tfrecord import example
from pipeline.containers.tfrecord.framing import FRAMING_BYTES
from pipeline.containers.tfrecord.gzip_stream import Gzip
from pipeline.containers.tfrecord.reader import TFRecordReader
from pipeline.dataset_paths import index_folder


class TFRecordContainer(Container):
    """Shards of `tf.train.Example` records, plain or in gzip, with an optional index of `OFFSET SIZE` lines."""

    extension = "tfrecords"
    reader = TFRecordReader
    framing_bytes = FRAMING_BYTES

    @classmethod
    def shard_globs(cls, name: str) -> list[str]:
        return [f"{name}_*.tfrecords*", f"validation/{name}_*.tfrecords*", f"{name}-*.tfrecord-*"]

    def index_path(self, shard_path: str) -> str | None:
        # In a folder of their own, no trainer's glob for shards finds the indexes.
        return f"{index_folder(self.config.name)}/{shard_path}.idx" if self.config.write_index else None

    def serialise(self, features: Features) -> Ragged:
        return example.serialise(features)

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        gzip = Gzip() if self.config.compression == "gzip" else None
        offset = 0
        for block in blocks:
            data = block.values.data
            shard.write(gzip.compress(data) if gzip else data)
            if index is not None:
                starts = (block.offsets[:-1] + offset).tolist()
                lines = (f"{start} {size}\n" for start, size in zip(starts, block.lengths.tolist(), strict=True))
                index.write("".join(lines).encode())
            offset += len(data)
        if gzip:
            shard.write(gzip.flush())
