"""The layouts in which annotation tools export a text and its entities: doccano, Prodigy, spaCy and Label Studio."""

import bisect
import re
from collections.abc import Callable
from typing import Any

from pipeline.common.errors import BadRecord, quote
from pipeline.common.values import describe, text_of
from pipeline.objectives.labelled.spans import AnnotatedText, Annotation, Span, items_in, member, name_in, span_of
from pipeline.objectives.layouts import RecordLayout, Values

_SPANS_FIELDS = ("spans", "entities", "ents", "label", "labels", "annotations")
_FLAGS = "--text_field and --spans_field"
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")  # of UTF-16, as most emoji are
_INSIDE_WORD = re.compile(r"[^\W\u2e80-\U0010ffff]{2}")  # Chinese and Japanese do not show where their words end


def export_layouts(text_field: str, spans_field: str | None) -> list[RecordLayout]:
    """The layouts of a text with spans. Without a `spans_field`, those of all the tools."""

    def listed_in(field: str) -> RecordLayout:
        def read(values: Values, record: dict[str, Any]) -> AnnotatedText | None:
            if record.get("answer") in ("reject", "ignore"):  # Prodigy's annotator did not accept the spans
                return None
            items = items_in(values["spans"], field)
            return _annotated(values["text"], text_field, items, field, is_from_doccano="Comments" in record)

        fields = {"text": text_field, "spans": field}
        is_offered = field in (spans_field, _SPANS_FIELDS[0])
        return RecordLayout(fields, _FLAGS, read, ("answer", "Comments"), is_offered=is_offered, lists=(field,))

    def without_spans(field: str) -> RecordLayout:
        def read(values: Values, record: dict[str, Any]) -> AnnotatedText | None:
            others = [key for key, value in record.items() if key != "tokens" and _looks_like_spans(value)]
            if others:
                raise BadRecord("the spans are in an unknown field", "Name it with --spans_field", quote(others[0]))
            is_accepted = record.get("answer", "accept") == "accept"
            return _annotated(values["text"], text_field, [], field) if is_accepted else None

        return RecordLayout({"text": text_field, "tool": field}, _FLAGS, read, is_offered=False)

    # Prodigy, and Label Studio's JSON-MIN, leave the field out of a record that has no spans.
    bare = [without_spans("_task_hash"), without_spans("annotation_id")]
    task = {"text": f"data.{text_field.removeprefix('data.')}", "spans": "annotations"}
    label_studio = RecordLayout(task, _FLAGS, _task_reader(task["text"]), is_offered=False, lists=("annotations",))
    return [label_studio, *map(listed_in, [spans_field] if spans_field else _SPANS_FIELDS), *bare]


def _looks_like_spans(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and "start" in item for item in value)


def _task_reader(text_field: str) -> Callable[[Values, dict[str, Any]], AnnotatedText | None]:
    """Reads a task of Label Studio's: its ground truth, else its first annotation. Without one, it is empty."""

    def read(values: Values, _record: dict[str, Any]) -> AnnotatedText | None:
        annotations = [item for item in items_in(values["spans"], "annotations") if isinstance(item, dict)]
        finished = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
        if not finished:
            return None
        chosen = max(finished, key=lambda annotation: bool(annotation.get("ground_truth")))
        results = items_in(member(chosen, ["result"], "annotations"), "annotations")
        regions = [result for result in results if member(result, ["type"], "annotations") == "labels"]
        items = [member(region, ["value"], "annotations") for region in regions]
        return _annotated(values["text"], text_field, items, "annotations")

    return read


def _annotated(
    value: object, text_field: str, items: list[Any], field: str, is_from_doccano: bool = False
) -> AnnotatedText:
    text = text_of(value, f"field {quote(text_field)}")
    entities = [_entity(item, text, field) for item in items]
    if _TWO_UNITS.search(text) and all(map(_has_form_of_doccano, items)):
        entities = _in_characters(entities, text, is_from_doccano)
    return AnnotatedText(text, entities, field)


def _has_form_of_doccano(item: Any) -> bool:
    return isinstance(item, list) or ("start_offset" in item and "text" not in item)


def _in_characters(entities: list[Annotation], text: str, is_from_doccano: bool) -> list[Annotation]:
    """The entities of a text whose positions may count UTF-16 units, as doccano's editor does.

    Spans that a script has made count characters, also after a trip through doccano. So the positions are taken for
    units only if all spans then hold whole words; and, unless the record is surely doccano's, only then.
    """
    second_units = [found.start() + number for number, found in enumerate(_TWO_UNITS.finditer(text), 1)]

    def in_characters(position: int) -> int:
        return position - bisect.bisect_left(second_units, position)

    given = [span for _, (span,) in entities]
    moved = [Span(in_characters(span.start), in_characters(span.stop)) for span in given]
    halves_a_character = not {end for span in given for end in span[:2]}.isdisjoint(second_units)
    if halves_a_character or not all(_holds_whole_words(span, text) for span in moved):
        return entities
    if not is_from_doccano and all(_holds_whole_words(span, text) for span in given):
        return entities
    return [Annotation(entity.name, (span,)) for entity, span in zip(entities, moved, strict=True)]


def _holds_whole_words(span: Span, text: str) -> bool:
    spelled = text[span.start : span.stop]
    cuts_a_word = any(end and _INSIDE_WORD.match(text, end - 1) for end in span[:2])
    return 0 <= span.start < span.stop <= len(text) and spelled == spelled.strip() and not cuts_a_word


def _entity(item: object, text: str, field: str) -> Annotation:
    if isinstance(item, list) and len(item) == 3:
        return Annotation(name_in(item[2], field), (span_of(item[:2], None, field),))
    if not isinstance(item, dict):
        raise BadRecord(
            f'an item of field {quote(field)} is not a span, such as [0, 4, "PER"]',
            f"If the field has a tag for each word, pass --tags_field {quote(field)} and --words_field; "
            "or name the spans with --spans_field",
            describe(item),
        )
    ends = [member(item, ["start", "start_offset"], field), member(item, ["end", "end_offset"], field)]
    name = member(item, ["label", "labels", "type"], field)
    name = name[0] if isinstance(name, list) and len(name) == 1 else name
    span = span_of(ends, item.get("text"), field)
    spelled = text[span.start : span.stop]
    if span.text == re.sub("[\n\r]", r"\\n", spelled):  # Label Studio writes a line break as a backslash and an n
        span = span._replace(text=spelled)
    return Annotation(name_in(name, field), (span,))
