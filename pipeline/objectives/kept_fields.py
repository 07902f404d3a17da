"""--keep_fields: copies a record's fields into features. Between the stages they travel as MessagePack.

Beside tokens, a field takes a type of `tf.train.Example`. Beside text it is *exact*: it keeps its 64-bit floats, its
booleans and its nulls.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from pipeline.common.documents import Column, Feature
from pipeline.common.errors import BadRecord, quote
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.common.values import Cell, as_json_scalar, as_list, as_scalar, describe, text_of
from pipeline.objectives.layouts import FieldType, ItemType

KEPT_COLUMN = Column("kept_fields", "u1")
_DTYPES = {"text": "bytes", "integer": "int64", "float": "float32"}
_EXACT_DTYPES = _DTYPES | {"float": "float64", "boolean": "bool"}
_ARRAY_TYPES = {"text": object, "integer": np.int64, "float": np.float32}
_INT64 = range(-(2**63), 2**63)
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def pack_kept(types: Mapping[str, FieldType], values: Sequence[object]) -> bytes:
    """One record's kept fields, in the order of `types`. Raises `BadRecord` for a value of another type."""
    return msgspec.msgpack.encode([_items(*field, value) for field, value in zip(types.items(), values, strict=True)])


def with_copies_changed(packed: bytes, text: str, change: Callable[[str], str]) -> bytes:
    """One record's packed fields, exact or not, with a change to each that is a text, or several lines of it."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        if isinstance(value, bytes):
            return changed(value.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")
        is_copy = isinstance(value, str) and (value == text or ("\n" in value and value in text))
        return change(value) if is_copy else value

    return msgspec.msgpack.encode(changed(msgspec.msgpack.decode(packed)))


def kept_features(types: Mapping[str, FieldType]) -> dict[str, Feature]:
    """The features of the kept fields, as the manifest describes them."""
    return {name: Feature(None if kept.is_list else 1, _DTYPES[kept.item]) for name, kept in types.items()}


def build_kept_features(types: Mapping[str, FieldType], packed: Ragged) -> dict[str, Ragged]:
    """The features of some records, from what `pack_kept` gave for each."""
    records = [msgspec.msgpack.decode(packed[index].data) for index in range(len(packed))]
    features = {}
    for (name, field_type), by_record in zip(types.items(), zip(*records, strict=True), strict=True):
        items = list(itertools.chain.from_iterable(by_record))
        values = np.array(items, _ARRAY_TYPES[field_type.item])
        features[name] = Ragged(values, offsets_of(list(map(len, by_record))))
    return features


def pack_exact(types: Mapping[str, FieldType], values: Sequence[object]) -> bytes:
    """As `pack_kept`, for exact fields."""
    return msgspec.msgpack.encode([_exact(*field, value) for field, value in zip(types.items(), values, strict=True)])


def exact_features(types: Mapping[str, FieldType]) -> dict[str, Feature]:
    """As `kept_features`. A single value may be null, so it has at most one item."""
    return {
        name: Feature(None, _EXACT_DTYPES[kept.item], max_length=None if kept.is_list else 1)
        for name, kept in types.items()
    }


def unpack_exact(types: Mapping[str, FieldType], packed: Ragged) -> dict[str, Array]:
    """Each field's values in some records, from what `pack_exact` gave for each."""
    records = [msgspec.msgpack.decode(packed[index].data) for index in range(len(packed))]
    return {name: np.fromiter(values, object) for name, values in zip(types, zip(*records, strict=True), strict=True)}


def infer_exact_type(values: Sequence[object]) -> FieldType | None:
    """As `infer_kept_type`, for an exact field."""
    values = [as_json_scalar(value) for value in values if value is not None and value == value]
    found = infer_kept_type(values)
    typed = [_parsed(value) if isinstance(value, Cell) else value for value in values]
    items = [item for value in typed for item in (value if isinstance(value, list) else [value])]
    if found and found.item == "integer" and any(isinstance(item, bool) for item in items):
        return FieldType("boolean", found.is_list)
    return found


def infer_kept_type(values: Sequence[object]) -> FieldType | None:
    """The type that most of a field's values have, or None if they do not show one."""
    cells = [value for value in values if isinstance(value, Cell)]
    if any(isinstance(_parsed(cell), str) for cell in cells):
        return FieldType("text")
    typed = [_parsed(value) if isinstance(value, Cell) else value for value in values]
    lists = [value for value in typed if isinstance(value, list)]
    is_list = 2 * len(lists) > len(typed) or (2 * len(lists) == len(typed) > 0 and isinstance(typed[0], list))
    item = commonest_type(list(itertools.chain.from_iterable(lists)) if is_list else typed)
    return item and FieldType(item, is_list)


def commonest_type(items: Sequence[object]) -> ItemType | None:
    """The type of most items, text or numbers. Numbers are floats if any is a float, since JSON may spell 1.0 as 1."""
    types = [item_type for item_type in map(_item_type, items) if item_type]
    if not types:
        return None
    ((is_text, _),) = Counter(item_type == "text" for item_type in types).most_common(1)
    return "text" if is_text else "float" if "float" in types else "integer"


def _item_type(item: object) -> ItemType | None:
    if isinstance(item, str | bytes):
        return "text"
    return "integer" if isinstance(item, int) else "float" if isinstance(item, float) else None


def _parsed(cell: Cell) -> object:
    """The list or scalar that a table's cell spells. An integer too large for int64 stays text."""
    value = as_list(cell)
    scalar = value if isinstance(value, list) else as_scalar(cell)
    return str(cell) if isinstance(scalar, int) and scalar not in _INT64 else scalar


def _items(name: str, field_type: FieldType, value: object) -> list[object]:
    if isinstance(value, Cell) and field_type != FieldType("text"):
        value = _parsed(value)
    what = f"field {quote(name)}"
    if not field_type.is_list:
        return [_item(value, field_type, what)]
    if not isinstance(value, list):
        raise _other_type(value, field_type, what)
    return [_item(item, field_type, f"item {number} of {what}") for number, item in enumerate(value, 1)]


def _item(item: Any, field_type: FieldType, what: str) -> object:
    found = _item_type(item)
    if found != field_type.item and (found, field_type.item) != ("integer", "float"):
        raise _other_type(item, field_type, what)
    if found == "text":
        return item if isinstance(item, bytes) else item.encode("utf-8", "replace")
    if field_type.item == "integer" and int(item) in _INT64:
        return int(item)
    if field_type.item == "float" and _fits_float32(item):
        return float(item)
    fix = "Store the field as integers or as text" if field_type.item == "float" else "Store it as text"
    raise BadRecord(f"{what} does not fit {_DTYPES[field_type.item]}", fix, found=describe(item))


def _exact(name: str, field_type: FieldType, value: object) -> object:
    if isinstance(value, Cell) and field_type != FieldType("text"):
        value = _parsed(value)
    what = f"field {quote(name)}"
    if value is None or value != value:  # JSON has no NaN, and --where takes it for null
        return None
    if not field_type.is_list:
        return _exact_item(value, field_type, what)
    if not isinstance(value, list):
        raise _other_type(value, field_type, what)
    return [_exact_item(item, field_type, f"item {number} of {what}") for number, item in enumerate(value, 1)]


def _exact_item(given: object, field_type: FieldType, what: str) -> object:
    item: Any = as_json_scalar(given)
    found = "boolean" if isinstance(item, bool) else _item_type(item)
    if found != field_type.item and (found, field_type.item) != ("integer", "float"):
        raise _other_type(item, field_type, what)
    if found == "text":
        return text_of(item, what).encode("utf-8", "replace").decode()
    if found == "boolean":
        return item
    fits = math.isfinite(item) if found == "float" else int(item) in _INT64
    if fits and field_type.item == "integer":
        return int(item)
    if fits and float(item) == item:
        return float(item)
    what += " is infinite, or" if found == "float" else ""
    raise BadRecord(f"{what} does not fit {_EXACT_DTYPES[field_type.item]}", "Store it as text", found=describe(item))


def _fits_float32(number: float) -> bool:
    """Whether float32 can hold a number. A whole one must stay exact, since pandas writes ids and times as floats."""
    if _LARGEST_FLOAT < abs(number) < float("inf"):
        return False
    is_exactly_whole = abs(number) < 2**53 and float(number).is_integer()
    return not is_exactly_whole or float(np.float32(number)) == number


def _other_type(value: object, field_type: FieldType, what: str) -> BadRecord:
    if value is not None and not isinstance(value, list) and _item_type(value) is None:
        fix = "Keep the fields inside it, as FIELD.NAME" if isinstance(value, dict) else "Store it as text"
        return BadRecord(
            f"{what} is not text, a number or a list of these, as --keep_fields needs", fix, describe(value)
        )
    fix = "Give it a value of one type in every record"
    if isinstance(value, float) and field_type.item == "integer":
        fix = "If it holds floats, write its whole numbers as 1.0"
    return BadRecord(f"{what} is not like the first records, which have {field_type}", fix, describe(value))
