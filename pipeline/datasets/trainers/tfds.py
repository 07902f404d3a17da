"""TensorFlow Datasets, whose `builder_from_directory` opens a folder that two JSON files describe."""

import re
from collections.abc import Iterator, Mapping

from pipeline.common.documents import Feature
from pipeline.datasets.containers import container_of
from pipeline.datasets.containers.array_record import ArrayRecordContainer
from pipeline.datasets.containers.tfrecord import TFRecordContainer
from pipeline.datasets.manifest import Dataset, Split
from pipeline.datasets.paths import VALIDATION_SPLIT
from pipeline.datasets.trainers.base import ShardNames, Trainer, WrittenDataset, json_file

_INFO_FILE = "dataset_info.json"
_FEATURES_FILE = "features.json"
_FEATURES_MODULE = "tensorflow_datasets.core.features"


class TfdsNames(ShardNames):
    """NAME-SPLIT.FORMAT-00000-of-00008, with all splits in one folder."""

    title = "TFDS's names"
    hold_record_counts = False

    def path(self, split: str, index: int, shards: int, records: int) -> str:
        return self._path(split, f"{index:05}-of-{shards:05}")

    def globs(self) -> list[str]:
        return [f"{self.dataset_name}-*.{self.container.name}-*"]

    def ending_pattern(self) -> str:
        return rf"-(train|{VALIDATION_SPLIT})\.{self.container.name}-\d+-of-\d+"

    def _path(self, split: str, numbers: str) -> str:
        return f"{self.dataset_name}-{split}.{self.container.name}-{numbers}"


class Tfds(Trainer):
    """Writes dataset_info.json and features.json."""

    name = "tfds"
    containers = (TFRecordContainer, ArrayRecordContainer)
    shard_names = TfdsNames
    reads_plain_text_only = False

    def refusals(self) -> Iterator[tuple[str, str]]:
        yield from super().refusals()
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.config.name):
            yield f"--name {self.config.name}", "its names are lower-case letters, digits and underscores"

    def sidecar_names(self) -> list[str]:
        return [_INFO_FILE, _FEATURES_FILE]

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        return {
            _INFO_FILE: json_file(_dataset_info(self.config.name, self.container.name, dataset.splits)),
            _FEATURES_FILE: json_file(_features_dict(dataset.features)),
        }

    @classmethod
    def loading_lines(cls, dataset: Dataset) -> list[str]:
        method = "as_dataset" if container_of(dataset).is_read_by_tensorflow else "as_data_source"
        return [
            "import tensorflow_datasets as tfds",
            f"splits = tfds.builder_from_directory({dataset.folder!r}).{method}()",
        ]


def _dataset_info(name: str, file_format: str, splits: Mapping[str, Split]) -> object:
    described = [
        {
            "name": split_name,
            "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
            "numBytes": str(split.bytes),
            "shardLengths": [str(shard.records) for shard in split.shards],
        }
        for split_name, split in splits.items()
        if split.shards
    ]
    return {"fileFormat": file_format, "name": name, "version": "1.0.0", "splits": described}


def _features_dict(features: Mapping[str, Feature]) -> object:
    tensors = {
        name: {
            "pythonClassName": f"{_FEATURES_MODULE}.tensor_feature.Tensor",
            "tensor": {
                "dtype": "string" if feature.dtype == "bytes" else feature.dtype,
                "encoding": "none",
                "shape": {"dimensions": [str(feature.length or -1)]},
            },
        }
        for name, feature in features.items()
    }
    return {"pythonClassName": f"{_FEATURES_MODULE}.features_dict.FeaturesDict", "featuresDict": {"features": tensors}}
