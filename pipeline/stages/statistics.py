"""What is counted about text and tokens as they pass, for the warnings, the summary and the report.

`TextStatistics` describes all that is tokenized, and `TokenFrequencies` what is written.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents
from pipeline.common.ragged import Array, Ragged
from pipeline.objectives.base import AnyObjective
from pipeline.tokenization.tokenizer import TokenizerInfo

_COMMONEST_KEPT = 64
# Counting every token would cost a fifteenth of what tokenizing does. A prime stride is seldom in step with a text.
_STRIDE = 31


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


_literal_finder = functools.lru_cache(1)(LiteralFinder)


class TextStatistics:
    """The counters of one task's tokenized documents, and a character for each warning that they may lead to."""

    def __init__(self, objective: AnyObjective) -> None:
        info = objective.info
        self.counters = Counters()
        self.examples: dict[str, str] = {}
        self._tokenizer = objective.tokenizer
        self._added = {info.added[token]: token for token in info.requested}
        self._literals = _literal_finder(tuple(info.special_tokens))
        self._unknown = _unknown_id(info)
        self._known_bytes = bytes(set(range(256)) - set(info.missing_bytes)) if info.missing_bytes else None

    def see_documents(self, documents: Documents, texts: list[bytes]) -> None:
        self.see_text(b"\n".join(texts), joins=max(0, len(texts) - 1))
        self.see_lengths(documents.tokens)
        for column in documents.schema.per_token:
            if column.holds_tokens:
                self.see_tokens(documents.column(column.name), texts)

    def see_text(self, text: bytes, before: bytes = b"", joins: int = 0) -> None:
        """Counts a text. `before` is the piece that it goes on from, and `joins` the bytes that are not its own."""
        self.counters["text"]["bytes"] += len(text) - joins
        self.counters["literals"].update(self._literals.count(text, before))
        if self._known_bytes and (lost := text.translate(None, self._known_bytes)):
            self.counters["text"]["bytes_lost"] += len(lost)
            self.examples.setdefault("bytes_lost", f"0x{lost[0]:02X}")

    def see_tokens(self, tokens: Ragged, texts: list[bytes]) -> None:
        """Counts the matches of --add_tokens, and looks for an example of an unknown token."""
        if self._added:
            matches = tokens.values[np.isin(tokens.values, list(self._added))]
            self.counters["matches"].update(map(self._added.__getitem__, matches.tolist()))
        self._find_unknown_character(tokens, texts)

    def _find_unknown_character(self, tokens: Ragged, texts: list[bytes]) -> None:
        """Notes the first character that has no token. A whole word might give away a document that is dropped."""
        if self._unknown is None or "unknown" in self.examples:
            return
        is_unknown = tokens.values == self._unknown
        if is_unknown.any():
            text = texts[np.searchsorted(tokens.offsets, is_unknown.argmax(), "right") - 1]
            characters = list(dict.fromkeys(text[:20_000].decode("utf-8", "ignore")))
            encoded = self._tokenizer.encode(characters)
            unknown = (character for index, character in enumerate(characters) if self._unknown in encoded[index])
            self.examples["unknown"] = next(unknown, "")

    def see_lengths(self, lengths: Array) -> None:
        self.counters["documents"]["tokenized"] += len(lengths)
        self.counters["tokens"]["tokenized"] += int(lengths.sum())
        self.counters["lengths"].update(length_bins(lengths))

    def add(self, other: "TextStatistics") -> None:
        self.counters.add(other.counters)
        self.examples = other.examples | self.examples


def length_bins(lengths: Array) -> dict[str, int]:
    """The number of lengths between each power of two and the next, under that power."""
    bins = np.bincount(np.frexp(lengths)[1])
    return {str(1 << int(bits) >> 1): int(bins[bits]) for bits in np.flatnonzero(bins)}


class TokenFrequencies:
    """How often each token occurs in some documents. Past the first tokens, the commonest ones are estimated."""

    def __init__(self, objective: AnyObjective) -> None:
        self._counted_exactly = objective.sizes.exactly_counted_tokens
        self._frequencies = np.zeros(objective.info.vocab_size, np.int64)
        self._unknown = _unknown_id(objective.info)
        self._totals: Counter[str] = Counter()

    def see_documents(self, documents: Documents) -> None:
        for column in documents.schema.per_token:
            if column.holds_tokens:
                self._see_ids(documents.column(column.name).values)

    def _see_ids(self, ids: Array) -> None:
        stride = 1 if self._totals["all"] < self._counted_exactly else _STRIDE
        np.add.at(self._frequencies, ids[stride // 2 :: stride], stride)
        self._totals["all"] += len(ids)
        if self._unknown is not None:
            self._totals["unknown"] += int(np.count_nonzero(ids == self._unknown))

    def counters(self) -> Counters:
        """The number of all tokens and of unknown ones, and the commonest tokens."""
        frequencies = self._frequencies
        seen = np.flatnonzero(frequencies)
        commonest = seen[np.argsort(-frequencies[seen], kind="stable")[:_COMMONEST_KEPT]]
        counts = {
            "tokens_seen": self._totals,
            "commonest": {str(token_id): int(frequencies[token_id]) for token_id in commonest},
        }
        return Counters(counts)


def _unknown_id(info: TokenizerInfo) -> int | None:
    """The id of the unknown token, unless that also begins or ends documents."""
    return None if info.unknown in (*info.separator, *info.begin) else info.unknown
