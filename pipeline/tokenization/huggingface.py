"""The `Tokenizer` for `tokenizer.json`, on tokenizers 1.x and on 0.22 and 0.23."""

import array
import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tokenizers

from pipeline.batches.ragged import Array, Ragged, offsets_of
from pipeline.errors import SettingsError

_COMPILES = hasattr(tokenizers.Tokenizer, "compile")
_SHORT_TOKENS = 28  # up to here, a list of ids is quicker to get than an array


@contextmanager
def thread_limit_restored() -> Iterator[None]:
    """The library's limit is the whole process's, and a Python caller may have other uses for it."""
    before = tokenizers.get_max_threads() if _COMPILES else None
    try:
        yield
    finally:
        if _COMPILES:
            tokenizers.set_max_threads(before)


class HuggingFaceTokenizer:
    """`spellings` gives each control id the text that this spec matches for it; `literals` its usual text."""

    def __init__(self, spec: bytes, spellings: dict[int, str], literals: dict[int, str], parses: bool) -> None:
        tokenizer: Any = tokenizers.Tokenizer.from_str(spec.decode())
        self._tokenizer = tokenizer.compile() if _COMPILES else tokenizer
        self._spellings, self._literals, self._parses = spellings, literals, parses
        self._usual = {spelling: literals[token_id] for token_id, spelling in spellings.items()}
        self._any_spelling = re.compile("|".join(map(re.escape, self._usual)) or "(?!)")
        if _COMPILES:
            tokenizers.set_max_threads(1)
        else:
            self._tokenizer.encode_special_tokens = not parses

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        return self._ids(texts, self._parses, dtype)

    def encode_parts(self, parts: Sequence[str | int]) -> Array:
        # As one text, since what comes next to a control token may depend on it.
        text = "".join(part if isinstance(part, str) else self._spellings[part] for part in parts)
        return self._ids([text], parse=True, dtype=np.uint32).values

    def with_template(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    @functools.cached_property
    def _parsing_copy(self) -> Any:
        """In the old library, parsing is a state of the tokenizer, which threads share."""
        return tokenizers.Tokenizer.from_str(self._tokenizer.to_str())

    def _ids(self, texts: Sequence[str], parse: bool, dtype: Any) -> Ragged:
        encodings = self._encodings(texts, parse)
        offsets = offsets_of(list(map(len, encodings)))
        if _COMPILES and offsets[-1] > _SHORT_TOKENS * len(encodings):
            return Ragged.of([np.from_dlpack(encoding.ids_dlpack) for encoding in encodings], dtype)
        ids = array.array("I")
        for encoding in encodings:
            ids.fromlist(encoding.ids)
        return Ragged(np.array(ids, np.uint32).astype(dtype, copy=False), offsets)

    def _encodings(self, texts: Sequence[str], parse: bool) -> Any:
        try:
            if _COMPILES:
                return self._tokenizer.encode_batch(texts, add_special_tokens=False, encode_special_tokens=not parse)
            # One text at a time, because the old library spreads a batch over every core.
            encode = (self._tokenizer if parse == self._parses else self._parsing_copy).encode_batch_fast
            return [encode([text], add_special_tokens=False)[0] for text in texts]
        except Exception as error:  # the old library raises nothing narrower
            if isinstance(error, MemoryError):
                raise
            raise SettingsError(
                f"the tokenizer cannot encode this corpus: {error}", "Give it an unknown token, or byte fallback."
            ) from error

    def decode(self, ids: Sequence[int]) -> str:
        text = self._tokenizer.decode(list(ids), skip_special_tokens=False)
        return self._any_spelling.sub(lambda found: self._usual[found[0]], text)

    def vocabulary(self) -> dict[int, str]:
        return {token_id: token for token, token_id in self._tokenizer.get_vocab().items()} | self._literals
