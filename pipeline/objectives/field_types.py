"""The types of the label and of the kept fields. Planning finds them in the first records; all must keep to them."""

from dataclasses import dataclass, field
from typing import Literal

ItemType = Literal["text", "integer", "float"]


@dataclass(frozen=True)
class FieldType:
    """What one field holds."""

    item: ItemType = "integer"
    is_list: bool = False

    def __str__(self) -> str:
        items = {"text": "text", "integer": "integers", "float": "floats"}[self.item]
        return f"lists of {items}" if self.is_list else items


@dataclass(frozen=True)
class FieldTypes:
    """The types of all fields that are read and are not the document's text."""

    label: FieldType = FieldType()
    label_names: tuple[str, ...] = ()  # from --labels or a file's metadata; without them, the run collects the names
    kept: dict[str, FieldType] = field(default_factory=dict)  # by name
    is_multi_hot: bool = False  # whether a label has a 0 or 1 for each of `label_names`
