"""Gopher's repetition rules (Rae et al. 2021, table A1), which drop documents that repeat themselves.

In a script without spaces, an n-gram is as many letters as n words take in that text.
"""

import re
from collections import defaultdict

import msgspec
import numpy as np

from pipeline.common.ragged import Array
from pipeline.config.steps import StepSpec
from pipeline.steps.base import JUDGED_CHARACTERS, Ratio, Step, read_thresholds
from pipeline.steps.batch import TextBatch
from pipeline.steps.words import LETTER, WORD, SharedWords, Words, with_plain_line_ends

_PARAGRAPH_BREAK = re.compile("\n\n+")
_LINE_BREAK = re.compile("\n\n*")
_TOP_SIZES = range(2, 5)
_DUPLICATE_SIZES = range(5, 11)

# An n-gram's sort key is its text, its hash and its first word, in fields of a fixed width. So the n-grams of
# different texts never meet, and a collision does not depend on which texts are judged together.
_TEXT_BITS = 8
_WORD_BITS = JUDGED_CHARACTERS.bit_length()


class RepetitionThresholds(msgspec.Struct):
    """The largest shares that are allowed, with datatrove's values. 0 turns a rule off."""

    dup_para_frac: Ratio = 0.3
    dup_para_char_frac: Ratio = 0.2
    dup_line_frac: Ratio = 0.3
    dup_line_char_frac: Ratio = 0.2
    top_2_gram: Ratio = 0.2
    top_3_gram: Ratio = 0.18
    top_4_gram: Ratio = 0.16
    dup_5_gram: Ratio = 0.15
    dup_6_gram: Ratio = 0.14
    dup_7_gram: Ratio = 0.13
    dup_8_gram: Ratio = 0.12
    dup_9_gram: Ratio = 0.11
    dup_10_gram: Ratio = 0.1


class GopherRepetition(Step):
    """Drops a document by the first rule that it breaks. The cheap rules come first."""

    made_for_prose = True

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        thresholds = msgspec.structs.asdict(read_thresholds(spec, RepetitionThresholds))
        self._limits: dict[str, float] = {rule: limit or np.inf for rule, limit in thresholds.items()}

    def __call__(self, batch: TextBatch) -> None:
        rules = self._broken_rules(batch.texts, batch.shared, are_parts=False)
        for position, parts in enumerate(batch.parts):
            # An answer may quote its question, and two replies may be alike, so a part must repeat itself.
            is_doubtful = rules[position] and len(parts) > 1
            if is_doubtful and not any(self._broken_rules(list(filter(None, parts)), SharedWords(), are_parts=True)):
                rules[position] = None
        batch.drop({position: rule for position, rule in enumerate(rules) if rule})

    def _broken_rules(self, texts: list[str], shared: SharedWords, are_parts: bool) -> list[str | None]:
        texts = [with_plain_line_ends(text[:JUDGED_CHARACTERS]) for text in texts]
        rules = list(map(self._broken_line_rule, texts))
        undecided = defaultdict(list)
        for position, text in enumerate(texts):
            if not rules[position]:
                is_other = shared.is_in_other_script(text)
                undecided[is_other, _letters_in_a_word(text) if is_other else 1].append(position)
        for (is_other, scale), positions in undecided.items():
            for start in range(0, len(positions), 1 << _TEXT_BITS):
                group = positions[start : start + (1 << _TEXT_BITS)]
                chosen = [texts[position] for position in group]
                # Gopher counts the commonest n-gram even if it stands once, which drops any very short English text.
                ngrams = _Ngrams(
                    shared.words(chosen, by_letter=is_other), scale, least_copies=2 if is_other or are_parts else 1
                )
                for number, rule in self._broken_word_rules(ngrams, np.array(list(map(len, chosen)))).items():
                    rules[group[number]] = rule
        return rules

    def _broken_line_rule(self, text: str) -> str | None:
        lines = _LINE_BREAK.split(text)
        if not lines[0] and not lines[-1]:  # a line end at both ends repeats nothing
            lines.pop()
        for unit, parts in (("para", _PARAGRAPH_BREAK.split(text.strip())), ("line", lines)):
            distinct = set(parts)
            if len(distinct) == len(parts):
                continue
            if (len(parts) - len(distinct)) / len(parts) > self._limits[f"dup_{unit}_frac"]:
                return f"dup_{unit}_frac"
            repeated_characters = sum(map(len, parts)) - sum(map(len, distinct))
            if repeated_characters / len(text) > self._limits[f"dup_{unit}_char_frac"]:
                return f"dup_{unit}_char_frac"
        return None

    def _broken_word_rules(self, ngrams: "_Ngrams", lengths: Array) -> dict[int, str]:
        """The first rule about n-grams that each text breaks, by the text's position."""
        broken: dict[int, str] = {}
        for size in _TOP_SIZES:
            rule = f"top_{size}_gram"
            for number in np.flatnonzero(ngrams.top_characters(size) / lengths > self._limits[rule]).tolist():
                broken.setdefault(number, rule)

        # What longer duplicates cover, the shortest cover too. That clears most texts without an exact count.
        most = ngrams.covered_characters(_DUPLICATE_SIZES[0]) / lengths
        for size in _DUPLICATE_SIZES:
            rule = f"dup_{size}_gram"
            for number in np.flatnonzero(most > self._limits[rule]).tolist():
                if (
                    number not in broken
                    and ngrams.duplicate_characters(number, size) / lengths[number] > self._limits[rule]
                ):
                    broken[number] = rule
        return broken


def _letters_in_a_word(text: str) -> int:
    """How many items of `Words` make up a word of this text, on average. It is 1 if the script has spaces."""
    words = Words([text], by_letter=True)
    weights = words.weights()[words.have(LETTER)]
    return round(len(weights) * WORD / int(weights.sum()))


class _Ngrams:
    """The word n-grams of a few texts. Each is known by the position of its first word.

    `scale` items of `words` make up one word. The commonest n-gram counts only if it has `least_copies`.
    """

    def __init__(self, words: Words, scale: int, least_copies: int) -> None:
        self._scale = scale
        self._least_copies = least_copies
        self._words = words
        self._hashes = words.hashes()
        positions = np.arange(len(words.owners))
        self._words_left = words.firsts[words.owners + 1] - positions
        in_text = (positions - words.firsts[words.owners]).astype(np.uint64)
        self._places = words.owners.astype(np.uint64) << (64 - _TEXT_BITS) | in_text

    def _sorted(self, size: int) -> tuple[Array, Array]:
        """The sorted keys of all n-grams, so that a text's equal ones are neighbours; and which occur first."""
        offsets = self._words.offsets
        hashes = self._hashes(offsets[:-size], offsets[size:])
        keys = self._places[: len(hashes)] | hashes >> (_TEXT_BITS + _WORD_BITS) << _WORD_BITS
        keys = np.sort(keys[self._words_left[: len(keys)] >= size])
        is_first = np.ones(len(keys), bool)
        is_first[1:] = (keys[1:] ^ keys[:-1]) >> _WORD_BITS != 0
        return keys, is_first

    def _positions(self, keys: Array) -> Array:
        text_firsts = self._words.firsts[(keys >> (64 - _TEXT_BITS)).view(np.int64)]
        positions: Array = text_firsts + (keys & (1 << _WORD_BITS) - 1).view(np.int64)
        return positions

    def top_characters(self, size: int) -> Array:
        """For each text, the characters in all copies of its commonest n-gram, spaces included. The earliest wins."""
        spaces = size - 1 if self._scale == 1 else 0
        size *= self._scale
        keys, is_first = self._sorted(size)
        # Only the runs of equal keys need counting. Where there is none, a text's first n-gram wins.
        is_first = np.append(is_first, True)
        run_starts, run_ends = np.flatnonzero(is_first[:-1] != is_first[1:]).reshape(-1, 2).T
        counts = run_ends - run_starts + 1
        positions = self._positions(keys[run_starts])
        base = len(self._places) + 1
        firsts = self._words.firsts
        counts_once = (np.diff(firsts) >= size) & (self._least_copies == 1)
        best = counts_once * base + (base - 1 - firsts[:-1])
        np.maximum.at(best, self._words.owners[positions], counts * base + (base - 1 - positions))
        top = base - 1 - best % base
        offsets = self._words.offsets
        characters: Array = best // base * (offsets.take(top + size, mode="clip") - offsets[top] + spaces)
        return characters

    def covered_characters(self, size: int) -> Array:
        """For each text, the characters of the words that are in any n-gram that came before."""
        size *= self._scale
        keys, is_first = self._sorted(size)
        is_covered = np.zeros(len(self._places), bool)
        repeats = self._positions(keys[~is_first])
        for word in range(size):
            is_covered[repeats + word] = True
        return self._words.sums(np.diff(self._words.offsets) * is_covered)

    def duplicate_characters(self, text: int, size: int) -> int:
        """The characters of one text's n-grams that came before. Reading goes on after the end of each."""
        size *= self._scale
        offsets = self._words.offsets[self._words.firsts[text] : self._words.firsts[text + 1] + 1]
        hashes = self._hashes(offsets[:-size], offsets[size:])
        _, groups, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        positions = np.flatnonzero(counts[groups] > 1)
        seen = set()
        duplicates = []
        resume_at = 0
        for position, group in zip(positions.tolist(), groups[positions].tolist(), strict=True):
            if position < resume_at:
                continue
            if group in seen:
                duplicates.append(position)
                resume_at = position + size
            seen.add(group)
        starts = np.array(duplicates, np.int64)
        return int((offsets[starts + size] - offsets[starts]).sum())
