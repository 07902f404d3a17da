"""A labelled example, as it is read and as it is once tokenized."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from pipeline.batches.ragged import Array
from pipeline.batches.texts import Part, StructuredDocument
from pipeline.cells import as_list
from pipeline.errors import BadRecord, plural, quote
from pipeline.json_terms import describe, text_of
from pipeline.objectives.labelled.labels import is_unlabelled
from pipeline.objectives.layouts import RecordLayout, Values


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
