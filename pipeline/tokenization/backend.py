"""The interface of a backend, which is the code for one tokenizer library. `load.BACKENDS` lists them."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from pipeline.common.errors import DatasetWarning
from pipeline.config import Config
from pipeline.config.rules import field_entries
from pipeline.tokenization.special_tokens import declared_special
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo, TokenizerNeeds
from pipeline.tokenization.tokenizer_files import TokenizerFiles

_TEMPLATE_MARKER = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+\]")


@dataclass(frozen=True)
class OpenRequest:
    """A tokenizer's files, and what the job wants of it."""

    files: TokenizerFiles
    config: Config
    needs: TokenizerNeeds
    chat_template: str | None  # the one that the job may render

    @property
    def parses(self) -> bool:
        """Whether a special token's literal in the text gives its id."""
        return self.config.on_special_token == "parse"

    def placed_tokens(self) -> set[object]:
        """The tokens that the job or its templates may put between texts. --add_tokens makes these special."""
        markers = _TEMPLATE_MARKER.findall(" ".join([self.chat_template or "", *field_entries(self.config)]))
        return {*markers, *self.config.separator, self.config.pad_token, *declared_special(self.files)}


@dataclass(frozen=True)
class OpenedTokenizer:
    """What a backend returns for a tokenizer's files, whatever its library."""

    info: TokenizerInfo
    tokens: dict[int, str]
    model: bytes  # for `Backend.load`, with special tokens out of the text's reach
    saved: bytes  # the tokenizer for users, with any added tokens
    template_start: tuple[int, ...]  # what the tokenizer, left to itself, puts before each text
    saved_config: dict[str, Any] = field(default_factory=dict)  # what its tokenizer_config.json has to say
    before_adding: Tokenizer | None = None  # the same without --add_tokens, if that was given
    warnings: Sequence[DatasetWarning] = ()


@dataclass(frozen=True)
class Backend:
    """A library that runs tokenizers."""

    name: str  # stored as `TokenizerInfo.library`
    saved_name: str  # of the main file in NAME.tokenizer/
    recognises: Callable[[TokenizerFiles], bool]
    open: Callable[[OpenRequest], OpenedTokenizer]  # once, in the launcher
    load: Callable[[bytes, TokenizerInfo, bool], Tokenizer]  # in every worker: see `load_tokenizer`
    thread_limit_restored: Callable[[], AbstractContextManager[None]] = nullcontext  # if `load` sets a global one
