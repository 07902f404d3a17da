"""Encodes a rendered conversation, and marks the tokens that the loss covers.

tokenizers 1.0 gives no offsets, so a place in the text is found by encoding the text up to it.
"""

import re

import numpy as np

from pipeline.batches.ragged import Array
from pipeline.batches.texts import Turn
from pipeline.errors import BadRecord, SettingsError
from pipeline.objectives.chat_template import ChatTemplate
from pipeline.tokenizer import Tokenizer, TokenizerInfo

_PROBE = [Turn("user", "Question"), Turn("assistant", "Answer")]


def _shared_length(ids: Array, prefix: Array) -> int:
    differs = np.flatnonzero(ids[: len(prefix)] != prefix[: len(ids)])
    return int(differs[0]) if len(differs) else min(len(ids), len(prefix))


def tokens_before(encoder: Tokenizer, ids: Array, prefix: Array, with_straddling: bool) -> int:
    """How many of `ids` lie before the place up to which `prefix` encodes the same text.

    One token may straddle the place, as a line break merged with the indentation after it does.
    """
    count = _shared_length(ids, prefix)
    if count == len(prefix):
        return count
    # From a token further back, because a decoder may strip the space before the first.
    anchor = max(0, count - 1)
    wanted = len(encoder.decode(prefix[anchor:].tolist()))

    def decoded(stop: int) -> str:
        return encoder.decode(ids[anchor:stop].tolist())

    if with_straddling:
        while count < len(ids) and len(decoded(count).rstrip("\ufffd")) < wanted:
            count += 1
    else:
        while count < len(ids) and len(decoded(count + 1)) <= wanted:
            count += 1
    return count


class ConversationEncoder:
    def __init__(self, source: str, tokenizer: TokenizerInfo, encoder: Tokenizer, parses_literals: bool) -> None:
        self._encoder, self._controls, self._parses = encoder, tokenizer.special_tokens, parses_literals
        self._own_tokens = {*tokenizer.special_tokens.values(), *tokenizer.added.values()}
        names = {token_id: name for name, token_id in (tokenizer.special_tokens | tokenizer.added).items()}
        special = {f"{role}_token": names[token_id] for role, token_id in tokenizer.roles.items() if token_id in names}
        nonce = f"q{tokenizer.digest[:16]}"
        self._template = ChatTemplate(source, special, nonce)
        literals = "|".join(map(re.escape, sorted(tokenizer.special_tokens, key=len, reverse=True)))
        self._literal = re.compile(f"({literals or '(?!)'})")
        # A literal in a message goes through the template in disguise, so that the template's own can be told apart.
        self._disguises = {name: f"{nonce}c{token_id}x" for name, token_id in tokenizer.special_tokens.items()}
        self._disguised = re.compile(f"{nonce}c(\\d+)x")
        self._names = names
        self._end_of_turn, self._openers = self._probe()

    def _probe(self) -> tuple[int, set[int]]:
        """The token that ends a last reply, and the tokens that come before a first question."""
        try:
            text, spans = self._template.render(_PROBE)
        except BadRecord as bad:
            raise SettingsError(f"on one question and one answer, {bad.reason}", "Fix the template.") from bad
        ids = self._ids(text)
        end = self._next_own_token(ids, tokens_before(self._encoder, ids, self._ids(text[: spans[1][1]]), True))
        if end is None:
            raise SettingsError(
                "the chat template does not end a reply with a token of its own, so the model would not learn to stop",
                "Put {{ eos_token }} or another special token right after it, or add the marker with --add_tokens.",
            )
        return int(ids[end]), set(self._ids(text[: spans[0][0]]).tolist())

    def _ids(self, text: str) -> Array:
        pieces = self._literal.split(text)
        return self._encoder.encode_parts(
            [self._controls[piece] if index % 2 else self._revealed(piece) for index, piece in enumerate(pieces)]
        )

    def _revealed(self, text: str) -> str:
        return self._disguised.sub(lambda found: self._names[int(found[1])], text)

    def _next_own_token(self, ids: Array, start: int) -> int | None:
        """The first special or added token from `start` on, if only white space comes before it."""
        for index in range(start, len(ids)):
            if ids[index] in self._own_tokens and self._names[int(ids[index])].strip():
                return index
            if self._encoder.decode([int(ids[index])]).strip():
                break
        return None

    def encode(self, turns: list[Turn]) -> tuple[Array, Array]:
        if not self._parses:
            turns = [
                Turn(role, self._literal.sub(lambda found: self._disguises[found[0]], text)) for role, text in turns
            ]
        text, spans = self._template.render(turns)
        ids = self._ids(text)
        learned = np.zeros(len(ids), bool)
        for turn, (start, end) in zip(turns, spans, strict=True):
            if turn.role != "assistant":
                continue
            first = tokens_before(self._encoder, ids, self._ids(text[:start]), with_straddling=False)
            last = tokens_before(self._encoder, ids, self._ids(text[:end]), with_straddling=True)
            learned[first : last if end > start else first] = True
            # Where only the last turn has an end token, what follows another opens the next turn.
            after = self._next_own_token(ids, last)
            if after is not None and (ids[after] == self._end_of_turn or ids[after] not in self._openers):
                learned[after] = True
        return ids, learned
