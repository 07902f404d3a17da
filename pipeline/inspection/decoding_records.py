"""Decodes a record token by token, and says what part each token plays. `show` and `report` draw the result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from pipeline.batches.ragged import Array
from pipeline.inspection.saved_tokenizer import open_tokenizer
from pipeline.loading import shards
from pipeline.manifest import Dataset

_LONGEST_CHARACTER = 4  # in bytes, and so in tokens
_LOSS = {
    "lm": "every token but padding",
    "sft": "the marked tokens",
    "seq2seq": "the targets",
    "span_corruption": "the targets",
    "mlm": "the masked tokens",
}


@dataclass(frozen=True)
class Piece:
    """One token; or the few that spell one character; or all of a run of padding."""

    start: int
    ids: list[int]
    text: str
    kind: Literal["text", "special", "masked", "padding"]
    in_loss: bool = False  # by a `loss_mask`
    ends_document: bool = False
    original: str | None = None  # what BERT is to predict here


class Passage(NamedTuple):
    """One feature of token ids."""

    tokens: int  # without the padding
    padding: int
    pieces: list[Piece]


class Decoded(NamedTuple):
    """One record, with its features of token ids decoded."""

    split: str
    number: int  # in the split
    stored: shards.StoredRecord
    features: dict[str, Array]
    passages: dict[str, Passage]


class RecordDecoder:
    """Decodes a dataset's records with its saved tokenizer."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        manifest = dataset.manifest
        tokenizer = open_tokenizer(dataset)
        info = tokenizer.info
        self._decode = tokenizer.tokenizer.decode
        self._names = tokenizer.tokens
        self._special = set(info.special_tokens.values())
        self._sentinels = set(info.sentinels) if manifest.objective == "span_corruption" else set()
        # What follows one of these starts a text, so a space that the tokenizer put before it is not the text's.
        self._openers = {info.roles[role] for role in ("bos", "eos", "cls", "sep") if role in info.roles}
        self._letter: list[int] = tokenizer.tokenizer.encode(["a"])[0].tolist()
        self.loss_covers = _LOSS.get(manifest.objective, "")

    def records(self, split: str, start: int, count: int, limit: int | None = None) -> Iterator[Decoded]:
        """Decodes `count` records from `start` on. `limit` is the most tokens to decode of each feature."""
        dataset = self._dataset
        number = start
        for shard_range in shards.ranges_of(shards.split_of(dataset, split), start, start + count):
            for stored in shards.read_range(dataset, shard_range):
                features = shards.features_of(dataset, stored)
                counted = (name for name, feature in dataset.manifest.features.items() if feature.counted)
                passages = {name: self._passage(name, features, limit) for name in counted}
                yield Decoded(split, number, stored, features, passages)
                number += 1

    def token_text(self, token_id: int) -> str:
        """A token's text, as it reads in the middle of a text."""
        if self._is_special(token_id):
            return self._names.get(token_id, f"<id {token_id}>")
        text = self._text_after(self._letter, [token_id])
        return text if text.strip("\ufffd") else self._names[token_id]

    def _is_special(self, token_id: int) -> bool:
        return token_id in self._special or token_id not in self._names

    def _text_after(self, before: list[int], ids: list[int]) -> str:
        """The text of `ids` where they follow `before`, on which a decoder's spaces depend."""
        lead = self._decode(before)
        whole = self._decode([*before, *ids])
        return whole[len(lead) :] if whole.startswith(lead) else self._decode(ids)

    def _passage(self, name: str, features: dict[str, Array], limit: int | None) -> Passage:
        telling = self._dataset.manifest.features[name].nonzero_unless_padding
        ids: list[int] = features[name].tolist()
        length = int(np.count_nonzero(features[telling])) if telling else len(ids)
        ends = self._document_ends(features[name][:length], features[telling] if telling else None)
        loss, originals = features.get("loss_mask"), _originals(features)
        shown = ids[:length][:limit]
        pieces = []
        for piece in self._pieces(shown, ends, set(originals)):
            in_loss = loss is not None and bool(loss[piece.start])
            piece = replace(piece, in_loss=in_loss, ends_document=piece.start + len(piece.ids) in ends)
            if piece.start in originals:
                piece = replace(piece, kind="masked", original=self.token_text(originals[piece.start]))
            pieces.append(piece)
        if length < len(ids):
            pieces.append(Piece(length, ids[length:], "", "padding"))
        return Passage(length, len(ids) - length, pieces)

    def _document_ends(self, ids: Array, segments: Array | None) -> set[int]:
        """The positions that follow a document's last token."""
        manifest = self._dataset.manifest
        ends = set[int]()
        if manifest.objective == "mlm":
            return ends
        if segments is not None:
            ends.update((np.flatnonzero(np.diff(segments[: len(ids)])) + 1).tolist())
        separator = manifest.tokenizer.separator
        # In a conversation the separator may end every turn.
        if manifest.objective in ("lm", "span_corruption") and 0 < len(separator) <= len(ids):
            windows = np.lib.stride_tricks.sliding_window_view(ids, len(separator))
            found = set((np.flatnonzero((windows == separator).all(axis=1)) + len(separator)).tolist())
            if manifest.objective == "span_corruption":  # the last token ends the record, not a document
                ends |= found - {len(ids)}
            elif segments is None and manifest.settings.get("packing") == "concat":
                ends |= found
            else:
                ends |= found & {len(ids)}
        elif manifest.objective in ("sft", "seq2seq"):
            ends.add(len(ids))
        return ends

    def _pieces(self, ids: list[int], ends: set[int], masked: set[int]) -> Iterator[Piece]:
        """Cuts ids into pieces. A piece never crosses a document's end or a masked position."""
        start = 0
        before: list[int] = []
        while start < len(ids):
            token_id = ids[start]
            stop = start + 1
            if self._is_special(token_id):
                kind: Literal["masked", "special"] = "masked" if token_id in self._sentinels else "special"
                yield Piece(start, [token_id], self.token_text(token_id), kind)
                before = [] if token_id in self._openers else self._letter
            else:
                text = self._text_after(before, [token_id])
                # A token may end inside a character. Those that complete it join the piece.
                while text.endswith("\ufffd") and stop < len(ids) and stop - start < 4 * _LONGEST_CHARACTER:
                    if self._is_special(ids[stop]) or stop in ends or not masked.isdisjoint((start, stop)):
                        break
                    stop += 1
                    text = self._text_after(before, ids[start:stop])
                yield Piece(start, ids[start:stop], text, "text")
                before = self._letter
            if stop in ends:
                before = []
            start = stop


def _originals(features: dict[str, Array]) -> dict[int, int]:
    """By position, the ids that BERT is to predict."""
    if "masked_lm_weights" not in features:
        return {}
    real = features["masked_lm_weights"] > 0
    positions, ids = (features[name][real].tolist() for name in ("masked_lm_positions", "masked_lm_ids"))
    return dict(zip(positions, ids, strict=True))


def sentence_order(record: Decoded) -> str | None:
    if "next_sentence_labels" not in record.features:
        return None
    is_random = record.features["next_sentence_labels"][0]
    return "the second part is from elsewhere" if is_random else "the second part follows the first"
