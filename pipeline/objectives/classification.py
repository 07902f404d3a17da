"""Classifying a text or a pair of texts, with the features of BERT's `run_classifier.py`.

input_ids    [CLS] a b [SEP] c [SEP] [PAD]
input_mask   1     1 1 1     1 1     0
segment_ids  0     0 0 0     1 1     0
label_ids    2
"""

import math
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Feature
from pipeline.common.errors import BadRecord, Problems, quote
from pipeline.common.ragged import Array, Ragged
from pipeline.common.values import as_list, describe, text_of
from pipeline.config import Config
from pipeline.objectives.base import Display
from pipeline.objectives.labelled.labels import (
    DASH,
    IGNORED,
    MISSING_VALUES,
    UNLABELLED,
    class_ids,
    hot_classes,
    is_unlabelled,
    is_zeros_and_ones,
)
from pipeline.objectives.labelled.objective import (
    LabelledObjective,
    LabelledText,
    LabelledTokens,
    name_of,
)
from pipeline.objectives.layouts import FieldType, RecordLayout, Values, plain_text


class ClassificationDisplay(Display):
    """Names the record's label."""

    def note(self, record: Mapping[str, Array], labels: Sequence[str]) -> str:
        ids = record["label_ids"]
        if ids.dtype.kind == "f":
            return f"label: {'none' if np.isnan(ids[0]) else format(ids[0], 'g')}"
        if ids[0] == IGNORED:
            return "label: none"
        if len(ids) > 1:
            return f"labels: [{', '.join(name_of(label, labels) for label in np.flatnonzero(ids).tolist())}]"
        return f"label: {name_of(ids[0], labels)}"


class Classification(LabelledObjective):
    """The objective `classification`: one class, several classes or a number for each example."""

    display = ClassificationDisplay("Classification", "the label")
    setting_names = (*LabelledObjective.setting_names, "text_field", "text_pair_field", "label_field", "regression")

    @property
    def special_tokens_added(self) -> int:
        inputs = (self.config, *self.config.input_dir, *self.config.validation_input)
        has_pairs = any(getattr(settings, "text_pair_field", None) for settings in inputs)
        return self.info.template.added(2 if has_pairs else 1)

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        text = plain_text(settings.text_field)
        pair = {"text pair": settings.text_pair_field} if settings.text_pair_field else {}

        def read(found: Values, record: dict[str, Any]) -> LabelledText:
            second = [text_of(found[role], f"field {quote(name)}") for role, name in pair.items()]
            return LabelledText([str(text.read(found, record)), *second], found["label"], settings.label_field)

        fields = text.fields | pair | {"label": settings.label_field}
        return [RecordLayout(fields, "--text_field, --text_pair_field and --label_field", read)]

    @classmethod
    def check_settings(cls, config: Config, given: Set[str], problems: Problems) -> None:
        if config.regression and config.labels:
            problems.add("--regression has no classes, and --labels lists some", "Leave one of them out.")

    def set_up(self) -> None:
        super().set_up()
        types = self.field_types
        self._placeholders = {DASH, *MISSING_VALUES} - set(map(str.casefold, types.label_names))
        if not types.label_names:  # among names, only the whole corpus can tell whether a dash is a class
            self._placeholders = set() if types.label == FieldType("text") else {DASH}

    def label_codes(self, document: LabelledText, counters: Counters) -> list[float]:
        label = as_list(DASH if document.label == DASH.encode() else document.label)
        field = document.label_field
        if isinstance(label, str) and label.strip().casefold() in self._placeholders:
            return [math.nan]
        is_multi_label = self.field_types.label.is_list
        if isinstance(label, list) != is_multi_label and not is_unlabelled(label):
            usual = "lists of labels" if is_multi_label else "one label each"
            raise BadRecord(
                f"field {quote(field)} is unlike the first records, which have {usual}", found=describe(label)
            )
        if not isinstance(label, list):
            counters["labels_read"]["minus_one"] += label in (UNLABELLED, str(UNLABELLED))
            labels = [None if is_multi_label else label]
            return self._label_reader.codes(labels, field, False, counters["label_names"])
        if self.field_types.is_multi_hot:
            label = self._hot_names(label, field)
        elif is_zeros_and_ones(label) and len(label) > len(set(label)):
            raise BadRecord(
                f"field {quote(field)} seems to have a 0 or 1 for each class, and the first records list their classes",
                "List the classes that apply, as in [2, 5]",
            )
        codes = self._label_reader.codes(label, field, True, counters["label_names"])
        labelled = sorted({code for code in codes if not np.isnan(code)})
        return labelled or codes[:1]

    def _hot_names(self, items: list[object], field: str) -> list[str | None]:
        """The classes that have a 1. As this objective writes it, an unlabelled example may have -100 for each."""
        names = self.field_types.label_names
        if items and all(item in (None, UNLABELLED, IGNORED) for item in items):
            return [None]
        if len(items) != len(names) or not is_zeros_and_ones(items):
            raise BadRecord(f"field {quote(field)} does not have a 0 or 1 for each of the {len(names):,} classes")
        return [names[position] for position in hot_classes(items)]

    def truncated(self, example: LabelledTokens) -> LabelledTokens:
        template = self.info.template
        items = template.texts_in(example.input_ids, example.item_lengths.tolist())
        lengths = _longest_first(example.item_lengths.tolist(), self.chunk_size - template.added(len(items)))
        input_ids = template.applied_to([item[:length] for item, length in zip(items, lengths, strict=True)])
        return LabelledTokens(input_ids, np.array(lengths), example.labels)

    @property
    def label_features(self) -> dict[str, Feature]:
        label = self.field_types.label
        length = max(1, len(self.label_names)) if label.is_list else 1
        dtype = "float32" if label.item == "float" else "int64"
        bounds = (IGNORED, 1) if label.is_list else super().label_features["label_ids"].bounds
        return {"label_ids": Feature(length, dtype, bounds=bounds)}

    def label_ids(self, labels: Ragged, item_lengths: Ragged, counters: Counters) -> Array:
        if self.field_types.label.item == "float":
            return labels.values[:, None]
        ids = class_ids(labels.values, self.field_types, self.label_names)
        if not self.field_types.label.is_list:
            return ids[:, None]
        rows = np.zeros((len(labels), max(1, len(self.label_names))), np.int8)
        owners = np.repeat(np.arange(len(labels)), labels.lengths)
        rows[owners[ids != IGNORED], ids[ids != IGNORED]] = 1
        rows[owners[ids == IGNORED]] = IGNORED
        return rows


def _longest_first(lengths: list[int], room: int) -> list[int]:
    """The lengths to which one or two texts are cut to fit `room`. The longer is cut first, as in transformers."""
    if len(lengths) == 1:
        return [room]
    shorter = min(*lengths, room // 2)
    return [room - shorter, shorter] if lengths[0] > lengths[1] else [shorter, room - shorter]
