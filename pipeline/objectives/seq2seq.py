"""An encoder's inputs and a decoder's targets, under seqio's names. A document's targets are its marked tokens."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.batches.features import Feature, Features, Rows
from pipeline.batches.ragged import ID_BITS, MARK, Array, Ragged, offsets_of
from pipeline.batches.texts import Turn
from pipeline.counters import Counters
from pipeline.errors import BadRecord
from pipeline.objectives import packing
from pipeline.objectives.base import Contents, Objective, Place


class SequenceToSequence(Objective):
    has_length_limit = True
    reads_plain_text = False

    @property
    def _lengths(self) -> dict[str, int]:
        return {"inputs": self.chunk_size, "targets": self.config.target_length or self.chunk_size}

    @property
    def features(self) -> dict[str, Feature]:
        features = {}
        for name, length in self._lengths.items():
            if self.packing == "none":
                features[name] = Feature(None, max_length=length, token_ids=True, counted=True)
            else:
                segments = f"{name}_segment_ids"
                features[name] = Feature(length, token_ids=True, counted=True, nonzero_unless_padding=segments)
                features[segments] = features[f"{name}_positions"] = Feature(length)
        return features

    def prepare(self, document: str | list[Turn]) -> Any:
        assert isinstance(document, list)
        blank = [turn.role for turn in document if not turn.text.strip()]
        if len(blank) == 1:
            raise BadRecord(f"the record's {blank[0]} are empty")
        return None if blank else [turn.text for turn in document]

    def encode(self, prepared: list[Any]) -> tuple[Ragged, Array]:
        sides, own_lengths = super().encode([text for pair in prepared for text in pair])
        is_target = np.repeat(np.arange(len(sides)) % 2 == 1, sides.lengths)
        return Ragged(sides.values | is_target * MARK, sides.offsets[::2]), own_lengths[::2] + own_lengths[1::2]

    def fit(self, tokens: Array) -> Array | None:
        """Each side keeps its separator, as in seqio, so that the model still learns to stop."""
        end = len(self.tokenizer.separator)
        if min(self._lengths.values()) <= end + len(self.tokenizer.begin):
            return None
        sides = zip((tokens[tokens < MARK], tokens[tokens >= MARK]), self._lengths.values(), strict=True)
        return np.concatenate([part for side, length in sides for part in (side[:-end][: length - end], side[-end:])])

    def assemble(self, documents: Ragged, place: Place, counts: Counters) -> Iterator[Contents]:
        inputs, targets = (side.lengths for side in _sides(documents).values())
        capacities = (self._lengths["inputs"], self._lengths["targets"])
        return packing.gathered(documents, packing.best_fit_pairs(inputs, targets, capacities))

    def records(self, contents: Contents, place: Place, counts: Counters) -> Features:
        sides = _sides(contents.pieces)
        if self.packing == "none":
            return sides
        features: dict[str, Rows] = {}
        for name, length in self._lengths.items():
            packed = packing.padded(Contents(sides[name], contents.firsts), length, self.tokenizer.pad)
            features[name], features[f"{name}_segment_ids"], features[f"{name}_positions"] = packed
        return features


def _sides(documents: Ragged) -> dict[str, Ragged]:
    is_target = documents.values >= MARK
    target_lengths = np.add.reduceat(is_target, documents.offsets[:-1], dtype=np.int64)
    return {
        "inputs": Ragged(documents.values[~is_target], offsets_of(documents.lengths - target_lengths)),
        "targets": Ragged(documents.values[is_target] & ID_BITS, offsets_of(target_lengths)),
    }
