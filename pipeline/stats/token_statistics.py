"""What is counted about text and tokens as they pass, for the warnings, the summary and the report."""

import functools

import numpy as np

from pipeline.batches.ragged import ID_BITS, Array, Ragged
from pipeline.counters import Counters
from pipeline.errors import quote
from pipeline.objectives.base import Objective
from pipeline.stats.literals import LiteralFinder

COMMONEST_KEPT = 64
# Counting every token would cost a fifteenth of what tokenizing does. A prime stride is seldom in step with a text.
COUNTED_EXACTLY, _STRIDE = 1 << 18, 31
_literal_finder = functools.lru_cache(1)(LiteralFinder)


class Statistics:
    def __init__(self, objective: Objective) -> None:
        self._encoder, tokenizer = objective.encoder, objective.tokenizer
        self._tokenizer, self._has_marks = tokenizer, not objective.reads_plain_text
        self.counts, self.examples = Counters(), dict[str, str]()
        self._frequencies, self._tokens_seen = np.zeros(tokenizer.vocab_size, np.int64), 0
        self._literals = _literal_finder(tuple(tokenizer.special_tokens))
        self._unknown = None if tokenizer.unknown in (*tokenizer.separator, *tokenizer.begin) else tokenizer.unknown
        self._known_bytes = bytes(set(range(256)) - set(tokenizer.missing_bytes)) if tokenizer.missing_bytes else None

    def see_text(self, text: bytes, before: bytes = b"") -> None:
        """`before` is the piece that `text` goes on from."""
        self.counts["text"]["bytes"] += len(text)
        self.counts["literals"].update(self._literals.count(text, before))
        if self._known_bytes and (lost := text.translate(None, self._known_bytes)):
            self.counts["text"]["bytes_lost"] += len(lost)
            at = text.index(lost[:1])
            near = text[max(0, at - 20) : at + 20].decode("utf-8", "ignore")
            self.examples.setdefault("bytes_lost", f"0x{lost[0]:02X} in {quote(near)}")

    def see_tokens(self, tokens: Ragged, texts: list[bytes]) -> None:
        ids = tokens.values & ID_BITS if self._has_marks else tokens.values
        # The matches of --add_tokens are reported exactly.
        stride = 1 if self._tokenizer.requested or self._tokens_seen < COUNTED_EXACTLY else _STRIDE
        np.add.at(self._frequencies, ids[stride // 2 :: stride], stride)
        self._tokens_seen += len(ids)
        if self._unknown is None or not (is_unknown := ids == self._unknown).any():
            return
        self.counts["text"]["unknown_tokens"] += int(np.count_nonzero(is_unknown))
        if "unknown" not in self.examples:
            text = texts[np.searchsorted(tokens.offsets, is_unknown.argmax(), "right") - 1]
            words = text[:20_000].decode("utf-8", "ignore").split()
            encoded = self._encoder.encode(words)
            if word := next((word for index, word in enumerate(words) if self._unknown in encoded[index]), None):
                self.examples["unknown"] = quote(word)

    def see_lengths(self, lengths: Array) -> None:
        """By powers of two: the key is the least length in the bin."""
        bins = np.bincount(np.frexp(lengths)[1])
        self.counts["lengths"].update({str(1 << int(n) >> 1): int(bins[n]) for n in np.flatnonzero(bins)})

    def add(self, other: "Statistics") -> None:
        self.counts.add(other.counts)
        self.examples = other.examples | self.examples
        self._frequencies += other._frequencies

    def totals(self) -> Counters:
        totals, frequencies, tokenizer = Counters(self.counts), self._frequencies, self._tokenizer
        totals["matches"].update({token: int(frequencies[tokenizer.added[token]]) for token in tokenizer.requested})
        seen = np.flatnonzero(frequencies)
        commonest = seen[np.argsort(-frequencies[seen], kind="stable")[:COMMONEST_KEPT]]
        totals["commonest"].update({str(token_id): int(frequencies[token_id]) for token_id in commonest})
        return totals
