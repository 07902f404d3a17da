"""What the stages ask of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeline.batches import Array, Counts, Encoder, Feature, Features, TokenBatch, TokenizerInfo, Turn
from pipeline.config import Config
from pipeline.config.rules import packing_of

DEFAULT_CHUNK_SIZE = 2048
BLOCK_TOKENS = 1 << 17  # records are built this many tokens at a time, which keeps the arrays in cache


class Place(NamedTuple):
    """Where in the dataset some tokens are. Randomness is drawn from this, never from how work was cut."""

    split: int
    number: int  # of the first record (for windows) or of the group


class Objective(ABC):
    """Records come about in one of two ways. With a `window`, each record is the next so many tokens of the stream.
    Without, records are assembled from groups of whole documents, and their number is known only afterwards."""

    window: int | None = None
    has_length_limit = False  # whether `fit` is needed
    reads_plain_text = True  # its tokens are the text's, between the begin token and the separator

    def __init__(self, config: Config, tokenizer: TokenizerInfo, encoder: Encoder) -> None:
        self.config, self.tokenizer, self.encoder = config, tokenizer, encoder
        self.packing = packing_of(config)
        context = DEFAULT_CHUNK_SIZE if config.objective == "lm" else tokenizer.context or DEFAULT_CHUNK_SIZE
        self.chunk_size = config.chunk_size or min(context, DEFAULT_CHUNK_SIZE)
        self.dtype = "<u2" if self.reads_plain_text and tokenizer.vocab_size <= 1 << 16 else "<u4"

    @property
    @abstractmethod
    def features(self) -> dict[str, Feature]: ...

    def prepare(self, document: str | list[Turn]) -> Any:
        """The work on one document that may find it to be a bad record. None if it is empty."""
        return document

    def encode(self, prepared: list[Any]) -> tuple[TokenBatch, Array]:
        """The documents' tokens, and for --minimum_size their lengths without what was put around them."""
        batch = self.encoder.encode(prepared, self.dtype)
        return batch.wrapped(self.tokenizer.begin, self.tokenizer.separator), batch.lengths

    def fit(self, tokens: Array) -> Array | None:
        """A document cut to what a record can hold, or None if that leaves nothing to learn."""
        return tokens[: self.chunk_size]

    @abstractmethod
    def records(self, documents: TokenBatch, place: Place, counts: Counts) -> Iterator[Features]:
        """Counts what it adds in `counts["added"]`. With a window, the first and last document may be parts."""


def blocks(count: int, length: int) -> Iterator[slice]:
    step = max(1, BLOCK_TOKENS // length)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def column(count: int, first: int = 0) -> Array:
    return np.arange(first, first + count)[:, None]
