"""--decontaminate: drops documents that share a run of words with an evaluation text.

Only letters and digits are compared, so "well-known", "well known" and "WellKnown" are the same. A passage of an
evaluation text (n words, or a whole shorter item) matches where a document has its letters from the start of a word
to the end of one. Passages differ in length, so each is looked up by the hash of its first letters, its anchor.
"""

import io
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.batches.ragged import Array
from pipeline.filters.base import Candidate, Drop, Filter
from pipeline.filters.characters import CharacterTable, SpanHashes, code_points
from pipeline.settings.filters import FilterSpec

LEAST_WORDS = 8  # of an item that is shorter than the n-gram
_LONGEST_ANCHOR = 32
_PIECE_CHARACTERS = 1 << 18  # a long text is searched in pieces, which overlap
_OVERLAP_CHARACTERS = 1 << 14

_SEPARATOR, _LETTER, _WORD, _IGNORED = range(4)
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")

_ANCHOR = np.dtype([("hash", "<u8"), ("length", "<i4")])  # the length is the whole passage's
_PASSAGE = np.dtype([("hash", "<u8"), ("file", "<i4")])


def _kind_of(character: str) -> int:
    category = unicodedata.category(character)
    if category == "Cf" or character in "'’ʼ":
        return _IGNORED
    if category[0] not in "LNM":
        return _SEPARATOR
    is_word = category[0] == "L" and unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
    return _WORD if is_word else _LETTER


_KINDS = CharacterTable(_kind_of)


class _Letters:
    """The letters and digits of some texts, and the words that they form. Without spaces, each letter is a word."""

    def __init__(self, texts: Sequence[str]) -> None:
        codes, text_starts = code_points([unicodedata.normalize("NFKC", text).casefold() for text in texts])
        kinds = _KINDS(codes)
        positions = np.flatnonzero(kinds != _IGNORED)
        kinds = kinds[positions]
        is_letter = kinds != _SEPARATOR
        starts_word = ((kinds == _WORD) | (np.roll(kinds, 1) != _LETTER))[is_letter]
        positions = positions[is_letter]
        self.hashes = SpanHashes(codes[positions])
        self.is_boundary = np.append(starts_word, True)
        self.offsets = np.flatnonzero(self.is_boundary)  # word i is the letters from offsets[i] up to offsets[i + 1]
        self.firsts = np.searchsorted(positions[starts_word], text_starts)  # of each text's words
        self.owners = np.repeat(np.arange(len(texts)), np.diff(self.firsts))  # each word's text


def _anchor_lengths(lengths: Array) -> Array:
    """The largest power of two that fits in each passage."""
    powers: Array = 1 << np.log2(np.minimum(lengths, _LONGEST_ANCHOR)).astype(np.int64)
    return powers


def _pieces(texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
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


class IndexBuilder:
    """Gathers the passages of evaluation texts into the data of a `Decontaminate` filter."""

    def __init__(self, ngram: int) -> None:
        self._ngram = ngram
        self.least_words = min(ngram, LEAST_WORDS)
        self._files: dict[str, int] = {}
        self._anchors = [np.zeros(0, _ANCHOR)]
        self._passages = [np.zeros(0, _PASSAGE)]

    def add(self, file: str, texts: Sequence[str]) -> Array:
        """Adds some of a file's texts, and returns the number of words in each."""
        number = self._files.setdefault(file, len(self._files))
        word_counts = np.zeros(len(texts), np.int64)
        for positions, pieces in _pieces(texts):
            letters = _Letters(pieces)
            counts = np.diff(letters.firsts)
            np.add.at(word_counts, positions, counts)
            sizes = np.clip(counts, self.least_words, self._ngram)[letters.owners]
            words = np.flatnonzero(np.arange(len(sizes)) + sizes <= letters.firsts[letters.owners + 1])
            starts = letters.offsets[words]
            stops = letters.offsets[words + sizes[words]]
            anchors = np.zeros(len(words), _ANCHOR)
            anchors["hash"] = letters.hashes(starts, starts + _anchor_lengths(stops - starts))
            anchors["length"] = stops - starts
            passages = np.zeros(len(words), _PASSAGE)
            passages["hash"] = letters.hashes(starts, stops)
            passages["file"] = number
            self._anchors.append(anchors)
            self._passages.append(passages)
        return word_counts

    def as_bytes(self) -> bytes:
        file = io.BytesIO()
        np.save(file, np.array(list(self._files), str))
        for parts in (self._anchors, self._passages):
            for column in _sorted_columns(np.concatenate(parts)):
                np.save(file, column)
        return file.getvalue()


def _sorted_columns(rows: Array) -> tuple[Array, Array]:
    """The two columns of the distinct rows, in the order of their hashes."""
    hashes, values = (rows[name] for name in rows.dtype.names or ())
    order = np.lexsort((values, hashes))
    hashes = hashes[order]
    values = values[order]
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (hashes[1:] != hashes[:-1]) | (values[1:] != values[:-1])
    return hashes[is_new], values[is_new]


class _Table:
    """A map from a hash to several values."""

    def __init__(self, hashes: Array, values: Array) -> None:
        self._hashes = hashes
        self.values = values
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


class Decontaminate(Filter):
    """Drops the documents that hold a passage of the index, and names the files that it came from."""

    def __init__(self, spec: FilterSpec, data: bytes) -> None:
        file = io.BytesIO(data)
        self._files: list[str] = np.load(file).tolist()
        self._anchors = _Table(np.load(file), np.load(file))
        self._passages = _Table(np.load(file), np.load(file))
        self._anchor_lengths = np.unique(_anchor_lengths(np.unique(self._anchors.values))).tolist()

    def judge(self, candidates: Sequence[Candidate]) -> list[Drop | None]:
        matched: dict[int, set[str]] = defaultdict(set)
        for positions, pieces in _pieces([candidate.text for candidate in candidates]):
            for piece, file in self._matches(_Letters(pieces)):
                matched[positions[piece]].add(self._files[file])
        answers: list[Drop | None] = [None] * len(candidates)
        for position, files in matched.items():
            answers[position] = Drop(f"shares text with {min(files)}", tuple(sorted(files)))
        return answers

    def _matches(self, letters: _Letters) -> set[tuple[int, int]]:
        """Each text that holds a passage, with the passage's file."""
        matches: set[tuple[int, int]] = set()
        starts = letters.offsets[:-1]
        room = letters.offsets[letters.firsts[letters.owners + 1]] - starts
        for anchor_length in self._anchor_lengths:
            words = np.flatnonzero(room >= anchor_length)
            found, lengths = self._anchors.find(letters.hashes(starts[words], starts[words] + anchor_length))
            fits = lengths <= room[words[found]]
            words = words[found][fits]
            stops = starts[words] + lengths[fits]
            ends_word = letters.is_boundary[stops]
            words = words[ends_word]
            found, files = self._passages.find(letters.hashes(starts[words], stops[ends_word]))
            matches.update(zip(letters.owners[words[found]].tolist(), files.tolist(), strict=True))
        return matches
