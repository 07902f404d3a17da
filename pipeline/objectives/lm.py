"""Plain language modelling.

documents   a b c $   d e $   f g h i $        $ is the separator; records of 5

concat      a b c $ d | e $ f g h | (i $ is the remainder)
best_fit    a b c $ _ | d e $ _ _ | f g h i $
none        a b c $ | d e $ | f g h i $
"""

from collections.abc import Iterator

from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import Ragged
from pipeline.config import Config
from pipeline.counters import Counters
from pipeline.objectives import packing
from pipeline.objectives.base import Contents, Objective, Place
from pipeline.tokenizer import Tokenizer, TokenizerInfo


class LanguageModel(Objective):
    def __init__(self, config: Config, tokenizer: TokenizerInfo, encoder: Tokenizer) -> None:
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

    def assemble(self, documents: Ragged, place: Place, counts: Counters) -> Iterator[Contents]:
        pieces = packing.cut_to_fit(documents, self.chunk_size)
        return packing.gathered(pieces, packing.best_fit(pieces.lengths, self.chunk_size))

    def records(self, contents: Contents, place: Place, counts: Counters) -> Features:
        if "segment_ids" not in self.features:
            return {"text": contents.pieces}
        text, segment_ids, positions = packing.padded(contents, self.window or self.chunk_size, self.tokenizer.pad)
        return {"text": text, "segment_ids": segment_ids, **({} if self.window else {"positions": positions})}
