"""The `Tokenizer` that encodes with gigatoken, and compares a sample with the tokenizer's own library."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

from pipeline.batches.ragged import Array, Ragged
from pipeline.errors import EngineMismatch, SettingsError, quote
from pipeline.tokenization.backends.huggingface import HuggingFaceTokenizer
from pipeline.tokenization.engine.bounded import LEAVE_OUT, BoundedGigatoken
from pipeline.tokenization.engine.known_differences import KnownDifferences
from pipeline.tokenizer import Tokenizer, TokenizerInfo

ONE_COMPARED_IN = 100
_IDS_SHOWN = 4


class CheckedGigatoken:
    """Encodes with gigatoken. The tokenizer's `own` library does all else, and the texts with known differences.

    A text's hash decides whether it is compared, so the same ones are, however the work is divided.
    """

    def __init__(self, own: Tokenizer, spec: bytes, info: TokenizerInfo) -> None:
        if not isinstance(own, HuggingFaceTokenizer) or info.kind != "BPE":
            kind = info.kind if isinstance(own, HuggingFaceTokenizer) else "a SentencePiece model"
            raise SettingsError(
                f"--tokenizer_engine gigatoken is for BPE in a tokenizer.json, and tokenizer {info.name} is {kind}",
                LEAVE_OUT,
            )
        self._own = own
        self._gigatoken = BoundedGigatoken(spec, info.name)
        self._known_differences = KnownDifferences(spec, info.added)

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        return Ragged.of(self._encode(texts, self._own_ids, ONE_COMPARED_IN), dtype)

    def encode_parts(self, parts: Sequence[str | int]) -> Array:
        return self._encode_parts(parts, ONE_COMPARED_IN)

    def decode(self, ids: Sequence[int]) -> str:
        return self._own.decode(ids)

    def vocabulary(self) -> dict[int, str]:
        return self._own.vocabulary()

    def compare(self, texts: Sequence[str]) -> None:
        """Raises `EngineMismatch` unless the two libraries agree on every one of these texts."""
        self._encode(texts, self._own_ids, one_compared_in=1)

    def compare_parts(self, parts: Sequence[str | int]) -> None:
        """As `compare`, for what `encode_parts` takes."""
        self._encode_parts(parts, one_compared_in=1)

    def _own_ids(self, text: str) -> Array:
        return self._own.encode([text])[0]

    def _encode_parts(self, parts: Sequence[str | int], one_compared_in: int) -> Array:
        return self._encode([self._own.spelled(parts)], lambda _: self._own.encode_parts(parts), one_compared_in)[0]

    def _encode(self, texts: Sequence[str], own_ids: Callable[[str], Array], one_compared_in: int) -> list[Array]:
        utf8 = list(map(str.encode, texts))
        ids = self._gigatoken.encode(utf8)
        doubtful = self._known_differences.positions(texts, ids)
        for position in doubtful:
            ids[position] = own_ids(texts[position])
        for position, hashed in enumerate(map(xxhash.xxh3_64_intdigest, utf8)):
            if hashed % one_compared_in == 0 and position not in doubtful:
                self._check_equal(ids[position], own_ids(texts[position]))
        return ids

    def _check_equal(self, ids: Array, expected: Array) -> None:
        if np.array_equal(ids, expected):
            return
        shared = min(len(ids), len(expected))
        first = min(np.flatnonzero(ids[:shared] != expected[:shared]), default=shared)
        shown = slice(first, first + _IDS_SHOWN)
        near = self.decode(expected[max(0, first - _IDS_SHOWN) : shown.stop].tolist())
        raise EngineMismatch(
            f"gigatoken gives the ids {ids[shown].tolist()} where tokenizers gives {expected[shown].tolist()}, "
            f"in {quote(near)}",
            f"{LEAVE_OUT} Nothing that gigatoken has encoded is then used.",
        )
