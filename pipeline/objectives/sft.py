"""Supervised fine-tuning: conversations, or prompts and completions, with a mask of the tokens to learn.

text        <user> Hi <end> <assistant> Hello ! <end>
loss_mask   0      0  0     0           1     1 1
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pipeline.batches.documents import Column, Documents, RecordBatch, Schema
from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import Array, Ragged
from pipeline.batches.texts import StructuredDocument, Turn, Turns
from pipeline.counters import Counters
from pipeline.errors import BadRecord, SettingsError, quote
from pipeline.objectives import conversations, packing
from pipeline.objectives.base import Objective, RecordKey, Tokenized
from pipeline.objectives.display import Display, Marks, ShownFeature
from pipeline.objectives.layouts import RecordLayout, Values, read_turns
from pipeline.settings import values
from pipeline.settings.common import OBJECTIVE, Settings
from pipeline.settings.declaration import per_input
from pipeline.tokenizer import TokenizerNeeds


@dataclass(frozen=True, kw_only=True)
class FineTuningSettings(Settings):
    """The settings of `sft`."""

    messages_field: str | None = per_input(
        None, OBJECTIVE, values.text, "The conversation. By default messages, else conversations.", metavar="FIELD"
    )
    prompt_field: str = per_input("prompt", OBJECTIVE, values.text, "Read, not learned.", metavar="FIELD")
    completion_field: str = per_input("completion", OBJECTIVE, values.text, "Learned.", metavar="FIELD")


class Example(NamedTuple):
    """One tokenized document."""

    ids: Array
    loss_mask: Array
    text_length: int


class FineTuningDisplay(Display):
    """Marks the tokens that the loss covers."""

    def marks(self, feature: ShownFeature) -> Marks:
        return replace(super().marks(feature), loss_mask=feature.record["loss_mask"])


def _conversation_layout(field: str) -> RecordLayout:
    def read(found: Values, record: dict[str, Any]) -> Turns | None:
        turns = conversations.turns_of(found["messages"], field, record)
        return None if turns is None else Turns(turns)

    return RecordLayout({"messages": field}, "--messages_field", read, conversations.BESIDE_MESSAGES)


def _completion_layout(fields: dict[str, str]) -> RecordLayout:
    def read(found: Values, record: dict[str, Any]) -> Turns:
        turns = read_turns(fields, found)
        for name in conversations.BESIDE_MESSAGES:
            if record.get(name) and name not in fields.values():
                raise BadRecord(f"field {quote(name)} would be lost", "Put it into the prompt, or use messages")
        return turns

    return RecordLayout(fields, "--prompt_field and --completion_field", read, conversations.BESIDE_MESSAGES)


class SupervisedFineTuning(Objective[FineTuningSettings]):
    """The objective `sft`: learning the assistant's part of a conversation."""

    display = FineTuningDisplay("Supervised fine-tuning", "the marked tokens", legend="loss")
    settings_class = FineTuningSettings
    shared_settings = ("separator", "bos", "pad_token", "packing", "on_too_long", "chat_template")
    packings = ("best_fit", "none")
    has_length_limit = True
    is_plain_text = False
    wants_begin_token = False  # a chat template places it

    def set_up(self) -> None:
        self._conversations: Any = self._conversation_encoder() if self.config.chat_template else None

    def _conversation_encoder(self) -> Any:
        from pipeline.objectives.loss_mask import ConversationEncoder  # Jinja is slow to import

        config = self.config
        if self.info.chat_template is None:
            raise SettingsError(
                f"the corpus has conversations, and tokenizer {self.info.name} has no chat template",
                "Pass --chat_template FILE, or use the tokenizer of a chat model.",
            )
        if config.bos or config.separator:
            raise SettingsError(
                "--bos and --separator do not apply to conversations: the chat template places those tokens",
                "Leave them out.",
            )
        return ConversationEncoder(
            self.info.chat_template, self.info, self.tokenizer, config.on_special_token == "parse"
        )

    @classmethod
    def text_trainer_mismatch(cls, config: FineTuningSettings) -> tuple[str, str]:
        return "--objective sft", "it ignores loss_mask, and so would train on the prompts"

    @classmethod
    def tokenizer_needs(cls, config: FineTuningSettings) -> TokenizerNeeds:
        return TokenizerNeeds(chat_template=True)

    @classmethod
    def layouts(cls, settings: FineTuningSettings) -> list[RecordLayout]:
        names = [settings.messages_field] if settings.messages_field else ["messages", "conversations"]
        chats = list(map(_conversation_layout, names))
        pair = _completion_layout({"prompt": settings.prompt_field, "completion": settings.completion_field})
        pair_was_named = list(pair.fields) != list(pair.fields.values()) and not settings.messages_field
        return [pair, *chats] if pair_was_named else [*chats, pair]

    def columns(self) -> Schema:
        return Schema((self.token_column("text"), Column("loss_mask", "u1")))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Example | None:
        assert isinstance(document, Turns)
        turns = document.turns
        if not any(turn.text.strip() for turn in turns):
            return None
        if turns[0].role == "prompt":
            prompt, completion = document.texts()
            if not completion.strip():
                raise BadRecord("the record has nothing to learn from: its completion is empty")
            if not self.config.chat_template:
                return self._completion_example(prompt, completion)
            turns = [Turn("user", prompt), Turn("assistant", completion)]
        self._conversations = self._conversations or self._conversation_encoder()
        ids, loss_mask = self._conversations.encode(turns)
        return Example(ids, loss_mask, len(ids))

    def _completion_example(self, prompt: str, completion: str) -> Example:
        from pipeline.objectives.loss_mask import tokens_before

        encoded = self.tokenizer.encode([prompt + completion, prompt])
        ids = encoded.slice(0, 1).wrapped(self.info.begin, self.info.separator).values
        first_learned = len(self.info.begin) + tokens_before(self.tokenizer, encoded[0], encoded[1], False)
        return Example(ids, np.arange(len(ids)) >= first_learned, len(encoded[0]))

    def tokenize(self, prepared: list[Example]) -> Tokenized:
        ids, loss_masks, text_lengths = zip(*prepared, strict=True)
        columns = {"text": Ragged.of(ids, self.token_dtype), "loss_mask": Ragged.of(loss_masks, np.uint8)}
        return Tokenized(columns, np.array(text_lengths))

    def truncate(self, documents: Documents) -> Documents:
        loss_mask = documents.column("loss_mask")
        limits = np.full(len(documents), self.chunk_size)
        limits[loss_mask.heads(limits).sums() == 0] = 0
        return documents.with_columns(
            {"text": documents.column("text").heads(limits), "loss_mask": loss_mask.heads(limits)}
        )

    def pack(self, documents: Documents, key: RecordKey, counters: Counters) -> Iterator[RecordBatch]:
        return packing.gather(documents, packing.best_fit(documents.tokens, self.chunk_size), self.sizes)

    @property
    def features(self) -> dict[str, Feature]:
        if self.packing == "none":
            text = Feature(None, max_length=self.chunk_size, token_ids=True, counted=True)
            return {"text": text, "loss_mask": Feature(None, max_length=self.chunk_size)}
        text = Feature(self.chunk_size, token_ids=True, counted=True, nonzero_unless_padding="segment_ids")
        return {"text": text} | dict.fromkeys(("loss_mask", "segment_ids", "positions"), Feature(self.chunk_size))

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        text = records.segments.column("text")
        loss_mask = records.segments.column("loss_mask")
        if self.packing == "none":
            return {"text": text, "loss_mask": loss_mask}
        packed = packing.pad(text, records.firsts, self.chunk_size, self.info.pad)
        return {
            "text": packed.values,
            "loss_mask": packing.spread(loss_mask.values, packed.segment_ids, 0),
            "segment_ids": packed.segment_ids,
            "positions": packed.positions,
        }
