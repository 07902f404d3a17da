"""C4's rules (Raffel et al. 2020), which remove a page's boilerplate lines, and drop what is code or too short."""

import itertools
import re
from typing import NamedTuple

import msgspec

from pipeline.config.steps import StepSpec
from pipeline.steps.base import Amount, Step, read_thresholds
from pipeline.steps.batch import TextBatch
from pipeline.steps.words import CLOSING_MARKS, SENTENCE_ENDS, UNPUNCTUATED_LETTER, unspaced_words, without_unspaced

_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
_POLICIES = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")
_LINE_ENDS = (*SENTENCE_ENDS, '"', "'")
_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Inc", "vs", r"e\.g", r"i\.e", r"[ap]\.m", "[A-Z]")
_FULL_STOP = r"\.(?<!\.\.)" + "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS)
_SENTENCE_BREAK = re.compile(
    rf"(?:{_FULL_STOP}|[!?])[{CLOSING_MARKS}]*\s"
    rf"|[{SENTENCE_ENDS.lstrip('.!?')}]"  # the other scripts' marks need no space after them
    rf"|{UNPUNCTUATED_LETTER.pattern} "
)
_WORD_CHARACTER = re.compile(r"\w")


class C4Thresholds(msgspec.Struct):
    """The thresholds and switches, with datatrove's names and the values of FineWeb's recipe. 0 turns a rule off."""

    max_word_length: Amount = 1000
    remove_citations: bool = True
    filter_no_terminal_punct: bool = False
    min_words_per_line: Amount = 3
    filter_lorem_ipsum: bool = True
    filter_javascript: bool = True
    filter_curly_bracket: bool = True
    filter_policy: bool = True
    min_num_sentences: Amount = 5


class _Phrase(NamedTuple):
    """Something that a line may not hold, in any letter case."""

    text: str
    rule: str
    drops_document: bool  # otherwise only the line goes


_PHRASES = (  # the first that a line holds decides
    _Phrase("lorem ipsum", "filter_lorem_ipsum", drops_document=True),
    _Phrase("javascript", "filter_javascript", drops_document=False),
    _Phrase("{", "filter_curly_bracket", drops_document=True),
    *(_Phrase(policy, "filter_policy", drops_document=False) for policy in _POLICIES),
)


class C4(Step):
    """Removes lines from each document, and drops it by the first rule that it breaks."""

    made_for_prose = True

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        self._limits = read_thresholds(spec, C4Thresholds)
        self._phrases = [phrase for phrase in _PHRASES if getattr(self._limits, phrase.rule)]

    def __call__(self, batch: TextBatch) -> None:
        cleaned = {}
        rules = {}
        for position, text in enumerate(batch.texts):
            cleaned[text], rule = self._clean(text)
            if rule:
                rules[position] = rule
        batch.drop(rules)
        # A document of several parts was judged as a whole, but is rewritten part by part.
        batch.rewrite(lambda text: cleaned[text] if text in cleaned else self._clean(text)[0])

    def _clean(self, text: str) -> tuple[str, str | None]:
        """The lines of a text that stay, and the first rule that the text breaks."""
        lines = list(filter(self._has_enough_words, map(str.strip, text.splitlines())))
        if self._limits.max_word_length:
            lines = list(itertools.filterfalse(self._has_long_word, lines))
        if self._limits.remove_citations and "[" in text:
            lines = [_CITATION.sub("", line) for line in lines]
        if self._limits.filter_no_terminal_punct:
            lines = [line for line in lines if line.endswith(_LINE_ENDS) and not line.endswith("...")]

        broken = None
        lower_case = "\n".join(lines).lower()
        for phrase in self._phrases:
            if phrase.text in lower_case:
                others = [line for line in lines if phrase.text not in line.lower()]
                if phrase.drops_document and len(others) < len(lines):
                    broken = broken or phrase.rule
                lines = others
        if not broken and not self._has_enough_sentences(lines):
            broken = "min_num_sentences"
        return "\n".join(lines).strip(), broken

    def _has_enough_words(self, line: str) -> bool:
        least = self._limits.min_words_per_line
        words = len(line.split(maxsplit=int(min(least, len(line)))))
        return words >= least or words + unspaced_words(line) >= least

    def _has_long_word(self, line: str) -> bool:
        most = self._limits.max_word_length
        if len(line) <= most or max(map(len, line.split())) <= most:
            return False
        return any(len(word) > most for word in without_unspaced(line).split())

    def _has_enough_sentences(self, lines: list[str]) -> bool:
        least = self._limits.min_num_sentences
        return len(lines) >= least or sum(map(_count_sentences, lines)) >= least


def _count_sentences(line: str) -> int:
    """How many sentences a line has, which is at least one."""
    return max(1, sum(bool(_WORD_CHARACTER.search(piece)) for piece in _SENTENCE_BREAK.split(line)))
