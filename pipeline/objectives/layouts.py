"""Record layouts: the fields in which an input's records hold a document."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pipeline.common.errors import quote
from pipeline.common.texts import Document, Turn, Turns
from pipeline.common.values import text_of

Values = Mapping[str, Any]

ItemType = Literal["text", "integer", "float", "boolean"]  # only --objective text tells booleans from integers


@dataclass(frozen=True)
class RecordLayout:
    """One way in which a record can hold a document.

    A record has this layout if it has all the `fields`. `read` then gets their values by role, and the whole record.
    It returns the document, or None for a null one, or raises `BadRecord`.
    """

    fields: dict[str, str]  # each role's field name, which may be dotted
    flags: str  # those that name the fields, for error messages
    read: Callable[[Values, dict[str, Any]], Document | None]
    optional: tuple[str, ...] = ()  # other fields that `read` looks at, so that a table's reader decodes them
    is_plain_text: bool = False  # whether a bare string, such as a text file, is a document too
    is_offered: bool = True  # whether the error for a record with no known layout lists it
    refusing: tuple[str, ...] = ()  # fields for which `read` may refuse a record, unless --keep_fields has them
    lists: tuple[str, ...] = ()  # fields that hold lists, for a format that stores one value as a list of one
    takes_id: bool = False  # whether `read` gets the role "id": the text of --id_field, else of "id", or None


def plain_text(names: Sequence[str]) -> RecordLayout:
    """The layout of one text, in one field or joined from several."""
    fields = {f"text {number}": name for number, name in enumerate(names)}

    def read(values: Values, _record: dict[str, Any]) -> str:
        return "\n\n".join(text for text in read_turns(fields, values).texts() if text.strip())

    return RecordLayout(fields, "--text_field", read, is_plain_text=True)


def read_turns(fields: Mapping[str, str], values: Values) -> Turns:
    """The text of each field, under its role."""
    return Turns([Turn(role, text_of(values[role], f"field {quote(name)}")) for role, name in fields.items()])


@dataclass(frozen=True)
class FieldType:
    """What one field holds."""

    item: ItemType = "integer"
    is_list: bool = False

    def __str__(self) -> str:
        items = {"text": "text", "integer": "integers", "float": "floats", "boolean": "booleans"}[self.item]
        return f"lists of {items}" if self.is_list else items


@dataclass(frozen=True)
class FieldTypes:
    """The types of all fields that are read and are not the document's text."""

    label: FieldType = FieldType()
    label_names: tuple[str, ...] = ()  # from --labels or a file's metadata; without them, the run collects the names
    kept: dict[str, FieldType] = field(default_factory=dict)  # by name
    is_multi_hot: bool = False  # whether a label has a 0 or 1 for each of `label_names`
