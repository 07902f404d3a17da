"""How a dataclass field is declared as a setting, and how the values that it is given are parsed."""

import dataclasses
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar

from pipeline import storage
from pipeline.common.errors import Problems, quote
from pipeline.config import values

ALIASES = {"input": "input_dir", "tokenizer": "encoder_path", "seq_len": "chunk_size", "workers": "processes"}


Stored = TypeVar("Stored")
Given = TypeVar("Given")
Invalidated = Literal["tokens", "layout", "nothing"]

if TYPE_CHECKING:

    class Parsed(Generic[Stored, Given]):
        """The type of a field that takes more forms than it stores: `Parsed[int, int | str]` takes "10B".

        Type checkers give a dataclass's argument the type that the field's `__set__` takes.
        """

        def __get__(self, instance: object, owner: object) -> Stored: ...
        def __set__(self, instance: object, value: Given) -> None: ...

else:
    Parsed = Annotated  # so that msgspec decodes the field as `Stored`


@dataclass(frozen=True)
class Declaration:
    """How one setting is shown and parsed, and what it affects. See `setting`."""

    group: str
    help: str
    parse: values.Parser
    metavar: str
    many: bool
    invalidates: Invalidated

    @property
    def placeholder(self) -> str:
        """What stands for the value in the help: PATH, for example, or the choices."""
        if isinstance(self.parse, values.Choices):
            return "{" + ",".join(self.parse.names()) + "}"
        return self.metavar


def setting(
    default: Any,
    group: str,
    parse: values.Parser | tuple[str, ...],
    help: str,
    *,
    metavar: str = "N",
    many: bool = False,
    invalidates: Invalidated = "layout",
) -> Any:
    """Declares a dataclass field as a setting.

    Args:
        group: Its heading in --help.
        parse: One of the parsers in `values`, or a tuple of the choices.
        many: Whether it takes a list. `parse` then gets each item, and may make a tuple of several.
        invalidates: What a rerun must make again if the value changes: the "tokens" and all that follows them, only
            their "layout" in records and shards, or "nothing".
    """
    parser = values.Choices(lambda: parse) if isinstance(parse, tuple) else parse
    declaration = Declaration(group, help, parser, metavar, many, invalidates)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


def declarations(settings: Any) -> dict[str, Declaration]:
    """The declarations of a dataclass's settings, by name."""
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
    parsed: list[Any] = []
    for item in items:
        try:
            found = declaration.parse(item)
            parsed += found if declaration.many and isinstance(found, tuple) else [found]
        except ValueError as expected:
            problems.add(wrong_value(name, item, expected))
            raise
    return tuple(parsed) if declaration.many else parsed[0]


def wrong_value(name: str, value: Any, expected: ValueError) -> str:
    """The message for a value that a parser refused."""
    return f"--{name} is {quote(storage.without_secrets(str(value)))}, but must be {expected}"


def spellings(name: str) -> list[str]:
    """The flags of a setting: its own, and then its aliases."""
    return [f"--{name}", *(f"--{alias}" for alias, meant in ALIASES.items() if meant == name)]
