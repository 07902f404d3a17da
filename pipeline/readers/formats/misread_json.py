"""Refuses valid JSON that would give the wrong documents: a table stored by columns, and records encoded twice."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from pipeline.common.errors import DataError, quote
from pipeline.readers.fields import Fields, is_word_list
from pipeline.readers.records import InputRecords, ReadContext

_JSON_NAME = re.compile(r"\.json(\.\w+)?$", re.IGNORECASE)


def checked(
    batches: Iterator[InputRecords], context: ReadContext, may_be_columns: Callable[[], bool]
) -> Iterator[InputRecords]:
    """The same batches, which must be from the start of a file.

    If they hold a single record, `may_be_columns` is asked whether that is all that the file holds.
    """
    start = _up_to_a_record(batches)
    if start and _are_encoded_records(start[0].values, context.fields):
        raise DataError(
            f"the documents of {start[0].name} are JSON objects inside strings, which would be encoded as they are",
            'Parse each with json.loads first. If that JSON is the text to learn, give each as {"text": ...}.',
        )
    is_alone = start and len(start[0].values) == 1 and not context.takes_any_layout
    if is_alone and (column := _text_column(start[0], context.fields)):
        start += _up_to_a_record(batches)
        if not any(batch.values for batch in start[1:]) and may_be_columns():
            raise DataError(
                f"{start[0].name} is one JSON object of equally long lists, so all the texts in {quote(column)} "
                "would become a single document",
                "If they are a table's columns, write one object for each row, as pandas does with "
                f'to_json(path, orient="records", lines=True); or for the texts alone, pass --records_field {column}. '
                "If they are the paragraphs of one document, pass --join_lists_with '\\n\\n'.",
            )
    while start:
        yield start.pop(0)  # so that a large record is not held for the rest of the file
    yield from batches


def _up_to_a_record(batches: Iterator[InputRecords]) -> list[InputRecords]:
    """The next batch that holds a record, or else the last batch, if there is one."""
    taken = []
    for batch in batches:
        taken = [batch]
        if batch.values:
            break
    return taken


def _are_encoded_records(values: Sequence[object], fields: Fields) -> bool:
    """Whether each value is a string that spells a JSON object. One alone must also have a wanted field."""
    keys: set[str] = set()
    for value in values:
        if not (isinstance(value, str) and value.startswith('{"')):
            return False
        try:
            keys |= json.JSONDecoder().raw_decode(value)[0].keys()
        except (ValueError, RecursionError):
            return False
    return len(values) > 1 or not keys.isdisjoint(fields.names)


def _text_column(records: InputRecords, fields: Fields) -> str | None:
    """The name of a wanted field that lists texts, if all the fields beside it are lists of the same length."""
    if fields.joiner is not None:
        return None
    record = records.values[0]
    # In a .json file a lone list is a column. Elsewhere it is the paragraphs of the only record.
    least_columns = 1 if _JSON_NAME.search(records.name) else 2
    for name in fields.names:
        texts = fields.value(record, name)
        if name in fields.lists or not isinstance(texts, list) or len(texts) < 2:
            continue
        table = fields.value(record, name.rpartition(".")[0]) or record
        columns = list(table.values()) if isinstance(table, dict) else []
        is_table = all(isinstance(column, list) and len(column) == len(texts) for column in columns)
        if is_table and len(columns) >= least_columns and isinstance(texts[0], str) and not is_word_list(texts):
            return name
    return None
