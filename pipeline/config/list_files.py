"""Flags that take either a list of names or one file that holds the list."""

import json
from collections.abc import Sequence

from pipeline import storage
from pipeline.common.errors import SettingsError
from pipeline.config import values
from pipeline.config.declaration import wrong_value


def listed(flag: str, noun: str, given: Sequence[str]) -> list[str]:
    """The names that a flag gives. A single value may name a file: a name a line, or JSON."""
    _refuse_addresses(flag, given)
    names = list(given)
    if len(given) == 1 and (given[0].endswith((".txt", ".json")) or storage.is_file(given[0])):
        try:
            text = storage.read_bytes(given[0]).decode("utf-8-sig")
            lines = [line.strip() for line in text.split("\n")]
            names = _names_in(json.loads(text)) if given[0].endswith(".json") else lines
            if not any(names):
                raise ValueError(f"it lists no {noun}")
        except (OSError, ValueError, RecursionError) as error:
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise SettingsError(
                f"--{flag} {given[0]} cannot be read: {getattr(error, 'strerror', reason)}",
                f"Give the {noun} themselves, a UTF-8 file with one a line, or a .json list.",
            ) from error
    return list(filter(None, names))


def _names_in(content: object) -> list[str]:
    """The names in a JSON list, in a table from ids to names or from names to ids, or in a config that has one."""
    if isinstance(content, dict):
        content = content.get("id2label") or content.get("label2id") or content
    if isinstance(content, dict):
        by_id = content
        if not all(map(str.isdecimal, content)) or set(map(str, content.values())) == _first_ids(len(content)):
            by_id = {str(number): name for name, number in content.items()}
        if not all(map(str.isdecimal, by_id)):
            return []
        if by_id.keys() != _first_ids(len(content)):
            raise ValueError("its ids must count from 0, with no gap and none twice")
        content = [by_id[str(number)] for number in range(len(by_id))]
    if isinstance(content, list) and all(type(name) in (str, int) for name in content):
        return list(map(str, content))
    return []


def _first_ids(count: int) -> set[str]:
    return set(map(str, range(count)))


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
