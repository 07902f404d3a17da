"""Shard names, and the files that trainers want beside the shards."""

import json
from collections.abc import Mapping

from pipeline import storage
from pipeline.batches.features import Feature
from pipeline.config import Config
from pipeline.manifest import Split, tokenizer_folder
from pipeline.tokenizer import TokenizerInfo

_TFDS_FEATURES = "tensorflow_datasets.core.features"


def shard_path(config: Config, split: str, index: int, shards: int, records: int) -> str:
    if config.trainer == "tfds":
        return f"{config.name}-{split}.tfrecord-{index:05}-of-{shards:05}"
    # gpt-neo takes the last number for the record count. Equal widths keep sorted names in order.
    name = f"{config.name}_{index:0{max(5, len(str(shards - 1)))}}_{records}.tfrecords"
    return ("" if split == "train" else f"{split}/") + name + (".gz" if config.compression == "gzip" else "")


def index_path(name: str, shard: str) -> str:
    """In a folder of their own, where no trainer's glob for shards finds them."""
    return f"{name}.index/{shard}.idx"


def shard_globs(name: str) -> list[str]:
    """What trainers look for, relative to the dataset's folder."""
    return [f"{name}_*.tfrecords*", f"validation/{name}_*.tfrecords*", f"{name}-*.tfrecord-*"]


def sidecar_names(config: Config) -> list[str]:
    names = [f"{config.name}.dataset_config.json"] if config.write_dataset_config or config.trainer == "gpt-neo" else []
    if config.trainer == "mesh-transformer-jax":
        names += [f"{config.name}.train.index", f"{config.name}.val.index"]
    if config.trainer == "tfds":
        names += ["dataset_info.json", "features.json"]
    return names


def sidecars(
    config: Config, folder: str, splits: Mapping[str, Split], features: Mapping[str, Feature], tokenizer: TokenizerInfo
) -> dict[str, bytes]:
    def listing(split: str) -> str:
        return "".join(storage.join(folder, shard.path) + "\n" for shard in splits[split].shards)

    contents = {
        f"{config.name}.dataset_config.json": lambda: _json(_gpt_neo_config(config, folder, splits, tokenizer)),
        f"{config.name}.train.index": lambda: listing("train"),
        f"{config.name}.val.index": lambda: listing("validation") if "validation" in splits else "",
        "dataset_info.json": lambda: _json(_tfds_info(config.name, splits)),
        "features.json": lambda: _json(_tfds_features(features)),
    }
    return {name: contents[name]().encode("utf-8", "surrogateescape") for name in sidecar_names(config)}


def _json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _gpt_neo_config(config: Config, folder: str, splits: Mapping[str, Split], tokenizer: TokenizerInfo) -> object:
    shards = f"{config.name}_*.tfrecords"
    has_validation = "validation" in splits and splits["validation"].records
    file = "tokenizer.json" if tokenizer.library == "tokenizers" else "tokenizer.model"
    return {
        "path": storage.join(folder, shards),
        "eval_path": storage.join(folder, "validation", shards) if has_validation else "",
        "n_vocab": tokenizer.vocab_size,
        "tokenizer_path": storage.join(folder, tokenizer_folder(config.name), file),
        "tokenizer_is_pretrained": False,
        "eos_id": tokenizer.separator[-1] if tokenizer.separator else tokenizer.roles["sep"],
        "padding_id": tokenizer.pad,
    }


def _tfds_info(name: str, splits: Mapping[str, Split]) -> object:
    described = [
        {
            "name": split_name,
            "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
            "numBytes": str(sum(shard.bytes for shard in split.shards)),
            "shardLengths": [str(shard.records) for shard in split.shards],
        }
        for split_name, split in splits.items()
        if split.shards
    ]
    return {"fileFormat": "tfrecord", "name": name, "version": "1.0.0", "splits": described}


def _tfds_features(features: Mapping[str, Feature]) -> object:
    tensors = {
        name: {
            "pythonClassName": f"{_TFDS_FEATURES}.tensor_feature.Tensor",
            "tensor": {
                "dtype": feature.dtype,
                "encoding": "none",
                "shape": {"dimensions": [str(feature.length or -1)]},
            },
        }
        for name, feature in features.items()
    }
    return {"pythonClassName": f"{_TFDS_FEATURES}.features_dict.FeaturesDict", "featuresDict": {"features": tensors}}
