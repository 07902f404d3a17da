"""Gopher's quality rules (Rae et al. 2021), which drop what does not look like prose.

They were made for English. Text in another script than Latin gets wider limits, and needs no English stop words.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.common.ragged import Array
from pipeline.config.steps import StepSpec
from pipeline.steps.base import JUDGED_CHARACTERS, Amount, Ratio, Step, read_thresholds
from pipeline.steps.batch import TextBatch
from pipeline.steps.words import (
    LETTER,
    MARK,
    WORD,
    SpanHashes,
    Words,
    code_points,
    is_other_script,
    unspaced_weight,
    with_plain_line_ends,
)

# In another script, words may be so many times shorter or longer: Korean's have three letters, and Tamil's ten.
_LENGTH_LEEWAY = 2
_MARK_WEIGHT = 0.25  # and a mark counts for so much, since Russian or Chinese has many more for each word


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

    words: float
    marks: float  # the punctuation marks that stand alone
    characters: float  # of the words
    with_letters: float
    stop_words: float  # distinct ones


class GopherQuality(Step):
    """Drops a document by the first rule that it breaks."""

    made_for_prose = True

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        self._limits = read_thresholds(spec, QualityThresholds)
        stop_words = sorted(set(self._limits.stop_words.lower().split()))
        codes, starts = code_points(stop_words)
        self._stop_hashes = SpanHashes(codes)(starts[:-1], starts[1:] - 1)
        self._unspaced_stop_words = [word for word in stop_words if len(word) > 1 and unspaced_weight(word[0])]
        self._other_limits = msgspec.structs.replace(
            self._limits,
            min_avg_word_length=self._limits.min_avg_word_length / _LENGTH_LEEWAY,
            max_avg_word_length=self._limits.max_avg_word_length * _LENGTH_LEEWAY,
            min_stop_words=self._limits.min_stop_words * any(map(is_other_script, self._limits.stop_words)),
        )

    def __call__(self, batch: TextBatch) -> None:
        texts = [text[:JUDGED_CHARACTERS] for text in batch.texts]
        plain_texts = list(map(with_plain_line_ends, texts))  # the same words, in the form that other steps ask for
        scripts = list(map(batch.shared.is_in_other_script, plain_texts))
        rules: dict[int, str | None] = {}
        for is_other in set(scripts):
            positions = [position for position, script in enumerate(scripts) if script == is_other]
            words = batch.shared.words([plain_texts[position] for position in positions], by_letter=is_other)
            for position, counts in zip(positions, self._count(words), strict=True):
                rules[position] = self._broken_rule(texts[position], counts, is_other)
        batch.drop({position: rule for position, rule in rules.items() if rule})

    def _count(self, words: Words) -> list[_WordCounts]:
        is_word = ~words.are_all(MARK)
        weights = words.weights()
        columns = [
            words.sums(weights * is_word) / WORD,
            words.sums(~is_word),
            words.sums(np.diff(words.offsets) * is_word),
            words.sums(weights * words.have(LETTER)) / WORD,
            self._count_stop_words(words),
        ]
        return list(map(_WordCounts._make, np.column_stack(columns).tolist()))

    def _count_stop_words(self, words: Words) -> Array:
        hashes = words.hashes(in_lower_case=True)(words.offsets[:-1], words.offsets[1:])
        counts = np.zeros(len(words.firsts) - 1, np.int64)
        for stop_hash in self._stop_hashes:
            counts[words.owners[hashes == stop_hash]] += 1  # once for each text, however often it is indexed
        return counts

    def _broken_rule(self, text: str, counts: _WordCounts, is_other: bool) -> str | None:
        """The name of the first threshold that the text is beyond. `is_other` says that its script is not Latin."""
        limits = self._other_limits if is_other else self._limits
        mean_length = counts.characters / max(1, counts.words)
        with_marks = max(1, counts.words + counts.marks * (_MARK_WEIGHT if is_other else 1))
        if counts.words < limits.min_doc_words:
            return "min_doc_words"
        if 0 < limits.max_doc_words < counts.words:
            return "max_doc_words"
        if mean_length < limits.min_avg_word_length:
            return "min_avg_word_length"
        if 0 < limits.max_avg_word_length < mean_length:
            return "max_avg_word_length"
        if counts.with_letters / with_marks < limits.max_non_alpha_words_ratio:
            return "max_non_alpha_words_ratio"
        if counts.stop_words + sum(word in text for word in self._unspaced_stop_words) < limits.min_stop_words:
            return "min_stop_words"
        symbols = max(text.count("#"), text.count("...") + text.count("…"))
        if 0 < limits.max_symbol_word_ratio < symbols / with_marks:
            return "max_symbol_word_ratio"
        lines = list(map(str.strip, text.splitlines()))
        if 0 < limits.max_bullet_lines_ratio < sum(line.startswith(("•", "-")) for line in lines) / len(lines):
            return "max_bullet_lines_ratio"
        if 0 < limits.max_ellipsis_lines_ratio < sum(line.endswith(("...", "…")) for line in lines) / len(lines):
            return "max_ellipsis_lines_ratio"
        return None
