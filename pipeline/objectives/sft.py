"""Supervised fine-tuning: conversations, or prompts and completions, with a mask of the tokens to learn.

text        <user> Hi <end> <assistant> Hello ! <end>
loss_mask   0      0  0     0           1     1 1
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import MASK, Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.errors import BadRecord
from pipeline.common.ragged import Ragged
from pipeline.common.texts import StructuredDocument
from pipeline.config import Config
from pipeline.datasets.trainers import trainer_for
from pipeline.objectives import packing
from pipeline.objectives.base import Display, Marks, RecordKey, ShownFeature, Tokenized
from pipeline.objectives.chat.conversation import Conversation, has_substance
from pipeline.objectives.chat.layouts import (
    alpaca_layouts,
    chat_layout,
    completion_layout,
    ignoring,
    refused_preference_layout,
)
from pipeline.objectives.chat.objective import ChatObjective, Prepared
from pipeline.objectives.layouts import RecordLayout


class FineTuningDisplay(Display):
    """Marks the tokens that the loss covers."""

    def marks(self, feature: ShownFeature) -> Marks:
        return replace(super().marks(feature), loss_mask=feature.record["loss_mask"])


class SupervisedFineTuning(ChatObjective):
    """The objective `sft`: learning the assistant's replies in a conversation."""

    display = FineTuningDisplay("Supervised fine-tuning", "the marked tokens", legend="loss")
    setting_names = (
        *("separator", "bos", "pad_token", "packing", "on_too_long", "chat_template", "keep_fields"),
        *("chat_template_kwargs", "ignore_keys", "messages_field", "prompt_field", "completion_field", "train_on"),
    )
    packings = ("best_fit", "none")

    def set_up(self) -> None:
        self.train_on = self.config.train_on
        super().set_up()

    @classmethod
    def packing_of(cls, config: Config) -> str:
        return config.packing or ("best_fit" if trainer_for(config).packs_examples else "none")

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        names = [settings.messages_field] if settings.messages_field else ["messages", "conversations"]
        chats = list(map(chat_layout, names))
        pair = completion_layout(settings.prompt_field, settings.completion_field)
        if settings.messages_field:
            layouts = [*chats, pair]
        elif list(pair.fields) != list(pair.fields.values()):
            layouts = [pair, *chats]
        else:
            layouts = [*chats, pair, *alpaca_layouts(), refused_preference_layout()]
        return [ignoring(settings.ignore_keys, layout) for layout in layouts]

    def columns(self) -> Schema:
        return Schema((self.token_column("text"), Column("loss_mask", "u1")))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Prepared | None:
        assert isinstance(document, Conversation)
        messages = document.messages
        if document.form != "chat" and not any(map(has_substance, messages)):
            return None
        learned = range(len(messages)) if self.train_on == "all" else document.replies(self.train_on == "last")
        if not any(has_substance(messages[index]) for index in learned):
            raise BadRecord(f"the record has nothing to learn from: {_why_nothing(document)}")
        (prepared,) = self.prepare_conversations([document], counters)
        return prepared

    def tokenize(self, prepared: list[Prepared]) -> Tokenized:
        ids, loss_masks, text_lengths, _ = zip(*self.examples(prepared), strict=True)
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
            return {"text": text, "loss_mask": Feature(None, max_length=self.chunk_size, bounds=MASK)}
        text = Feature(self.chunk_size, token_ids=True, counted=True, nonzero_unless_padding="segment_ids")
        numbering = dict.fromkeys(("segment_ids", "positions"), packing.numbering_feature(self.chunk_size))
        return {"text": text, "loss_mask": Feature(self.chunk_size, bounds=MASK)} | numbering

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        text = records.segments.column("text")
        loss_mask = records.segments.column("loss_mask")
        counters["tokens"]["with_loss"] += int(loss_mask.values.sum())
        if self.packing == "none":
            return {"text": text, "loss_mask": loss_mask}
        packed = packing.pad(text, records.firsts, self.chunk_size, self.info.pad)
        return {
            "text": packed.values,
            "loss_mask": packing.spread(loss_mask.values, packed.segment_ids, 0),
            "segment_ids": packed.segment_ids,
            "positions": packed.positions,
        }


def _why_nothing(conversation: Conversation) -> str:
    if conversation.form != "chat":
        return "its completion is empty"
    return "its replies have a weight of 0 or no text" if conversation.unweighted else "no reply to learn has any text"
