"""The names of inputs: which paths count as one input, and what each input's validation split is called.

An entry of `input_dir` or `validation_input` is a path or an `Input`. Entries that share a name are one *group*, which
has one weight, one line in the manifest and one validation split. An entry without a name is a group by itself.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline import storage
from pipeline.common.errors import Problems, printable, quote
from pipeline.config.input_formats import INPUT_FORMATS

if TYPE_CHECKING:
    from pipeline.config.settings import Config, Input

_LONGEST = 64
_EXTENSIONS = "|".join(re.escape(extension) for known in INPUT_FORMATS.values() for extension in known.extensions)
_ENDING = re.compile(rf"(\.({_EXTENSIONS})(\.[a-z]\w*)?|(?<=.)@.*)$", re.IGNORECASE)  # or a Hub dataset's revision
_NAME_THEM = 'Give each a name of its own, with name = "..." in an [[input]] table of --config, or Input(name=...).'


def check_name(name: object, problems: Problems) -> None:
    """Reports a name that could not be part of a file's name, a glob or a trainer's name for a split."""
    if not (isinstance(name, str) and len(name) <= _LONGEST and re.fullmatch(r"\w[\w-]*", name, re.ASCII)):
        problems.add(
            f"an input cannot have the name {quote(str(name))}",
            f'Give a text such as "web_2024": up to {_LONGEST} ASCII letters, digits, underscores and hyphens.',
        )


def group_numbers(entries: Sequence[str | Input]) -> list[int]:
    """The group of each entry. Groups are numbered in the order of their first entries."""
    numbers: dict[str | int, int] = {}
    keys = (getattr(entry, "name", None) or position for position, entry in enumerate(entries))
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def groups_of(entries: Sequence[str | Input]) -> list[list[str | Input]]:
    """The entries of each group."""
    groups: dict[int, list[str | Input]] = {}
    for number, entry in zip(group_numbers(entries), entries, strict=True):
        groups.setdefault(number, []).append(entry)
    return list(groups.values())


def own_weights(entries: Sequence[str | Input]) -> list[set[float]]:
    """The weights that each group's entries state. One entry may state it for all."""
    return [
        {entry.weight for entry in group if not isinstance(entry, str) and entry.weight} for group in groups_of(entries)
    ]


def validation_names(config: Config) -> list[str]:
    """The NAME of each split validation_NAME.

    An input without a name takes the last part of its path, and as many folders before it as tell it from the others.
    """
    firsts = _held_out_from(config)
    parts = list(map(_name_parts, firsts))
    depths = [1] * len(parts)
    while True:
        names = ["_".join(own[-depth:])[-_LONGEST:] for own, depth in zip(parts, depths, strict=True)]
        counts = Counter(map(str.lower, names))
        unclear = [at for at, name in enumerate(names) if counts[name.lower()] > 1 and depths[at] < len(parts[at])]
        if not unclear:
            return names
        for position in unclear:
            depths[position] += 1


def check_validation_names(config: Config, problems: Problems) -> None:
    """Reports splits that would have no name, or would share a folder. Some file systems ignore case."""
    paths: dict[str, str] = {}
    for entry, name in zip(_held_out_from(config), validation_names(config), strict=True):
        path = printable(_path_of(entry))
        if not name:
            problems.add(f"--validation_per_input cannot name a split after the path {path}", _NAME_THEM)
        elif name.lower() in paths:
            clashing = f"{paths[name.lower()]} and {path}"
            problems.add(f"--validation_per_input would give both {clashing} the split validation_{name}", _NAME_THEM)
        paths[name.lower()] = path


def _held_out_from(config: Config) -> list[str | Input]:
    """The first entry of each group that gives documents to validation."""
    return [group[0] for group in groups_of(config.validation_input or config.input_dir)]


def _path_of(entry: str | Input) -> str:
    return storage.without_secrets(entry if isinstance(entry, str) else entry.path)


def _name_parts(entry: str | Input) -> list[str]:
    if not isinstance(entry, str) and entry.name:
        return [entry.name]
    return _path_parts(entry if isinstance(entry, str) else entry.path)


@functools.lru_cache(1 << 14)  # tasks ask for all the names again and again
def _path_parts(path: str) -> list[str]:
    path = storage.without_secrets(path)
    parts = ["stdin"] if path == "-" else path.split("/")
    words = (re.findall("[A-Za-z0-9]+", _ENDING.sub("", part).removeprefix("validation_")) for part in parts)
    return ["_".join(own) for own in words if own]
