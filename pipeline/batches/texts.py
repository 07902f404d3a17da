"""The forms that a document has between reading and tokenizing."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self


@dataclass(frozen=True)
class LongText:
    """One document too long to hold. Its pieces must be read before the next document is."""

    pieces: Iterator[str]
    pieces_held: int = 0  # the first so many are in memory already


class StructuredDocument(ABC):
    """A document that is more than one text, such as a conversation. Only its objective knows what else it holds."""

    @abstractmethod
    def texts(self) -> list[str]:
        """All the text that it holds, for the statistics and the checks."""

    @abstractmethod
    def map_texts(self, change: Callable[[str], str]) -> Self:
        """A copy in which `change` has cleaned each text."""

    @abstractmethod
    def content(self) -> bytes:
        """What makes two documents the same. Its hash decides duplicates and splits, so it must never change."""


class Turn(NamedTuple):
    """One text of a document, and the part that it plays."""

    role: str  # a chat role, or "prompt", "completion", "inputs", "targets"
    text: str


@dataclass(frozen=True)
class Turns(StructuredDocument):
    """A document that is several texts, each with a role."""

    turns: list[Turn]

    def texts(self) -> list[str]:
        return [turn.text for turn in self.turns]

    def map_texts(self, change: Callable[[str], str]) -> Self:
        return type(self)([Turn(role, change(text)) for role, text in self.turns])

    def content(self) -> bytes:
        return json.dumps(self.turns).encode()


Document = str | StructuredDocument | LongText


def joined_text(document: str | StructuredDocument) -> str:
    """All of a document's text as one string."""
    return document if isinstance(document, str) else "\n".join(document.texts())
