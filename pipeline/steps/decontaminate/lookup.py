"""What the index's builder and the step share: texts as letters, and the sorted tables that hashes are looked up in."""

import io
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.common.ragged import Array
from pipeline.steps.words import WORD, CharacterTable, SpanHashes, code_points, unspaced_weight

CHOICE_WORDS = 12  # a longer choice is known by its last so many
LONGEST_REACH = 300  # in words, from a question to its choices
MOST_FILES = 10  # that are credited with one passage, so that a hit costs the same however many files hold it
_LONGEST_ANCHOR = 32
_PIECE_CHARACTERS = 1 << 18  # a long text is searched in pieces, which overlap
_OVERLAP_CHARACTERS = 1 << 14
PART_BREAK = "\uffff"  # counts as a letter, so that no passage matches across it

_SEPARATOR, _LETTER, _UNSPACED, _IGNORED = range(4)

PASSAGE = np.dtype([("hash", "<u8"), ("anchor", "<u8"), ("length", "<i4"), ("owner", "<i4")])
# A question matches if `needed` of its choices start within `reach` words of it.
QUESTION = np.dtype([("file", "<i4"), ("needed", "<i4"), ("reach", "<i4")])


def _kind_of(character: str) -> int:
    category = unicodedata.category(character)
    if category == "Cf" or character in "'’ʼ":
        return _IGNORED
    if character == PART_BREAK or unspaced_weight(character):
        return _UNSPACED
    return _LETTER if category[0] in "LNM" else _SEPARATOR


def _weight_of(first_character: str) -> int:
    is_accent = unicodedata.category(first_character)[0] == "M"
    return 0 if is_accent else unspaced_weight(first_character) or WORD


_KINDS = CharacterTable(_kind_of)
_WEIGHTS = CharacterTable(_weight_of)
_IS_LETTER = CharacterTable(str.isalpha)


class Letters:
    """The letters and digits of some texts, and the words that they form. Without spaces, each letter is a word."""

    def __init__(self, texts: Sequence[str]) -> None:
        codes, text_starts = code_points([unicodedata.normalize("NFKC", text).casefold() for text in texts])
        kinds = _KINDS(codes)
        positions = np.flatnonzero(kinds != _IGNORED)
        kinds = kinds[positions]
        is_letter = kinds != _SEPARATOR
        starts_word = ((kinds == _UNSPACED) | (np.roll(kinds, 1) != _LETTER))[is_letter]
        positions = positions[is_letter]
        self._codes = codes[positions]
        self.hashes = SpanHashes(self._codes)
        self.is_boundary = np.append(starts_word, True)
        self.offsets = np.flatnonzero(self.is_boundary)  # word i is the letters from offsets[i] up to offsets[i + 1]
        self.firsts = np.searchsorted(positions[starts_word], text_starts)  # of each text's words
        self.owners = np.repeat(np.arange(len(texts)), np.diff(self.firsts))  # each word's text

    def weights(self) -> tuple[Array, Array]:
        """The weight of each word; and the same with 0 for numbers."""
        first_codes = self._codes[self.offsets[:-1]]
        weights = _WEIGHTS(first_codes).astype(np.int64)
        return weights, weights * _IS_LETTER(first_codes)

    def passages(self, first_words: Array, stop_words: Array, owners: Array) -> Array:
        """These runs of words as rows of `PASSAGE`."""
        starts = self.offsets[first_words]
        stops = self.offsets[stop_words]
        rows = np.zeros(len(starts), PASSAGE)
        rows["hash"] = self.hashes(starts, stops)
        rows["anchor"] = self.hashes(starts, starts + anchor_lengths(stops - starts))
        rows["length"] = stops - starts
        rows["owner"] = owners
        return rows


def anchor_lengths(lengths: Array) -> Array:
    """The largest power of two that fits in each passage."""
    powers: Array = 1 << np.log2(np.minimum(lengths, _LONGEST_ANCHOR)).astype(np.int64)
    return powers


def pieces_of(texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
    """The texts in groups of a bounded size, each with its position. A long one is in several."""
    positions: list[int] = []
    pieces: list[str] = []
    held = 0
    for position, text in enumerate(texts):
        for start in range(0, max(1, len(text) - _OVERLAP_CHARACTERS), _PIECE_CHARACTERS):
            # From a space, if one is near, since half a word must not count as a word.
            first = max(start, text.find(" ", start, start + 100)) if start else 0
            stop = start + _PIECE_CHARACTERS + _OVERLAP_CHARACTERS
            positions.append(position)
            pieces.append(text[first : max(stop, text.find(" ", stop, stop + 100))])
            held += len(pieces[-1])
            if held >= _PIECE_CHARACTERS:
                yield positions, pieces
                positions = []
                pieces = []
                held = 0
    if pieces:
        yield positions, pieces


class Index(NamedTuple):
    """What is searched for."""

    files: list[str]
    passages: Array  # each owned by a file
    questions: Array  # rows of `QUESTION`
    question_texts: Array  # a passage for each of those
    choices: Array  # passages, each owned by a question

    def as_bytes(self) -> bytes:
        """The data of a `Decontaminate` filter."""
        texts = self.question_texts
        asking = self.choices["owner"]
        file = io.BytesIO()
        np.save(file, np.array(self.files, str))
        np.save(file, self.questions)
        anchors, lengths = (np.append(self.passages[name], texts[name]) for name in ("anchor", "length"))
        Table.save(file, anchors, lengths)
        Table.save(file, self.passages["hash"], self.passages["owner"], MOST_FILES)
        Table.save(file, texts["hash"], texts["owner"], 1)
        Table.save(file, choice_keys(texts["hash"][asking], self.choices["hash"]), asking)
        return file.getvalue()


def choice_keys(question_hashes: Array, choice_hashes: Array) -> Array:
    keys: Array = question_hashes ^ choice_hashes << 1
    return keys


class Table:
    """A map from a hash to several values."""

    @staticmethod
    def save(file: io.BytesIO, hashes: Array, values: Array, most_values: int = 0) -> None:
        """Writes the distinct pairs in order. `most_values` limits those of one hash."""
        order = np.lexsort((values, hashes))
        hashes = hashes[order]
        values = values[order]
        is_kept = np.ones(len(hashes), bool)
        is_kept[1:] = (hashes[1:] != hashes[:-1]) | (values[1:] != values[:-1])
        hashes = hashes[is_kept]
        values = values[is_kept]
        is_kept = np.ones(len(hashes), bool)
        if most_values:
            is_kept[most_values:] = hashes[most_values:] != hashes[:-most_values]
        np.save(file, hashes[is_kept])
        np.save(file, values[is_kept])

    def __init__(self, file: io.BytesIO) -> None:
        self._hashes = hashes = np.load(file)
        self.values = np.load(file)
        # Most hashes that are looked up are absent, and a byte for their first bits says so faster than a search.
        bits = len(hashes).bit_length() + 2
        self._shift = 64 - bits
        self._may_hold = np.zeros(1 << bits, bool)
        self._may_hold[hashes >> self._shift] = True

    def find(self, hashes: Array) -> tuple[Array, Array]:
        """Every match, as its position in `hashes` and its value."""
        positions = np.flatnonzero(self._may_hold[(hashes >> self._shift).view(np.int64)])
        firsts = np.searchsorted(self._hashes, hashes[positions], "left")
        counts = np.searchsorted(self._hashes, hashes[positions], "right") - firsts
        rows = np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        return np.repeat(positions, counts), self.values[rows]
