"""What is counted about text and tokens as they pass, for the warnings, the summary and the report."""

import functools

import numpy as np

from pipeline.batches.documents import Documents
from pipeline.batches.ragged import Array, Ragged
from pipeline.counters import Counters
from pipeline.errors import quote
from pipeline.objectives.base import AnyObjective
from pipeline.stats.literals import LiteralFinder

_COMMONEST_KEPT = 64
# Counting every token would cost a fifteenth of what tokenizing does. A prime stride is seldom in step with a text.
_STRIDE = 31
_literal_finder = functools.lru_cache(1)(LiteralFinder)


class TokenStatistics:
    """The counters of one task's kept documents, and an example for each warning that they may lead to."""

    def __init__(self, objective: AnyObjective) -> None:
        info = objective.info
        self.counters = Counters()
        self.examples: dict[str, str] = {}
        self._info = info
        self._tokenizer = objective.tokenizer
        self._counted_exactly = objective.sizes.exactly_counted_tokens
        self._frequencies = np.zeros(info.vocab_size, np.int64)
        self._tokens_seen = 0
        self._literals = _literal_finder(tuple(info.special_tokens))
        self._unknown = None if info.unknown in (*info.separator, *info.begin) else info.unknown
        self._known_bytes = bytes(set(range(256)) - set(info.missing_bytes)) if info.missing_bytes else None
        self._may_double_ends = objective.config.on_special_token == "parse"

    def see_documents(self, documents: Documents, texts: list[bytes]) -> None:
        self.see_text(b"\n".join(texts), joins=max(0, len(texts) - 1))
        self.see_lengths(documents.tokens)
        for column in documents.schema.per_token:
            if column.holds_tokens:
                tokens = documents.column(column.name)
                self.see_tokens(tokens, texts)
                self.see_ends(tokens)

    def see_text(self, text: bytes, before: bytes = b"", joins: int = 0) -> None:
        """Counts a text. `before` is the piece that it goes on from, and `joins` the bytes that are not its own."""
        self.counters["text"]["bytes"] += len(text) - joins
        self.counters["literals"].update(self._literals.count(text, before))
        if self._known_bytes and (lost := text.translate(None, self._known_bytes)):
            self.counters["text"]["bytes_lost"] += len(lost)
            at = text.index(lost[:1])
            near = text[max(0, at - 20) : at + 20].decode("utf-8", "ignore")
            self.examples.setdefault("bytes_lost", f"0x{lost[0]:02X} in {quote(near)}")

    def see_tokens(self, tokens: Ragged, texts: list[bytes]) -> None:
        ids = tokens.values
        # The matches of --add_tokens are reported exactly.
        stride = 1 if self._info.requested or self._tokens_seen < self._counted_exactly else _STRIDE
        np.add.at(self._frequencies, ids[stride // 2 :: stride], stride)
        self._tokens_seen += len(ids)
        if self._unknown is None:
            return
        is_unknown = ids == self._unknown
        self.counters["text"]["unknown_tokens"] += int(np.count_nonzero(is_unknown))
        if "unknown" not in self.examples and is_unknown.any():
            self._find_unknown_word(texts[np.searchsorted(tokens.offsets, is_unknown.argmax(), "right") - 1])

    def _find_unknown_word(self, text: bytes) -> None:
        words = text[:20_000].decode("utf-8", "ignore").split()
        tokens = self._tokenizer.encode(words)
        if word := next((word for index, word in enumerate(words) if self._unknown in tokens[index]), None):
            self.examples["unknown"] = quote(word)

    def see_ends(self, tokens: Ragged) -> None:
        """Counts the sequences whose own text has a begin or end token right beside the one that was added."""
        if not self._may_double_ends:  # only a parsed literal gives a special token
            return
        info = self._info
        ids = tokens.values
        has_text = tokens.lengths > max(1, len(info.separator))
        starts = tokens.offsets[:-1][has_text]
        separators = tokens.offsets[1:][has_text] - max(1, len(info.separator))
        begin_ids = [info.roles[role] for role in ("bos", "cls") if role in info.roles]
        for end, first, special in (
            ("begin", starts, begin_ids),
            ("end", separators - 1, list(info.special_tokens.values())),
        ):
            self.counters["doubled"][end] += int(((ids[first] == ids[first + 1]) & np.isin(ids[first], special)).sum())

    def see_lengths(self, lengths: Array) -> None:
        """Counts documents and their tokens, and bins their lengths by powers of two under each bin's least."""
        self.counters["documents"]["tokenized"] += len(lengths)
        self.counters["tokens"]["tokenized"] += int(lengths.sum())
        bins = np.bincount(np.frexp(lengths)[1])
        self.counters["lengths"].update({str(1 << int(n) >> 1): int(bins[n]) for n in np.flatnonzero(bins)})

    def add(self, other: "TokenStatistics") -> None:
        self.counters.add(other.counters)
        self.examples = other.examples | self.examples
        self._frequencies += other._frequencies

    def totals(self) -> Counters:
        """The counters, with the matches of added tokens and the commonest tokens."""
        totals = Counters(self.counters)
        frequencies = self._frequencies
        totals["matches"].update({token: int(frequencies[self._info.added[token]]) for token in self._info.requested})
        seen = np.flatnonzero(frequencies)
        commonest = seen[np.argsort(-frequencies[seen], kind="stable")[:_COMMONEST_KEPT]]
        totals["commonest"].update({str(token_id): int(frequencies[token_id]) for token_id in commonest})
        return totals
