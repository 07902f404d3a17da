"""Flags that take either a list of names or one file that holds the list."""

import json
from collections.abc import Sequence

from pipeline import storage
from pipeline.errors import SettingsError


def listed(flag: str, noun: str, given: Sequence[str]) -> list[str]:
    """The names that a flag gives. A single value may name a file: a name a line, or a JSON list."""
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
