"""Lets one text hold a special token's literal both as that token and as plain text, as a template's text must."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeline.common.ragged import Array, Ragged
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo

_ID_DIGITS = 8


def nonce_of(info: TokenizerInfo, purpose: int) -> str:
    """A run of digits that no text holds. Each purpose, which is a digit, has its own."""
    return f"{purpose}{int(info.digest[:15], 16):019}"


class Escaping:
    """Sets some of a text's special tokens' literals apart. An escaped one is a nonce followed by the token's id."""

    def __init__(self, info: TokenizerInfo, tokenizer: Tokenizer, nonce: str) -> None:
        self.inner = tokenizer
        self.special = any_of(info.special_tokens)
        self._special_ids = info.special_tokens
        self._nonce = nonce
        self._escaped = re.compile(rf"{nonce}(\d{{{_ID_DIGITS}}})")

    def escape(self, text: str) -> str:
        return self.special.sub(lambda found: f"{self._nonce}{self._special_ids[found[0]]:0{_ID_DIGITS}}", text)


class FieldTokenizer(Escaping):
    """The `Tokenizer` of a job with --field, in which an escaped literal is that token, and any other is text."""

    def __init__(self, info: TokenizerInfo, tokenizer: Tokenizer) -> None:
        super().__init__(info, tokenizer, nonce_of(info, 9))

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        plain = self.inner.encode(["" if self._nonce in text else text for text in texts], dtype)
        if not any(self._nonce in text for text in texts):
            return plain
        rows = [self.encode_mixed([text]) if self._nonce in text else plain[row] for row, text in enumerate(texts)]
        return Ragged.of(rows, dtype)

    def encode_mixed(self, items: Sequence[str | int]) -> Array:
        return self.inner.encode_mixed([piece for item in items for piece in self._divided(item) if piece != ""])

    def _divided(self, item: str | int) -> list[str | int]:
        pieces: list[Any] = self._escaped.split(item) if isinstance(item, str) else [item]
        pieces[1::2] = map(int, pieces[1::2])
        return pieces

    def decode(self, ids: Sequence[int]) -> str:
        return self.inner.decode(ids)

    def vocabulary(self) -> dict[int, str]:
        return self.inner.vocabulary()


def any_of(literals: Iterable[str]) -> re.Pattern[str]:
    """A pattern that finds any of these literals, the longest first."""
    return re.compile("|".join(map(re.escape, sorted(literals, key=lambda text: (-len(text), text)))) or "(?!)")
