"""What the objectives with labels have in common: their settings, their columns and BERT's four features."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.errors import BadRecord, SettingsError, plural, quote
from pipeline.common.ragged import Array, Ragged
from pipeline.common.texts import Part, StructuredDocument
from pipeline.common.values import as_list, describe, text_of
from pipeline.config import Config
from pipeline.objectives import packing
from pipeline.objectives.base import Display, Marks, Objective, RecordKey, ShownFeature, Tokenized
from pipeline.objectives.labelled.labels import IGNORED, LabelReader, class_ids, is_unlabelled
from pipeline.objectives.layouts import RecordLayout, Values
from pipeline.tokenization.tokenizer import TokenizerNeeds


@dataclass(frozen=True)
class LabelledText(StructuredDocument):
    """An example's items, which are its one or two texts, its words or its sentences; and its label or labels."""

    items: list[str]
    label: object  # as the record has it
    label_field: str  # for messages

    def texts(self) -> list[str]:
        return self.items

    def map_texts(self, change: Callable[[str], str]) -> Self:
        return replace(self, items=list(map(change, self.items)))

    def content(self) -> bytes:
        return json.dumps(self.items).encode()

    def parts(self) -> list[Part]:
        return [Part("text", text) for text in self.texts()]

    def first_prompt(self) -> bytes:
        return self.content()


@dataclass(frozen=True)
class TaggedWords(LabelledText):
    """An example whose items are words. Filters and statistics see them as one text."""

    def texts(self) -> list[str]:
        return [" ".join(self.items)]


class LabelledTokens(NamedTuple):
    """One tokenized example. It has a value for each of its objective's columns."""

    input_ids: Array  # with the special tokens
    part_lengths: Array  # in tokens
    labels: Array  # as codes


def tagged_layout(kind: type[LabelledText], noun: str, parts_field: str, tags_field: str) -> RecordLayout:
    """The layout of a list of words or sentences, with a tag for each in another list."""

    def read(values: Values, _record: object) -> LabelledText | None:
        if values["parts"] in (None, ""):
            return None
        items = _list_in(values["parts"], parts_field, noun)
        for number, item in enumerate(items, 1):
            if not isinstance(item, str | bytes):
                raise BadRecord(f"item {number} of field {quote(parts_field)} is not text", found=describe(item))
        parts = [item if type(item) is str else text_of(item, f"field {quote(parts_field)}") for item in items]
        tags = [None] * len(parts) if is_unlabelled(values["label"]) else _list_in(values["label"], tags_field, "tag")
        if len(tags) != len(parts):
            lacking = (
                f"{noun} {len(tags) + 1} has no tag" if len(tags) < len(parts) else f"tag {len(parts) + 1} is extra"
            )
            raise BadRecord(
                f"field {quote(parts_field)} has {plural(len(parts), noun)}, "
                f"and field {quote(tags_field)} has {plural(len(tags), 'tag')}: {lacking}"
            )
        return kind(parts, tags, tags_field)

    fields = {"parts": parts_field, "label": tags_field}
    return RecordLayout(fields, f"--{noun}s_field and --tags_field", read, lists=(parts_field, tags_field))


def _list_in(value: object, field: str, noun: str) -> Sequence[object]:
    items = as_list(value)
    if not isinstance(items, list):
        raise BadRecord(
            f"field {quote(field)} is not a list of {noun}s",
            'Write it as a JSON list, such as ["a", "b"]',
            describe(value),
        )
    return items


class TagDisplay(Display):
    """Shows each tag at the token that has it."""

    def marks(self, feature: ShownFeature) -> Marks:
        label_ids = feature.record["label_ids"].tolist()
        tags = {at: name_of(label, feature.labels) for at, label in enumerate(label_ids) if label != IGNORED}
        return replace(super().marks(feature), tags=tags)


def name_of(label: int, names: Sequence[str]) -> str:
    return names[label] if 0 <= label < len(names) else str(label)


class Prepared(NamedTuple):
    """An example whose labels have been checked."""

    parts: list[str]
    codes: list[float]


class LabelledObjective(Objective):
    """An objective whose records each hold one example, in the tokenizer's template and padded to one length."""

    setting_names: ClassVar[tuple[str, ...]] = ("pad_token", "on_too_long", "keep_fields", "labels")
    has_labels = True
    usual_on_too_long = "truncate"  # skipping would take out whole classes, since length goes with the label
    has_length_limit = True
    is_plain_text = False

    def set_up(self) -> None:
        self._label_reader = LabelReader(self.field_types)
        if self.chunk_size <= self.special_tokens_added:
            raise SettingsError(
                f"--chunk_size {self.chunk_size} leaves no room beside the special tokens",
                f"Use {self.special_tokens_added + 1} or more.",
            )

    @property
    @abstractmethod
    def special_tokens_added(self) -> int:
        """The most special tokens that the shortest example gets."""

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return TokenizerNeeds(separator=False, template=True, written_roles=("cls", "bos", "sep", "eos"))

    def columns(self) -> Schema:
        return Schema((self.token_column("input_ids"), Column("part_lengths", "<i4"), Column("labels", "<f8")))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Prepared | None:
        assert isinstance(document, LabelledText)
        if not any(map(str.strip, document.items)):
            return None
        return Prepared(document.items, self.label_codes(document, counters))

    def label_codes(self, document: LabelledText, counters: Counters) -> list[float]:
        """The codes of an example's labels. Raises `BadRecord`."""
        assert isinstance(document.label, list)
        return self._label_reader.codes(document.label, document.label_field, True, counters["label_names"])

    def tokenize(self, prepared: list[Prepared]) -> Tokenized:
        texts = [part for example in prepared for part in example.parts]
        positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}  # words repeat a lot
        distinct = self.tokenizer.encode(list(positions), self.token_dtype)
        parts = distinct.take(np.array([positions[text] for text in texts]))
        examples = []
        text_lengths = []
        start = 0
        for example in prepared:
            own = parts.slice(start, start + len(example.parts))
            start += len(example.parts)
            input_ids = self.framed(own) if len(own.values) else own.values
            examples.append(LabelledTokens(input_ids, own.lengths, np.array(example.codes)))
            text_lengths.append(len(own.values))
        return Tokenized(self.columns_of(examples), np.array(text_lengths))

    @abstractmethod
    def framed(self, parts: Ragged) -> Array:
        """One example's parts with the special tokens around them."""

    def columns_of(self, examples: Sequence[LabelledTokens]) -> dict[str, Ragged]:
        columns = zip(self.columns().per_token, zip(*examples, strict=True), strict=True)
        return {column.name: Ragged.of(rows, column.dtype) for column, rows in columns}

    def examples_in(self, documents: Documents) -> list[LabelledTokens]:
        ids, lengths, labels = map(documents.column, LabelledTokens._fields)
        return [LabelledTokens(ids[index], lengths[index], labels[index]) for index in range(len(documents))]

    def truncate(self, documents: Documents) -> Documents:
        if not (documents.schema.stored_tokens(documents.rows) > self.chunk_size).any():
            return documents
        examples = self.examples_in(documents)
        cut = [self.truncated(one) if len(one.input_ids) > self.chunk_size else one for one in examples]
        return documents.with_columns(self.columns_of(cut))

    @abstractmethod
    def truncated(self, example: LabelledTokens) -> LabelledTokens:
        """What fits a record of an example that is too long. It has no ids if nothing does."""

    @property
    def features(self) -> dict[str, Feature]:
        return {
            "input_ids": Feature(self.chunk_size, token_ids=True, counted=True, nonzero_unless_padding="input_mask"),
            **dict.fromkeys(("input_mask", "segment_ids", "label_ids"), Feature(self.chunk_size)),
        }

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        examples = records.segments
        input_ids = examples.column("input_ids")
        input_mask = (np.arange(self.chunk_size) < input_ids.lengths[:, None]).view(np.uint8)
        part_lengths = examples.column("part_lengths")
        return {
            "input_ids": packing.spread(input_ids.values, input_mask, self.info.pad),
            "input_mask": input_mask,
            "segment_ids": packing.spread(self.segment_ids(part_lengths), input_mask, 0),
            "label_ids": self.label_ids(examples.column("labels"), part_lengths, counters),
        }

    @abstractmethod
    def segment_ids(self, part_lengths: Ragged) -> Array:
        """The segment id of each token of some examples, end to end."""

    @abstractmethod
    def label_ids(self, labels: Ragged, part_lengths: Ragged, counters: Counters) -> Array:
        """The feature `label_ids` of some examples, one in each row."""

    def tags_at(self, labels: Ragged, starts: Array, has_tokens: Array | slice) -> Array:
        """Rows in which each part's label is at the part's start."""
        rows = np.full((len(labels), self.chunk_size), IGNORED)
        owners = np.repeat(np.arange(len(labels)), labels.lengths)
        ids = class_ids(labels.values[has_tokens], self.field_types, self.label_names)
        rows[owners[has_tokens], starts[has_tokens]] = ids
        return rows

    def written_labels(self, documents: Documents) -> Ragged:
        return documents.column("labels")

    def template_warnings(self) -> Iterator[str]:
        """A warning for an encoder's tokenizer that adds nothing around a text."""
        if not self.info.template.added(1) and {"cls", "mask"} & self.info.roles.keys():
            yield (
                f"Tokenizer {self.info.name} has no template, so the records will have no [CLS] or [SEP]. If the "
                "model needs them, use a tokenizer.json that has a post_processor."
            )


def starts_within(lengths: Ragged) -> Array:
    """Where each part starts in its own example, given the lengths of each example's parts."""
    ends = np.cumsum(lengths.values, dtype=np.int64)
    example_starts = np.append(0, ends)[lengths.offsets[:-1]]
    starts: Array = ends - lengths.values - np.repeat(example_starts, lengths.lengths)
    return starts
