"""The one form into which each library's tokenizers are opened."""

from dataclasses import dataclass

from pipeline.tokenizer import TokenizerInfo


@dataclass(frozen=True)
class Opened:
    info: TokenizerInfo
    tokens: dict[int, str]
    saved: bytes  # the tokenizer for users, with any added tokens
    model: bytes  # the same for `load_tokenizer`, with control tokens out of the text's reach
