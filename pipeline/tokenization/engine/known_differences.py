"""Finds the texts that gigatoken is known to encode differently. They are too rare for a sample to catch.

- It follows a newer Unicode than tokenizers, and so takes some new characters for letters, digits or marks.
- For the same reason, it puts some combining marks into another order than tokenizers 0.2x does.
- It finds an added token inside a word, even one that is to match whole words only.
"""

import itertools
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from pipeline.batches.ragged import Array

_FIRST_UNASSIGNED = 0x378


class _SpecWithoutModel(msgspec.Struct):
    """The small parts of a spec, which are quick to read."""

    added_tokens: list[dict[str, Any]]
    normalizer: Any = None


class KnownDifferences:
    """The known differences for one spec. `added` has the ids of its ordinary added tokens."""

    def __init__(self, spec: bytes, added: dict[str, int]) -> None:
        parts = msgspec.json.decode(spec, type=_SpecWithoutModel)
        self._normalises = b'"NFC"' in msgspec.json.encode(parts.normalizer)
        whole_words = (entry for entry in parts.added_tokens if entry.get("single_word"))
        self._whole_word_ids = [added.get(entry["content"], entry["id"]) for entry in whole_words]
        self._is_whole_word = np.zeros(max(self._whole_word_ids, default=0) + 2, bool)
        self._is_whole_word[self._whole_word_ids] = True
        self._is_assigned = np.zeros(sys.maxunicode + 1, bool)  # by code point, for those seen so far

    def positions(self, texts: Sequence[str], ids: list[Array]) -> set[int]:
        """Which of the texts may have been given wrong `ids` by gigatoken."""
        found: set[int] = set()
        # The whole batch first, which nearly always settles it.
        if self._has_doubtful_characters("\n".join(itertools.filterfalse(str.isascii, texts))):
            found.update(position for position, text in enumerate(texts) if self._has_doubtful_characters(text))
        if self._whole_word_ids and ids and self._has_whole_word(np.concatenate(ids)):
            found.update(position for position, own in enumerate(ids) if self._has_whole_word(own))
        return found

    def _has_whole_word(self, ids: Array) -> bool:
        return bool(self._is_whole_word.take(ids, mode="clip").any())

    def _has_doubtful_characters(self, text: str) -> bool:
        if text.isascii():
            return False
        return self._has_new_characters(text) or (self._normalises and not unicodedata.is_normalized("NFC", text))

    def _has_new_characters(self, text: str) -> bool:
        """Whether it has a character that Python's Unicode lacks. Up to Python 3.14, tokenizers knows all the rest."""
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        codes = codes[codes >= _FIRST_UNASSIGNED]
        for code in set(codes[~self._is_assigned[codes]].tolist()):
            if unicodedata.category(chr(code)) == "Cn":
                return True
            self._is_assigned[code] = True
        return False
