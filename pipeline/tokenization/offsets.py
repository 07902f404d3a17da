"""Finds the characters that each token of a text stands for. It needs only ids, since tokenizers 1.0 has no offsets.

Each character is encoded alone, which shows what the tokenizer's normalisation makes of it. Without their spaces, the
characters then spell the same bytes as the text's tokens do, and so the two line up:

    text        É  t  é     ﬁ   n
    characters  e  t  e     fi  n
    tokens      et    ##e   fin

A few characters are encoded otherwise beside their neighbours: an accent that joins its letter, or the letters of an
unknown word. Those are encoded as a group. Offsets are given only if every byte on both sides is matched.
"""

import bisect
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.common.errors import BadRecord, quote
from pipeline.common.ragged import Array, offsets_of
from pipeline.tokenization.specs import BYTE_STAND_INS
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo

_UNKNOWN = b"\xff"  # how the unknown token is spelled; no UTF-8 holds this byte
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_BYTES_OF_STAND_INS = {ord(stand_in): byte for byte, stand_in in BYTE_STAND_INS.items()}
_LONGEST_GROUP = 256  # WordPiece gives up on a word only after 100 or 200 characters
_MOST_CHARACTERS_BACK = 4
_CACHED = 1 << 16


class AlignedTokens(NamedTuple):
    """A text's ids, and each token's range of characters.

    A range has no spaces at its ends, so that of a token of only spaces is empty. Tokens that spell one character
    between them each have all of it.
    """

    ids: Array
    starts: Array
    stops: Array

    def covering(self, start: int, stop: int) -> tuple[int, int]:
        """The range of the tokens that hold any of these characters. It is empty if the tokenizer drops them all."""
        first = bisect.bisect_right(self.stops, start)
        return first, max(first, bisect.bisect_left(self.starts, stop))


class _Group(NamedTuple):
    """Characters that are encoded together."""

    start: int
    stop: int
    spelling: bytes


class Aligner:
    """Encodes texts, and gives their tokens' offsets. Its time is linear in the text's length."""

    def __init__(self, tokenizer: Tokenizer, info: TokenizerInfo) -> None:
        self._tokenizer = tokenizer
        self._info = info
        self._tokens = tokenizer.vocabulary()
        self._literal_ids = {*info.added.values(), *info.special_tokens.values()}
        probe = "".join(self._tokens[token_id] for token_id in tokenizer.encode(["a a ×"])[0].tolist())
        self._is_byte_level = "Ġ" in probe or "Ã" in probe
        self._word_end = "</w>" if "</w>" in probe else ""
        self._token_spelling = functools.cache(self._spell_token)
        self._short_spelling = functools.lru_cache(_CACHED)(self._spell)
        self.encode = functools.lru_cache(1)(self._encode)  # the questions about one context follow each other

    def _encode(self, text: str) -> AlignedTokens:
        """Raises `BadRecord` if the tokens cannot be found in the text."""
        ids = self._tokenizer.encode([text])[0]
        tokens = list(map(self._token_spelling, ids.tolist()))
        wanted = b"".join(tokens)
        characters = list(map(self._short_spelling, text))
        stops = np.arange(1, len(text) + 2, dtype=np.int32)  # of the group that each character starts
        if _UNKNOWN in wanted or b"".join(characters) != wanted:
            self._regroup(text, characters, stops, wanted)

        character_ends = np.cumsum(np.fromiter(map(len, characters), np.int32, len(text)), dtype=np.int32)
        bounds = offsets_of(list(map(len, tokens))).astype(np.int32)
        starts = np.searchsorted(character_ends, bounds[:-1], "right")
        lasts = np.searchsorted(character_ends, bounds[1:] - 1, "right")
        return AlignedTokens(ids, starts, np.maximum.accumulate(np.where(np.diff(bounds), stops[lasts], starts)))

    def _spell_token(self, token_id: int) -> bytes:
        """A token's bytes without spaces. They are in lower case, since an added token may match in either."""
        token = self._tokens[token_id]
        byte = _BYTE_TOKEN.fullmatch(token)
        if token_id == self._info.unknown and not self._is_byte_level:
            return _UNKNOWN
        if token_id in self._literal_ids:
            spelling = token.encode()
        elif self._is_byte_level:
            spelling = token.removesuffix(self._word_end).translate(_BYTES_OF_STAND_INS).encode("latin-1", "replace")
        elif byte:
            spelling = bytes.fromhex(byte[1])
        else:
            token = token.removeprefix("##") if self._info.kind == "WordPiece" else token
            spelling = token.removesuffix(self._word_end).encode()
        return (spelling if self._is_byte_level else spelling.replace("▁".encode(), b"")).replace(b" ", b"").lower()

    def _spell(self, text: str) -> bytes:
        return b"".join(map(self._token_spelling, self._tokenizer.encode([text])[0].tolist()))

    def _spelling(self, text: str) -> bytes:
        return self._short_spelling(text) if len(text) <= _MOST_CHARACTERS_BACK else self._spell(text)

    def _regroup(self, text: str, characters: list[bytes], stops: Array, wanted: bytes) -> None:
        """Changes `characters` until they spell `wanted`. A group's first character gets all of its spelling."""
        position = 0
        matched = 0  # bytes
        while position < len(text):
            spelling = characters[position]
            if wanted.startswith(spelling, matched) and not spelling.endswith(_UNKNOWN):
                position += 1
                matched += len(spelling)
                continue
            for group in self._groups_at(text, position, characters, stops):
                before = matched - sum(map(len, characters[group.start : position]))
                if wanted.startswith(group.spelling, before) and before + len(group.spelling) >= matched:
                    break
            else:
                raise _not_found(text, position)
            matched = before + len(group.spelling)
            position = group.stop
            if group.spelling.endswith(_UNKNOWN):
                position = self._end_of_unknown(text, group, characters)
            characters[group.start : position] = [group.spelling, *[b""] * (position - group.start - 1)]
            stops[group.start : position] = position
            if position < len(text) and group.spelling.endswith(_UNKNOWN) and characters[position][:1] == _UNKNOWN:
                # The token may go on into a character that has further tokens, as "㎛" has for "μm".
                rest = characters[position][1:]
                if rest and self._spelling(text[group.start : position + 1]) == group.spelling + rest:
                    characters[position] = rest
                    stops[group.start : position] = position + 1
        if matched < len(wanted):
            raise _not_found(text, position)

    def _groups_at(self, text: str, position: int, characters: list[bytes], stops: Array) -> Iterator[_Group]:
        """The ways to spell the character at `position`: alone, as it is written, and in ever larger groups."""
        yield _Group(position, position + 1, characters[position])
        yield _Group(position, position + 1, text[position].encode().lower())
        for size in range(2, _LONGEST_GROUP):
            for start in range(position, max(-1, position - min(size, _MOST_CHARACTERS_BACK)), -1):
                is_in_group = start > 0 and stops[start - 1] > start
                if start + size <= len(text) and not is_in_group:
                    yield _Group(start, start + size, self._spelling(text[start : start + size]))

    def _end_of_unknown(self, text: str, group: _Group, characters: list[bytes]) -> int:
        """Where the unknown token ends that a group ends in. It takes all the characters that add no other token."""

        def adds_token(stop: int) -> bool:
            return self._spelling(text[group.start : stop]) != group.spelling

        step = 1
        while group.stop + step <= len(text) and not adds_token(group.stop + step):
            step *= 2
        doubtful = range(group.stop + step // 2 + 1, min(group.stop + step, len(text) + 1))
        stop = doubtful.start + bisect.bisect_left(doubtful, True, key=adds_token) - 1
        while stop > group.stop and not characters[stop - 1]:  # such as the space after it
            stop -= 1
        return stop


def _not_found(text: str, position: int) -> BadRecord:
    return BadRecord(
        f"the tokenizer rewrites the text so that its tokens cannot be found in it, from character {position:,} on",
        "Use another tokenizer, change the text there",
        quote(text[max(0, position - 10) : position + 20]),
    )
