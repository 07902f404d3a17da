"""Labelling each sentence of a document, as BERTSum does for extractive summaries (Liu 2019).

input_ids    [CLS] a    b    [SEP] [CLS] c    [SEP] [PAD]
segment_ids  0     0    0    0     1     1    1     0
label_ids    1     -100 -100 -100  0     -100 -100  -100
"""

from collections.abc import Iterator

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.errors import DatasetWarning, SettingsError
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.config import Config
from pipeline.objectives.labelled.objective import (
    LabelledObjective,
    LabelledText,
    LabelledTokens,
    TagDisplay,
    starts_within,
    tagged_layout,
)
from pipeline.objectives.layouts import RecordLayout

_FRAME = 2  # [CLS] and [SEP]


class SentenceClassification(LabelledObjective):
    """The objective `sentence_classification`: a label for each sentence."""

    display = TagDisplay("Sentence classification", "each sentence's first token")
    setting_names = (*LabelledObjective.setting_names, "tags_field", "sentences_field")
    has_tags = True
    uses_template = False
    special_tokens_added = _FRAME

    def set_up(self) -> None:
        super().set_up()
        roles = self.info.roles
        first = roles.get("cls", roles.get("bos"))
        last = roles.get("sep", roles.get("eos"))
        if first is None or last is None:
            raise SettingsError(
                f"--objective sentence_classification needs [CLS] and [SEP], which {self.info.name} lacks",
                "Use a BERT-like tokenizer, or name cls_token and sep_token in its tokenizer_config.json.",
            )
        self._frame = ([first], [last])

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        return [tagged_layout(LabelledText, "sentence", settings.sentences_field, settings.tags_field)]

    def framed(self, items: Ragged) -> Array:
        return items.wrapped(*self._frame).values

    def truncated(self, example: LabelledTokens) -> LabelledTokens:
        offsets = offsets_of(example.item_lengths + _FRAME)
        count = np.searchsorted(offsets, self.chunk_size, "right") - 1
        if not count:  # the first sentence alone is too long
            input_ids = np.append(example.input_ids[: self.chunk_size - 1], self._frame[1])
            return LabelledTokens(input_ids, np.array([self.chunk_size - _FRAME]), example.labels[:1])
        return LabelledTokens(example.input_ids[: offsets[count]], example.item_lengths[:count], example.labels[:count])

    def segment_ids(self, item_lengths: Ragged) -> Array:
        numbers = np.arange(len(item_lengths.values)) - np.repeat(item_lengths.offsets[:-1], item_lengths.lengths)
        return np.repeat(numbers % 2, item_lengths.values + _FRAME)

    def label_ids(self, labels: Ragged, item_lengths: Ragged, counters: Counters) -> Array:
        starts = starts_within(Ragged(item_lengths.values + _FRAME, item_lengths.offsets))
        return self.tags_at(labels, starts, slice(None))

    def settings_warnings(self) -> Iterator[DatasetWarning]:
        yield from super().settings_warnings()
        if not any(slot.segment_id for slot in self.info.template.pair):
            yield DatasetWarning(
                f"segment_ids alternate between 0 and 1, but tokenizer {self.info.name} never gives a 1, so its model "
                "may have no embedding for it. Do not pass them as token_type_ids, or give the model a second one."
            )
