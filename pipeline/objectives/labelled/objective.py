"""The base class of the objectives with labels, which write BERT's four features.

An example is a list of *items*: its one or two texts, its words, or its sentences. Each is encoded on its own.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import MASK, Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.errors import BadRecord, DatasetWarning, SettingsError, plural, quote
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
    """An example as it was read: its items, and its label or labels."""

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


class Prepared(NamedTuple):
    """An example whose labels have been checked."""

    items: list[str]
    codes: list[float]


class LabelledTokens(NamedTuple):
    """One tokenized example. It has a value for each of its objective's columns."""

    input_ids: Array  # with the special tokens
    item_lengths: Array  # the tokens of each text, word or sentence
    labels: Array  # as codes


class LabelledObjective(Objective):
    """An objective whose records each hold one example, in the tokenizer's template and padded to one length."""

    setting_names: ClassVar[tuple[str, ...]] = ("pad_token", "on_too_long", "keep_fields", "labels")
    has_labels = True
    usual_on_too_long = "truncate"  # skipping would take out whole classes, since length goes with the label
    has_length_limit = True
    is_plain_text = False
    uses_template = True  # whether `framed` applies the tokenizer's template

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
        """The special tokens that an example needs, however far it is cut."""

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return TokenizerNeeds(separator=False, template=True, written_roles=("cls", "bos", "sep", "eos"))

    def columns(self) -> Schema:
        return Schema((self.token_column("input_ids"), Column("item_lengths", "<i4"), Column("labels", "<f8")))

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
        texts = [item for example in prepared for item in example.items]
        positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}  # words repeat a lot
        distinct = self.tokenizer.encode(list(positions), self.token_dtype)
        items = distinct.take(np.array([positions[text] for text in texts]))
        examples = []
        text_lengths = []
        start = 0
        for example in prepared:
            own = items.slice(start, start + len(example.items))
            start += len(example.items)
            input_ids = self.framed(own) if len(own.values) else own.values
            examples.append(LabelledTokens(input_ids, own.lengths, np.array(example.codes)))
            text_lengths.append(len(own.values))
        return Tokenized(self.columns_of(examples), np.array(text_lengths))

    @abstractmethod
    def framed(self, items: Ragged) -> Array:
        """The ids of one example's items, with the special tokens around them."""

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
        cut = [self.truncated(example) if len(example.input_ids) > self.chunk_size else example for example in examples]
        return documents.with_columns(self.columns_of(cut))

    @abstractmethod
    def truncated(self, example: LabelledTokens) -> LabelledTokens:
        """An example that is too long, cut to fit a record. It has no ids if nothing fits."""

    @property
    def features(self) -> dict[str, Feature]:
        slots = (*self.info.template.single, *self.info.template.pair)
        return {
            "input_ids": Feature(self.chunk_size, token_ids=True, counted=True, nonzero_unless_padding="input_mask"),
            "input_mask": Feature(self.chunk_size, bounds=MASK),
            "segment_ids": Feature(self.chunk_size, bounds=(0, max(1, *(slot.segment_id for slot in slots)))),
            "label_ids": Feature(self.chunk_size, bounds=(IGNORED, len(self.label_names) - 1)),
        }

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        examples = records.segments
        input_ids = examples.column("input_ids")
        input_mask = (np.arange(self.chunk_size) < input_ids.lengths[:, None]).view(np.uint8)
        item_lengths = examples.column("item_lengths")
        return {
            "input_ids": packing.spread(input_ids.values, input_mask, self.info.pad),
            "input_mask": input_mask,
            "segment_ids": packing.spread(self.segment_ids(item_lengths), input_mask, 0),
            "label_ids": self.label_ids(examples.column("labels"), item_lengths, counters),
        }

    @abstractmethod
    def segment_ids(self, item_lengths: Ragged) -> Array:
        """The segment id of each token of some examples, end to end."""

    @abstractmethod
    def label_ids(self, labels: Ragged, item_lengths: Ragged, counters: Counters) -> Array:
        """The feature `label_ids` of some examples, one in each row."""

    def tags_at(self, labels: Ragged, starts: Array, has_tokens: Array | slice) -> Array:
        """`label_ids` for tags: each item's class at its position in `starts`, and `IGNORED` elsewhere.

        `has_tokens` selects the items that have a token to carry their tag.
        """
        rows = np.full((len(labels), self.chunk_size), IGNORED)
        owners = np.repeat(np.arange(len(labels)), labels.lengths)
        ids = class_ids(labels.values[has_tokens], self.field_types, self.label_names)
        rows[owners[has_tokens], starts[has_tokens]] = ids
        return rows

    def written_labels(self, documents: Documents) -> Ragged:
        return documents.column("labels")

    def settings_warnings(self) -> Iterator[DatasetWarning]:
        yield from super().settings_warnings()
        is_for_encoder = bool({"cls", "mask"} & self.info.roles.keys())
        if self.uses_template and is_for_encoder and not self.info.template.added(1):
            yield DatasetWarning(
                f"Tokenizer {self.info.name} has no template, so the records will have no [CLS] or [SEP]. If the "
                "model needs them, use a tokenizer.json that has a post_processor."
            )


def tagged_layout(kind: type[LabelledText], noun: str, items_field: str, tags_field: str) -> RecordLayout:
    """The layout of a list of words or sentences, with a tag for each in another list."""

    def read(values: Values, _record: object) -> LabelledText | None:
        if values["items"] in (None, ""):
            return None
        written = _list_in(values["items"], items_field, noun)
        for number, item in enumerate(written, 1):
            if not isinstance(item, str | bytes):
                raise BadRecord(f"item {number} of field {quote(items_field)} is not text", found=describe(item))
        items = [item if type(item) is str else text_of(item, f"field {quote(items_field)}") for item in written]
        tags = [None] * len(items) if is_unlabelled(values["label"]) else _list_in(values["label"], tags_field, "tag")
        if len(tags) != len(items):
            lacking = (
                f"{noun} {len(tags) + 1} has no tag" if len(tags) < len(items) else f"tag {len(items) + 1} is extra"
            )
            raise BadRecord(
                f"field {quote(items_field)} has {plural(len(items), noun)}, "
                f"and field {quote(tags_field)} has {plural(len(tags), 'tag')}: {lacking}"
            )
        return kind(items, tags, tags_field)

    fields = {"items": items_field, "label": tags_field}
    return RecordLayout(fields, f"--{noun}s_field and --tags_field", read, lists=(items_field, tags_field))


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
    """The name of a class, or its number if it has no name."""
    return names[label] if 0 <= label < len(names) else str(label)


def starts_within(lengths: Ragged) -> Array:
    """Where each item starts in its own example, given the lengths of each example's items."""
    ends = np.cumsum(lengths.values, dtype=np.int64)
    example_starts = np.append(0, ends)[lengths.offsets[:-1]]
    starts: Array = ends - lengths.values - np.repeat(example_starts, lengths.lengths)
    return starts
