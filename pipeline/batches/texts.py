"""The forms that a document's text has between reading and tokenizing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class Turn(NamedTuple):
    role: str  # a chat role, or "prompt", "completion", "inputs", "targets"
    text: str


@dataclass(frozen=True)
class LongText:
    """One document too long to hold. Its pieces must be read before the next document is."""

    pieces: Iterator[str]
    pieces_held: int = 0  # the first so many are in memory already


Document = str | list[Turn] | LongText
