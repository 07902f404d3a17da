"""TensorFlow Datasets, whose `builder_from_directory` opens a folder that two JSON files describe."""

from collections.abc import Mapping

from pipeline.common.documents import Feature
from pipeline.datasets.manifest import Split
from pipeline.datasets.trainers.base import Trainer, WrittenDataset, json_file

_INFO_FILE = "dataset_info.json"
_FEATURES_FILE = "features.json"
_FEATURES_MODULE = "tensorflow_datasets.core.features"


class Tfds(Trainer):
    """Writes dataset_info.json and features.json."""

    def sidecar_names(self) -> list[str]:
        return [_INFO_FILE, _FEATURES_FILE]

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        return {
            _INFO_FILE: json_file(_dataset_info(self.config.name, self.config.output_format, dataset.splits)),
            _FEATURES_FILE: json_file(_features_dict(dataset.features)),
        }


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
