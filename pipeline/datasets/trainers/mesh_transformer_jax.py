"""mesh-transformer-jax, which reads the shards that an index file lists."""

import json
from collections.abc import Iterator, Mapping

from pipeline import storage
from pipeline.common.errors import DatasetWarning, Problems
from pipeline.config.sources import split_names
from pipeline.datasets.containers.tfrecord import TFRecordContainer
from pipeline.datasets.manifest import Dataset, Split
from pipeline.datasets.trainers.base import Trainer, WrittenDataset, copy_command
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
        return [_index_name(self.config.name, split) for split in split_names(self.config)]

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        indexes = {}
        for name, split in dataset.splits.items():
            if split.shards:  # its loader recurses without end on an empty index
                lines = "".join(storage.join(dataset.folder, shard.path) + "\n" for shard in split.shards)
                indexes[_index_name(self.config.name, name)] = lines.encode("utf-8", "surrogateescape")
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

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        manifest = dataset.manifest
        indexes = {name: _index_name(manifest.name, name) for name, split in manifest.splits.items() if split.shards}
        settings = {
            "train_set": indexes["train"],
            "val_set": {name: index for name, index in indexes.items() if name != "train"},
            "seq": manifest.settings["chunk_size"],
        }
        return [
            copy_command(list(map(dataset.path, indexes.values())), "data/"),
            f"# In the model's config: {json.dumps(settings)[1:-1]}",
        ]


def _index_name(dataset_name: str, split: str) -> str:
    if split == "train":
        return f"{dataset_name}.train.index"
    _, _, input_name = split.partition("_")
    return f"{dataset_name}.{input_name}.val.index" if input_name else f"{dataset_name}.val.index"
