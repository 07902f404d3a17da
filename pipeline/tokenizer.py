"""What the rest of the pipeline knows of a tokenizer, whichever library runs it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from pipeline.batches.ragged import Array, Ragged


@dataclass(frozen=True)
class TokenizerInfo:
    """What the launcher learned about the tokenizer."""

    name: str
    kind: str  # "BPE", "Unigram", "WordPiece" or "WordLevel"
    library: str  # "tokenizers" or "sentencepiece"
    digest: str
    vocab_size: int
    roles: dict[str, int]  # "bos", "eos", "pad", "unk", "cls", "sep" and "mask", where there is one
    special_tokens: dict[str, int]  # tokens that no text may give, by their literal
    added: dict[str, int] = field(default_factory=dict)  # tokens of their own that text does give
    requested: tuple[str, ...] = ()  # those of `added` that --add_tokens named
    sentinels: tuple[int, ...] = ()
    unknown: int | None = None  # what the model gives for text that it cannot spell
    missing_bytes: tuple[int, ...] = ()
    template_begins: bool = False
    context: int | None = None
    chat_template: str | None = None
    separator: tuple[int, ...] = ()
    begin: tuple[int, ...] = ()  # what --bos puts before each document
    pad: int = 0


class Tokenizer(Protocol):
    """Text to ids, with no template, truncation, padding or dropout. A call uses one core; threads may share it."""

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged: ...

    def encode_parts(self, parts: Sequence[str | int]) -> Array:
        """One sequence from texts and the control ids between them."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def vocabulary(self) -> dict[int, str]: ...
