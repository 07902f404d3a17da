"""What is declared about a setting, beside its name and default."""

import dataclasses
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pipeline import storage
from pipeline.common.errors import Problems, quote
from pipeline.config import values

ALIASES = {"input": "input_dir", "tokenizer": "encoder_path", "seq_len": "chunk_size", "workers": "processes"}


@dataclass(frozen=True)
class Declaration:
    """How one setting is shown and parsed, and what it affects."""

    group: str
    help: str
    parse: values.Parser
    metavar: str = ""
    many: bool = False
    per_input: bool = False  # whether an `Input` may have a value of its own
    by_objective: bool = False  # whether it applies only to the objectives that name it in `shared_settings`
    only: tuple[str, ...] = ()  # the objectives that it applies to, or empty for all; `Config` fills this in
    changes: str = "layout"  # the first thing that a new value outdates: "tokens", "layout" or "nothing"


def setting(default: Any, group: str, parse: values.Parser | tuple[str, ...], help: str, **more: Any) -> Any:
    """A dataclass field. A tuple for `parse` lists the choices."""
    if isinstance(parse, tuple):
        more["metavar"] = "{" + ",".join(parse) + "}"
        parse = values.one_of(parse)
    return dataclasses.field(default=default, metadata={"declaration": Declaration(group, help, parse, **more)})


encoding = partial(setting, changes="tokens")  # a setting that changes the tokens, so that they are not reused
running = partial(setting, changes="nothing")  # a setting that changes no output
per_input = partial(setting, per_input=True)  # a setting that each input may have its own value of


def declarations(settings: Any) -> dict[str, Declaration]:
    return {field.name: field.metadata["declaration"] for field in dataclasses.fields(settings) if field.metadata}


def defaults(settings: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(settings)}


def parse_fields(settings: Any, declared: dict[str, Declaration], problems: Problems) -> None:
    """Parses a frozen dataclass's fields in place. A bad one is reported and falls back to its default."""
    for name, default in defaults(settings).items():
        value = getattr(settings, name)
        if name not in declared or value is default:
            continue
        parsed = default
        if value is not None:
            # A parser that has advice of its own raises a SettingsError.
            with problems.gathering(), suppress(ValueError):
                parsed = _parse(name, value, declared[name], problems)
        object.__setattr__(settings, name, parsed)


def _parse(name: str, value: Any, declaration: Declaration, problems: Problems) -> Any:
    items = value if declaration.many and isinstance(value, list | tuple) else [value]
    if declaration.many and isinstance(value, Iterator | Set):  # such as a glob's, whose order may change
        problems.add(f"--{name} is a {type(value).__name__}, but must be a list", "Put it through sorted().")
        raise ValueError(name)
    parsed = []
    for item in items:
        try:
            parsed.append(declaration.parse(item))
        except ValueError as expected:
            problems.add(wrong_value(name, item, expected))
            raise
    return tuple(parsed) if declaration.many else parsed[0]


def wrong_value(name: str, value: Any, expected: ValueError) -> str:
    """What to say of a value that a parser refused."""
    return f"--{name} is {quote(storage.without_secrets(str(value)))}, but must be {expected}"


def spellings(name: str) -> list[str]:
    """The flags of a setting: its own, and then its aliases."""
    return [f"--{name}", *(f"--{alias}" for alias, meant in ALIASES.items() if meant == name)]
