"""Parses the cells of Arrow's type `arrow.json`, at any depth.

Hugging Face's `datasets` gives that type to a field whose values differ in type or shape.
"""

import json
from collections.abc import Callable
from typing import Any

Parser = Callable[[Any], Any]


def json_parser(field: Any, parse: Parser = json.loads) -> Parser | None:
    """The function that parses the JSON in a Python value of an Arrow field; or None if the field holds no JSON."""
    kind = field.type
    # A PyArrow that does not know the type leaves its name in the metadata.
    extension = getattr(kind, "extension_name", None) or (field.metadata or {}).get(b"ARROW:extension:name")
    if extension in ("arrow.json", b"arrow.json"):
        return lambda text: None if text is None else parse(text)
    children = map(kind.field, range(kind.num_fields))
    parsers = {child.name: parser for child in children if (parser := json_parser(child, parse))}
    if not parsers:
        return None
    if hasattr(kind, "item_field"):  # a map, which Python gets as a list of pairs
        parse_item = json_parser(kind.item_field, parse)
        return parse_item and (lambda pairs: pairs and [(key, parse_item(item)) for key, item in pairs])
    if hasattr(kind, "value_field"):  # any kind of list
        (parse_listed,) = parsers.values()
        return lambda items: items and list(map(parse_listed, items))

    def parse_struct(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: parsers[key](item) if key in parsers else item for key, item in value.items()}

    return parse_struct
