"""What is counted about text and tokens as they pass, for the warnings, the summary and the report.

`TextStatistics` describes all that is tokenized, and `TokenFrequencies` what is written.
"""

import functools
from collections import Counter

import numpy as np

from pipeline.batches.documents import Documents
from pipeline.batches.ragged import Array, Ragged
from pipeline.counters import Counters
from pipeline.objectives.base import AnyObjective
from pipeline.stats.literals import LiteralFinder
from pipeline.tokenizer import TokenizerInfo

_COMMONEST_KEPT = 64
# Counting every token would cost a fifteenth of what tokenizing does. A prime stride is seldom in step with a text.
_STRIDE = 31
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
