"""Text as arrays of characters and words, so that steps need no Python for each character.

The thresholds of Gopher's rules were chosen for spaCy's English tokenizer, so this follows its main rules: split at
spaces, peel marks off both ends, and split at some marks between letters. It has no list of abbreviations or addresses.

Text in another script is split by the same rules. Where that script has no spaces, each letter stands for a
fraction of a word.
"""

import copy
import functools
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from pipeline.common.ragged import Array, offsets_of

_UNKNOWN = np.iinfo(np.uint32).max
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
_USUAL_LENGTH = 1 << 19
_BLANK_LINE = re.compile(r"\n[^\S\n]+(?=\n)")

WORD = 10  # the weight of a word
# The weight of a letter in each script without spaces: about its share of a word in an English translation.
_WEIGHTS_BY_SCRIPT = {
    "CJK": 6,
    "HIRAGANA": 3,
    "KATAKANA": 3,
    "THAI": 2,
    "LAO": 2,
    "KHMER": 2,
    "MYANMAR": 3,
    "TIBETAN": 2,
}

# What a character can be, as bits.
LETTER = 1 << 0
MARK = 1 << 1  # punctuation or a symbol
_SPACE = 1 << 2
_DIGIT = 1 << 3
_UPPER = 1 << 4
_OPENS = 1 << 5  # is peeled off the start of a word
_CLOSES = 1 << 6  # is peeled off its end
_JOINS_WORDS = 1 << 7  # stands alone before a letter, as in "and/or"
_JOINS_NUMBERS = 1 << 8  # stands alone between digits, as in "1-2"
_PICTURE = 1 << 9  # stands alone anywhere
_UNSPACED = 1 << 10  # a letter of a script without spaces
_OTHER_SCRIPT = 1 << 11  # a letter that is not Latin
_LEAST_OTHER_SHARE = 0.2  # of the words of a text that counts as written in another script

_AT_BOTH_ENDS = "…,:;!?¿؟¡()[]{}<>_#*&。？！，、；：～·।،۔؛٪'\"”“`‘´’‚„»«「」『』（）〔〕【】《》〈〉—–"

# The marks that end a sentence in the scripts of today, and those that may follow them.
SENTENCE_ENDS = ".!?‼‽⁇⁈⁉。｡．！？﹒﹖﹗։؟۔܀܁܂߹।॥၊။።፧፨᙮។៕᠃᠉᱾᱿꓿꘎꘏꯫།༎"
CLOSING_MARKS = "\"'”’»)）」』"
UNPUNCTUATED_LETTER = re.compile("[\u0e01-\u0eff]")  # Thai and Lao end a sentence with only a space


def unspaced_weight(character: str) -> int:
    """The weight of a letter of a script without spaces, or 0 for any other character."""
    script = unicodedata.name(character, "").removeprefix("HALFWIDTH ").replace("-", " ").partition(" ")[0]
    return _WEIGHTS_BY_SCRIPT.get(script, 0) if character.isalpha() else 0


def with_plain_line_ends(text: str) -> str:
    """The text with LF for CRLF and CR, and with nothing in its blank lines."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _BLANK_LINE.sub("\n", text)


def code_points(texts: Sequence[str]) -> tuple[Array, Array]:
    """The texts as one array of code points, with a line break around each; and the offsets at which they start."""
    joined = "\n".join(["", *texts, ""])
    codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4")
    return codes, np.cumsum([1, *(len(text) + 1 for text in texts)])


class CharacterTable:
    """A function from a character to a number, applied to arrays. It is called once for each character that occurs."""

    def __init__(self, function: Callable[[str], int]) -> None:
        self._function = function

    @functools.cached_property
    def _values(self) -> Array:
        return np.full(0x110000, _UNKNOWN, np.uint32)

    def __call__(self, codes: Array) -> Array:
        values: Array = self._values.take(codes)
        if values.max(initial=0) < _UNKNOWN:
            return values
        for code in np.unique(codes[values == _UNKNOWN]).tolist():
            self._values[code] = self._function(chr(code))
        return self._values.take(codes)


class SpanHashes:
    """A polynomial hash of any span of an array, in constant time. Equal spans hash alike wherever they stand."""

    def __init__(self, codes: Array) -> None:
        powers, self._inverses = _usual_powers() if len(codes) <= _USUAL_LENGTH else _powers(len(codes))
        self._sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum(codes * powers[: len(codes)], out=self._sums[1:])

    def __call__(self, starts: Array, stops: Array) -> Array:
        hashes: Array = (self._sums.take(stops) - self._sums.take(starts)) * self._inverses.take(starts)
        return hashes


def _powers(length: int) -> tuple[Array, Array]:
    """The powers of the hash's base, from the first; and those of its inverse, from the zeroth."""
    inverses = np.full(length + 1, pow(_BASE, -1, 2**64), np.uint64)
    inverses[0] = 1
    return np.full(length, _BASE, np.uint64).cumprod(), inverses.cumprod()


@functools.cache
def _usual_powers() -> tuple[Array, Array]:
    return _powers(_USUAL_LENGTH)


def is_other_script(character: str) -> bool:
    """Whether a character is a letter of another script than Latin."""
    name = unicodedata.name(character, "")
    return character.isalpha() and "LATIN" not in name and not name.startswith(("MODIFIER", "MATHEMATICAL"))


def _kind_of(character: str) -> int:
    category = unicodedata.category(character)
    holds = {
        LETTER: character.isalpha(),
        MARK: category[0] in "PS" or category == "Cc",
        _SPACE: character.isspace() or character == "་",  # Tibetan sets this dot between syllables
        _DIGIT: character.isdigit(),
        _UPPER: character.isupper(),
        _OPENS: character in _AT_BOTH_ENDS + "§%=+" or category == "Sc",
        _CLOSES: character in _AT_BOTH_ENDS + ".",
        _JOINS_WORDS: character in "-–—~:<>=/,",
        _JOINS_NUMBERS: character in "+-*^",
        _PICTURE: category == "So" or character == "…",
        _UNSPACED: unspaced_weight(character) > 0,
        _OTHER_SCRIPT: is_other_script(character),
    }
    return sum(bit for bit, is_so in holds.items() if is_so)


_KINDS = CharacterTable(_kind_of)
_UNSPACED_WEIGHTS = CharacterTable(unspaced_weight)
_LOWER_CASE = CharacterTable(lambda character: ord(character.lower()[0]))


def unspaced_words(text: str) -> float:
    """How many words the letters of scripts without spaces stand for."""
    return 0 if text.isascii() else int(_UNSPACED_WEIGHTS(code_points([text])[0]).sum()) / WORD


def without_unspaced(text: str) -> str:
    """The text with a space for each letter of a script without spaces."""
    return text.translate({ord(letter): " " for letter in set(text) if unspaced_weight(letter)})


def is_in_other_script(text: str) -> bool:
    """Whether a good part of a text's words are in other letters than Latin ones."""
    if text.isascii():
        return False
    codes, _ = code_points([text])
    kinds = _KINDS(codes)
    if not np.bitwise_or.reduce(kinds) & _OTHER_SCRIPT:
        return False
    initials = kinds[1:][(kinds[1:] & (LETTER | _UNSPACED) == LETTER) & (kinds[:-1] & (_SPACE | MARK | _UNSPACED) != 0)]
    unspaced = _UNSPACED_WEIGHTS(codes).sum() / WORD
    others = np.count_nonzero(initials & _OTHER_SCRIPT) + unspaced
    return bool(others > _LEAST_OTHER_SHARE * (len(initials) + unspaced))


class Words:
    """The words of some texts, in order. A punctuation mark that stands alone is a word too.

    With `by_letter`, so is each letter of a script without spaces, together with its accents.
    """

    def __init__(self, texts: Sequence[str], by_letter: bool = False) -> None:
        codes, text_starts = code_points(texts)
        kinds = _KINDS(codes).astype(np.uint16)
        is_visible = kinds & _SPACE == 0
        starts_word = _word_starts(codes, kinds, is_visible)
        if by_letter:
            is_unspaced = kinds & _UNSPACED != 0
            starts_word |= is_unspaced
            starts_word[1:] |= is_unspaced[:-1] & (kinds[1:] & (LETTER | _DIGIT | MARK) != 0) & is_visible[1:]
        self._by_letter = by_letter
        self._codes = codes[is_visible]
        self._kinds = kinds[is_visible]
        # Word i is the visible characters from offsets[i] up to offsets[i + 1].
        self.offsets = np.append(np.flatnonzero(starts_word[is_visible]), len(self._codes))
        # Text i is the words from firsts[i] up to firsts[i + 1].
        self.firsts = np.searchsorted(np.flatnonzero(starts_word), text_starts)
        self.owners = np.repeat(np.arange(len(texts)), np.diff(self.firsts))  # each word's text

    def of_texts(self, numbers: Sequence[int]) -> "Words":
        """The words of only some of the texts, whose numbers must rise."""
        is_chosen = np.zeros(len(self.firsts) - 1, bool)
        is_chosen[numbers] = True
        if is_chosen.all():
            return self
        has_character = np.repeat(is_chosen, np.diff(self.offsets[self.firsts]))
        counts = np.diff(self.firsts)[is_chosen]
        chosen = copy.copy(self)
        chosen._codes = self._codes[has_character]
        chosen._kinds = self._kinds[has_character]
        chosen.offsets = offsets_of(np.diff(self.offsets)[is_chosen[self.owners]])
        chosen.firsts = offsets_of(counts)
        chosen.owners = np.repeat(np.arange(len(counts)), counts)
        return chosen

    def have(self, kind: int) -> Array:
        """Whether each word has a character of this kind."""
        has: Array = np.bitwise_or.reduceat(self._kinds, self.offsets[:-1]) & kind != 0
        return has

    def are_all(self, kind: int) -> Array:
        """Whether each word has only characters of this kind."""
        are: Array = np.bitwise_and.reduceat(self._kinds, self.offsets[:-1]) & kind != 0
        return are

    def sums(self, values: Array) -> Array:
        """For each text, the sum of a value of its words."""
        return np.diff(np.append(0, np.cumsum(values))[self.firsts])

    def weights(self) -> Array:
        """How much each word counts, where a whole word is `WORD`."""
        if not self._by_letter:
            return np.full(len(self.owners), WORD)
        weights = _UNSPACED_WEIGHTS(self._codes[self.offsets[:-1]]).astype(np.int64)
        return np.where(weights, weights, WORD)

    def hashes(self, in_lower_case: bool = False) -> SpanHashes:
        """The hashes of spans between `offsets`."""
        return SpanHashes(_LOWER_CASE(self._codes) if in_lower_case else self._codes)


class SharedWords:
    """What the steps of one batch have found out about its texts, so that a later step need not do it again."""

    def __init__(self) -> None:
        self._is_other: dict[str, bool] = {}
        self._latest: dict[bool, tuple[Sequence[str], Words]] = {}  # by `by_letter`

    def is_in_other_script(self, text: str) -> bool:
        if text not in self._is_other:
            self._is_other[text] = is_in_other_script(text)
        return self._is_other[text]

    def words(self, texts: Sequence[str], by_letter: bool) -> Words:
        """The words of some texts. They are not split again if the latest that were split include them, in order."""
        if by_letter in self._latest:
            known_texts, known = self._latest[by_letter]
            remaining = enumerate(known_texts)
            numbers = [next((number for number, other in remaining if other == text), -1) for text in texts]
            if -1 not in numbers:
                return known.of_texts(numbers)
        words = Words(texts, by_letter)
        self._latest[by_letter] = (texts, words)
        return words


def _word_starts(codes: Array, kinds: Array, is_visible: Array) -> Array:
    """Whether a word starts at each character."""
    alone = np.concatenate([_peeled(kinds, _OPENS, -1), _peeled(kinds, _CLOSES, 1), _between_words(codes, kinds)])
    is_dot = codes[alone] == ord(".")
    is_initial = is_dot & (kinds[alone - 1] & _UPPER != 0) & (kinds[alone - 2] & _UPPER == 0)  # as in "J. Doe"
    alone = alone[~is_initial]

    starts = np.zeros(len(codes), bool)
    starts[1:] = ~is_visible[:-1]
    starts[alone] = True
    starts[alone + 1] = True

    dots = np.flatnonzero(codes == ord("."))
    later_dots = dots[codes[dots - 1] == ord(".")]  # an ellipsis is one word
    starts[later_dots - 1] = True
    starts[later_dots + 1] = True
    starts[later_dots] = False

    apostrophes = np.flatnonzero((codes == ord("'")) | (codes == ord("’")))
    apostrophes = apostrophes[(kinds[apostrophes - 1] & LETTER != 0) & (kinds[apostrophes + 1] & LETTER != 0)]
    starts[apostrophes[kinds[apostrophes + 2] & LETTER == 0]] = True  # as in "it's"
    starts &= is_visible
    return starts


def _peeled(kinds: Array, kind: int, side: int) -> Array:
    """The positions in runs of this kind that have a space before them (side -1) or after them (side 1)."""
    positions = np.flatnonzero(kinds & kind != 0)
    starts_run = kinds[positions - 1] & kind == 0
    outermost = positions[kinds[positions + side] & kind == 0]
    touches_space = kinds[outermost + side] & _SPACE != 0
    peeled: Array = positions[touches_space[np.cumsum(starts_run) - 1]]
    return peeled


def _between_words(codes: Array, kinds: Array) -> Array:
    """The positions of the marks that split a word."""
    positions = np.flatnonzero(kinds & (MARK | _SPACE) == MARK)
    before = kinds[positions - 1]
    own = kinds[positions]
    after = kinds[positions + 1]
    joins_words = (own & _JOINS_WORDS != 0) & (before & (LETTER | _DIGIT) != 0) & (after & LETTER != 0)
    joins_numbers = (own & _JOINS_NUMBERS != 0) & (before & after & _DIGIT != 0)
    joins_sentences = (codes[positions] == ord(".")) & (before & (LETTER | _UPPER) == LETTER) & (after & _UPPER != 0)
    splitting: Array = positions[joins_words | joins_numbers | joins_sentences | (own & _PICTURE != 0)]
    return splitting
