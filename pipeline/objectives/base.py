"""What the stages ask of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import Array, Ragged, offsets_of, spans_of
from pipeline.batches.texts import Turn
from pipeline.config import Config
from pipeline.config.rules import packing_of
from pipeline.counters import Counters
from pipeline.tokenizer import Tokenizer, TokenizerInfo

DEFAULT_CHUNK_SIZE = 2048
ASSEMBLED_TOKENS = 1 << 20  # at a time
LEAST_COST = 32  # of a record or a piece, in tokens, so that a run of very short ones stays small too


class Place(NamedTuple):
    """Where in the dataset some records are. Randomness is drawn from this, never from how work was cut."""

    split: int
    group: int = 0  # in which they were assembled
    record: int = 0  # the number of the first: in its group, or for windows in its split


@dataclass(frozen=True)
class Contents:
    """What some records hold. Record i has the pieces from `firsts[i]` up to `firsts[i + 1]`."""

    pieces: Ragged
    firsts: Array

    def __len__(self) -> int:
        return len(self.firsts) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.pieces.offsets[self.firsts])

    def slice(self, start: int, stop: int) -> "Contents":
        firsts = self.firsts[start : stop + 1]
        return Contents(self.pieces.slice(firsts[0], firsts[-1]), firsts - firsts[0])


class Objective(ABC):
    """With a `window`, each record holds the next so many tokens of the stream. If it `assembles`, records are put
    together from groups of whole documents, and their number is known only afterwards. Else each document is one."""

    window: int | None = None
    has_length_limit = False  # whether `fit` is needed
    reads_plain_text = True  # its tokens are the text's, between the begin token and the separator

    def __init__(self, config: Config, tokenizer: TokenizerInfo, encoder: Tokenizer) -> None:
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

    def encode(self, prepared: list[Any]) -> tuple[Ragged, Array]:
        """The documents' tokens, and for --minimum_size their lengths without what was put around them."""
        batch = self.encoder.encode(prepared, self.dtype)
        return batch.wrapped(self.tokenizer.begin, self.tokenizer.separator), batch.lengths

    def fit(self, tokens: Array) -> Array | None:
        """A document cut to what a record can hold, or None if that leaves nothing to learn."""
        return tokens[: self.chunk_size]

    @property
    def assembles(self) -> bool:
        return self.packing == "best_fit"

    def assemble(self, documents: Ragged, place: Place, counts: Counters) -> Iterator[Contents]:
        """Shares a group's documents out among records. Counters what it uses again in `counts["added"]`."""
        raise NotImplementedError

    @abstractmethod
    def records(self, contents: Contents, place: Place, counts: Counters) -> Features:
        """Counters what it inserts in `counts["added"]`."""

    def spans(self, lengths: Array, tokens: int) -> Iterator[tuple[int, int]]:
        """Cuts records that hold these `lengths` into runs of about so many tokens, their padding included."""
        padded = sum(feature.length or 0 for feature in self.features.values() if feature.counted)
        return spans_of(offsets_of(np.maximum(lengths, max(padded, LEAST_COST))), tokens)


def column(count: int, first: int = 0) -> Array:
    return np.arange(first, first + count)[:, None]
