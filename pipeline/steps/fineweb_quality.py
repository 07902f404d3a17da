"""FineWeb's quality rules (Penedo et al. 2024), which drop pages that are mostly lists, menus or repeated lines."""

import msgspec

from pipeline.config.steps import StepSpec
from pipeline.steps.base import JUDGED_CHARACTERS, Amount, Ratio, Step, read_thresholds
from pipeline.steps.batch import TextBatch
from pipeline.steps.words import (
    CLOSING_MARKS,
    SENTENCE_ENDS,
    UNPUNCTUATED_LETTER,
    WORD,
    Words,
    is_in_other_script,
    unspaced_words,
    with_plain_line_ends,
)

_WORD_CHARACTERS = 6  # of an English word and its space


class FineWebThresholds(msgspec.Struct):
    """The thresholds, with datatrove's names and values. 0 turns a rule off."""

    line_punct_thr: Ratio = 0.12
    short_line_thr: Ratio = 0.67
    short_line_length: Amount = 30
    char_duplicates_ratio: Ratio = 0.01
    new_line_ratio: Amount = 0.3


class FineWebQuality(Step):
    """Drops a document by the first rule that it breaks.

    Most texts pass a rule by its plain measure. Only one that does not is measured again with regard to its script.
    """

    made_for_prose = True

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        self._limits = read_thresholds(spec, FineWebThresholds)

    def __call__(self, batch: TextBatch) -> None:
        rules = (self._broken_rule(with_plain_line_ends(text[:JUDGED_CHARACTERS])) for text in batch.texts)
        batch.drop({position: rule for position, rule in enumerate(rules) if rule})

    def _broken_rule(self, text: str) -> str | None:
        lines = list(filter(None, map(str.rstrip, text.split("\n"))))
        if not lines:
            return None
        if self._has_few_sentence_ends(text, lines):
            return "line_punct_thr"
        if self._has_many_short_lines(lines):
            return "short_line_thr"
        repeated_characters = sum(map(len, lines)) - sum(map(len, set(lines)))
        if 0 < self._limits.char_duplicates_ratio < repeated_characters / (len(text) - text.count("\n")):
            return "char_duplicates_ratio"
        if self._has_many_line_breaks(text):
            return "new_line_ratio"
        return None

    def _has_few_sentence_ends(self, text: str, lines: list[str]) -> bool:
        least = self._limits.line_punct_thr
        if sum(line[-1] in SENTENCE_ENDS for line in lines) / len(lines) >= least:
            return False
        return not is_in_other_script(text) or sum(map(_ends_in_other_script, lines)) / len(lines) < least

    def _has_many_short_lines(self, lines: list[str]) -> bool:
        most, length = self._limits.short_line_thr, self._limits.short_line_length
        short = [line for line in lines if len(line) <= length]
        if not 0 < most < len(short) / len(lines):
            return False
        return sum(unspaced_words(line) * _WORD_CHARACTERS <= length for line in short) / len(lines) > most

    def _has_many_line_breaks(self, text: str) -> bool:
        most = self._limits.new_line_ratio
        breaks = text.count("\n")
        if not most or breaks / len(text.split(maxsplit=int(min(breaks / most + 1, len(text))))) <= most:
            return False
        words = int(Words([text], by_letter=True).weights().sum()) / WORD
        return breaks / max(1, words) > most


def _ends_in_other_script(line: str) -> bool:
    """Whether a line of a text in another script may end a sentence."""
    last = (line.rstrip(CLOSING_MARKS) or line)[-1]
    return last in SENTENCE_ENDS or bool(UNPUNCTUATED_LETTER.match(last))
