"""MinHash signatures for --near_dedupe, cut into bands. Texts that share a band are near-duplicates.

A text is the set of its shingles, which are runs of five normalised words. Two texts of Jaccard similarity J agree in
the minimum of one hash function with probability J, in a band of r minima with J^r, and in some band with
1 - (1 - J^r)^32. The threshold chooses r. Changing any hash here changes users' datasets.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import xxhash

from pipeline.common.documents import BANDS
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array, Ragged, offsets_of, overlapping, spans_of

SHINGLE_WORDS = 5

_BLOCK_SHINGLES = 1 << 13  # whose hashes stay in the processor's cache
_PIECE_CHARACTERS = 1 << 17  # that are split into words at once

_RANDOM = HashRng(0, "minhash")
_WORD_FACTORS = _RANDOM.bits(np.arange(SHINGLE_WORDS)) | 1
_LOW_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)

_NOT_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")  # which is found faster than with +
# A table for `bytes.translate`: ASCII goes to lower case or to a space, and other bytes stay.
_ASCII_NORMAL_FORMS = re.sub(rb"[^a-z0-9\x80-\xff]", b" ", bytes(range(256)).lower())
_ACCENT_OR_VARIANT = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
_WITHOUT_SPACES = re.compile(
    "["
    "\u0e00-\u109f"  # Thai, Lao, Tibetan, Myanmar
    "\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf"  # Khmer, the Tai scripts
    "\u1b00-\u1b7f\ua980-\ua9df"  # Balinese, Javanese
    "\u3000-\u312f\u31f0-\u31ff"  # kana, bopomofo
    "\u3400-\ua4cf\U00020000-\U0003ffff"  # Han, Yi
    "]"
)


class _NormalForms(dict[int, str]):
    """A table for `str.translate`, which fills as it is used.

    Each character is normalised alone, so that where a text is cut into pieces makes no difference.
    """

    def __missing__(self, code: int) -> str:
        folded = unicodedata.normalize("NFKD", chr(code)).casefold()
        self[code] = "".join(map(_in_a_word, folded))
        return self[code]


def _in_a_word(character: str) -> str:
    """What a character adds to the text's words: itself, nothing, a space, or a word of its own."""
    category = unicodedata.category(character)
    if category == "Cf" or _ACCENT_OR_VARIANT.match(character):
        return ""
    if category[0] not in "LMN":
        return " "
    return f" {character} " if _WITHOUT_SPACES.match(character) else character


_NORMAL_FORMS = _NormalForms()


def _normalised(text: str) -> bytes:
    """The text's words with spaces between them, and without case, accents or punctuation."""
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda found: found[0].translate(_NORMAL_FORMS), text)
    return text.encode().translate(_ASCII_NORMAL_FORMS)


def _word_hashes(texts: Sequence[bytes]) -> Ragged:
    """A 64-bit hash of each word of each normalised text."""
    joined = b" ".join([b"", *texts, b" " * 16])
    is_space = np.frombuffer(joined, np.uint8) == ord(" ")
    edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    starts = edges[::2]
    lengths = edges[1::2] - starts

    # Nearly every word fits two integers, and so needs no Python.
    eight_bytes_at: Array = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))
    first = eight_bytes_at[starts] & _LOW_BYTES.take(lengths, mode="clip")
    second = eight_bytes_at[starts + 8] & _LOW_BYTES.take(lengths - 8, mode="clip")
    longer = np.flatnonzero(lengths > 16)
    places = edges.reshape(-1, 2)[longer].tolist()
    second[longer] = [xxhash.xxh3_64_intdigest(joined[start:stop]) for start, stop in places]

    text_offsets = offsets_of([len(text) + 1 for text in texts])
    return Ragged(_RANDOM.bits(first, second), np.searchsorted(starts, text_offsets, "right"))


def _shingle_hashes(words: Ragged) -> Ragged:
    """A 64-bit hash of each shingle of each text. A text of too few words is one shingle."""
    missing = np.maximum(SHINGLE_WORDS - words.lengths, 0)
    padded = np.insert(words.values, np.repeat(words.offsets[1:], missing), 0)
    offsets = words.offsets + offsets_of(missing)
    runs = np.lib.stride_tricks.sliding_window_view(padded, SHINGLE_WORDS) @ _WORD_FACTORS
    across_texts = offsets[1:-1, None] - np.arange(1, SHINGLE_WORDS)
    return Ragged(np.delete(runs, across_texts.ravel()), offsets - np.arange(len(offsets)) * (SHINGLE_WORDS - 1))


class MinHash:
    """Computes the bands of texts, each as a 64-bit hash."""

    def __init__(self, threshold: float) -> None:
        # The number of minima in a band is chosen so that about half of the pairs at the threshold share a band.
        band_size = round(math.log(1 - 0.5 ** (1 / BANDS), threshold))
        places = (np.arange(band_size)[:, None], np.arange(BANDS))
        self._permutations = _RANDOM.bits(1, *places).astype(np.uint32) | 1  # multiplying by an odd number permutes
        self._band_factors = _RANDOM.bits(2, *places) | 1

    def bands(self, texts: Sequence[str], digests: Array) -> Array:
        """A row of bands for each text. `digests` has a hash of each, which stands in for the words if it has none."""
        bands = np.empty((len(texts), BANDS), np.uint64)
        # A text's minima take about as much room as so many characters do.
        costs = [len(text) + self._permutations.size // 8 for text in texts]
        for start, stop in spans_of(offsets_of(costs), _PIECE_CHARACTERS):
            if costs[start] > _PIECE_CHARACTERS:
                running = RunningMinHash(self)
                running.update(texts[start])
                bands[start:stop] = running.bands(digests[start:stop])
            else:
                words = _word_hashes(list(map(_normalised, texts[start:stop])))
                bands[start:stop] = self.bands_of_minima(self.minima(words), words.lengths, digests[start:stop])
        return bands

    def minima(self, words: Ragged) -> Array:
        """The least hash of each text's shingles, by place in the band, band and text."""
        shingles = _shingle_hashes(words)
        offsets = shingles.offsets.tolist()
        # Minima take turns between the halves of a shingle's hash, so that a band depends on all 64 bits.
        halves = [shingles.values.astype(np.uint32), (shingles.values >> 32).astype(np.uint32)]
        minima = np.full((*self._permutations.shape, len(words)), 2**32 - 1, np.uint32)
        for start in range(0, offsets[-1], _BLOCK_SHINGLES):
            stop = min(start + _BLOCK_SHINGLES, offsets[-1])
            texts = overlapping(offsets, start, stop)
            starts = np.maximum(shingles.offsets[texts] - start, 0)
            hashes = np.empty((BANDS, stop - start), np.uint32)
            for so_far, permutations, half in zip(minima[:, :, texts], self._permutations, itertools.cycle(halves)):
                np.multiply(permutations[:, None], half[start:stop], out=hashes)
                np.minimum(so_far, np.minimum.reduceat(hashes, starts, axis=1), out=so_far)
        return minima

    def bands_of_minima(self, minima: Array, word_counts: Array, digests: Array) -> Array:
        bands: Array = np.einsum("pbt,pb->tb", minima, self._band_factors)
        has_no_words = word_counts == 0
        bands[has_no_words] = digests[has_no_words, None] * self._band_factors[0]
        return bands


class RunningMinHash:
    """The bands of one text that arrives in pieces, which may be cut anywhere."""

    def __init__(self, minhash: MinHash) -> None:
        self._minhash = minhash
        self._minima: Array | None = None
        self._words: Array = np.empty(0, np.uint64)  # the last few, with which the next shingles start
        self._unfinished_word = b""

    def update(self, text: str) -> None:
        for start in range(0, len(text), _PIECE_CHARACTERS):
            normalised = self._unfinished_word + _normalised(text[start : start + _PIECE_CHARACTERS])
            finished, _, self._unfinished_word = normalised.rpartition(b" ")
            self._words = np.concatenate([self._words, _word_hashes([finished]).values])
            if len(self._words) > SHINGLE_WORDS:
                self._add_shingles()
                self._words = self._words[-SHINGLE_WORDS:]

    def bands(self, digests: Array) -> Array:
        """Ends the text, and gives what `MinHash.bands` would."""
        self.update(" ")
        return self._minhash.bands_of_minima(self._add_shingles(), np.array([len(self._words)]), digests)

    def _add_shingles(self) -> Array:
        minima = self._minhash.minima(Ragged.of([self._words], np.uint64))
        self._minima = minima if self._minima is None else np.minimum(self._minima, minima)
        return self._minima
