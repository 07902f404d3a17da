"""Gopher's quality rules (Rae et al. 2021), which drop what does not look like English prose."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.batches.ragged import Array
from pipeline.filters.base import JUDGED_CHARACTERS, Candidate, Drop, Filter
from pipeline.filters.characters import SpanHashes, code_points
from pipeline.filters.english_words import LETTER, MARK, Words
from pipeline.filters.thresholds import Amount, Ratio, read_thresholds
from pipeline.settings.filters import FilterSpec


class QualityThresholds(msgspec.Struct):
    """The thresholds, with datatrove's names and values. 0 turns a rule off."""

    min_doc_words: Amount = 50
    max_doc_words: Amount = 100_000
    min_avg_word_length: Amount = 3
    max_avg_word_length: Amount = 10
    max_symbol_word_ratio: Amount = 0.1
    max_bullet_lines_ratio: Ratio = 0.9
    max_ellipsis_lines_ratio: Ratio = 0.3
    max_non_alpha_words_ratio: Ratio = 0.8  # despite its name, the least share of words that have a letter
    min_stop_words: Amount = 2
    stop_words: str = "the be to of and that have with"


class _WordCounts(NamedTuple):
    """What one text's words add up to."""

    with_marks: int  # the words, and the punctuation marks that stand alone
    words: int
    characters: int  # of the words
    with_letters: int
    stop_words: int  # distinct ones


class GopherQuality(Filter):
    """Drops a document by the first rule that it breaks."""

    made_for_english = True

    def __init__(self, spec: FilterSpec, data: bytes) -> None:
        self._limits = read_thresholds(spec, QualityThresholds)
        codes, starts = code_points(sorted(set(self._limits.stop_words.split())))
        self._stop_hashes = SpanHashes(codes)(starts[:-1], starts[1:] - 1)

    def judge(self, candidates: Sequence[Candidate]) -> list[Drop | None]:
        texts = [candidate.text[:JUDGED_CHARACTERS] for candidate in candidates]
        rules = map(self._broken_rule, texts, self._count(Words(texts)))
        return [Drop(rule) if rule else None for rule in rules]

    def _count(self, words: Words) -> list[_WordCounts]:
        is_word = ~words.are_all(MARK)
        columns = [
            np.diff(words.firsts),
            words.sums(is_word),
            words.sums(np.diff(words.offsets) * is_word),
            words.sums(words.have(LETTER)),
            self._count_stop_words(words),
        ]
        return list(map(_WordCounts._make, np.column_stack(columns).tolist()))

    def _count_stop_words(self, words: Words) -> Array:
        hashes = words.hashes()(words.offsets[:-1], words.offsets[1:])
        counts = np.zeros(len(words.firsts) - 1, np.int64)
        for stop_hash in self._stop_hashes:
            counts[words.owners[hashes == stop_hash]] += 1  # once for each text, however often it is indexed
        return counts

    def _broken_rule(self, text: str, counts: _WordCounts) -> str | None:
        """The name of the first threshold that the text is beyond."""
        limits = self._limits
        mean_length = counts.characters / max(1, counts.words)
        if counts.words < limits.min_doc_words:
            return "min_doc_words"
        if 0 < limits.max_doc_words < counts.words:
            return "max_doc_words"
        if mean_length < limits.min_avg_word_length:
            return "min_avg_word_length"
        if 0 < limits.max_avg_word_length < mean_length:
            return "max_avg_word_length"
        if counts.with_letters / max(1, counts.with_marks) < limits.max_non_alpha_words_ratio:
            return "max_non_alpha_words_ratio"
        if counts.stop_words < limits.min_stop_words:
            return "min_stop_words"
        symbols = max(text.count("#"), text.count("...") + text.count("…"))
        if 0 < limits.max_symbol_word_ratio < symbols / max(1, counts.with_marks):
            return "max_symbol_word_ratio"
        lines = list(map(str.strip, text.splitlines()))
        if 0 < limits.max_bullet_lines_ratio < sum(line.startswith(("•", "-")) for line in lines) / len(lines):
            return "max_bullet_lines_ratio"
        if 0 < limits.max_ellipsis_lines_ratio < sum(line.endswith(("...", "…")) for line in lines) / len(lines):
            return "max_ellipsis_lines_ratio"
        return None
