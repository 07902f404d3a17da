"""`Config` and `Input`: the common settings, put together with those that each objective declares."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pipeline.common.errors import Problems
from pipeline.config import values
from pipeline.config.declaration import Declaration, declarations, defaults, parse_fields
from pipeline.config.in_memory import DOCUMENTS, InMemoryDocuments, is_documents_name, path_or_tokenizer
from pipeline.config.rules import check
from pipeline.config.settings import GROUPS, InputSettings, Settings
from pipeline.objectives import OBJECTIVES

_FieldSpec = tuple[str, Any, Any]  # a name, a type and a field, as `make_dataclass` takes them
_FILE_SETTINGS = ("input_format", "input_encoding", "document_delimiter", "records_field", "include", "exclude")


def _all_fields() -> list[dataclasses.Field[Any]]:
    """The field of each setting, in the order of --help."""
    classes: list[type[Settings]] = [Settings, *(objective.settings_class for objective in OBJECTIVES.values())]
    fields = {field.name: field for settings in classes for field in dataclasses.fields(settings) if field.metadata}
    return sorted(fields.values(), key=lambda field: GROUPS.index(field.metadata["declaration"].group))


def _completed(name: str, declared: Declaration) -> Declaration:
    """A declaration with what only this layer can tell, such as the table of objectives."""
    if name == "objective":
        return replace(declared, parse=values.one_of(OBJECTIVES), metavar="{" + ",".join(OBJECTIVES) + "}")
    if name == "encoder_path":
        return replace(declared, parse=path_or_tokenizer)
    if name in declarations(Settings) and not declared.by_objective:
        return declared
    return replace(declared, only=tuple(key for key, objective in OBJECTIVES.items() if objective.takes(name)))


DECLARATIONS = {field.name: _completed(field.name, field.metadata["declaration"]) for field in _all_fields()}


def _input_fields() -> Iterator[_FieldSpec]:
    for field in _all_fields():
        if DECLARATIONS[field.name].per_input and field.name not in defaults(InputSettings):
            yield field.name, field.type | None, dataclasses.field(default=None, kw_only=True)  # type: ignore[operator]


def _config_fields() -> Iterator[_FieldSpec]:
    for field in _all_fields():
        kind = Sequence[str | Input] if field.name in ("input_dir", "validation_input") else field.type
        yield (
            field.name,
            kind,
            dataclasses.field(default=field.default, metadata={"declaration": DECLARATIONS[field.name]}),
        )


if TYPE_CHECKING:
    _InputFields = InputSettings
else:
    _InputFields = dataclasses.make_dataclass("InputFields", _input_fields(), bases=(InputSettings,), frozen=True)


@dataclass(frozen=True)
class Input(_InputFields):
    """One input with settings of its own. What is left as None comes from the `Config`.

    In place of a path it may have `documents`, which takes what `run(documents=...)` does.
    """

    path: str = ""
    documents: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        problems = Problems()
        own = {"path": DECLARATIONS["output_dir"], "repeat": replace(DECLARATIONS["repeat"], many=False)}
        own["weight"] = replace(DECLARATIONS["weights"], many=False)
        parse_fields(self, DECLARATIONS | own, problems)
        if self.documents is not None:
            with problems.gathering():
                self._hold_documents(problems)
        elif not self.path and not problems:
            problems.add("an Input has neither a path nor documents", "Give one of the two.")
        problems.raise_any()

    def _hold_documents(self, problems: Problems) -> None:
        if self.path and not is_documents_name(self.path):
            problems.add("an Input has both a path and documents", "Make an Input for each.")
        if not self.path:  # a copy has a name already, and may have inherited these settings
            object.__setattr__(self, "path", DOCUMENTS)
            for name in _FILE_SETTINGS:
                if getattr(self, name) is not None:
                    problems.add(f"{name} applies to files, and this Input has documents", "Leave it out.")
        if not isinstance(self.documents, InMemoryDocuments):
            object.__setattr__(self, "documents", InMemoryDocuments(self.documents))


if TYPE_CHECKING:
    _ConfigFields = Settings
else:
    _ConfigFields = dataclasses.make_dataclass(
        "ConfigFields", _config_fields(), bases=(Settings,), frozen=True, kw_only=True
    )


@dataclass(frozen=True, kw_only=True)
class Config(_ConfigFields):
    """The settings of one run. Each field is the flag of the same name; see docs/options.md."""

    if TYPE_CHECKING:  # a type checker cannot see the objectives' settings

        def __init__(self, **settings: Any) -> None: ...

    def __post_init__(self) -> None:
        problems = Problems()
        parse_fields(self, DECLARATIONS, problems)
        object.__setattr__(self, "beam_options", parse_beam_options(self.beam_options, problems))
        given = {name for name, default in defaults(self).items() if getattr(self, name) != default}
        check(self, given, problems)
        problems.raise_any()


def parse_beam_options(given: object, problems: Problems) -> tuple[str, ...]:
    """Beam's flags, or none if what was given is no list of them. The error shows no value, which may be secret."""
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        options = tuple(given)
        if all(isinstance(option, str) for option in options):
            return options
    problems.add("beam_options must be a list of flags", 'For example ["--project=my-project"].')
    return ()
