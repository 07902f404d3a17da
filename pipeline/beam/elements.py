"""Turns an element of a user's PCollection into a line of JSON, and the key by which that line is sorted."""

import datetime
import decimal
import uuid
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pipeline.errors import DataError, quote
from pipeline.hashing import content_digest
from pipeline.readers.python_documents import document_line

Comparable = tuple[Any, ...]  # the rank of a value's type, and then the value
SortKey = tuple[Comparable, bytes]  # the user's key, and the line's digest, which breaks ties


def keyed_line(element: Any, wanted: Collection[str], with_all_fields: bool) -> tuple[SortKey, bytes]:
    """An element, which is a document or a pair of a key and a document. Only the `wanted` fields keep their values."""
    is_pair = isinstance(element, tuple) and len(element) == 2 and not _is_row(element)
    key, document = element if is_pair else (None, element)
    if _is_row(document):
        document = document._asdict()
    if isinstance(document, Mapping):  # the order of a row's fields is not part of its content
        document = {name: document[name] for name in sorted(document, key=str)}
    elif isinstance(document, tuple) or hasattr(document, "__dataclass_fields__"):
        raise DataError(
            f"WriteDataset got {quote(repr(element))}, in which the document is a {type(document).__name__}",
            "Give strings, dictionaries or named tuples; or pairs of a key and one of those.",
        )
    line = document_line(document, wanted, with_all_fields, "an element that WriteDataset got").encode()
    return (comparable(key), content_digest(line)), line


def _is_row(value: object) -> bool:
    """Whether it is a named tuple or a `beam.Row`, as Beam's sources with a schema give."""
    return hasattr(value, "_asdict")


def comparable(key: Any) -> Comparable:
    """A key in a form that compares with any other: None, then numbers, strings, bytes, times and tuples."""
    if isinstance(key, np.generic):
        key = key.item()
    if key is None:
        return (0,)
    if isinstance(key, int | float | decimal.Decimal) and key == key:  # NaN has no place in an order
        return (1, key)
    if isinstance(key, str | uuid.UUID):
        return (2, str(key))
    if isinstance(key, bytes):
        return (3, key)
    if isinstance(key, datetime.datetime) and key.tzinfo:
        return (4, key.astimezone(datetime.UTC).isoformat())
    if isinstance(key, datetime.date):
        return (4, key.isoformat())
    if isinstance(key, tuple | list):
        return (5, tuple(map(comparable, key)))
    raise DataError(
        f"WriteDataset got a pair whose key, {quote(repr(key))}, cannot be sorted",
        "Put the key first, and use a number, a string, bytes, a date, a datetime, or a tuple of those.",
    )
