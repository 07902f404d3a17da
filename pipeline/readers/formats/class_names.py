"""The names of a label's classes, as Hugging Face's `datasets` stores them in a Parquet or Arrow file's metadata."""

import json
from typing import Any

from pipeline.cells import NamedClass
from pipeline.readers.records import InputRecords


def class_names(schema: Any, column: str, path: list[str]) -> tuple[str, ...]:
    """The names for a column, or for the field at `path` inside it. There are none unless it is a ClassLabel."""
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        for key in path:
            feature = feature[key]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # a list of labels
        return tuple(map(str, feature["names"])) if feature["_type"] == "ClassLabel" else ()
    except (TypeError, LookupError, ValueError, AttributeError):
        return ()


def with_class_names(records: InputRecords, path: list[str], names: tuple[str, ...]) -> InputRecords:
    """Gives the integer labels at `path` their names, since another file may number the same classes differently."""
    classes = {number: NamedClass(number, name) for number, name in enumerate(names)}

    def named(label: Any) -> Any:
        if isinstance(label, list):
            return list(map(named, label))
        return classes.get(label, label) if type(label) is int else label

    for record in records.values:
        holder: Any = record
        for key in path[:-1]:
            holder = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and path[-1] in holder:
            holder[path[-1]] = named(holder[path[-1]])
    return records
