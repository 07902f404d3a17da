"""BERT's masked language modelling, with the seven features of `run_pretraining.py`.

input_ids            [CLS] a [MASK] c [SEP] d e [SEP] [PAD]
input_mask           1     1 1      1 1     1 1 1     0
segment_ids          0     0 0      0 0     1 1 1     0
masked_lm_positions  2 0      masked_lm_ids  b 0      masked_lm_weights  1.0 0.0
"""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import ID_BITS, MARK, Array, Ragged, offsets_of
from pipeline.batches.texts import Turn
from pipeline.config import Config
from pipeline.counters import Counters
from pipeline.errors import SettingsError
from pipeline.hashing import HashRng
from pipeline.objectives.base import ASSEMBLED_TOKENS, Contents, Objective, Place, column
from pipeline.objectives.sentence_pairs import sentence_pairs
from pipeline.tokenizer import Tokenizer, TokenizerInfo

_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=\S)(?=\n)|(?<=[。！？])")
_LAST_TOKENS = (*".!?。！？\n", "Ċ", "<0x0A>")  # the last two are line breaks, as bytes
_FRAME = 3  # [CLS] and two [SEP]


class MaskedLanguageModel(Objective):
    assembles = True
    reads_plain_text = False

    def __init__(self, config: Config, tokenizer: TokenizerInfo, encoder: Tokenizer) -> None:
        super().__init__(config, tokenizer, encoder)
        roles = tokenizer.roles
        needed = {"[CLS]": roles.get("cls", roles.get("bos")), "[SEP]": roles.get("sep", roles.get("eos"))}
        needed["[MASK]"] = roles.get("mask")
        if missing := [name for name, token_id in needed.items() if token_id is None]:
            raise SettingsError(
                f"--objective mlm needs tokens that {tokenizer.name} lacks: {', '.join(missing)}",
                "Use a BERT-like tokenizer, or name cls_token, sep_token and mask_token in its tokenizer_config.json.",
            )
        if self.chunk_size < _FRAME + 2:
            raise SettingsError(f"--chunk_size {self.chunk_size} leaves no room for a sentence pair", "Use 5 or more.")
        self._cls, self._sep, self._mask = (token_id or 0 for token_id in needed.values())
        self._predictions = config.max_predictions_per_seq or max(
            20, math.ceil(self.chunk_size * config.masked_lm_prob)
        )
        self._pair_dice, self._mask_dice = HashRng(config.seed, "sentence_pairs"), HashRng(config.seed, "masks")

    @property
    def features(self) -> dict[str, Feature]:
        return {
            "input_ids": Feature(self.chunk_size, token_ids=True, counted=True, nonzero_unless_padding="input_mask"),
            "input_mask": Feature(self.chunk_size),
            "segment_ids": Feature(self.chunk_size),
            "masked_lm_positions": Feature(self._predictions),
            "masked_lm_ids": Feature(self._predictions, token_ids=True),
            "masked_lm_weights": Feature(self._predictions, "float32"),
            "next_sentence_labels": Feature(1),
        }

    def prepare(self, document: str | list[Turn]) -> Any:
        # Only WordPiece is sure to give a sentence the ids that it has within the document.
        return _SENTENCE_END.split(str(document)) if self.tokenizer.kind == "WordPiece" else [document]

    def encode(self, prepared: list[Any]) -> tuple[Ragged, Array]:
        sentences = self.encoder.encode(list(itertools.chain.from_iterable(prepared)), self.dtype)
        ids = sentences.values
        if self.tokenizer.kind != "WordPiece":
            ids[1:][self._ends_sentence[ids[:-1]] & ~self._ends_sentence[ids[1:]]] |= MARK
        ids[sentences.offsets[:-1][sentences.lengths > 0]] |= MARK
        documents = Ragged(sentences.values, sentences.offsets[offsets_of(list(map(len, prepared)))])
        return documents, documents.lengths

    @functools.cached_property
    def _ends_sentence(self) -> Array:
        ends = np.zeros(self.tokenizer.vocab_size, bool)
        ends[[token_id for token_id, token in self.encoder.vocabulary().items() if token.endswith(_LAST_TOKENS)]] = True
        return ends

    @functools.cached_property
    def _kinds(self) -> tuple[Array, Array]:
        """By id: whether it is an ordinary token, and whether it goes on from the token before."""
        tokens = self.encoder.vocabulary()
        ordinary, continues = np.zeros((2, self.tokenizer.vocab_size), bool)
        ordinary[list(tokens)] = True
        ordinary[[*self.tokenizer.special_tokens.values(), *self.tokenizer.roles.values()]] = False
        if self.tokenizer.kind == "WordPiece":
            continues[[token_id for token_id, token in tokens.items() if token.startswith("##")]] = True
        elif self.tokenizer.kind != "WordLevel":
            continues[[n for n, token in tokens.items() if token[:1].isalnum() and token[0] not in "ĠĊĉ"]] = True
        return ordinary, continues

    def assemble(self, documents: Ragged, place: Place, counts: Counters) -> Iterator[Contents]:
        """Two pieces for each record. The second is marked if it is a random one."""
        pairs = sentence_pairs(documents, self.chunk_size - _FRAME, self._pair_dice, (place.split, place.group))
        while block := list(itertools.islice(pairs, max(1, ASSEMBLED_TOKENS // max(self.chunk_size, 128)))):
            pieces = Ragged.of([documents.values[half] for pair in block for half in pair[:2]], self.dtype)
            ids, is_random = pieces.values & ID_BITS, np.array([pair.is_random for pair in block])
            ids[pieces.offsets[1::2][is_random]] |= MARK
            counts["added"]["random_sentences"] += int(pieces.lengths[1::2][is_random].sum())
            counts["pairs"].update(random=int(is_random.sum()), following=int((~is_random).sum()))
            yield Contents(Ragged(ids, pieces.offsets), np.arange(len(block) + 1) * 2)

    def records(self, contents: Contents, place: Place, counts: Counters) -> Features:
        counts["added"]["cls_and_sep"] += _FRAME * len(contents)
        features = self._framed(contents.pieces)
        return features | self._masked(features, (place.split, place.group, column(len(contents), place.record)))

    def _framed(self, halves: Ragged) -> dict[str, Array]:
        places, first = np.arange(self.chunk_size), halves.lengths[::2, None]
        middle, last = first + 1, first + halves.lengths[1::2, None] + 2  # where the two [SEP] are
        is_sep, is_real = (places == middle) | (places == last), places <= last
        ids = np.full(is_real.shape, self.tokenizer.pad, np.uint32)
        ids[is_real & ~is_sep & (places > 0)] = halves.values & ID_BITS
        ids[:, 0], ids[is_sep] = self._cls, self._sep
        return {
            "input_ids": ids,
            "input_mask": is_real.view(np.uint8),
            "segment_ids": (is_real & (places > middle)).view(np.uint8),
            "next_sentence_labels": halves.values[halves.offsets[1::2], None] >> 31,
        }

    def _masked(self, features: dict[str, Array], numbers: tuple[Any, ...]) -> dict[str, Array]:
        ids, ordinary = features["input_ids"], self._kinds[0]
        chosen = self._chosen(ids, ordinary[ids] & (features["input_mask"] == 1), numbers)
        rows, places = np.nonzero(chosen)
        slots = rows, np.cumsum(chosen, axis=1)[chosen] - 1
        positions, originals = np.zeros((2, len(ids), self._predictions), np.uint32)
        weights = np.zeros(positions.shape, np.float32)
        positions[slots], originals[slots], weights[slots] = places, ids[chosen], 1
        fate, pick = (self._mask_dice.uniform(*numbers[:2], numbers[2][rows, 0], places, draw) for draw in (1, 2))
        drawable = np.flatnonzero(ordinary)
        drawn = drawable[(pick * len(drawable)).astype(np.int64)]
        masked = ids.copy()
        masked[chosen] = np.where(fate < 0.8, self._mask, np.where(fate < 0.9, drawn, ids[chosen]))
        predictions = {"masked_lm_positions": positions, "masked_lm_ids": originals, "masked_lm_weights": weights}
        return {"input_ids": masked, **predictions}

    def _chosen(self, ids: Array, candidates: Array, numbers: tuple[Any, ...]) -> Array:
        """Takes words in random order while they fit the record's share. Without whole words, each token is one."""
        wanted = np.clip(np.rint(candidates.sum(axis=1) * self.config.masked_lm_prob), 1, self._predictions)
        starts_word = np.ones(ids.shape, bool)
        if self.config.whole_word_mask:
            starts_word[:, 1:] = ~(self._kinds[1][ids[:, 1:]] & candidates[:, 1:] & candidates[:, :-1])
        word = np.cumsum(starts_word).reshape(ids.shape) - 1
        sizes = np.bincount(word.ravel())[word] * (starts_word & candidates)  # at each word's first token
        order = np.argsort(self._mask_dice.bits(*numbers, np.arange(ids.shape[1])), axis=1)
        waiting, left = np.take_along_axis(sizes, order, axis=1), wanted[:, None].astype(np.int64)
        taken = np.zeros(ids.shape, bool)
        while (waiting := waiting * (waiting <= left)).any():
            now = (np.cumsum(waiting, axis=1) <= left) & (waiting > 0)
            left = left - (waiting * now).sum(axis=1, keepdims=True)
            taken, waiting = taken | now, waiting * ~now
        is_taken = np.zeros(word.size, bool)
        is_taken[np.take_along_axis(word, order, axis=1)[taken]] = True
        chosen: Array = is_taken[word]
        return chosen
