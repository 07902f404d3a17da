"""Writes a step's edits back into the records, so that later filters and --keep_fields never see the old text."""

from typing import Any

from pipeline.common.errors import BadRecord
from pipeline.common.templated import Change, TemplatedDocument, TemplatedText, unmarked, with_changed_values
from pipeline.common.texts import StructuredDocument
from pipeline.common.values import as_list
from pipeline.readers.fields import Fields, keys_of


def edited_record(fields: Fields, record: Any, document: str | StructuredDocument, change: Change) -> Any:
    """A copy of a record that holds `document`, which `change` has just made of its earlier one."""
    if not isinstance(record, dict):
        return document
    if isinstance(document, TemplatedDocument):
        return _with_templated(fields, record, document, change)
    if isinstance(document, StructuredDocument):
        return _with_parts(fields, record, document)
    names = list(fields.layouts[0].fields.values())
    values = [fields.value(record, name) for name in names]
    if all(value is None for value in values):  # plain text, to which a step has given fields
        return record | {"text": document}
    if len(names) == 1 and isinstance(values[0], str):
        return _with_value(record, names[0], document)
    for name, value in zip(names, values, strict=True):  # the text is joined from several fields, or from a list
        if value is not None:
            record = _with_value(record, name, _with_strings_changed(value, change))
    return record


def with_fields_changed(fields: Fields, names: list[str] | None, record: Any, change: Change) -> Any:
    """A copy of a record with a change to the strings in some fields, or in all. A template's result stays as it is."""
    if not isinstance(record, dict):
        return record
    for name in list(record) if names is None else names:
        value = fields.value(record, name)
        edited = value if isinstance(value, TemplatedText) else _with_strings_changed(value, change)
        if edited is not value and edited != value:
            record = _with_value(record, name, edited)
    return record


def _with_templated(fields: Fields, record: dict[str, Any], document: TemplatedDocument, change: Change) -> Any:
    """The edited record, in which the fields of --field keep their fixed text and its marks."""
    edited = edited_record(fields, record, document.whole(), change)
    texts = [document.marked] if isinstance(document.marked, str) else document.marked.texts()
    marked = {unmarked(text): text for text in texts}
    for name, before in record.items():
        if isinstance(before, TemplatedText) and edited[name] is not before:
            edited[name] = TemplatedText.of(marked.get(edited[name]) or with_changed_values(before.marked, change))
    return edited


def _with_parts(fields: Fields, record: dict[str, Any], document: StructuredDocument) -> Any:
    """Finds each part of the record's old document by its text, and puts the new one in its place."""
    try:
        old = fields.document(record)
    except BadRecord:  # an earlier step has emptied a part
        return record
    if not isinstance(old, StructuredDocument) or old == document:
        return record
    texts = dict(zip(old.texts(), document.texts(), strict=False))
    texts = dict(zip(old.quotations(), document.quotations(), strict=False)) | texts
    names = {name for layout in fields.layouts for name in (*layout.fields.values(), *layout.optional)}
    for name in sorted(names - {fields.label_field}):
        value = fields.value(record, name)
        if not (isinstance(value, str) and value in texts):
            value = as_list(value)  # a table's cell may spell a conversation
        edited = _with_strings_changed(value, lambda text: texts.get(text, text))
        if edited != value:
            record = _with_value(record, name, edited)
    return record


def _with_strings_changed(value: Any, change: Change) -> Any:
    if isinstance(value, dict):
        return {key: _with_strings_changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_strings_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _with_value(holder: Any, name: str, value: object) -> Any:
    """A copy of a dictionary or a list, with another value in a dotted field that it has."""
    if isinstance(holder, dict):
        key: Any = next(key for key in keys_of(name) if key in holder)
        copy: Any = dict(holder)
        rest = name[len(key) + 1 :]
    else:
        items = as_list(holder)
        position, _, rest = name.partition(".")
        key = int(position)
        copy = list(items) if isinstance(items, list) else [holder]
    copy[key] = _with_value(copy[key], rest, value) if rest else value
    return copy
