"""Encodes a rendered conversation, and turns stretches of its text into a mask over its tokens.

tokenizers 1.0 gives no offsets. But the special and added tokens of the text are in the ids in the same order, so a
place is found by encoding only the text from the last of them up to it.
"""

import bisect
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.common.ragged import Array
from pipeline.tokenization.escaping import Escaping, any_of
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo

_CACHED_CHARACTERS = 200  # a text up to this long is probably a turn's header, which comes again


class MaskedText(NamedTuple):
    """A rendered conversation, and the stretches of it that are learned."""

    text: str
    spans: list[tuple[int, int]]
    lost_keys: set[str]  # under which the conversation has content that the template left out
    is_inverted: bool = False  # whether all but the spans is learned


class RenderingTokenizer(Escaping):
    """Encodes a rendered conversation, in which a special token's literal is that token unless it was escaped."""

    def __init__(self, info: TokenizerInfo, tokenizer: Tokenizer, nonce: str) -> None:
        super().__init__(info, tokenizer, nonce)
        self._special_literals = {token_id: literal for literal, token_id in info.special_tokens.items()}
        self._special_splitter = re.compile(f"({self.special.pattern})")

        own = {literal: token_id for literal, token_id in (info.added | info.special_tokens).items() if literal.strip()}
        self._own_ids = own
        self.markers = any_of(own)
        # Any text may give the unknown token. Added tokens, too, may match in more places than their literals do.
        anchors = {literal: token_id for literal, token_id in own.items() if token_id != info.unknown}
        special_anchors = {literal: token_id for literal, token_id in anchors.items() if literal in info.special_tokens}
        self._anchor_sets = [_AnchorSet(tokens, info.vocab_size) for tokens in (anchors, special_anchors, {})]
        self._encode_header = functools.lru_cache(maxsize=256)(self._encode_from_anchor)

    def encode(self, text: str) -> Array:
        items: list[Any] = self._special_splitter.split(text)
        items[1::2] = map(self._special_ids.__getitem__, items[1::2])
        if self._nonce in text:
            items[::2] = map(self._unescape, items[::2])
        return self.inner.encode_mixed(items)

    def _encode_from_anchor(self, text: str, anchor_length: int) -> Array:
        """The ids of a text that starts with an anchor, without the space that a tokenizer may put before a text."""
        ids = self.encode(text)
        return ids[np.argmax(ids == self._own_ids[text[:anchor_length]]) :]

    def _unescape(self, text: str) -> str:
        return self._escaped.sub(lambda found: self._special_literals[int(found[1])], text)

    def mask(self, text: str, ids: Array, spans: Sequence[tuple[int, int]]) -> Array:
        """Which of the text's `ids` overlap one of these stretches of it."""
        for anchor_set in self._anchor_sets:  # the last is empty, and so always fits
            anchors = anchor_set.find(text, ids)
            if anchors:
                break
        assert anchors
        starts, ends, indices = anchors

        def count_before(position: int, with_straddling: bool) -> int:
            number = bisect.bisect_right(ends, position) - 1
            if number < 0:
                return tokens_before(self.inner, ids, self.encode(text[:position]), with_straddling)
            first = indices[number]
            if ends[number] == position:
                return first + 1
            before = text[starts[number] : position]
            encode = self._encode_header if len(before) <= _CACHED_CHARACTERS else self._encode_from_anchor
            prefix = encode(before, ends[number] - starts[number])
            return first + tokens_before(self.inner, ids[first:], prefix, with_straddling)

        mask = np.zeros(len(ids), bool)
        for start, end in spans:
            if start < end:
                mask[count_before(start, with_straddling=False) : count_before(end, with_straddling=True)] = True
        return mask


class _AnchorSet:
    """Anchors: tokens that can be found both in a text and in its ids, and so line the two up."""

    def __init__(self, ids_by_literal: dict[str, int], vocab_size: int) -> None:
        self._ids_by_literal = ids_by_literal
        self._splitter = re.compile(f"({any_of(ids_by_literal).pattern})")
        self._is_anchor = np.zeros(max([vocab_size, *ids_by_literal.values()]) + 2, bool)
        self._is_anchor[list(ids_by_literal.values())] = True

    def find(self, text: str, ids: Array) -> tuple[list[int], list[int], list[int]] | None:
        """These tokens' starts and ends in the text, and their indices in the ids; None if the two disagree."""
        pieces = self._splitter.split(text)
        (indices,) = self._is_anchor.take(ids, mode="clip").nonzero()
        if ids[indices].tolist() != list(map(self._ids_by_literal.__getitem__, pieces[1::2])):
            return None
        edges = list(itertools.accumulate(map(len, pieces)))
        return edges[:-1:2], edges[1::2], indices.tolist()


def tokens_before(tokenizer: Tokenizer, ids: Array, prefix: Array, with_straddling: bool) -> int:
    """How many of a text's `ids` belong to its start, given the ids of that start alone as `prefix`.

    One token may straddle the boundary, as a line break merged with the indentation after it does. It counts only
    `with_straddling`.
    """
    if ids[: len(prefix)].tobytes() == prefix.tobytes():
        return len(prefix)
    differs = np.flatnonzero(ids[: len(prefix)] != prefix[: len(ids)])
    count = int(differs[0]) if len(differs) else min(len(ids), len(prefix))
    # From a token further back, because a decoder may strip the space before the first.
    first = max(0, count - 1)
    wanted = len(tokenizer.decode(prefix[first:].tolist()))

    def decoded(stop: int) -> str:
        return tokenizer.decode(ids[first:stop].tolist())

    if with_straddling:
        while count < len(ids) and len(decoded(count).rstrip("\ufffd")) < wanted:
            count += 1
    else:
        while count < len(ids) and len(decoded(count + 1)) <= wanted:
            count += 1
    return count
