"""Encodes a long text piece by piece, to the ids of the whole.

A cut is safe if the text after it changes no token before it, and the tokens after it do not depend on how much
text comes before. Each piece is encoded behind the end of the last, whose tokens are then taken off again: so a
tokenizer that treats the start of a text specially does that only once.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.batches.ragged import Array
from pipeline.errors import BadRecord, size_text
from pipeline.tokenizer import Tokenizer, TokenizerInfo

PIECE_CHARACTERS = 1 << 18
_CONTEXT = 600
_TRIES = 8
# By preference: the end of a word before a space; then any end of a word, for scripts without spaces.
_CANDIDATES = (re.compile(r"\S(?=\s)"), re.compile(r"\w(?=\W)|\n(?=\S)"))


def cuts_exactly(tokenizer: TokenizerInfo) -> bool:
    """SentencePiece's Unigram sums scores in float32 along the whole text, so rounding settles its near-ties, and
    differently in a piece. That changes a few tokens in a million, each for a spelling that is as good."""
    return (tokenizer.library, tokenizer.kind) != ("sentencepiece", "Unigram")


def encode_piece(encoder: Tokenizer, context: str, piece: str, dtype: Any) -> Array:
    ids = encoder.encode([context, context + piece], dtype)
    if not _starts_with(ids[1], ids[0]):
        raise BadRecord("the tokenizer looks too far ahead for this text to be cut", "Use --document_delimiter")
    return ids[1][len(ids[0]) :]


def _starts_with(ids: Array, start: Array) -> bool:
    return np.array_equal(ids[: len(start)], start)


def cut_into_pieces(encoder: Tokenizer, text: Iterator[str], max_bytes: int) -> Iterator[tuple[str, str]]:
    """Each piece, after its context."""
    context, held, size, fresh = "", list[str](), 0, ""
    for part in text:
        start = 0
        while start < len(part):
            # To an exact length, so that the cuts do not depend on how the text arrived.
            fresh += part[start : (start := start + PIECE_CHARACTERS - len(fresh))]
            if len(fresh) < PIECE_CHARACTERS:
                continue
            if cut := _safe_cut(encoder, fresh):
                yield context, "".join([*held, fresh[:cut]])
                context, held, size, fresh = fresh[cut - _CONTEXT : cut], [], 0, fresh[cut:]
                continue
            held.append(fresh[: -3 * _CONTEXT])
            size, fresh = size + len(held[-1].encode()), fresh[-3 * _CONTEXT :]
            if size > max_bytes:
                raise BadRecord(
                    f"the document has a stretch of over {size_text(max_bytes)} with no safe place to cut",
                    "Cut it with --document_delimiter, raise --max_record_bytes",
                )
    yield context, "".join([*held, fresh])


def _safe_cut(encoder: Tokenizer, text: str) -> int | None:
    first, last = max(2 * _CONTEXT, len(text) - 16 * _CONTEXT), len(text) - _CONTEXT
    for pattern in _CANDIDATES:
        for found in itertools.islice(pattern.finditer(text, first, last), _TRIES):
            cut = found.end()
            # An odd difference, so that pairs counted from the start of a run fall differently.
            near, far, after = (
                text[cut - _CONTEXT : cut],
                text[cut - 2 * _CONTEXT + 1 : cut],
                text[cut : cut + _CONTEXT],
            )
            ids = encoder.encode([near, near + after, far, far + after])
            agree = np.array_equal(ids[1][len(ids[0]) :], ids[3][len(ids[2]) :])
            if len(ids[0]) and agree and _starts_with(ids[1], ids[0]) and _starts_with(ids[3], ids[2]):
                return cut
    return None
