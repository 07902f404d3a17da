"""Values that say more than JSON's do, and the numbers and lists that a table's cell may spell as text."""

import ast
import json
import re
from contextlib import suppress
from typing import Self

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


def as_scalar(text: str) -> bool | int | float | str | None:
    """The boolean or number that a text spells; None if it is blank; or else the text without white space around it."""
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _BOOLEANS.get(text.lower(), text or None)


def as_list(value: object) -> object:
    """The list that a text spells, as JSON or as pandas writes it. Any other value stays as it is."""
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
