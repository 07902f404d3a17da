"""BERT's masked language modelling, with the seven features of `run_pretraining.py`.

input_ids            [CLS] a [MASK] c [SEP] d e [SEP] [PAD]
input_mask           1     1 1      1 1     1 1 1     0
segment_ids          0     0 0      0 0     1 1 1     0
masked_lm_positions  2 0      masked_lm_ids  b 0      masked_lm_weights  1.0 0.0
"""

import bisect
import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import MASK, Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.errors import DatasetWarning, SettingsError
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.common.texts import StructuredDocument
from pipeline.config import Config
from pipeline.objectives.base import TEXT_SETTINGS, Display, Marks, Objective, RecordKey, ShownFeature, Tokenized
from pipeline.tokenization.tokenizer import Tokenizer, TokenizerInfo, TokenizerNeeds

_MASKED, _MASKED_OR_RANDOM = 0.8, 0.9  # of the chosen tokens; the rest stay as they are

_TRIES_FOR_ANOTHER_DOCUMENT = 16

_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=\S)(?=\n)|(?<=[。！？])")
_LAST_TOKENS = (*".!?。！？\n", "Ċ", "<0x0A>")  # the last two are line breaks, as bytes
_FRAME = 3  # [CLS] and two [SEP]


class MaskedLanguageModelDisplay(Display):
    """Shows what the model must predict beside what it sees."""

    def marks(self, feature: ShownFeature) -> Marks:
        is_real = feature.record["masked_lm_weights"] > 0
        positions = feature.record["masked_lm_positions"][is_real].tolist()
        ids = feature.record["masked_lm_ids"][is_real].tolist()
        return Marks(originals=dict(zip(positions, ids, strict=True)))

    def note(self, record: Mapping[str, Array], labels: Sequence[str]) -> str:
        is_random = record["next_sentence_labels"][0]
        return "next sentence: the second part " + ("is from elsewhere" if is_random else "follows the first")


class MaskedLanguageModel(Objective):
    """The objective `mlm`: predicting masked tokens, and whether one sentence follows another."""

    display = MaskedLanguageModelDisplay("Masked language modelling", "the masked tokens", legend="predictions")
    setting_names = (*TEXT_SETTINGS, "pad_token", "masked_lm_prob", "max_predictions_per_seq", "whole_word_mask")
    is_plain_text = False
    tokens_before_segment = 1  # [CLS], or the first [SEP]

    def set_up(self) -> None:
        config = self.config
        roles = self.info.roles
        needed = {
            "[CLS]": roles.get("cls", roles.get("bos")),
            "[SEP]": roles.get("sep", roles.get("eos")),
            "[MASK]": roles.get("mask"),
        }
        missing = [name for name, token_id in needed.items() if token_id is None]
        if missing:
            raise SettingsError(
                f"--objective mlm needs tokens that {self.info.name} lacks: {', '.join(missing)}",
                "Use a BERT-like tokenizer, or name cls_token, sep_token and mask_token in its tokenizer_config.json.",
            )
        if self.chunk_size < _FRAME + 2:
            raise SettingsError(f"--chunk_size {self.chunk_size} leaves no room for a sentence pair", "Use 5 or more.")
        self.packs = True
        self._cls = needed["[CLS]"]
        self._sep = needed["[SEP]"]
        enough = max(20, math.ceil(self.chunk_size * config.masked_lm_prob))
        self._predictions = config.max_predictions_per_seq or enough

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return TokenizerNeeds(separator=False, written_roles=("cls", "bos", "sep", "eos", "mask"))

    def columns(self) -> Schema:
        return Schema((self.token_column("text"), Column("starts_sentence", "?")), (Column("is_random", "?"),))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Any:
        # Only WordPiece is sure to give a sentence the ids that it has within the document.
        return _SENTENCE_END.split(str(document)) if self.info.kind == "WordPiece" else [document]

    def tokenize(self, prepared: list[Any]) -> Tokenized:
        sentences = self.tokenizer.encode(list(itertools.chain.from_iterable(prepared)), self.token_dtype)
        ids = sentences.values
        starts_sentence = np.zeros(len(ids), bool)
        if self.info.kind != "WordPiece":
            starts_sentence[1:] = self._ends_sentence[ids[:-1]] & ~self._ends_sentence[ids[1:]]
        starts_sentence[sentences.offsets[:-1][sentences.lengths > 0]] = True
        offsets = sentences.offsets[offsets_of(list(map(len, prepared)))]
        columns = {"text": Ragged(ids, offsets), "starts_sentence": Ragged(starts_sentence, offsets)}
        return Tokenized(columns, np.diff(offsets))

    @functools.cached_property
    def _ends_sentence(self) -> Array:
        """By id, whether a token ends a sentence."""
        ends = np.zeros(self.info.vocab_size, bool)
        tokens = self.tokenizer.vocabulary()
        ends[[token_id for token_id, token in tokens.items() if token.endswith(_LAST_TOKENS)]] = True
        return ends

    def pack(self, documents: Documents, key: RecordKey, counters: Counters) -> Iterator[RecordBatch]:
        text = documents.column("text")
        starts_sentence = documents.column("starts_sentence").values
        rng = HashRng(self.config.seed, "sentence_pairs")
        pairs = sentence_pairs(text, starts_sentence, self.chunk_size - _FRAME, rng, (key.split, key.group))
        batch_size = max(1, self.sizes.packed_batch_tokens // max(self.chunk_size, 128))
        while batch := list(itertools.islice(pairs, batch_size)):
            segments = self._segments(documents, text, batch)
            is_random = segments.rows["is_random"]
            random_pairs = int(is_random.sum())
            counters["added"]["random_sentences"] += int(segments.tokens[is_random].sum())
            counters["pairs"].update(random=random_pairs, following=len(batch) - random_pairs)
            yield RecordBatch(segments, np.arange(len(batch) + 1) * 2)

    def _segments(self, documents: Documents, text: Ragged, pairs: list["Pair"]) -> Documents:
        """Two segments for each pair, each with the id of the document that it is from."""
        halves = [half for pair in pairs for half in (pair.first, pair.second)]
        owners = np.searchsorted(text.offsets, [half.start for half in halves], "right") - 1
        columns = {
            "text": Ragged.of([text.values[half] for half in halves], self.token_dtype),
            "starts_sentence": Ragged(np.empty(0, bool), np.zeros(len(halves) + 1, np.int64)),  # used only for pairing
            "is_random": np.array([(False, pair.is_random) for pair in pairs]).ravel(),
        }
        return Documents.of(documents.schema, columns, documents.rows.take(owners))  # type: ignore[arg-type]

    @property
    def features(self) -> dict[str, Feature]:
        return {
            "input_ids": Feature(self.chunk_size, token_ids=True, counted=True, nonzero_unless_padding="input_mask"),
            "input_mask": Feature(self.chunk_size, bounds=MASK),
            "segment_ids": Feature(self.chunk_size, bounds=MASK),
            "masked_lm_positions": Feature(self._predictions, bounds=(0, self.chunk_size - 1)),
            "masked_lm_ids": Feature(self._predictions, token_ids=True),
            "masked_lm_weights": Feature(self._predictions, "float32"),
            "next_sentence_labels": Feature(1, bounds=MASK),
        }

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        counters["added"]["cls_and_sep"] += _FRAME * len(records)
        features = self._framed(records.segments.column("text"))
        features["next_sentence_labels"] = records.segments.rows["is_random"][1::2, None].astype(np.uint8)
        return features | self._masker.mask(features["input_ids"], features["input_mask"] == 1, key)

    def _framed(self, halves: Ragged) -> dict[str, Array]:
        """The pairs between [CLS] and [SEP], padded."""
        places = np.arange(self.chunk_size)
        first_sep = halves.lengths[::2, None] + 1
        last_sep = first_sep + halves.lengths[1::2, None] + 1
        is_sep = (places == first_sep) | (places == last_sep)
        is_real = places <= last_sep
        ids = np.full(is_real.shape, self.info.pad, np.uint32)
        ids[is_real & ~is_sep & (places > 0)] = halves.values
        ids[:, 0] = self._cls
        ids[is_sep] = self._sep
        segment_ids = is_real & (places > first_sep)
        return {"input_ids": ids, "input_mask": is_real.view(np.uint8), "segment_ids": segment_ids.view(np.uint8)}

    @functools.cached_property
    def _masker(self) -> "Masker":
        config = self.config
        rng = HashRng(config.seed, "masks")
        return Masker(self.info, self.tokenizer, rng, config.masked_lm_prob, self._predictions, config.whole_word_mask)

    def estimate_records(self, documents: float, tokens: float) -> float:
        # Random pairs use tokens again, and no pair goes on into the next document.
        return 1.7 * max(tokens / self.chunk_size, documents)

    def data_warnings(self, counters: Counters) -> Iterator[DatasetWarning]:
        if counters["pairs"]["random"] > 0.9 * counters["pairs"].total():
            yield DatasetWarning(
                "Nearly all sentence pairs are random, because documents have one sentence each. If a line is a "
                "sentence, cut at blank lines: --document_delimiter '\\n\\n'."
            )


class Pair(NamedTuple):
    """The two halves of a record, as ranges of a group's tokens."""

    first: slice
    second: slice
    is_random: bool


def sentence_pairs(
    documents: Ragged, starts_sentence: Array, room: int, rng: HashRng, key: tuple[int, int]
) -> Iterator[Pair]:
    """Yields the pairs of a group of documents, each of at most `room` tokens. `key` is the split and the group.

    For each document, from its start:

    1. Take as many whole sentences as fit, and cut them in two at a random sentence boundary.
    2. Half of the time, that is the pair. Otherwise, or if there is only one sentence, the second half comes from a
       random place in another document, and the unused sentences start the next pair.

    Each pair costs a few binary searches.
    """
    starts = np.append(np.flatnonzero(starts_sentence), len(documents.values)).tolist()
    offsets = documents.offsets.tolist()

    def sentences_up_to(start: int, limit: int) -> int:
        """The last sentence end in (start, limit]; for a sentence that is too long, `limit`."""
        end: int = starts[bisect.bisect_right(starts, limit) - 1]
        return end if end > start else limit

    def random_run(document: int, at: int, length: int) -> slice:
        other = document
        for attempt in range(_TRIES_FOR_ANOTHER_DOCUMENT):
            other = rng.below(len(documents), *key, at, 2 + attempt)
            if not np.array_equal(documents[other][:64], documents[document][:64]):  # nor a repeat of this one
                break
        low = bisect.bisect_left(starts, offsets[other])
        high = bisect.bisect_left(starts, offsets[other + 1])
        start = starts[low + rng.below(high - low, *key, at, 1 << 8)]
        return slice(start, sentences_up_to(start, min(start + length, offsets[other + 1])))

    for document in range(len(documents)):
        at, stop = offsets[document : document + 2]
        while at < stop:
            end = sentences_up_to(at, min(at + room, stop))
            inner = range(bisect.bisect_right(starts, at), bisect.bisect_left(starts, end))
            if inner:
                middle = starts[inner[rng.below(len(inner), *key, at, 0)]]
            else:  # one sentence: it is cut only if it leaves no room for a second
                middle = end if end - at < room else at + 1 + rng.below(room - 1, *key, at, 0)
            if middle == end or rng.below(2, *key, at, 1):
                yield Pair(slice(at, middle), random_run(document, at, room - (middle - at)), True)
                at = middle
            else:
                yield Pair(slice(at, middle), slice(middle, end), False)
                at = end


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
        """Which tokens to predict. Without whole words, each token counts as a word.

        Words are taken in the random `order` until the record's share is full, skipping any that no longer fits. Each
        round of the loop takes, in all records at once, the words up to the first that does not fit.
        """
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
    """Whether a token continues the word of the token before it."""
    if kind == "WordPiece":
        return token.startswith("##")
    return kind != "WordLevel" and token[:1].isalnum() and token[0] not in "ĠĊĉ"
