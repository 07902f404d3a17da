"""What is counted about text and tokens as they pass, for the warnings, the summary and the report.

`TextStatistics` describes all that is tokenized, and `TokenFrequencies` what is written.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents
from pipeline.common.ragged import Array, Ragged
from pipeline.objectives.base import Objective
from pipeline.runtime.state import StageOutput, State
from pipeline.tokenization.tokenizer import TokenizerInfo

_COMMONEST_KEPT = 64
# Counting every token would cost a fifteenth of what tokenizing does. A prime stride seldom matches a text's period.
_STRIDE = 31


K = TypeVar("K")


@dataclass
class TextCounts:
    """The figures of some tokenized text."""

    bytes: int = 0
    lengths: dict[int, int] = field(default_factory=dict)  # the `length_bins` of its documents
    literals: dict[str, int] = field(default_factory=dict)  # of special tokens
    matches: dict[str, int] = field(default_factory=dict)  # of --add_tokens
    bytes_lost: int = 0  # for which the tokenizer has no token
    surrogates_replaced: int = 0
    inexact_cuts: int = 0  # long documents whose tokens may differ, since they were tokenized in pieces
    lost_byte: str = ""  # the first of those lost, such as "0xF0"
    unknown_character: str | None = None  # the first that gave the unknown token; empty if no single one did

    def add(self, later: "TextCounts") -> None:
        self.bytes += later.bytes
        add_counts(self.lengths, later.lengths)
        add_counts(self.literals, later.literals)
        add_counts(self.matches, later.matches)
        self.bytes_lost += later.bytes_lost
        self.surrogates_replaced += later.surrogates_replaced
        self.inexact_cuts += later.inexact_cuts
        self.lost_byte = self.lost_byte or later.lost_byte
        if self.unknown_character is None:
            self.unknown_character = later.unknown_character


class TextStatistics:
    """Looks at one task's tokenized documents. It fills `text`, and `counters` for the accounting."""

    def __init__(self, objective: Objective) -> None:
        info = objective.info
        self.counters = Counters()
        self.text = TextCounts()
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
        self.text.bytes += len(text) - joins
        add_counts(self.text.literals, self._literals.count(text, before))
        lost = text.translate(None, self._known_bytes) if self._known_bytes else b""
        if lost:
            self.text.bytes_lost += len(lost)
            self.text.lost_byte = self.text.lost_byte or f"0x{lost[0]:02X}"

    def see_tokens(self, tokens: Ragged, texts: list[bytes]) -> None:
        """Counts the matches of --add_tokens, and looks for an example of an unknown token."""
        if self._added:
            matches = tokens.values[np.isin(tokens.values, list(self._added))]
            add_counts(self.text.matches, Counter(map(self._added.__getitem__, matches.tolist())))
        self._find_unknown_character(tokens, texts)

    def _find_unknown_character(self, tokens: Ragged, texts: list[bytes]) -> None:
        """Notes the first character that has no token. It keeps no word, which could reveal a dropped document."""
        if self._unknown is None or self.text.unknown_character is not None:
            return
        is_unknown = tokens.values == self._unknown
        if is_unknown.any():
            text = texts[np.searchsorted(tokens.offsets, is_unknown.argmax(), "right") - 1]
            characters = list(dict.fromkeys(text[:20_000].decode("utf-8", "ignore")))
            encoded = self._tokenizer.encode(characters)
            unknown = (character for index, character in enumerate(characters) if self._unknown in encoded[index])
            self.text.unknown_character = next(unknown, "")

    def see_lengths(self, lengths: Array) -> None:
        self.counters["documents"]["tokenized"] += len(lengths)
        self.counters["tokens"]["tokenized"] += int(lengths.sum())
        add_counts(self.text.lengths, length_bins(lengths))

    def add(self, other: "TextStatistics") -> None:
        self.counters.add(other.counters)
        self.text.add(other.text)


class WrittenTokens(StageOutput, frozen=True):
    """The figures of some records' tokens: one task's in its result, and all of them as an output."""

    total: int = 0
    unknown: int = 0
    commonest: dict[int, int] = msgspec.field(default_factory=dict)  # by id; each task gives only its commonest


def with_written_tokens(state: State, added: Iterable[WrittenTokens]) -> State:
    total = 0
    unknown = 0
    commonest: dict[int, int] = {}
    for tokens in itertools.chain([state.get(WrittenTokens)], added):
        total += tokens.total
        unknown += tokens.unknown
        add_counts(commonest, tokens.commonest)
    return state.with_output(WrittenTokens(total, unknown, commonest))


class TokenFrequencies:
    """How often each token occurs in some documents. Past the first tokens, the commonest ones are estimated."""

    def __init__(self, objective: Objective) -> None:
        self._has_tokens = not objective.info.is_stand_in
        self._counted_exactly = objective.sizes.exactly_counted_tokens
        self._frequencies = np.zeros(objective.info.vocab_size, np.int64)
        self._unknown = _unknown_id(objective.info)
        self._total = 0
        self._total_unknown = 0

    def see_documents(self, documents: Documents) -> None:
        for column in documents.schema.per_token:
            if column.holds_tokens and self._has_tokens:
                self._see_ids(documents.column(column.name).values)

    def _see_ids(self, ids: Array) -> None:
        stride = 1 if self._total < self._counted_exactly else _STRIDE
        np.add.at(self._frequencies, ids[stride // 2 :: stride], stride)
        self._total += len(ids)
        if self._unknown is not None:
            self._total_unknown += int(np.count_nonzero(ids == self._unknown))

    def summary(self) -> WrittenTokens:
        frequencies = self._frequencies
        seen = np.flatnonzero(frequencies)
        commonest = seen[np.argsort(-frequencies[seen], kind="stable")[:_COMMONEST_KEPT]]
        counts = {int(token_id): int(frequencies[token_id]) for token_id in commonest}
        return WrittenTokens(self._total, self._total_unknown, counts)


class LiteralFinder:
    """Counts the special tokens' literals in text."""

    def __init__(self, literals: Iterable[str]) -> None:
        spelled = sorted((literal.encode() for literal in literals), key=lambda text: (text[:1], -len(text)))
        self._overlap = max(map(len, spelled), default=1)
        # One search for each first byte, since `re` skips ahead quickly only to a fixed one.
        self._searches = [_Search(list(group)) for _, group in itertools.groupby(spelled, lambda text: text[:1])]

    def count(self, text: bytes, before: bytes = b"") -> Counter[str]:
        """The literals that end in `text`. `before` is the piece of the same document that precedes it."""
        tail = before[-self._overlap :]
        found = Counter[str]()
        for search in self._searches:
            found.update(search.find(tail + text))
            found.subtract(search.find(tail))
        return found


class _Search:
    """A search for the literals that have the same first byte."""

    def __init__(self, literals: list[bytes]) -> None:
        self._pattern = re.compile(b"|".join(map(re.escape, literals)))
        self._first = literals[0][0]
        depth = min(4, *map(len, literals))
        self._following = [np.isin(np.arange(256), [text[place] for text in literals]) for place in range(1, depth)]

    def find(self, text: bytes) -> list[str]:
        # Most text holds none, which NumPy can tell from a few bytes several times faster than `re`.
        data = np.frombuffer(text, np.uint8)
        starts = np.flatnonzero(data == self._first)
        for place, allowed in enumerate(self._following, 1):
            starts = starts[allowed[data.take(starts + place, mode="clip")]]
        return [found.decode() for found in self._pattern.findall(text, starts[0])] if len(starts) else []


_literal_finder = functools.lru_cache(1)(LiteralFinder)


def add_counts(totals: dict[K, int], counts: Mapping[K, int]) -> None:
    """As `Counter.update`, for the plain dictionaries that results hold. It makes no entry for a count of 0."""
    for key, count in counts.items():
        if count:
            totals[key] = totals.get(key, 0) + count


def length_bins(lengths: Array) -> dict[int, int]:
    """A histogram. The key of a bin is its least length, which is 0 or a power of two."""
    bins = np.bincount(np.frexp(lengths)[1])
    return {1 << int(bits) >> 1: int(bins[bits]) for bits in np.flatnonzero(bins)}


def _unknown_id(info: TokenizerInfo) -> int | None:
    """The id of the unknown token, unless that also begins or ends documents."""
    return None if info.unknown in (*info.separator, *info.begin) else info.unknown
