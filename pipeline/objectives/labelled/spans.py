"""Labels that are given as spans of characters: reading them, and keeping them in place when a step changes the text.

A span's start counts code points from 0, and its stop is exclusive, as in a Python slice.
"""

import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from pipeline.common.counters import Counters
from pipeline.common.errors import BadRecord, Problems, quote
from pipeline.common.texts import Part, StructuredDocument
from pipeline.common.values import as_list, as_scalar, describe, listing, text_of
from pipeline.config import Config, Input
from pipeline.config.steps import split_field_entry
from pipeline.objectives.labelled.labels import OUTSIDE
from pipeline.tokenization.offsets import AlignedTokens

_MARK = "\U0010fffd"  # a private-use character, which no step changes or takes for part of a word
_ONE_FIELD = re.compile(r"""\{\{\s*[\w.\[\]"']+\s*\}\}""")  # a template that only copies a text
_COUNT_CHARACTERS = "Count characters from 0 as Python does, not bytes or UTF-16 units; or fix the record"


class Span(NamedTuple):
    """Some characters of a text."""

    start: int
    stop: int
    text: str | None = None  # what the record says that they spell


class Annotation(NamedTuple):
    """An answer or an entity, which has one span; or a relation, which has its subject's and its object's."""

    name: str
    spans: tuple[Span, ...]


@dataclass(frozen=True)
class AnnotatedText(StructuredDocument):
    """A text with annotations, and perhaps a question about it."""

    text: str
    annotations: list[Annotation]
    field: str  # that holds them, for messages
    question: str | None = None
    example_id: str | None = None
    is_rewritten: bool = False
    # What was wrong with the spans when a step changed the text. A step cannot refuse a record, so `check` does.
    error: BadRecord | None = dataclasses.field(default=None, compare=False)

    def texts(self) -> list[str]:
        return [self.text] if self.question is None else [self.question, self.text]

    def quotations(self) -> list[str]:
        return [span.text for span in self._spans() if span.text is not None]

    def parts(self) -> list[Part]:
        return [Part("text", text) for text in self.texts()]

    def content(self) -> bytes:
        labels = [(name, [span[:2] for span in spans]) for name, spans in self.annotations]
        return json.dumps([self.texts(), labels[:1] if self.question is not None else sorted(labels)]).encode()

    def label_names(self) -> list[str]:
        """Names that show planning the type of the labels, even if there is no annotation."""
        return [OUTSIDE, *(annotation.name for annotation in self.annotations)]

    def _spans(self) -> Iterator[Span]:
        return (span for annotation in self.annotations for span in annotation.spans)

    def map_texts(self, change: Callable[[str], str]) -> Self:
        text = change(self.text)
        changed = replace(self, text=text, question=self.question and change(self.question))
        if text == self.text:
            return changed
        changed = replace(changed, is_rewritten=True)
        if not self.annotations:
            return changed
        try:
            self.check()
            places = self._places_after(change, text)
        except BadRecord as error:
            annotations = self._with_spans(lambda span: span._replace(text=span.text and change(span.text)))
            return replace(changed, annotations=annotations, error=error)

        def moved(span: Span) -> Span:
            start, stop = places[span.start], places[span.stop]
            return Span(start, stop, None if span.text is None else text[start:stop])

        return replace(changed, annotations=self._with_spans(moved))

    def _with_spans(self, change: Callable[[Span], Span]) -> list[Annotation]:
        return [Annotation(name, tuple(map(change, spans))) for name, spans in self.annotations]

    def _places_after(self, change: Callable[[str], str], changed: str) -> dict[int, int]:
        """Where each end of a span is in the changed text. Raises `BadRecord` if that cannot be told.

        The text is changed once more, with a mark at each end. If only the marks differ, they show the places.
        """
        ends = sorted({end for span in self._spans() for end in span[:2]})
        pieces = [self.text[start:stop] for start, stop in itertools.pairwise([0, *ends, len(self.text)])]
        pieces = change(_MARK.join(pieces)).split(_MARK)
        if len(pieces) != len(ends) + 1 or "".join(pieces) != changed:
            raise BadRecord(
                f"a step removes a span in field {quote(self.field)}, or rewrites the text across one of its ends",
                "Leave out the steps that change text, such as --ftfy, pii and c4; or clean the text before labelling",
                f"spans for {listing(self.text[span.start : span.stop] for span in self._spans())}",
            )
        return dict(zip(ends, itertools.accumulate(map(len, pieces)), strict=False))

    def in_place_of(self, earlier: StructuredDocument) -> Self:
        if not isinstance(earlier, AnnotatedText) or self.text == earlier.text:
            return replace(self, is_rewritten=getattr(earlier, "is_rewritten", False))
        places = [span[:2] for span in self._spans()]
        if len(self.text) != len(earlier.text) and places == [span[:2] for span in earlier._spans()]:
            for start, stop in places:
                before, after = earlier.text[start:stop], self.text[start:stop]
                if before.casefold() != after.casefold():
                    raise BadRecord(
                        f"a filter has changed the text's length, and has not moved the spans in {quote(self.field)}",
                        "Let the function return the new spans too",
                        f"{quote(after)} in the place of {quote(before)}",
                    )
        return replace(self, is_rewritten=True)

    def check(self) -> None:
        """Raises `BadRecord` unless each span lies in the text, and spells what was given with it."""
        if self.error:
            raise self.error
        for span in self._spans():
            flaw = self._flaw(span)
            if flaw:
                given = f", given as {quote(span.text)}" if span.text is not None else ""
                example = f", in example {quote(self.example_id)}" if self.example_id else ""
                spelled = quote(self.text[max(0, span.start) : max(0, span.stop)])
                raise BadRecord(
                    f"a span in field {quote(self.field)} {flaw}",
                    _COUNT_CHARACTERS,
                    f"{spelled} at {span.start} to {span.stop} of the {len(self.text):,} characters of "
                    f"{quote(self.text)}{given}{example}",
                )

    def _flaw(self, span: Span) -> str | None:
        if span.start < 0 or max(span.start, span.stop) > len(self.text):
            return "lies outside its text"
        spelled = self.text[span.start : span.stop]
        if span.text is not None and spelled.strip() != span.text.strip():
            return "does not spell the text given with it"
        return None if spelled.strip() else "is empty"

    def tokens_of(self, span: Span, tokens: AlignedTokens, counters: Counters) -> tuple[int, int]:
        """The range of the tokens that hold a span, without the white space at its ends. Raises `BadRecord`."""
        spelled = self.text[span.start : span.stop]
        start = span.stop - len(spelled.lstrip())
        stop = span.start + len(spelled.rstrip())
        first, last = tokens.covering(start, stop)
        if first == last:
            raise BadRecord(
                f"the tokenizer gives no token for a span in field {quote(self.field)}", found=ascii(spelled)
            )
        outside = self.text[tokens.starts[first] : start] + self.text[stop : tokens.stops[last - 1]]
        counters["spans"].update(read=1, cut_a_token=int(bool(outside.strip())))
        return first, last


def check_spanned_field(config: Config, setting: str, problems: Problems) -> None:
    """Refuses to build the text that spans count in from other texts. `setting` names its field."""
    inputs: list[Config | Input] = [config]
    inputs += [entry for entry in (*config.input_dir, *config.validation_input) if isinstance(entry, Input)]
    for settings in inputs:
        named = getattr(settings, setting) or getattr(config, setting)
        name, *others = [named] if isinstance(named, str) else named
        if others:
            problems.add(f"--{setting} names several fields, and spans count the characters of one", "Name only that.")
        for field, template in map(split_field_entry, settings.field or config.field):
            if field == name and not _ONE_FIELD.fullmatch(template):
                problems.add(
                    f"--field {quote(name)} would move the text under its spans",
                    f"Leave it out, and name the text that the spans count in with --{setting}.",
                )


def items_in(value: object, field: str) -> list[Any]:
    """The items of a list. Null has none. Hugging Face's datasets stores a list of objects as an object of lists."""
    if isinstance(value, str) and value.lstrip().startswith("{"):  # a table's cell
        wrapped = as_list(f"[{value}]")
        value = wrapped[0] if isinstance(wrapped, list) else value
    value = as_list(value)
    if isinstance(value, dict):
        columns = [column if isinstance(column, list) else [column] for column in value.values()]
        if len(set(map(len, columns))) > 1:
            raise BadRecord(f"the lists in field {quote(field)} differ in length")
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if value is None or value == "":
        return []
    if not isinstance(value, list):
        raise BadRecord(f"field {quote(field)} is not a list of spans", "Write it as a JSON list", describe(value))
    return value


def member(item: object, keys: Sequence[str], field: str) -> Any:
    """The value that an item of a list has under the first of these keys."""
    values = [item[key] for key in keys if item.get(key) is not None] if isinstance(item, dict) else []
    if not values:
        raise BadRecord(f"an item of field {quote(field)} has no {quote(keys[0])}", found=describe(item))
    return values[0]


def span_of(ends: object, text: object, field: str) -> Span:
    """The span with a start and a stop, and the text that was given with it, if any."""
    if not isinstance(ends, list) or len(ends) != 2:
        raise BadRecord(f"a span in field {quote(field)} is not a start and an end", found=describe(ends))
    given = None if text is None else text_of(text, f"the text of a span in field {quote(field)}")
    return Span(position_of(ends[0], field), position_of(ends[1], field), given)


def position_of(value: object, field: str) -> int:
    number = as_scalar(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or number % 1 != 0:
        raise BadRecord(f"a position in field {quote(field)} is not a whole number", found=describe(value))
    return int(number)


def name_in(value: object, field: str) -> str:
    """The name of an entity's type, or of a predicate."""
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise BadRecord(f"a span in field {quote(field)} does not have one name", found=describe(value))
    return str(value).strip()
