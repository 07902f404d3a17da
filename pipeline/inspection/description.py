"""What a manifest says about a dataset's making, with its types checked."""

from dataclasses import dataclass
from typing import Any

import msgspec

from pipeline.errors import DataError
from pipeline.loading.shards import RESTORE
from pipeline.manifest import Dataset, DatasetWarning, manifest_path


@dataclass(frozen=True)
class Documents:
    read: int
    kept: int
    skipped: dict[str, int]
    truncated: int
    repeats: int


@dataclass(frozen=True)
class Tokens:
    encoded: int
    added: int
    written: int
    dropped: int
    padding: int
    added_by_reason: dict[str, int]
    dropped_by_reason: dict[str, int]


@dataclass(frozen=True)
class Tokenizer:
    name: str
    kind: str
    vocab_size: int
    pad: int
    separator: list[int]
    begin: list[int]


@dataclass(frozen=True)
class InputShare:
    path: str
    split: str
    repeat: float | None
    files: int
    documents: int
    text_bytes: int
    tokenized: int
    tokens: int
    share: float


@dataclass(frozen=True)
class PassedOver:
    count: int
    examples: list[str]


@dataclass(frozen=True)
class Statistics:
    text_bytes: int
    tokenized: int
    unknown_tokens: int
    document_lengths: list[tuple[int, int]]  # the least length of a power-of-two bin, and its count
    commonest_tokens: list[tuple[int, int]]  # an id, and an estimate of its count


@dataclass(frozen=True)
class Description:
    documents: Documents
    tokens: Tokens
    tokenizer: Tokenizer
    settings: dict[str, Any]
    inputs: list[InputShare]
    passed_over: dict[str, PassedOver]
    warnings: list[DatasetWarning]
    statistics: Statistics
    versions: dict[str, str]

    @property
    def objective(self) -> str:
        return str(self.settings.get("objective", "lm"))


def description_of(dataset: Dataset) -> Description:
    try:
        return msgspec.convert(dataset.manifest, Description)
    except msgspec.ValidationError as error:
        path = manifest_path(dataset.folder, dataset.contents.name)
        raise DataError(f"{path} is damaged: {error}", RESTORE) from error
