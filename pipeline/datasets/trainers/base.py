"""What is particular to one trainer: the files that it wants beside the shards, and what it would get wrong."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pipeline.common.documents import Feature
from pipeline.common.errors import DatasetWarning
from pipeline.config import Config
from pipeline.datasets.manifest import Split
from pipeline.tokenization.tokenizer import TokenizerInfo


@dataclass(frozen=True)
class WrittenDataset:
    """A dataset whose shards are written, and which has no manifest yet."""

    folder: str
    splits: Mapping[str, Split]
    features: Mapping[str, Feature]
    tokenizer: TokenizerInfo


class Trainer:
    """A trainer that wants no sidecar and needs no warning. Subclasses override what differs."""

    suffixes_with_paths: tuple[str, ...] = ()  # of the sidecars that hold absolute paths

    def __init__(self, config: Config) -> None:
        self.config = config

    def sidecar_names(self) -> list[str]:
        """Every file that `sidecars` may give, relative to the dataset's folder."""
        return []

    def sidecars(self, dataset: WrittenDataset) -> dict[str, bytes]:
        """The content of each sidecar, by its name."""
        return {}

    def warnings(self, tokenizer: TokenizerInfo, splits: Mapping[str, Split]) -> Iterable[DatasetWarning]:
        """What the user must know before training on these shards."""
        return ()


def json_file(value: object) -> bytes:
    """The content of a JSON file that people may read and edit."""
    return json.dumps(value, indent=2).encode() + b"\n"
