"""What the rest of the pipeline knows of a tokenizer, whichever library runs it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from pipeline.common.ragged import Array, Ragged


class Slot(NamedTuple):
    """One place in a template: a special token, or a text."""

    token: int | None  # None for the next text
    segment_id: int = 0


TEXT = Slot(None)


@dataclass(frozen=True)
class Template:
    """Where a tokenizer puts special tokens around one text and around a pair. By default it adds none."""

    single: tuple[Slot, ...] = (TEXT,)
    pair: tuple[Slot, ...] = (TEXT, Slot(None, 1))

    def _slots(self, texts: int) -> tuple[Slot, ...]:
        return self.single if texts == 1 else self.pair

    def _sizes(self, lengths: Sequence[int]) -> list[int]:
        """How many tokens each slot takes, for texts of these lengths."""
        remaining = iter(lengths)
        return [next(remaining) if slot.token is None else 1 for slot in self._slots(len(lengths))]

    def added(self, texts: int) -> int:
        """The number of special tokens around one text or two."""
        return len(self._slots(texts)) - texts

    @property
    def text_start(self) -> int:
        """The position of a single text's first token."""
        return [slot.token for slot in self.single].index(None)

    def last_text_start(self, lengths: Sequence[int]) -> int:
        """The position of the last text's first token, for texts of these lengths."""
        last = max(at for at, slot in enumerate(self._slots(len(lengths))) if slot.token is None)
        return sum(self._sizes(lengths)[:last])

    @property
    def start_ids(self) -> tuple[int, ...]:
        """The ids before a single text."""
        return tuple(slot.token for slot in self.single[: self.text_start] if slot.token is not None)

    def applied_to(self, texts: Sequence[Array]) -> Array:
        """The ids of one text or two, with the special tokens around them."""
        remaining = iter(texts)
        runs = [next(remaining) if slot.token is None else [slot.token] for slot in self._slots(len(texts))]
        return np.concatenate(runs)

    def texts_in(self, ids: Array, lengths: Sequence[int]) -> list[Array]:
        """The opposite of `applied_to`, for texts of these lengths."""
        bounds = itertools.pairwise(itertools.accumulate(self._sizes(lengths), initial=0))
        slots = zip(self._slots(len(lengths)), bounds, strict=True)
        return [ids[start:stop] for slot, (start, stop) in slots if slot.token is None]

    def segment_ids(self, lengths: Sequence[int]) -> Array:
        return np.repeat([slot.segment_id for slot in self._slots(len(lengths))], self._sizes(lengths))


@dataclass(frozen=True)
class TokenizerNeeds:
    """What an objective asks of the tokenizer. The defaults suit plain language modelling."""

    tokens: bool = True  # without this, no tokenizer is opened
    separator: bool = True  # a token ends each document
    sentinels: bool = False  # it writes T5's <extra_id_N>
    chat_template: bool = False  # it may render conversations
    template: bool = False  # it puts the tokenizer's own special tokens around a text or a pair
    words: bool = False  # it encodes each word on its own
    written_roles: tuple[str, ...] = ()  # keys of `TokenizerInfo.roles` whose tokens it writes by itself


@dataclass(frozen=True)
class TokenizerInfo:
    """What the launcher learned about the tokenizer. It travels to the workers with the job."""

    name: str
    kind: str  # "BPE", "Unigram", "WordPiece" or "WordLevel"
    library: str  # the name of its backend
    digest: str
    vocab_size: int
    roles: dict[str, int]  # "bos", "eos", "pad", "unk", "cls", "sep" and "mask", where there is one
    special_tokens: dict[str, int]  # tokens that no text may give, by their literal
    added: dict[str, int] = field(default_factory=dict)  # added tokens that text does give
    requested: tuple[str, ...] = ()  # those of `added` that --add_tokens named
    sentinels: tuple[int, ...] = ()
    unknown: int | None = None  # what the model gives for text that it cannot spell
    missing_bytes: tuple[int, ...] = ()
    template_begins: bool = False  # left to itself, the tokenizer puts a begin token before each text
    context: int | None = None  # the model's number of positions
    chat_template: str | None = None
    separator: tuple[int, ...] = ()
    begin: tuple[int, ...] = ()  # what --bos puts before each document
    pad: int = 0
    template_variables: dict[str, str] = field(default_factory=dict)  # such as "eos_token": "</s>"
    tool_chat_template: str | None = None  # for conversations with tools, where the tokenizer has a second template
    space_prefix: str | None = None  # for SentencePiece, where a config overrules the model: "first" or "always"
    id_limit: int | None = None  # the model's vocabulary size, if special tokens lie past it
    hub_commit: str | None = None  # if it came from the Hugging Face Hub
    template: Template = field(default_factory=Template)  # if the objective needs it
    engine: str | None = None  # the library that encodes in place of `library`, for --tokenizer_engine

    @property
    def is_stand_in(self) -> bool:
        """Whether the job has no tokenizer, and counts bytes in the place of tokens."""
        return not self.library


class Tokenizer(Protocol):
    """Text to ids, with no template, truncation, padding or dropout. A call uses one core; threads may share it."""

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        """The ids of each text."""

    def encode_mixed(self, items: Sequence[str | int]) -> Array:
        """Encodes texts, and the ids of the special tokens between them, as one sequence."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of the ids, with special tokens as their literals."""

    def vocabulary(self) -> dict[int, str]:
        """Every token by its id."""
