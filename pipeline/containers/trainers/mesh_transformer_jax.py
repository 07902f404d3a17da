"""mesh-transformer-jax, which reads the shards that an index file lists."""

from pipeline import storage
from pipeline.containers.trainers.base import Trainer, WrittenDataset


class MeshTransformerJax(Trainer):
    """Writes NAME.train.index and NAME.val.index, with one shard's path a line."""

    def _index_names(self) -> dict[str, str]:
        return {"train": f"{self.config.name}.train.index", "validation": f"{self.config.name}.val.index"}

    def sidecar_names(self) -> list[str]:
        return list(self._index_names().values())

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        indexes = {}
        for split, name in self._index_names().items():
            shards = dataset.splits[split].shards if split in dataset.splits else []
            lines = "".join(storage.join(dataset.folder, shard.path) + "\n" for shard in shards)
            indexes[name] = lines.encode("utf-8", "surrogateescape")
        return indexes
