"""Text that a template of --field has made, in which the template's own *fixed text* can be told from the *values*.

    marked    ⟨translate: ⟩Good morning⟨</s>⟩
    whole      translate: Good morning</s>        is tokenized or written
    values                Good morning            are cleaned, filtered and compared

The marks are lone surrogates, which no document holds once it has been read.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from pipeline.common.texts import Part, StructuredDocument, parts_of, with_changed_texts

_OPEN = "\udbfe"
_CLOSE = "\udbff"
_FIXED = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_NAME = re.compile(r"[\w-]*")

Change = Callable[[str], str]


def as_fixed(text: str) -> str:
    """Marks a text as a template's own."""
    return f"{_OPEN}{text}{_CLOSE}"


def unmarked(marked: str) -> str:
    return marked.replace(_OPEN, "").replace(_CLOSE, "")


def with_changed_values(marked: str, change: Change) -> str:
    pieces = _FIXED.split(marked)
    pieces[::2] = (value and change(value) for value in pieces[::2])
    pieces[1::2] = map(as_fixed, pieces[1::2])
    return "".join(pieces)


def _values_in(marked: str) -> str:
    """The values, with a line break in the place of the fixed text between them."""
    return "\n".join(filter(None, _FIXED.split(marked)[::2]))


class TemplatedText(str):
    """The whole text of a record's field, which remembers its marks."""

    marked: str

    @classmethod
    def of(cls, marked: str) -> str:
        """The text without its marks. Half a pair of them, as a slice may leave, marks nothing."""
        whole = unmarked(marked)
        if len(whole) == len(marked):
            return whole
        text = cls(whole)
        text.marked = with_changed_values(marked, unmarked)
        return text

    def changed_to(self, whole: str) -> str | None:
        """Another text, with this one's fixed text marked in it. None if it lacks some of that."""
        pieces = []
        for fixed in _FIXED.findall(self.marked):
            value, found, whole = whole.partition(fixed)
            if not found:
                return None
            pieces += [value, as_fixed(fixed)]
        return self.of("".join(pieces) + whole)

    def marked_stretches(self, places: Iterable[tuple[int, int]]) -> Iterator[str]:
        """The text from each start to its stop, with its marks."""
        pieces = _FIXED.split(self.marked)
        kinds = "".join("vf"[number % 2] * len(piece) for number, piece in enumerate(pieces))  # value or fixed
        for start, stop in places:
            runs = re.compile("v+|(f+)").finditer(kinds, start, stop)
            yield "".join((as_fixed if run[1] else str)(self[run.start() : run.end()]) for run in runs)


@dataclass(frozen=True)
class TemplatedDocument(StructuredDocument):
    """A document that holds fixed text. Steps see and change only its values."""

    marked: str | StructuredDocument

    @classmethod
    def of(cls, document: str | StructuredDocument, field_values: Iterable[object]) -> str | StructuredDocument:
        """The document with the marks of the fields that it was taken from, if they have any.

        Layouts read whole texts, and may join or divide them, so each field is looked for in the document.
        """
        marked = document
        for field in field_values:
            if isinstance(field, TemplatedText):
                marked = _with_marks_of(field, marked)
        return document if marked == document else cls(marked)

    @property
    def values(self) -> str | StructuredDocument:
        """The objective's document without the fixed text."""
        return with_changed_texts(self.marked, _values_in)

    def whole(self, change_fixed: Change = str) -> str | StructuredDocument:
        """The objective's document with the fixed text."""
        return with_changed_texts(self.marked, lambda text: _FIXED.sub(lambda found: change_fixed(found[1]), text))

    def texts(self) -> list[str]:
        values = self.values
        return [values] if isinstance(values, str) else values.texts()

    def map_texts(self, change: Change) -> Self:
        return type(self)(with_changed_texts(self.marked, lambda text: with_changed_values(text, change)))

    def in_place_of(self, earlier: StructuredDocument) -> Self:
        before = earlier.marked if isinstance(earlier, TemplatedDocument) else earlier
        if isinstance(self.marked, str) or isinstance(before, str):
            return self
        return type(self)(self.marked.in_place_of(before))

    def content(self) -> bytes:
        values = self.values
        return values.encode() if isinstance(values, str) else values.content()

    def parts(self) -> list[Part]:
        return parts_of(self.values)


def _with_marks_of(field: TemplatedText, document: str | StructuredDocument) -> str | StructuredDocument:
    texts = [document] if isinstance(document, str) else document.texts()
    holder = field if field in texts else next((text for text in texts if field in text), None)
    if holder:
        by_text = {holder: holder.replace(field, field.marked, 1)}
    else:
        by_text = {unmarked(text): text for text in (*_marked_halves(field, texts), *_marked_json_strings(field))}
    return with_changed_texts(document, lambda text: by_text.get(text, text))


def _marked_halves(field: TemplatedText, texts: list[str]) -> Iterator[str]:
    """The prompt and the reply, if the field is a side of a preference pair that holds both."""
    for prompt, reply in itertools.pairwise(map(unmarked, texts)):
        if len(prompt) + len(reply) == len(field) and prompt + reply == field:
            yield from field.marked_stretches([(0, len(prompt)), (len(prompt), len(field))])


def _marked_json_strings(field: TemplatedText) -> Iterator[str]:
    """The texts in a field that spells messages in JSON. A single word is left out, as it may be a key or a role."""
    places = (found.span(1) for found in _JSON_STRING.finditer(field) if not _NAME.fullmatch(found[1]))
    for spelled in field.marked_stretches(places):
        with suppress(ValueError):
            yield json.loads(f'"{spelled}"')
