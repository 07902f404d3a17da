"""Python objects that take the place of a path: an input's documents, and a tokenizer.

Only the launcher reads them. In the saved job and the manifest, a name in angle brackets stands for each.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pipeline.common.errors import SettingsError
from pipeline.config import values

DOCUMENTS = "<documents>"


def documents_name(number: int) -> str:
    """The name of a job's first, second or later input from memory, counted from 1."""
    return DOCUMENTS if number == 1 else f"<documents {number}>"


def is_documents_name(path: str) -> bool:
    return bool(re.fullmatch(r"<documents( \d+)?>", path))


class InMemoryDocuments:
    """What a caller gave as `Input(documents=...)`. Copies of the `Input` share it."""

    def __init__(self, given: Any) -> None:
        is_iterable = isinstance(given, Iterable) or hasattr(given, "__getitem__")
        if not is_iterable or isinstance(given, str | bytes | Mapping | os.PathLike):
            raise SettingsError(
                f"Input(documents=...) takes an iterable of documents, not a {type(given).__name__}",
                "For a single text pass [text]; for a DatasetDict, one of its splits; for a file, Input(path).",
            )
        self._given = given
        self._was_taken = False

    def __repr__(self) -> str:
        return f"<{type(self._given).__name__}>"

    def take(self, name: str) -> Any:
        """The caller's object. An iterator is given out once, since a second run would get only what the first left."""
        if self._was_taken and isinstance(self._given, Iterator):
            raise SettingsError(
                f"input {name} is a {type(self._given).__name__} that has been read from already",
                "Make a new one, in a new Input; or pass a list, which can be read again.",
            )
        self._was_taken = True
        return self._given


def path_or_tokenizer(value: Any) -> Any:
    """Parses `encoder_path`. A tokenizer object is recognised by its class's module, so no library is imported."""
    libraries = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    if "tokenizers" in libraries and hasattr(value, "to_str"):
        return value
    if "transformers" in libraries and hasattr(value, "backend_tokenizer"):
        return value
    if isinstance(value, str | os.PathLike | int | float | list):  # all that a flag or a TOML file is likely to give
        return values.path(value)
    kind = type(value).__name__
    if kind == "CompiledTokenizer":
        fix = "Pass the Tokenizer that it was compiled from."
    elif "transformers" in libraries and hasattr(value, "tokenizer"):
        fix = "Pass its .tokenizer."
    else:
        fix = "Give the tokenizer's file, folder or Hub id."
    raise SettingsError(
        f"encoder_path is of type {kind}, and not a path, a tokenizers.Tokenizer or a fast tokenizer of transformers",
        fix,
    )


def tokenizer_name(encoder_path: Any) -> str:
    """The path itself, or the name that stands for an object."""
    return encoder_path if isinstance(encoder_path, str) else f"<{type(encoder_path).__name__}>"
