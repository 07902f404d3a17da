"""The values in an input record: their text, their description in messages, and the parsing of a table's cells."""

import ast
import datetime
import decimal
import itertools
import json
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from pipeline.common.errors import BadRecord, invalid_byte, quote

_NAMES_LISTED = 20

_INTEGER = re.compile(r"-?(0|[1-9]\d{0,18})", re.ASCII)  # "007" is a name
_FLOAT = re.compile(r"-?((0|[1-9]\d*)?\.\d+([eE][-+]?\d+)?|(0|[1-9]\d*)[eE][-+]\d+)", re.ASCII)
_NUMPY_INTEGERS = re.compile(r"\[ *-?\d{1,18}(\s+-?\d{1,18})+\]", re.ASCII)
_BOOLEANS = {"true": True, "false": False}


class Cell(str):
    """The text of a CSV or TSV cell, which has no type of its own."""

    __slots__ = ()


class NamedClass(int):
    """An integer label, with the name that its file's metadata gives it."""

    name: str

    def __new__(cls, number: int, name: str) -> Self:
        label = super().__new__(cls, number)
        label.name = name
        return label


def text_of(value: object, what: str) -> str:
    """The text in a field, which errors call `what`. Null is empty, and a list of texts is its paragraphs."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError as error:
            raise BadRecord(f"in {what}, {invalid_byte(error)}") from error
    if isinstance(value, dict) and value and all(str(key).isdigit() for key in value):
        raise BadRecord(
            f"{what} is not text",
            'If pandas wrote the file, write it again with to_json(path, orient="records", lines=True)',
            found=describe(value),
        )
    if not isinstance(value, list):
        raise BadRecord(f"{what} is not text", found=describe(value))
    for number, item in enumerate(value, 1):
        if not isinstance(item, str):
            raise BadRecord(f"{what} is a list whose item {number} is not text", found=describe(item))
    return "\n\n".join(value)


def as_scalar(text: str) -> bool | int | float | str | None:
    """Parses a cell as a boolean or a number. A blank cell gives None, and any other text is only stripped."""
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _BOOLEANS.get(text.lower(), text or None)


def as_list(value: object) -> object:
    """Parses a text that holds a list, as JSON, pandas or NumPy writes it. Any other value stays as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith("[")):
        return value
    if _NUMPY_INTEGERS.fullmatch(value):
        return list(map(int, value.strip("[] ").split()))
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        items = ast.literal_eval(value.strip())
        if repr(items) == value.strip():  # Python would read NumPy's ['a' 'b'] as one item
            return items
    return value


def as_json_scalar(value: object) -> object:
    """A database's decimal, date, time or UUID as a JSON file would hold it. Any other value stays as it is."""
    if isinstance(value, decimal.Decimal):
        is_whole = value.is_finite() and value == value.to_integral_value()
        return int(value) if is_whole else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value) if isinstance(value, uuid.UUID) else value


def describe(value: object) -> str:
    """A value in JSON's terms, such as "the number 7". It quotes the value, so it belongs in a BadRecord's `found`."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return f"the number {str(value)[:30]}"
    if isinstance(value, str):
        return f"the text {quote(value)}"
    if isinstance(value, dict):
        return f"an object with {listing(value)}" if value else "an empty object"
    return f"a {type(value).__name__}"


def listing(names: Iterable[object]) -> str:
    """The first few names, quoted."""
    shown = [quote(str(name)) for name in itertools.islice(names, _NAMES_LISTED + 1)]
    if len(shown) > _NAMES_LISTED:
        shown[-1] = "…"
    return ", ".join(shown) or "none"
