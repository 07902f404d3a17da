"""Flags that take either a list of names or one file that holds the list."""

import json
from collections.abc import Sequence

from pipeline import storage
from pipeline.errors import SettingsError
from pipeline.settings import values
from pipeline.settings.declaration import wrong_value


def listed(flag: str, noun: str, given: Sequence[str]) -> list[str]:
    """The names that a flag gives. A single value may name a file: a name a line, or a JSON list."""
    _refuse_addresses(flag, given)
    names = list(given)
    if len(given) == 1 and (given[0].endswith((".txt", ".json")) or storage.is_file(given[0])):
        try:
            text = storage.read_bytes(given[0]).decode("utf-8-sig")
            names = json.loads(text) if given[0].endswith(".json") else [line.strip() for line in text.split("\n")]
            if not (isinstance(names, list) and any(names) and all(isinstance(name, str) for name in names)):
                raise ValueError(f"it lists no {noun}")
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"--{flag} {given[0]} cannot be read: {getattr(error, 'strerror', error)}",
                f"Give the {noun} themselves, a UTF-8 file with one a line, or a .json list.",
            ) from error
    return list(filter(None, names))


def _refuse_addresses(flag: str, given: Sequence[str]) -> None:
    """Refuses an address that stands for a file or may hold a secret. Several plain ones are just names."""
    for name in given:
        is_address = storage.is_url(name) and not name.endswith("://")
        if is_address and (len(given) == 1 or storage.without_secrets(name) != name):
            try:
                values.stored_file(name)
            except ValueError as expected:
                fix = "If the address itself is meant, put it into a file with one name a line."
                raise SettingsError(wrong_value(flag, name, expected), fix) from None
