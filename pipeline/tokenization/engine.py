"""--tokenizer_engine gigatoken: a faster library encodes, and the tokenizer's own library checks a sample."""

import itertools
import sys
import threading
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import xxhash

from pipeline.common.errors import EngineMismatch, SettingsError, printable, quote
from pipeline.common.ragged import Array, Ragged
from pipeline.tokenization.huggingface import HuggingFaceTokenizer
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo

_FIRST_UNASSIGNED = 0x378

MAX_GROWTH_BYTES = 100_000_000  # its table doubles: this allows one of 64 MB, which holds 1.5 million words
_LEAVE_OUT = "Leave --tokenizer_engine out."
_TEXT_BYTES_BETWEEN_LOOKS = 1 << 19

ONE_COMPARED_IN = 100
_IDS_SHOWN = 4

# Texts on which the usual rules for normalising and splitting differ.
_TEXTS = (
    "",
    " ",
    "a",
    "  Two spaces first, and three last.   ",
    "I'LL pay $2,019.50, and they'd've paid 1234567890 in 2024; it's camelCase or HTTPServer's.",
    "def f(x):\r\n\n\n    return self._name == a/b  # ...\n\t\tpass\n\n",
    "Café ﬁles ½ ²: Straße, İstanbul, Москва, ελληνικά, العربية ١٢٣, हिन्दी, ไทย, 東京です。한국어",
    "\x00\x04\x1f\x7f\x85\xa0\u200b\u2028\u3000\ufeff ▁ 🙂👍🏽",
)
_VOCABULARY_TOKENS = 2000


class CheckedGigatoken:
    """The `Tokenizer` that encodes with gigatoken, and compares about one text in 100 with its `own` library.

    That library also decodes, and encodes the texts with `KnownDifferences`. A text's hash decides whether it is
    compared, so the same ones are, however the work is divided.
    """

    def __init__(self, own: Tokenizer, spec: bytes, info: TokenizerInfo) -> None:
        if not isinstance(own, HuggingFaceTokenizer) or info.kind != "BPE":
            kind = info.kind if isinstance(own, HuggingFaceTokenizer) else "a SentencePiece model"
            raise SettingsError(
                f"--tokenizer_engine gigatoken is for BPE in a tokenizer.json, and tokenizer {info.name} is {kind}",
                _LEAVE_OUT,
            )
        self._own = own
        self._gigatoken = BoundedGigatoken(spec, info.name)
        self._known_differences = KnownDifferences(spec, info.added)

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> Ragged:
        return Ragged.of(self._encode(texts, self._own_ids, ONE_COMPARED_IN), dtype)

    def encode_mixed(self, items: Sequence[str | int]) -> Array:
        return self._encode_mixed(items, ONE_COMPARED_IN)

    def decode(self, ids: Sequence[int]) -> str:
        return self._own.decode(ids)

    def vocabulary(self) -> dict[int, str]:
        return self._own.vocabulary()

    def compare(self, texts: Sequence[str]) -> None:
        """Raises `EngineMismatch` unless the two libraries agree on every one of these texts."""
        self._encode(texts, self._own_ids, one_compared_in=1)

    def compare_mixed(self, items: Sequence[str | int]) -> None:
        """As `compare`, for what `encode_mixed` takes."""
        self._encode_mixed(items, one_compared_in=1)

    def _own_ids(self, text: str) -> Array:
        return self._own.encode([text])[0]

    def _encode_mixed(self, items: Sequence[str | int], one_compared_in: int) -> Array:
        return self._encode([self._own.spelled(items)], lambda _: self._own.encode_mixed(items), one_compared_in)[0]

    def _encode(self, texts: Sequence[str], own_ids: Callable[[str], Array], one_compared_in: int) -> list[Array]:
        utf8 = list(map(str.encode, texts))
        ids = self._gigatoken.encode(utf8)
        doubtful = self._known_differences.positions(texts, ids)
        for position in doubtful:
            ids[position] = own_ids(texts[position])
        for position, hashed in enumerate(map(xxhash.xxh3_64_intdigest, utf8)):
            if hashed % one_compared_in == 0 and position not in doubtful:
                self._check_equal(ids[position], own_ids(texts[position]))
        return ids

    def _check_equal(self, ids: Array, expected: Array) -> None:
        if np.array_equal(ids, expected):
            return
        shared = min(len(ids), len(expected))
        first = min(np.flatnonzero(ids[:shared] != expected[:shared]), default=shared)
        shown = slice(first, first + _IDS_SHOWN)
        near = self.decode(expected[max(0, first - _IDS_SHOWN) : shown.stop].tolist())
        raise EngineMismatch(
            f"gigatoken gives the ids {ids[shown].tolist()} where tokenizers gives {expected[shown].tolist()}, "
            f"in {quote(near)}",
            f"{_LEAVE_OUT} Nothing that gigatoken has encoded is then used.",
        )


def check_on_probes(tokenizer: CheckedGigatoken, info: TokenizerInfo, tokens: dict[int, str]) -> None:
    """Refuses a tokenizer that gigatoken cannot load, or runs in another way than its own library."""
    ids = sorted(tokens)
    from_vocabulary = tokenizer.decode(ids[:: len(ids) // _VOCABULARY_TOKENS + 1])
    literals = [f"{token}a {token} b{token}{token}\n {token}" for token in info.special_tokens | info.added]
    try:
        tokenizer.compare([*_TEXTS, from_vocabulary, *literals])
        for special in info.special_tokens.values():
            tokenizer.compare_mixed([special, "a ", special, " b", special, special, "\n ", special])
    except EngineMismatch as mismatch:
        raise SettingsError(
            f"gigatoken does not run tokenizer {info.name} correctly: on a test text, {mismatch.what}",
            _LEAVE_OUT,
        ) from mismatch


class BoundedGigatoken:
    """gigatoken with a limit on its memory. The spec is loaded on first use. Threads may share it, and take turns.

    gigatoken 0.10 caches every word that it sees, and can neither empty that cache nor tell its size. So the process's
    memory is watched, and the library is loaded afresh once that has grown too much. Counting the text would not do:
    random text adds over ten times its size to the cache, and ordinary text next to nothing.
    """

    def __init__(self, spec: bytes, name: str) -> None:
        try:
            import gigatoken
            import psutil
        except ImportError as error:
            raise SettingsError(
                f"--tokenizer_engine gigatoken needs {error.name or 'gigatoken'}, which is not installed",
                'In the checkout, run: pip install ".[gigatoken]". A cluster\'s workers need it too.',
            ) from error
        self._from_json = gigatoken.Tokenizer.from_json
        self._process = psutil.Process()
        self._spec = spec
        self._name = name
        self._lock = threading.Lock()
        self._tokenizer: Any = None
        self._least_memory = 0  # since it was loaded
        self._text_bytes = 0  # since the last look at the memory

    def encode(self, texts: list[bytes]) -> list[Array]:
        """The ids of each UTF-8 text."""
        with self._lock:
            if self._tokenizer is None:
                self._load()
            # Not encode_batch, which is no faster and imports awkward: a fifth of a second in every process.
            ids = list(map(self._tokenizer.encode, texts))
            self._text_bytes += sum(map(len, texts))
            if self._text_bytes >= _TEXT_BYTES_BETWEEN_LOOKS:
                self._unload_if_grown()
        return ids

    def _load(self) -> None:
        try:
            self._tokenizer = self._from_json(self._spec)
        except Exception as error:  # it documents nothing narrower
            reason = printable(str(error).partition("\n")[0][:200])
            raise SettingsError(f"gigatoken cannot load tokenizer {self._name}: {reason}", _LEAVE_OUT) from error
        self._least_memory = self._process.memory_info().rss

    def _unload_if_grown(self) -> None:
        self._text_bytes = 0
        memory = self._process.memory_info().rss
        self._least_memory = min(self._least_memory, memory)
        if memory - self._least_memory > MAX_GROWTH_BYTES:
            self._tokenizer = None


class _SpecWithoutModel(msgspec.Struct):
    """The small fields of a spec, which are quick to read."""

    added_tokens: list[dict[str, Any]]
    normalizer: Any = None


class KnownDifferences:
    """Finds the texts on which gigatoken is known to differ from tokenizers. It does so in three ways:

    - It follows a newer Unicode, and so takes some new characters for letters, digits or marks.
    - For the same reason, it puts some combining marks into another order than tokenizers 0.2x does.
    - It finds an added token inside a word, even one that is to match whole words only.

    `added` has the ids of the spec's ordinary added tokens.
    """

    def __init__(self, spec: bytes, added: dict[str, int]) -> None:
        fields = msgspec.json.decode(spec, type=_SpecWithoutModel)
        self._normalises = b'"NFC"' in msgspec.json.encode(fields.normalizer)
        whole_words = (entry for entry in fields.added_tokens if entry.get("single_word"))
        self._whole_word_ids = [added.get(entry["content"], entry["id"]) for entry in whole_words]
        self._is_whole_word = np.zeros(max(self._whole_word_ids, default=0) + 2, bool)
        self._is_whole_word[self._whole_word_ids] = True
        self._is_assigned = np.zeros(sys.maxunicode + 1, bool)  # by code point, for those seen so far

    def positions(self, texts: Sequence[str], ids: list[Array]) -> set[int]:
        """Which of the texts may have been given wrong `ids` by gigatoken."""
        found: set[int] = set()
        # The whole batch first, which nearly always settles it.
        if self._has_doubtful_characters("\n".join(itertools.filterfalse(str.isascii, texts))):
            found.update(position for position, text in enumerate(texts) if self._has_doubtful_characters(text))
        if self._whole_word_ids and ids and self._has_whole_word(np.concatenate(ids)):
            found.update(position for position, own in enumerate(ids) if self._has_whole_word(own))
        return found

    def _has_whole_word(self, ids: Array) -> bool:
        return bool(self._is_whole_word.take(ids, mode="clip").any())

    def _has_doubtful_characters(self, text: str) -> bool:
        if text.isascii():
            return False
        return self._has_new_characters(text) or (self._normalises and not unicodedata.is_normalized("NFC", text))

    def _has_new_characters(self, text: str) -> bool:
        """Whether it has a character that Python's Unicode lacks. Up to Python 3.14, tokenizers knows all the rest."""
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        codes = codes[codes >= _FIRST_UNASSIGNED]
        for code in set(codes[~self._is_assigned[codes]].tolist()):
            if unicodedata.category(chr(code)) == "Cn":
                return True
            self._is_assigned[code] = True
        return False
