"""BERT's masking: choosing the tokens to predict, and hiding them."""

import numpy as np

from pipeline.batches.ragged import Array
from pipeline.hashing import HashRng
from pipeline.objectives.base import RecordKey
from pipeline.tokenizer import Tokenizer, TokenizerInfo

_MASKED, _MASKED_OR_RANDOM = 0.8, 0.9  # of the chosen tokens; the rest stay as they are


class Masker:
    """Chooses a share of each record's ordinary tokens, and masks or replaces most of them."""

    def __init__(
        self, info: TokenizerInfo, tokenizer: Tokenizer, rng: HashRng, share: float, most: int, whole_words: bool
    ) -> None:
        self._rng = rng
        self._share = share
        self._most = most
        self._whole_words = whole_words
        self._mask_id = info.roles["mask"]
        tokens = tokenizer.vocabulary()
        self._is_ordinary = np.zeros(info.vocab_size, bool)
        self._is_ordinary[list(tokens)] = True
        self._is_ordinary[[*info.special_tokens.values(), *info.roles.values()]] = False
        self._continues_word = np.zeros(info.vocab_size, bool)
        self._continues_word[[token_id for token_id, token in tokens.items() if _continues(token, info.kind)]] = True

    def mask(self, ids: Array, is_real: Array, key: RecordKey) -> dict[str, Array]:
        """The masked `input_ids` of some records, and the three features that say what to predict."""
        numbers = key.numbers(len(ids))
        order = np.argsort(self._rng.bits(key.split, key.group, numbers, np.arange(ids.shape[1])), axis=1)
        chosen = self._choose(ids, self._is_ordinary[ids] & is_real, order)
        rows, places = np.nonzero(chosen)

        def listed(values: Array | int, dtype: type) -> Array:
            feature: Array = np.zeros((len(ids), self._most), dtype)
            feature[slots] = values
            return feature

        slots = rows, np.cumsum(chosen, axis=1)[chosen] - 1
        fate = self._rng.uniform(key.split, key.group, numbers[rows, 0], places, 1)
        pick = self._rng.uniform(key.split, key.group, numbers[rows, 0], places, 2)
        ordinary_ids = np.flatnonzero(self._is_ordinary)
        drawn = ordinary_ids[(pick * len(ordinary_ids)).astype(np.int64)]
        masked = ids.copy()
        masked[chosen] = np.where(fate < _MASKED, self._mask_id, np.where(fate < _MASKED_OR_RANDOM, drawn, ids[chosen]))
        return {
            "input_ids": masked,
            "masked_lm_positions": listed(places, np.uint32),
            "masked_lm_ids": listed(ids[chosen], np.uint32),
            "masked_lm_weights": listed(1, np.float32),
        }

    def _choose(self, ids: Array, candidates: Array, order: Array) -> Array:
        """Takes words in the given order while they fit the record's share. Without whole words, each token is one."""
        wanted = np.clip(np.rint(candidates.sum(axis=1) * self._share), 1, self._most)
        starts_word = np.ones(ids.shape, bool)
        if self._whole_words:
            starts_word[:, 1:] = ~(self._continues_word[ids[:, 1:]] & candidates[:, 1:] & candidates[:, :-1])
        word = np.cumsum(starts_word).reshape(ids.shape) - 1
        sizes = np.bincount(word.ravel())[word] * (starts_word & candidates)  # at each word's first token
        waiting = np.take_along_axis(sizes, order, axis=1)
        room = wanted[:, None].astype(np.int64)
        taken = np.zeros(ids.shape, bool)
        while (waiting := waiting * (waiting <= room)).any():
            now = (np.cumsum(waiting, axis=1) <= room) & (waiting > 0)
            room = room - (waiting * now).sum(axis=1, keepdims=True)
            taken |= now
            waiting = waiting * ~now
        is_taken = np.zeros(word.size, bool)
        is_taken[np.take_along_axis(word, order, axis=1)[taken]] = True
        chosen: Array = is_taken[word]
        return chosen


def _continues(token: str, kind: str) -> bool:
    """Whether a token goes on with the word of the token before it."""
    if kind == "WordPiece":
        return token.startswith("##")
    return kind != "WordLevel" and token[:1].isalnum() and token[0] not in "ĠĊĉ"
