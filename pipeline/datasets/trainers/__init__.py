"""The choices of --trainer, one file each."""

import pkgutil
import posixpath
from collections.abc import Collection, Mapping
from typing import Any

from pipeline.common.documents import Feature
from pipeline.common.errors import DatasetWarning
from pipeline.config import Config
from pipeline.datasets.containers import CONTAINERS
from pipeline.datasets.containers.base import Container
from pipeline.datasets.manifest import Manifest, Split
from pipeline.datasets.trainers.base import Conversion, ShardNames, Trainer, WrittenDataset
from pipeline.tokenization.tokenizer import TokenizerInfo

_CLASSES = (
    "gpt_neo:GptNeo",
    "mesh_transformer_jax:MeshTransformerJax",
    "maxtext:MaxText",
    "tfds:Tfds",
    "transformers:Transformers",
    "nanogpt:NanoGpt",
    "llm_c:LlmC",
    "olmo_core:OlmoCore",
    "megatron:Megatron",
)

TRAINERS: dict[str, type[Trainer]] = {
    trainer.name: trainer for trainer in (pkgutil.resolve_name(f"{__name__}.{path}") for path in _CLASSES)
}
SIDECAR_SUFFIXES = tuple(suffix for trainer in TRAINERS.values() for suffix in trainer.sidecar_suffixes)


def trainer_for(config: Config) -> Trainer:
    """The trainer that --trainer names, or one with the defaults."""
    return TRAINERS[config.trainer](config) if config.trainer else Trainer(config)


def conversion_of(manifest: Manifest) -> Conversion:
    """How a finished dataset's features were made from those of its objective."""
    trainer = TRAINERS.get(str(manifest.settings.get("trainer")), Trainer)
    return trainer.conversion(manifest.objective, manifest.own_features)


def requested_trainers(config: Config) -> list[Trainer]:
    """The trainer that --trainer names, and any whose sidecar another flag asks for."""
    trainers = [trainer(config) for trainer in TRAINERS.values()]
    return [trainer for trainer in trainers if trainer.is_requested()]


def shard_globs(output_format: str, dataset_name: str, splits: Collection[str], trainer: str | None) -> list[str]:
    """The globs by which any trainer might look for a dataset's shards."""
    schemes = _all_shard_names(CONTAINERS[output_format], dataset_name)
    own = TRAINERS.get(str(trainer), Trainer).shard_names
    globs = [glob for names in schemes if names.hold_dataset_name or type(names) is own for glob in names.globs()]
    held_out = [posixpath.basename(glob) for glob in globs if posixpath.dirname(glob) == "validation"]
    return globs + [f"{split}/{name}" for split in splits if split.startswith("validation_") for name in held_out]


def shard_ending_pattern() -> str:
    """A regular expression for what follows the dataset's name in the name of any shard that we write."""
    return "|".join(
        names.ending_pattern() for container in CONTAINERS.values() for names in _all_shard_names(container)
    )


def _all_shard_names(container: type[Container[Any]], dataset_name: str = "") -> list[ShardNames]:
    schemes = [ShardNames]
    schemes += [trainer.shard_names for trainer in TRAINERS.values() if container in trainer.containers]
    return [scheme(container, dataset_name) for scheme in dict.fromkeys(schemes)]


def sidecar_names(config: Config) -> list[str]:
    """Every sidecar that a run with these settings may write, relative to the dataset's folder."""
    return [name for trainer in requested_trainers(config) for name in trainer.sidecar_names()]


def sidecars(
    config: Config, folder: str, splits: Mapping[str, Split], features: Mapping[str, Feature], tokenizer: TokenizerInfo
) -> dict[str, bytes]:
    """The content of each sidecar of the dataset in `folder`, by its name. Raises for unusable shards."""
    dataset = WrittenDataset(folder, splits, features, tokenizer, trainer_for(config).names())
    contents: dict[str, bytes] = {}
    for trainer in requested_trainers(config):
        trainer.check_shards(dataset)
        contents |= trainer.sidecars(dataset)
    return contents


def holds_absolute_paths(file: str) -> bool:
    """Whether a dataset's file is a sidecar that goes stale when the dataset is moved."""
    return any(trainer.sidecars_hold_paths and file.endswith(trainer.sidecar_suffixes) for trainer in TRAINERS.values())


def trainer_warnings(config: Config, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> list[DatasetWarning]:
    """What the trainer would get wrong about these shards, and what to do about it."""
    return [warning for trainer in requested_trainers(config) for warning in trainer.warnings(tokenizer, splits)]
