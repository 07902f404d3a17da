"""Settings that name files: the tokenizer presets, paths that do not exist, and lists that are given as a file."""

import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline import storage
from pipeline.common.errors import Problem, SettingsError, did_you_mean, printable
from pipeline.config import values
from pipeline.config.declaration import wrong_value

PRESETS = Path(__file__).parents[2] / "tokenizers_cfg"
TIKTOKEN_PRESETS = PRESETS / "tiktoken"
_TOKENIZER_SUFFIXES = (".json", ".model", ".txt", ".tiktoken", ".gguf")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def tiktoken_preset_names() -> list[str]:
    return sorted(path.stem for path in TIKTOKEN_PRESETS.glob("*.toml"))


def missing_input(path: str) -> Problem:
    return Problem(
        f"input {printable(path)} {'matches no file' if glob.has_magic(path) else 'does not exist'}", "Check the path."
    )


def missing_tokenizer(path: str) -> Problem | None:
    """The problem of a tokenizer path that does not exist. None if it does, or may be a preset, a URL or a Hub id."""
    is_like_hub_id = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?(@\S+)?", path)
    may_be_name = is_like_hub_id and not path.endswith(_TOKENIZER_SUFFIXES)
    if os.path.exists(path) or "://" in path or (may_be_name and not os.path.isdir(os.path.dirname(path))):
        return None
    return Problem(
        f"tokenizer {printable(path)} does not exist",
        did_you_mean(path, preset_names())
        + f"Give --encoder_path a tokenizer's file or folder, a preset ({', '.join(preset_names())}) or a Hub id.",
    )


def missing_paths(inputs: Iterable[object], encoder_path: object) -> list[Problem]:
    """The local paths that do not exist, to report beside bad flags. The arguments need not be valid settings."""
    local = [os.path.expanduser(path) for path in inputs if isinstance(path, str) and path != "-" and "://" not in path]
    problems = [missing_input(path) for path in local if not os.path.exists(path) and not glob.has_magic(path)]
    tokenizer = missing_tokenizer(os.path.expanduser(encoder_path)) if isinstance(encoder_path, str) else None
    return [*problems, tokenizer] if tokenizer else problems


def listed(flag: str, noun: str, given: Sequence[str]) -> list[str]:
    """The names that a flag such as --labels gives. A single value may be a file, with a name a line or with JSON.

    Args:
        flag: The setting's name, for messages.
        noun: What the names are, in the plural, for messages.
    """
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
    """Refuses a URL that may hold a secret, and a single URL that cannot be read. Several URLs are taken as names."""
    for name in given:
        is_address = storage.is_url(name) and not name.endswith("://")
        if is_address and (len(given) == 1 or storage.without_secrets(name) != name):
            try:
                values.stored_file(name)
            except ValueError as expected:
                fix = "If the address itself is meant, put it into a file with one name a line."
                raise SettingsError(wrong_value(flag, name, expected), fix) from None
