"""What a record's values are, in words that suit an error message; and the text in them."""

import itertools
from collections.abc import Iterable

from pipeline.errors import BadRecord, quote
from pipeline.readers.decoding import not_utf8


def describe(value: object) -> str:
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
    shown = [quote(str(name)) for name in itertools.islice(names, 21)]
    return ", ".join(shown[:20] + ["…"] * len(shown[20:])) or "none"


def text_of(value: object, what: str) -> str:
    """Null is empty, and a list of texts is its paragraphs."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError as error:
            raise BadRecord(f"in {what}, {not_utf8(error).reason}") from error
    if not isinstance(value, list):
        raise BadRecord(f"{what} is {describe(value)}, not text")
    for number, item in enumerate(value, 1):
        if not isinstance(item, str):
            raise BadRecord(f"{what} is a list whose item {number} is {describe(item)}, not text")
    return "\n\n".join(value)
