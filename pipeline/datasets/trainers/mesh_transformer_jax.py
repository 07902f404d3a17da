"""mesh-transformer-jax, which reads the shards that an index file lists."""

from collections.abc import Iterator, Mapping

from pipeline import storage
from pipeline.common.errors import DatasetWarning, Problems
from pipeline.config.sources import split_names
from pipeline.datasets.containers.tfrecord import TFRecordContainer
from pipeline.datasets.manifest import Split
from pipeline.datasets.trainers.base import Trainer, WrittenDataset
from pipeline.tokenization.tokenizer import TokenizerInfo

_USUAL_BATCH_SIZES = (32, 512, 8)  # the likeliest first: fine-tuning GPT-J, pre-training it, and a small trial
_MAX_AVOIDABLE_LOSS = 0.01


class MeshTransformerJax(Trainer):
    """Writes NAME.train.index, and NAME.val.index or each NAME.INPUT.val.index, with one shard's path a line."""

    name = "mesh-transformer-jax"
    containers = (TFRecordContainer,)
    sidecar_suffixes = (".train.index", ".val.index")
    sidecars_hold_paths = True

    def check_destination(self, manifest_path: str, problems: Problems) -> None:
        if "zstd" in manifest_path:
            problems.add('mesh-transformer-jax takes any path with "zstd" in it for compressed', "Rename the output.")

    def sidecar_names(self) -> list[str]:
        return [self._index_name(split) for split in split_names(self.config)]

    def _index_name(self, split: str) -> str:
        if split == "train":
            return f"{self.config.name}.train.index"
        _, _, input_name = split.partition("_")
        return f"{self.config.name}.{input_name}.val.index" if input_name else f"{self.config.name}.val.index"

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        indexes = {}
        for name, split in dataset.splits.items():
            if split.shards:  # its loader recurses without end on an empty index
                lines = "".join(storage.join(dataset.folder, shard.path) + "\n" for shard in split.shards)
                indexes[self._index_name(name)] = lines.encode("utf-8", "surrogateescape")
        return indexes

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterator[DatasetWarning]:
        train = splits["train"]
        for batch_size in _USUAL_BATCH_SIZES:
            lost = sum(shard.records % batch_size for shard in train.shards)
            lost_in_one_shard = train.records % batch_size
            if lost - lost_in_one_shard > _MAX_AVOIDABLE_LOSS * train.records:
                yield DatasetWarning(
                    f"mesh-transformer-jax drops each shard's last partial batch. With batches of {batch_size}, it "
                    f"would never see {lost:,} of the {train.records:,} training records ({lost / train.records:.0%}). "
                    "Use --num_shards 1, or else a --files_per that is a multiple of your batch size."
                )
                return
