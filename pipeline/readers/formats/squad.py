"""SQuAD's nested JSON: articles that hold paragraphs, which hold questions. Each question becomes a record."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from pipeline.common.errors import BadRecord
from pipeline.common.values import describe
from pipeline.readers.records import Item

# How the files start as they are published, whose articles can then be read one at a time.
WRAPPER = re.compile(r'\{\s*("version"\s*:\s*[^,{\[]*,\s*)?"data"\s*:\s*\[')
_LEVELS = ("data", "paragraphs", "qas")


def questions(items: Iterator[Item]) -> Iterator[Item]:
    """The questions in a file's items, numbered through the file. An item that is not nested stays as it is."""
    numbers = itertools.count(1)
    for _, item, size in items:
        records = list(_flattened(item, {}))
        yield from ((next(numbers), record, size // len(records)) for record in records)


def _flattened(item: object, outer: dict[str, Any]) -> Iterator[object]:
    """Each question with the fields of its paragraph and its article, such as `context` and `title`."""
    if not isinstance(item, dict):
        yield BadRecord("an item of SQuAD's lists is not an object", found=describe(item)) if outer else item
        return
    level = next((key for key in _LEVELS if isinstance(item.get(key), list) and "question" not in item), None)
    fields = outer | {key: value for key, value in item.items() if key != level}
    if level is None:
        yield fields
        return
    for inner in item[level]:
        yield from _flattened(inner, fields)
