"""Preference pairs, for DPO and reward models: one prompt with a better and a worse reply.

chosen              <user> Hi <end> <assistant> Hello ! <end>
chosen_loss_mask    0      0  0     0           1     1 1
rejected            <user> Hi <end> <assistant> No <end>
rejected_loss_mask  0      0  0     0           1  1
"""

from dataclasses import replace

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import MASK, Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.errors import BadRecord
from pipeline.common.ragged import Ragged
from pipeline.common.texts import StructuredDocument
from pipeline.config import Config
from pipeline.objectives.base import Display, Marks, RecordKey, ShownFeature, Tokenized
from pipeline.objectives.chat.conversation import Conversation, PreferencePair, has_substance
from pipeline.objectives.chat.layouts import ignoring, preference_layout
from pipeline.objectives.chat.objective import ChatObjective, Prepared
from pipeline.objectives.layouts import RecordLayout

_MASK_NAMES = {"chosen": "chosen_loss_mask", "rejected": "rejected_loss_mask"}  # by side


class PreferenceDisplay(Display):
    """Marks each side's reply."""

    def marks(self, feature: ShownFeature) -> Marks:
        return replace(super().marks(feature), loss_mask=feature.record[_MASK_NAMES[feature.name]])


class Preference(ChatObjective):
    """The objective `preference`: telling the better of two replies from the worse."""

    display = PreferenceDisplay("Preference pairs", "the marked tokens", legend="loss")
    setting_names = (
        *("separator", "bos", "pad_token", "packing", "on_too_long", "chat_template", "keep_fields"),
        *("chat_template_kwargs", "ignore_keys", "prompt_field", "chosen_field", "rejected_field"),
    )
    packings = ("none",)

    @classmethod
    def text_trainer_mismatch(cls, config: Config) -> tuple[str, str]:
        return "--objective preference", "it reads one feature, text"

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        prompt_field = None if settings.prompt_field == "prompt" else settings.prompt_field
        named = preference_layout(prompt_field, settings.chosen_field, settings.rejected_field)
        layouts = [named]
        if list(named.fields) == list(named.fields.values()):
            layouts.append(replace(preference_layout(None, "chosen_messages", "rejected_messages"), is_offered=False))
        return [ignoring(settings.ignore_keys, layout) for layout in layouts]

    def columns(self) -> Schema:
        masks = (Column(name, "u1") for name in _MASK_NAMES.values())
        return Schema((*map(self.token_column, _MASK_NAMES), *masks))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> dict[str, Prepared] | None:
        assert isinstance(document, PreferencePair)
        sides = {"chosen": document.chosen, "rejected": document.rejected}
        if not any(has_substance(message) for side in sides.values() for message in side.messages):
            return None
        for name, side in sides.items():
            if not side.replies():
                raise BadRecord(f"the {name} side does not end with a reply of the assistant")
        if document.chosen.messages == document.rejected.messages:
            raise BadRecord("both sides of the pair are the same, so it has nothing to learn from", "Remove the pair")
        if _questions(document.chosen) != _questions(document.rejected):
            raise BadRecord("the two sides of the pair answer different prompts", "Give both the same prompt")
        return dict(zip(sides, self.prepare_conversations(list(sides.values()), counters), strict=True))

    def tokenize(self, prepared: list[dict[str, Prepared]]) -> Tokenized:
        columns = {}
        text_lengths = np.zeros(len(prepared), np.int64)
        for side, mask_name in _MASK_NAMES.items():
            ids, loss_masks, lengths, _ = zip(*self.examples([pair[side] for pair in prepared]), strict=True)
            columns[side] = Ragged.of(ids, self.token_dtype)
            columns[mask_name] = Ragged.of(loss_masks, np.uint8)
            text_lengths += lengths
        return Tokenized(columns, text_lengths)

    def truncate(self, documents: Documents) -> Documents:
        """Cuts both sides. A pair is dropped if a side loses all of its reply, or if the cut makes the sides equal."""
        columns = {column.name: documents.column(column.name) for column in self.columns().per_token}
        limits = np.full(len(documents), self.chunk_size)
        for name in _MASK_NAMES.values():
            limits[columns[name].heads(limits).sums() == 0] = 0
        chosen, rejected = columns["chosen"], columns["rejected"]
        for index in np.flatnonzero(np.maximum(chosen.lengths, rejected.lengths) > self.chunk_size).tolist():
            if np.array_equal(chosen[index][: self.chunk_size], rejected[index][: self.chunk_size]):
                limits[index] = 0
        return documents.with_columns({name: column.heads(limits) for name, column in columns.items()})

    @property
    def features(self) -> dict[str, Feature]:
        features = {}
        for side, mask_name in _MASK_NAMES.items():
            features[side] = Feature(None, max_length=self.chunk_size, token_ids=True, counted=True)
            features[mask_name] = Feature(None, max_length=self.chunk_size, bounds=MASK)
        return features

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        features = {name: records.segments.column(name) for name in self.features}
        counters["tokens"]["with_loss"] += sum(int(features[name].values.sum()) for name in _MASK_NAMES.values())
        return features


def _questions(side: Conversation) -> list[str]:
    return [message["content"].strip() for message in side.messages if message["role"] == "user"]
