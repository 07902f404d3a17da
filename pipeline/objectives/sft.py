"""Supervised fine-tuning. A document's marked tokens are those that the loss covers.

text        <user> Hi <end> <assistant> Hello ! <end>
loss_mask   0      0  0     0           1     1 1
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import ID_BITS, MARK, Array, Ragged
from pipeline.batches.texts import Turn
from pipeline.config import Config
from pipeline.counters import Counters
from pipeline.errors import BadRecord, SettingsError
from pipeline.objectives import packing
from pipeline.objectives.base import Contents, Objective, Place
from pipeline.tokenizer import Tokenizer, TokenizerInfo


class SupervisedFineTuning(Objective):
    has_length_limit = True
    reads_plain_text = False

    def __init__(self, config: Config, tokenizer: TokenizerInfo, encoder: Tokenizer) -> None:
        super().__init__(config, tokenizer, encoder)
        self._conversations: Any = self._conversation_encoder() if config.chat_template else None

    def _conversation_encoder(self) -> Any:
        from pipeline.objectives.loss_mask import ConversationEncoder  # Jinja is slow to import

        config, template = self.config, self.tokenizer.chat_template
        if template is None:
            raise SettingsError(
                f"the corpus has conversations, and tokenizer {self.tokenizer.name} has no chat template",
                "Pass --chat_template FILE, or use the tokenizer of a chat model.",
            )
        if config.bos or config.separator:
            raise SettingsError(
                "--bos and --separator do not apply to conversations: the chat template places those tokens",
                "Leave them out.",
            )
        return ConversationEncoder(template, self.tokenizer, self.encoder, config.on_special_token == "parse")

    @property
    def features(self) -> dict[str, Feature]:
        if self.packing == "none":
            text = Feature(None, max_length=self.chunk_size, token_ids=True, counted=True)
            return {"text": text, "loss_mask": Feature(None, max_length=self.chunk_size)}
        text = Feature(self.chunk_size, token_ids=True, counted=True, nonzero_unless_padding="segment_ids")
        return {"text": text} | dict.fromkeys(("loss_mask", "segment_ids", "positions"), Feature(self.chunk_size))

    def prepare(self, document: str | list[Turn]) -> Any:
        assert isinstance(document, list)
        if not any(turn.text.strip() for turn in document):
            return None
        if document[0].role == "prompt":
            prompt, completion = (turn.text for turn in document)
            if not completion.strip():
                raise BadRecord("the record has nothing to learn from: its completion is empty")
            if not self.config.chat_template:
                return self._completed(prompt, completion)
            document = [Turn("user", prompt), Turn("assistant", completion)]
        self._conversations = self._conversations or self._conversation_encoder()
        tokens = self._conversations.encode(document)
        return tokens, len(tokens)

    def _completed(self, prompt: str, completion: str) -> tuple[Array, int]:
        from pipeline.objectives.loss_mask import tokens_before

        encoded = self.encoder.encode([prompt + completion, prompt])
        tokens = encoded.slice(0, 1).wrapped(self.tokenizer.begin, self.tokenizer.separator).values
        tokens[len(self.tokenizer.begin) + tokens_before(self.encoder, encoded[0], encoded[1], False) :] |= MARK
        return tokens, len(encoded[0])

    def encode(self, prepared: list[Any]) -> tuple[Ragged, Array]:
        sequences, own_lengths = zip(*prepared, strict=True)
        return Ragged.of(sequences, self.dtype), np.array(own_lengths)

    def fit(self, tokens: Array) -> Array | None:
        kept = tokens[: self.chunk_size]
        return kept if kept.max() >= MARK else None

    def assemble(self, documents: Ragged, place: Place, counts: Counters) -> Iterator[Contents]:
        return packing.gathered(documents, packing.best_fit(documents.lengths, self.chunk_size))

    def records(self, contents: Contents, place: Place, counts: Counters) -> Features:
        if self.packing == "none":
            tokens, offsets = contents.pieces.values, contents.pieces.offsets
            return {"text": Ragged(tokens & ID_BITS, offsets), "loss_mask": Ragged(tokens >> 31, offsets)}
        tokens, segment_ids, positions = packing.padded(contents, self.chunk_size, self.tokenizer.pad)
        return {"text": tokens & ID_BITS, "loss_mask": tokens >> 31, "segment_ids": segment_ids, "positions": positions}
