"""Counters the control tokens' literals, such as `</s>`, that a text holds."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np


class LiteralFinder:
    """Counts the special tokens' literals in text."""

    def __init__(self, literals: Iterable[str]) -> None:
        spelled = sorted((literal.encode() for literal in literals), key=lambda one: (one[:1], -len(one)))
        self._overlap = max(map(len, spelled), default=1)
        # One search for each first byte, since `re` skips ahead quickly only to a fixed one.
        self._searches = [_Search(list(group)) for _, group in itertools.groupby(spelled, lambda one: one[:1])]

    def count(self, text: bytes, before: bytes = b"") -> Counter[str]:
        """`before` is the piece that `text` goes on from."""
        tail, found = before[-self._overlap :], Counter[str]()
        for search in self._searches:
            found.update(search.find(tail + text))
            found.subtract(search.find(tail))
        return found


class _Search:
    """For literals with the same first byte."""

    def __init__(self, literals: list[bytes]) -> None:
        self._pattern, self._first = re.compile(b"|".join(map(re.escape, literals))), literals[0][0]
        depth = min(4, *map(len, literals))
        self._following = [np.isin(np.arange(256), [one[place] for one in literals]) for place in range(1, depth)]

    def find(self, text: bytes) -> list[str]:
        # Most text holds none, which NumPy can tell from a few bytes several times faster than `re`.
        data = np.frombuffer(text, np.uint8)
        starts = np.flatnonzero(data == self._first)
        for place, allowed in enumerate(self._following, 1):
            starts = starts[allowed[data.take(starts + place, mode="clip")]]
        return [found.decode() for found in self._pattern.findall(text, starts[0])] if len(starts) else []
