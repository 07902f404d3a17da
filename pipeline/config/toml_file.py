"""Reads `--config FILE.toml`."""

import tomllib
from collections.abc import Iterable
from typing import Any

from pipeline.common.errors import Problems, SettingsError, did_you_mean, quote
from pipeline.config import values
from pipeline.config.declaration import ALIASES, declarations, defaults, wrong_value
from pipeline.config.settings import Config, Input, parse_beam_options

_SHORT_INPUT_KEYS = {"format": "input_format", "encoding": "input_encoding", "fields": "text_field"}
_INPUT_KEYS = [name for name in defaults(Input) if name != "documents"]
_MAX_DEPTH = 8  # no setting needs half of it
_MAY_HOLD_NUL = ("document_delimiter", "separator")


def read_settings(path: str, problems: Problems, more_keys: Iterable[str] = ()) -> dict[str, Any]:
    """The file's settings, by the names of `Config`'s fields and of `more_keys`."""
    try:
        path = values.local_file(path)
    except ValueError as expected:
        raise SettingsError(wrong_value("config", path, expected), "Download it first.") from None
    try:
        with open(path, encoding="utf-8-sig") as file:
            table = tomllib.loads(file.read())
        _check_values(table)
    except OSError as error:
        raise SettingsError(f"--config {path} cannot be read: {error.strerror}", "Check the path.") from error
    except ValueError as error:
        raise SettingsError(f"--config {path} is not valid TOML: {error}", "Fix the file.") from error
    except RecursionError:
        raise SettingsError(f"--config {path} nests its lists or tables too deeply", "Fix the file.") from None

    for alias, name in ALIASES.items():
        if alias in table and name in table:
            problems.add(f"{path} has both {alias} and {name}, which are one setting", "Keep one of them.")
    settings = _known(table, ALIASES, [*declarations(Config), "beam_options", *more_keys], path, problems)
    if "beam_options" in settings:  # checked here, since typed flags are added to them
        settings["beam_options"] = parse_beam_options(settings["beam_options"], problems)
    for name in ("input_dir", "validation_input"):
        if name in settings:
            entries = settings[name] if isinstance(settings[name], list) else [settings[name]]
            settings[name] = [_input(entry, path, problems) for entry in entries]
    return settings


def _check_values(value: Any, key: str = "", depth: int = 0) -> None:
    """Refuses deep nesting, huge numbers and NUL characters, which would crash the settings' own parsers."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        for name, item in value.items():
            _check_values(item, name, depth + 1)
    elif isinstance(value, list):
        for item in value:
            _check_values(item, key, depth + 1)
    elif isinstance(value, int) and value.bit_length() > 64:
        raise ValueError(f"{quote(key)} has a number of more than 64 bits")
    elif isinstance(value, str) and "\0" in value and key.replace("-", "_") not in _MAY_HOLD_NUL:
        raise ValueError(f"{quote(key)} holds a NUL character")


def _input(entry: Any, path: str, problems: Problems) -> Any:
    """An [[input]] table as an `Input`. Any other entry is left for `Config` to parse."""
    if not isinstance(entry, dict):
        return entry
    with problems.gathering():
        if "path" not in entry:
            raise SettingsError(f"{path} has an [[input]] table without a path", 'Add path = "...".')
        return Input(**_known(entry, _SHORT_INPUT_KEYS, _INPUT_KEYS, f"an [[input]] of {path}", problems))
    return "."  # stands in, so that the other settings are still checked


def _known(
    table: dict[str, Any], aliases: dict[str, str], names: list[str], where: str, problems: Problems
) -> dict[str, Any]:
    """The table's values by their settings' names. Reports each key that is neither in `names` nor an alias."""
    known = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        name = aliases.get(name, name)
        if name in names:
            known[name] = value
        else:
            problems.add(
                f"{where} has an unknown key {quote(key)}", did_you_mean(name, names) + "Keys are flags' names."
            )
    return known
