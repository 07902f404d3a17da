"""A document before it is tokenized: a string, a structure of several parts, or a long text in pieces."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from pipeline.common.hashing import content_digest


@dataclass(frozen=True)
class LongText:
    """One document too long to hold. Its pieces must be read before the next document is."""

    pieces: Iterator[str]
    pieces_held: int = 0  # the first so many are in memory already


class Part(NamedTuple):
    """One text of a document, such as a message. Documents are compared part by part, never as their joined text."""

    role: str
    text: str
    is_given: bool = True  # to the model; otherwise the model writes it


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
        """What makes two documents copies of each other, beside their labels."""

    @abstractmethod
    def parts(self) -> list[Part]:
        """Its parts, in order."""

    def quotations(self) -> list[str]:
        """The stretches of its texts that its record repeats, as SQuAD's does an answer."""
        return []

    def in_place_of(self, earlier: "StructuredDocument") -> Self:
        """This document, which a user's function made of an earlier one. Raises `BadRecord` if that went wrong."""
        return self

    def has_prompt(self) -> bool:
        """Whether the model is given any text."""
        return any(part.is_given and part.text.strip() for part in self.parts())

    def first_prompt(self) -> bytes:
        """What the model is given before it first writes. Its hash decides the split, so it must never change."""
        return json.dumps([part.text for part in self.parts() if part.is_given]).encode()


class Turn(NamedTuple):
    """One text of a document, and the part that it plays."""

    role: str  # such as "inputs" or "targets"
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

    def parts(self) -> list[Part]:
        return [Part(role, text, is_given=role != "targets") for role, text in self.turns]


Document = str | StructuredDocument | LongText


def parts_of(document: str | StructuredDocument) -> list[Part]:
    """A document's parts. Plain text is one."""
    return [Part("text", document, is_given=False)] if isinstance(document, str) else document.parts()


def digest_of_parts(document: str | StructuredDocument) -> bytes:
    """Eight bytes of a hash of its parts' texts. Datasets store it, so it must never change."""
    separator = b"\xff"  # which UTF-8 never has
    return content_digest(separator.join(part.text.encode() for part in parts_of(document)))[:8]


def with_changed_texts(document: str | StructuredDocument, change: Callable[[str], str]) -> str | StructuredDocument:
    return change(document) if isinstance(document, str) else document.map_texts(change)


def is_blank(document: Document) -> bool:
    """Whether a document is a text of only white space. The objective judges any other, once it has all of it."""
    return isinstance(document, str) and (not document or document.isspace())


def joined_text(document: str | StructuredDocument) -> str:
    """All of a document's text as one string."""
    return document if isinstance(document, str) else "\n".join(document.texts())
