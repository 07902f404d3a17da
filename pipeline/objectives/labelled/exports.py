"""The layouts in which annotation tools export a text and its entities: doccano, Prodigy, spaCy and Label Studio."""

from collections.abc import Callable
from typing import Any

from pipeline.common.errors import BadRecord, quote
from pipeline.common.values import describe, text_of
from pipeline.objectives.labelled.spans import AnnotatedText, Annotation, items_in, member, name_in, span_of
from pipeline.objectives.layouts import RecordLayout, Values

_SPANS_FIELDS = ("spans", "entities", "ents", "label", "labels")
_FLAGS = "--text_field and --spans_field"


def export_layouts(text_field: str, spans_field: str | None) -> list[RecordLayout]:
    """The layouts of a text with spans. Without a `spans_field`, those of all the tools."""

    def listed_in(field: str) -> RecordLayout:
        def read(values: Values, record: dict[str, Any]) -> AnnotatedText | None:
            if record.get("answer") in ("reject", "ignore"):  # Prodigy's annotator did not accept the spans
                return None
            return _annotated(values["text"], text_field, items_in(values["spans"], field), field)

        fields = {"text": text_field, "spans": field}
        is_offered = field in (spans_field, _SPANS_FIELDS[0])
        return RecordLayout(fields, _FLAGS, read, ("answer",), is_offered=is_offered, lists=(field,))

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


def _annotated(text: object, text_field: str, items: list[Any], field: str) -> AnnotatedText:
    entities = [_entity(item, field) for item in items]
    return AnnotatedText(text_of(text, f"field {quote(text_field)}"), entities, field)


def _entity(item: object, field: str) -> Annotation:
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
    return Annotation(name_in(name, field), (span_of(ends, item.get("text"), field),))
