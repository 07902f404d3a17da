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

from pipeline.common.errors import BadRecord, size_text
from pipeline.common.ragged import Array
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo

_CONTEXT = 600  # in characters
_TRIES = 8
# By preference: the end of a word before a space; then any end of a word, for scripts without spaces.
_WORD_ENDS = (re.compile(r"\S(?=\s)"), re.compile(r"\w(?=\W)|\n(?=\S)"))
# Not between digits, which some tokenizers group from the start of a number.
_BETWEEN_LETTERS = re.compile(r"[^\W\d_](?=[^\W\d_])")
_TRIES_BETWEEN_LETTERS = 32  # enough to reach the end of a token

_DEFAULT_RECORD_BYTES = 256_000_000  # a lower --max_record_bytes lowers the limit on uncut text only to itself


def cut_into_pieces(
    tokenizer: Tokenizer, text: Iterator[str], max_record_bytes: int, kind: str, piece_characters: int
) -> Iterator[tuple[str, str]]:
    """Cuts a text at safe places, and yields (context, piece) for `encode_piece`. `kind` is `TokenizerInfo.kind`.

    1. Fill a window of `piece_characters` from the chunks of `text`.
    2. Try a few ends of words near the window's end; for BPE, then try places inside a word.
    3. If one is safe, yield the text before it. If none is, the piece grows by another window, up to a limit.

    Each try encodes a few thousand characters, and memory holds one piece.
    """
    limit = max_uncut_bytes(max_record_bytes, kind)
    context = ""
    uncut: list[str] = []  # the start of the next piece, in which no cut was found
    uncut_bytes = 0
    window = ""
    for chunk in text:
        start = 0
        while start < len(chunk):
            # To an exact length, so that the cuts do not depend on how the text arrived.
            stop = start + piece_characters - len(window)
            window += chunk[start:stop]
            start = stop
            if len(window) < piece_characters:
                continue
            cut = _cut_after_word(tokenizer, window)
            # This encodes the whole piece, so after a failure it is tried only each time that the piece has doubled.
            if not cut and kind == "BPE" and len(uncut).bit_count() <= 1:
                cut = _cut_inside_word(tokenizer, [context, *uncut], window)
            if cut:
                yield context, "".join([*uncut, window[:cut]])
                context = window[cut - _CONTEXT : cut]
                window = window[cut:]
                uncut = []
                uncut_bytes = 0
                continue
            uncut.append(window[: -3 * _CONTEXT])
            uncut_bytes += len(uncut[-1].encode())
            window = window[-3 * _CONTEXT :]
            if uncut_bytes > limit:
                raise BadRecord(
                    f"the document has a stretch of over {size_text(limit)} with no safe place to cut",
                    f"Split it, {_how_to_raise(max_record_bytes, kind)}",
                )
    yield context, "".join([*uncut, window])


def encode_piece(tokenizer: Tokenizer, context: str, piece: str, dtype: Any) -> Array:
    """The ids that a piece has when it follows its context."""
    ids = tokenizer.encode([context, context + piece], dtype)
    if not _starts_with(ids[1], ids[0]):
        raise BadRecord("the tokenizer looks too far ahead for this text to be cut", "Use --document_delimiter")
    return ids[1][len(ids[0]) :]


def cuts_exactly(tokenizer: TokenizerInfo) -> bool:
    """Whether pieces give exactly the ids of the whole.

    SentencePiece's Unigram sums scores in float32 along the whole text, so rounding settles its near-ties, and
    differently in a piece. That changes a few tokens in a million, each for a spelling that is as good.
    """
    return (tokenizer.library, tokenizer.kind) != ("sentencepiece", "Unigram")


def check_fits_uncut(text: str, max_record_bytes: int, kind: str, needed_by: str) -> None:
    """Refuses a document that is too long for an objective that encodes it in one call."""
    limit = max_uncut_bytes(max_record_bytes, kind)
    if len(text) > limit // 4 and (len(text) > limit or len(text.encode()) > limit):
        raise BadRecord(
            f"the document is over {size_text(limit)}, and {needed_by} needs it whole",
            f"Split it, {_how_to_raise(max_record_bytes, kind)}",
        )


def max_uncut_bytes(max_record_bytes: int, kind: str) -> int:
    """The most text that a tokenizer of this kind is given in one call."""
    return min(max_record_bytes, max(max_record_bytes, _DEFAULT_RECORD_BYTES) // _cost_of_tokenizing(kind))


def _cost_of_tokenizing(kind: str) -> int:
    """About how many times more memory a text takes to tokenize than to read."""
    return {"bytes": 1, "WordPiece": 4, "WordLevel": 4}.get(kind, 16)


def _how_to_raise(max_record_bytes: int, kind: str) -> str:
    is_lower = max_uncut_bytes(max_record_bytes, kind) < max_record_bytes
    multiple = f" to {_cost_of_tokenizing(kind)} times its size" if is_lower else ""
    return f"raise --max_record_bytes{multiple}"


def _starts_with(ids: Array, start: Array) -> bool:
    return np.array_equal(ids[: len(start)], start)


def _cut_after_word(tokenizer: Tokenizer, window: str) -> int | None:
    """A safe cut at the end of a word, near the end of the window."""
    cuts = (cut for pattern in _WORD_ENDS for cut in _candidates(pattern, window, _TRIES))
    return next((cut for cut in cuts if _is_safe(tokenizer, window, cut)), None)


def _cut_inside_word(tokenizer: Tokenizer, before: list[str], window: str) -> int | None:
    """A safe cut between two letters, for BPE only. `before` is the piece's context and start.

    A run of tokens is a word's BPE encoding exactly if each two neighbours are the encoding of their own text. So two
    encodings may be joined where they share a token: here, the last one of the piece and of the next piece's context.
    """
    cuts = _candidates(_BETWEEN_LETTERS, window, _TRIES_BETWEEN_LETTERS)
    cut = next((cut for cut in cuts if _is_safe(tokenizer, window, cut)), None)
    if not cut:
        return None
    ids = tokenizer.encode(["".join([*before, window[:cut]]), window[cut - _CONTEXT : cut]])
    return cut if ids[0][-1] == ids[1][-1] else None


def _candidates(pattern: re.Pattern[str], window: str, count: int) -> Iterator[int]:
    """The first few places near the end of the window that follow a match, and have context on both sides."""
    first = max(2 * _CONTEXT, len(window) - 16 * _CONTEXT)
    matches = pattern.finditer(window, first, len(window) - _CONTEXT)
    return (found.end() for found in itertools.islice(matches, count))


def _is_safe(tokenizer: Tokenizer, window: str, cut: int) -> bool:
    """Whether the tokens before the cut stay, and those after it are the same behind a short and a long context."""
    short = window[cut - _CONTEXT : cut]
    # An odd difference, so that pairs counted from the start of a run fall differently.
    long = window[cut - 2 * _CONTEXT + 1 : cut]
    after = window[cut : cut + _CONTEXT]
    ids = tokenizer.encode([short, short + after, long, long + after])
    agree = np.array_equal(ids[1][len(ids[0]) :], ids[3][len(ids[2]) :])
    return len(ids[0]) > 0 and agree and _starts_with(ids[1], ids[0]) and _starts_with(ids[3], ids[2])
