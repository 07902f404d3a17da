"""Plain language modelling.

documents   a b c $   d e $   f g h i $        $ is the separator; records of 5

concat      a b c $ d | e $ f g h | (i $ is the remainder)
best_fit    a b c $ _ | d e $ _ _ | f g h i $
none        a b c $ | d e $ | f g h i $
"""

from collections.abc import Iterator

import numpy as np

from pipeline.batches import Counts, Encoder, Feature, Features, TokenBatch, TokenizerInfo, spans_of
from pipeline.config import Config
from pipeline.objectives import packing
from pipeline.objectives.base import BLOCK_TOKENS, Objective, Place, blocks


class LanguageModel(Objective):
    def __init__(self, config: Config, tokenizer: TokenizerInfo, encoder: Encoder) -> None:
        super().__init__(config, tokenizer, encoder)
        if self.packing == "concat":
            # One more than the context, for the shifted target. MaxText shifts by itself.
            self.window = self.chunk_size + (config.trainer != "maxtext")
        self.has_length_limit = self.packing == "none" and config.trainer == "maxtext"

    @property
    def features(self) -> dict[str, Feature]:
        length = self.window or self.chunk_size
        if self.packing == "none" or self.config.remainder == "keep":
            limit = length if self.window or self.has_length_limit else None
            return {"text": Feature(None, max_length=limit, token_ids=True, counted=True)}
        if self.packing == "concat" and self.config.remainder == "drop":
            return {"text": Feature(length, token_ids=True, counted=True)}
        text = Feature(length, token_ids=True, counted=True, nonzero_unless_padding="segment_ids")
        return {"text": text, "segment_ids": Feature(length)} | ({} if self.window else {"positions": Feature(length)})

    def records(self, documents: TokenBatch, place: Place, counts: Counts) -> Iterator[Features]:
        if self.window:
            yield from self._concatenated(documents, self.window)
        elif self.packing == "none":
            yield from ({"text": documents.slice(*span)} for span in spans_of(documents.offsets, BLOCK_TOKENS))
        else:
            pieces = packing.cut_to_fit(documents, self.chunk_size)
            openers = packing.best_fit(pieces.lengths, self.chunk_size)
            for text, segment_ids, positions in packing.packed(pieces, openers, self.chunk_size, self.tokenizer.pad):
                yield {"text": text, "segment_ids": segment_ids, "positions": positions}

    def _concatenated(self, documents: TokenBatch, length: int) -> Iterator[Features]:
        tokens = documents.values
        cuts = np.append(np.arange(0, len(tokens), length), len(tokens))
        if self.config.remainder == "pad":
            pieces = TokenBatch(tokens, np.union1d(documents.offsets, cuts))
            for text, segment_ids, _ in packing.packed(
                pieces, pieces.offsets[:-1] // length, length, self.tokenizer.pad
            ):
                yield {"text": text, "segment_ids": segment_ids}
        else:
            records = TokenBatch(tokens, cuts)
            yield from ({"text": records.slice(block.start, block.stop)} for block in blocks(len(records), length))
