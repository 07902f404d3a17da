"""Text as NumPy arrays, so that filters need no Python for each word."""

import functools
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from pipeline.batches.ragged import Array

_UNKNOWN = np.iinfo(np.uint32).max
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
_USUAL_LENGTH = 1 << 19
_BLANK_LINE = re.compile(r"\n[^\S\n]+(?=\n)")

WORD = 10  # the weight of a word
# The weight of a letter in each script without spaces: about its share of a word in an English translation.
_UNSPACED_WEIGHTS = {
    "CJK": 6,
    "HIRAGANA": 3,
    "KATAKANA": 3,
    "THAI": 2,
    "LAO": 2,
    "KHMER": 2,
    "MYANMAR": 3,
    "TIBETAN": 2,
}


def unspaced_weight(character: str) -> int:
    """The weight of a letter of a script without spaces, or 0 for any other character."""
    script = unicodedata.name(character, "").removeprefix("HALFWIDTH ").replace("-", " ").partition(" ")[0]
    return _UNSPACED_WEIGHTS.get(script, 0) if character.isalpha() else 0


def with_plain_line_ends(text: str) -> str:
    """The text with LF for CRLF and CR, and with nothing in its blank lines."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _BLANK_LINE.sub("\n", text)


def code_points(texts: Sequence[str]) -> tuple[Array, Array]:
    """The texts as one array with a line break before and after each; and where each starts, and then the end."""
    joined = "\n".join(["", *texts, ""])
    codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4")
    return codes, np.cumsum([1, *(len(text) + 1 for text in texts)])


class CharacterTable:
    """A function from a character to a number, applied to arrays. It is called once for each character that occurs."""

    def __init__(self, function: Callable[[str], int]) -> None:
        self._function = function

    @functools.cached_property
    def _values(self) -> Array:
        return np.full(0x110000, _UNKNOWN, np.uint32)

    def __call__(self, codes: Array) -> Array:
        values: Array = self._values.take(codes)
        if values.max(initial=0) < _UNKNOWN:
            return values
        for code in np.unique(codes[values == _UNKNOWN]).tolist():
            self._values[code] = self._function(chr(code))
        return self._values.take(codes)


class SpanHashes:
    """A polynomial hash of any span of an array, in constant time. Equal spans hash alike wherever they stand."""

    def __init__(self, codes: Array) -> None:
        powers, self._inverses = _usual_powers() if len(codes) <= _USUAL_LENGTH else _powers(len(codes))
        self._sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum(codes * powers[: len(codes)], out=self._sums[1:])

    def __call__(self, starts: Array, stops: Array) -> Array:
        hashes: Array = (self._sums.take(stops) - self._sums.take(starts)) * self._inverses.take(starts)
        return hashes


def _powers(length: int) -> tuple[Array, Array]:
    """The base to the powers from 1, and its inverse to the powers from 0."""
    inverses = np.full(length + 1, pow(_BASE, -1, 2**64), np.uint64)
    inverses[0] = 1
    return np.full(length, _BASE, np.uint64).cumprod(), inverses.cumprod()


@functools.cache
def _usual_powers() -> tuple[Array, Array]:
    return _powers(_USUAL_LENGTH)
