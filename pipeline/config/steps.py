"""Steps as settings: as the user gives them to --filter, and as planning hands them to the workers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

CLEANING_STEPS = ("ftfy", "wikitext_detokenize")  # each is turned on by the flag of its name


@dataclass(frozen=True)
class StepSpec:
    """One step of one input, once it is checked."""

    kind: str  # a key of the table in `steps/__init__.py`
    argument: str
    reason: str  # the name that its drops and changes are counted under
    version: str = ""  # of whatever else decides its results: source code, evaluation texts, a library
    has_data: bool = False  # whether the work folder has a file for it, which is named by `version`
    file_bytes: int = 0  # if that file is a model, which is too large to pass around: the step's data is then its path
    fields: tuple[str, ...] | None = ()  # that it reads beside the document's own; None for all
    required_fields: tuple[str, ...] = ()  # those that some record must have
    fields_set: tuple[str, ...] = ()  # that it gives every document
    is_self_contained: bool = True  # False for a user's function that may read files, or imports other code


def fields_read_by(specs: Sequence[StepSpec]) -> list[str] | None:
    """The fields that some filters read, or None if that may be any."""
    if any(spec.fields is None for spec in specs):
        return None
    return [name for spec in specs for name in spec.fields or ()]


def field_entry(value: Any) -> str | tuple[str, ...]:
    """An entry of --field, which is NAME=TEMPLATE. A table of templates by name gives several."""
    if isinstance(value, Mapping) and all(isinstance(template, str) for template in value.values()):
        return tuple(str(field_entry(f"{name}={template}")) for name, template in value.items())
    if not isinstance(value, str) or not re.fullmatch(r"\s*[^={\s][^={]*=[^\ud800-\udfff]+", value):
        raise ValueError("NAME=TEMPLATE, as in 'text={{ title }}: {{ body }}'")
    return value


def split_field_entry(entry: str) -> tuple[str, str]:
    """The name and the template."""
    name, _, template = entry.partition("=")
    return name.strip(), template


def filter_entry(value: Any) -> Any:
    """An entry of --filter: a function, or text. A table such as {name = "x", a = 1} becomes "x:a=1"."""
    if callable(value) or (isinstance(value, str) and value):
        return value
    if not isinstance(value, Mapping) or not isinstance(value.get("name"), str):
        raise ValueError("a filter's name, a table with a name and thresholds, or a function")
    options = [f"{key}={_spelled(option)}" for key, option in value.items() if key != "name"]
    return f"{value['name']}:{','.join(options)}" if options else value["name"]


def _spelled(option: object) -> str:
    return " ".join(map(str, option)) if isinstance(option, list | tuple) else str(option)


def entry_name(entry: Any) -> str:
    """An entry of --filter as text. For a function that is MODULE:NAME."""
    if isinstance(entry, str):
        return entry
    function = getattr(entry, "func", entry)  # of a functools.partial
    named = function if hasattr(function, "__name__") else type(function)
    return f"{getattr(named, '__module__', None) or 'builtins'}:{named.__name__}"
