"""The base class of the objectives with labels, which write BERT's four features.

An example is a list of *items*: its one or two texts, its words, or its sentences. Each is encoded on its own.
"""

import functools
import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import MASK, Column, Documents, Feature, Features, RecordBatch, Schema
from pipeline.common.errors import BadRecord, DatasetWarning, SettingsError, plural, quote
from pipeline.common.ragged import Array, Ragged, offsets_of, spans_of
from pipeline.common.texts import Part, StructuredDocument
from pipeline.common.values import as_list, describe, text_of
from pipeline.config import Config
from pipeline.objectives import packing
from pipeline.objectives.base import Display, Marks, Objective, RecordKey, ShownFeature, Tokenized
from pipeline.objectives.kept_fields import KEPT_COLUMN
from pipeline.objectives.labelled.labels import IGNORED, LabelReader, class_ids, is_unlabelled
from pipeline.objectives.layouts import RecordLayout, Values
from pipeline.tokenization.offsets import Aligner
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
    spans: Array = np.empty(0)  # the tokens of each label, if it is an answer, an entity or a relation
    offsets: Array = np.empty(0)  # the start and the stop of each token's characters, in a context
    example_id: Array = np.empty(0)  # in UTF-8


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

    @functools.cached_property
    def aligner(self) -> Aligner:
        """The tokenizer for texts whose labels are spans of characters."""
        return Aligner(self.tokenizer, self.info)

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return TokenizerNeeds(separator=False, template=True, written_roles=("cls", "bos", "sep", "eos"))

    def columns(self) -> Schema:
        return Schema((self.token_column("input_ids"), Column("item_lengths", "<i4"), Column("labels", "<f8")))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Any:
        assert isinstance(document, LabelledText)
        if not any(map(str.strip, document.items)):
            return None
        return Prepared(document.items, self.label_codes(document, counters))

    def label_codes(self, document: LabelledText, counters: Counters) -> list[float]:
        """The codes of an example's labels. Raises `BadRecord`."""
        assert isinstance(document.label, list)
        return self._label_reader.codes(document.label, document.label_field, True, counters["label_names"])

    def tokenize(self, prepared: list[Any]) -> Tokenized:
        """`prepared` has a `Prepared` for each example, or `LabelledTokens` where `prepare` had to encode it."""
        encoded = self._encoded([example for example in prepared if isinstance(example, Prepared)])
        examples = [next(encoded) if isinstance(example, Prepared) else example for example in prepared]
        return Tokenized(self.columns_of(examples), np.array([example.item_lengths.sum() for example in examples]))

    def _encoded(self, prepared: list[Prepared]) -> Iterator[LabelledTokens]:
        texts = [item for example in prepared for item in example.items]
        positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}  # words repeat a lot
        distinct = self.tokenizer.encode(list(positions), self.token_dtype)
        items = distinct.take(np.array([positions[text] for text in texts]))
        start = 0
        for example in prepared:
            own = items.slice(start, start + len(example.items))
            start += len(example.items)
            input_ids = self.framed(own) if len(own.values) else own.values
            yield LabelledTokens(input_ids, own.lengths, np.array(example.codes))

    def framed(self, items: Ragged) -> Array:
        """The ids of one example's items, with the special tokens around them."""
        return self.info.template.applied_to([items[index] for index in range(len(items))])

    def columns_of(self, examples: Sequence[LabelledTokens]) -> dict[str, Ragged]:
        return {
            column.name: Ragged.of([getattr(example, column.name) for example in examples], column.dtype)
            for column in self.columns().per_token
        }

    def examples_in(self, documents: Documents) -> list[LabelledTokens]:
        """An objective's columns are the first fields of `LabelledTokens`, in their order."""
        columns = [documents.column(column.name) for column in self.columns().per_token]
        return [LabelledTokens(*(column[index] for column in columns)) for index in range(len(documents))]

    def truncate(self, documents: Documents) -> Documents:
        if not (documents.schema.stored_tokens(documents.rows) > self.chunk_size).any():
            return documents
        examples = self.examples_in(documents)
        cut = [self.truncated(example) if len(example.input_ids) > self.chunk_size else example for example in examples]
        return documents.with_columns(self.columns_of(cut))

    @abstractmethod
    def truncated(self, example: LabelledTokens) -> LabelledTokens:
        """An example that is too long, cut to fit a record. It has no ids if nothing fits."""

    def pack(self, documents: Documents, key: RecordKey, counters: Counters) -> Iterator[RecordBatch]:
        for start, stop in spans_of(offsets_of(documents.tokens), self.sizes.packed_batch_tokens):
            whole = documents.slice(start, stop)
            by_example = [self.split(example, counters) for example in self.examples_in(whole)]
            owners = np.repeat(np.arange(len(whole)), list(map(len, by_example)))
            columns = self.columns_of([segment for segments in by_example for segment in segments])
            if self.field_types.kept:
                columns[KEPT_COLUMN.name] = whole.column(KEPT_COLUMN.name).take(owners)
            counters["added"]["cls_and_sep"] += (len(owners) - len(whole)) * self.special_tokens_added
            yield RecordBatch(Documents.of(whole.schema, columns, whole.rows[owners]), np.arange(len(owners) + 1))

    def split(self, example: LabelledTokens, counters: Counters) -> list[LabelledTokens]:
        """An example as one or more that each fit a record, if the objective `packs`. Counts any text it repeats."""
        raise NotImplementedError

    @property
    def label_features(self) -> dict[str, Feature]:
        """The features that `build_labels` gives."""
        return {"label_ids": Feature(self.chunk_size, bounds=(IGNORED, len(self.label_names) - 1))}

    @property
    def features(self) -> dict[str, Feature]:
        slots = (*self.info.template.single, *self.info.template.pair)
        return {
            "input_ids": Feature(self.chunk_size, token_ids=True, counted=True, nonzero_unless_padding="input_mask"),
            "input_mask": Feature(self.chunk_size, bounds=MASK),
            "segment_ids": Feature(self.chunk_size, bounds=(0, max(1, *(slot.segment_id for slot in slots)))),
            **self.label_features,
        }

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        examples = records.segments
        input_ids = examples.column("input_ids")
        input_mask = (np.arange(self.chunk_size) < input_ids.lengths[:, None]).view(np.uint8)
        return {
            "input_ids": packing.spread(input_ids.values, input_mask, self.info.pad),
            "input_mask": input_mask,
            "segment_ids": packing.spread(self.segment_ids(examples.column("item_lengths")), input_mask, 0),
            **self.build_labels(examples, counters),
        }

    def segment_ids(self, item_lengths: Ragged) -> Array:
        """The segment id of each token of some examples, end to end."""
        examples = (item_lengths[index].tolist() for index in range(len(item_lengths)))
        return np.concatenate(list(map(self.info.template.segment_ids, examples)))

    def build_labels(self, examples: Documents, counters: Counters) -> Features:
        return {"label_ids": self.label_ids(examples.column("labels"), examples.column("item_lengths"), counters)}

    def label_ids(self, labels: Ragged, item_lengths: Ragged, counters: Counters) -> Array:
        """The feature `label_ids` of some examples, one in each row."""
        raise NotImplementedError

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
