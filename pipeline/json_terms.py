"""A record's values in JSON's terms: describes them for error messages, and takes the text out of them."""

import datetime
import decimal
import itertools
import uuid
from collections.abc import Iterable

from pipeline.errors import BadRecord, not_utf8, quote

_NAMES_LISTED = 20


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


def as_json_scalar(value: object) -> object:
    """A database's decimal, date, time or UUID as a JSON file would hold it. Any other value stays as it is."""
    if isinstance(value, decimal.Decimal):
        is_whole = value.is_finite() and value == value.to_integral_value()
        return int(value) if is_whole else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value) if isinstance(value, uuid.UUID) else value


def listing(names: Iterable[object]) -> str:
    """The first few names, quoted."""
    shown = [quote(str(name)) for name in itertools.islice(names, _NAMES_LISTED + 1)]
    if len(shown) > _NAMES_LISTED:
        shown[-1] = "…"
    return ", ".join(shown) or "none"


def text_of(value: object, what: str) -> str:
    """The text in a field, which errors call `what`. Null is empty, and a list of texts is its paragraphs."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError as error:
            raise BadRecord(f"in {what}, {not_utf8(error).reason}") from error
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
