"""What is counted about text and tokens as they pass, for the warnings, the summary and the report."""

import itertools
import re

import numpy as np

from pipeline.batches import ID_BITS, Array, Counts, TokenBatch
from pipeline.errors import quote
from pipeline.objectives.base import Objective

COMMONEST_KEPT = 64


class Statistics:
    def __init__(self, objective: Objective) -> None:
        self._encoder, tokenizer = objective.encoder, objective.tokenizer
        self._tokenizer, self._has_marks = tokenizer, not objective.reads_plain_text
        self.counts, self.examples = Counts(), dict[str, str]()
        self._frequencies = np.zeros(tokenizer.vocab_size, np.int64)
        # One pattern for each first byte, since `re` skips ahead quickly only to a fixed one.
        literals = sorted((name.encode() for name in tokenizer.controls), key=lambda name: (name[:1], -len(name)))
        groups = itertools.groupby(literals, lambda name: name[:1])
        self._literals = [re.compile(b"|".join(map(re.escape, group))) for _, group in groups]
        self._overlap = max(map(len, literals), default=1)
        self._known_bytes = bytes(set(range(256)) - set(tokenizer.missing_bytes)) if tokenizer.missing_bytes else None

    def see_text(self, text: bytes, before: bytes = b"") -> None:
        """`before` is the piece that `text` goes on from."""
        self.counts["text"]["bytes"] += len(text)
        tail = before[-self._overlap :]
        for pattern in self._literals:
            self.counts["literals"].update(name.decode() for name in pattern.findall(tail + text))
            self.counts["literals"].subtract(name.decode() for name in pattern.findall(tail))
        if self._known_bytes and (lost := text.translate(None, self._known_bytes)):
            self.counts["text"]["bytes_lost"] += len(lost)
            at = text.index(lost[:1])
            near = text[max(0, at - 20) : at + 20].decode("utf-8", "ignore")
            self.examples.setdefault("bytes_lost", f"0x{lost[0]:02X} in {quote(near)}")

    def see_tokens(self, tokens: TokenBatch, texts: list[bytes]) -> None:
        ids = tokens.values & ID_BITS if self._has_marks else tokens.values
        for start in range(0, len(ids), 1 << 18):
            frequencies = np.bincount(ids[start : start + (1 << 18)])
            self._frequencies[: len(frequencies)] += frequencies
        unknown = self._tokenizer.unknown
        if unknown is not None and "unknown" not in self.examples and len(places := np.flatnonzero(ids == unknown)):
            text = texts[np.searchsorted(tokens.offsets, places[0], "right") - 1]
            words = text[:20_000].decode("utf-8", "ignore").split()
            encoded = self._encoder.encode(words)
            if word := next((word for index, word in enumerate(words) if unknown in encoded[index]), None):
                self.examples["unknown"] = quote(word)

    def see_lengths(self, lengths: Array) -> None:
        """By powers of two: the key is the least length in the bin."""
        bins = np.bincount(np.frexp(lengths)[1])
        self.counts["lengths"].update({str(1 << int(n) >> 1): int(bins[n]) for n in np.flatnonzero(bins)})

    def add(self, other: "Statistics") -> None:
        self.counts.add(other.counts)
        self.examples = other.examples | self.examples
        self._frequencies += other._frequencies

    def totals(self) -> Counts:
        totals, frequencies, tokenizer = Counts(self.counts), self._frequencies, self._tokenizer
        if tokenizer.unknown is not None and tokenizer.unknown not in (*tokenizer.separator, *tokenizer.begin):
            totals["text"]["unknown_tokens"] += int(frequencies[tokenizer.unknown])
        totals["matches"].update({token: int(frequencies[tokenizer.added[token]]) for token in tokenizer.requested})
        seen = np.flatnonzero(frequencies)
        commonest = seen[np.argsort(-frequencies[seen], kind="stable")[:COMMONEST_KEPT]]
        totals["commonest"].update({str(token_id): int(frequencies[token_id]) for token_id in commonest})
        return totals
