"""The trainers that `--trainer` names: their sidecars and their warnings, one file a trainer."""

from collections.abc import Mapping

from pipeline.common.documents import Feature
from pipeline.common.errors import DatasetWarning
from pipeline.config import Config
from pipeline.datasets.manifest import Split
from pipeline.datasets.trainers.base import Trainer, WrittenDataset
from pipeline.datasets.trainers.gpt_neo import GptNeo
from pipeline.datasets.trainers.maxtext import MaxText
from pipeline.datasets.trainers.mesh_transformer_jax import MeshTransformerJax
from pipeline.datasets.trainers.tfds import Tfds
from pipeline.tokenization.tokenizer import TokenizerInfo

TRAINERS: dict[str, type[Trainer]] = {
    "gpt-neo": GptNeo,
    "mesh-transformer-jax": MeshTransformerJax,
    "maxtext": MaxText,
    "tfds": Tfds,
}


def _trainers_for(config: Config) -> list[Trainer]:
    """The trainer that --trainer names, and gpt-neo if --write_dataset_config asks for its sidecar."""
    wanted = {config.trainer, "gpt-neo" if config.write_dataset_config else None}
    return [trainer(config) for name, trainer in TRAINERS.items() if name in wanted]


def sidecar_names(config: Config) -> list[str]:
    """Every sidecar that a run with these settings may write, relative to the dataset's folder."""
    return [name for trainer in _trainers_for(config) for name in trainer.sidecar_names()]


def sidecars(
    config: Config, folder: str, splits: Mapping[str, Split], features: Mapping[str, Feature], tokenizer: TokenizerInfo
) -> dict[str, bytes]:
    """The content of each sidecar of the dataset in `folder`, by its name."""
    dataset = WrittenDataset(folder, splits, features, tokenizer)
    return {name: content for trainer in _trainers_for(config) for name, content in trainer.sidecars(dataset).items()}


def holds_absolute_paths(file: str) -> bool:
    """Whether a dataset's file is a sidecar that goes stale when the dataset is moved."""
    return any(file.endswith(trainer.suffixes_with_paths) for trainer in TRAINERS.values())


def trainer_warnings(config: Config, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> list[DatasetWarning]:
    """What the trainer would get wrong about these shards, and what to do about it."""
    return [warning for trainer in _trainers_for(config) for warning in trainer.warnings(tokenizer, splits)]
