"""Turns what a Python caller passes as `documents=` into JSON Lines.

pandas and PyArrow are never imported here: a caller who has one of their objects has imported them already.
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pipeline.common.errors import DataError, quote
from pipeline.common.values import as_json_scalar
from pipeline.config.in_memory import DOCUMENTS
from pipeline.readers.blocks import BLOCK_BYTES, Blocks
from pipeline.readers.fields import keys_of
from pipeline.readers.formats.columnar import json_parser

_BATCH_ROWS = 256


class CallersError(Exception):
    """Wraps an OSError of the caller's iterable, so that it is not explained as a failure of our own files."""


@contextmanager
def callers_errors_unwrapped() -> Iterator[None]:
    """Raises the iterable's own error in place of a `CallersError`."""
    try:
        yield
    except CallersError as carrier:
        raise carrier.args[0] from None


def document_blocks(
    documents: Iterable[Any], fields: Sequence[str], with_all_fields: bool = False, name: str = DOCUMENTS
) -> Blocks:
    """The documents as blocks of JSON Lines. Never asks for their number: some iterables have a `__len__` that raises.

    Args:
        documents: Texts or mappings, or a table or column of pandas or PyArrow.
        fields: The fields whose values are written. The others are written as null.
        with_all_fields: Whether to write the other fields' values too.
        name: What errors call the documents.
    """
    wanted = wanted_keys(fields)
    lines: list[str] = []
    size = 0
    for number, document in enumerate(_items(documents, None if with_all_fields else wanted), 1):
        lines.append(document_line(document, wanted, with_all_fields, f"{name}, item {number}"))
        size += len(lines[-1])
        if size > BLOCK_BYTES:
            yield "".join(lines).encode()
            lines = []
            size = 0
    yield "".join(lines).encode()


def wanted_keys(fields: Sequence[str]) -> set[str]:
    """The keys of a mapping that may hold these fields, some of which are dotted."""
    return {key for name in fields for key in keys_of(name)}


def document_line(document: Any, wanted: Collection[str], with_all_fields: bool, place: str) -> str:
    """One document as a line of JSON. An error names it by `place`."""
    if isinstance(document, Mapping):
        # The other keys stay for error messages. Their values may be images or anything else.
        record = {
            str(key): _json_value(value, place, key) if key in wanted else None for key, value in document.items()
        }
        if with_all_fields:
            record |= {str(key): _optional_value(value) for key, value in document.items() if key not in wanted}
    else:
        record = _json_value(document, place)
    return json.dumps(record, default=_stand_in, skipkeys=True) + "\n"


def _items(documents: Any, wanted: Collection[str] | None) -> Iterator[Any]:
    """A table's rows, a column's values, or any other iterable's items. Iterating over a table gives its columns."""
    pandas = sys.modules.get("pandas")
    arrow = sys.modules.get("pyarrow")
    try:
        if pandas and isinstance(documents, pandas.DataFrame):
            yield from _data_frame_rows(documents, wanted)
        elif arrow and isinstance(documents, arrow.Array | arrow.ChunkedArray):
            yield from (scalar.as_py() for scalar in documents)
        elif arrow and isinstance(documents, arrow.Table | arrow.RecordBatch | arrow.RecordBatchReader):
            yield from _arrow_rows(arrow.RecordBatchReader.from_stream(documents), wanted)
        else:
            yield from documents
    except OSError as error:
        raise CallersError(error) from None


def _data_frame_rows(frame: Any, wanted: Collection[str] | None) -> Iterator[dict[str, Any]]:
    names = list(map(str, frame.columns))
    positions = _positions(names, wanted)
    for start in range(0, len(frame), _BATCH_ROWS):
        rows = frame.iloc[start : start + _BATCH_ROWS]
        columns = {name: rows.iloc[:, position].tolist() for name, position in positions.items()}
        yield from _rows(names, columns, len(rows))


def _arrow_rows(reader: Any, wanted: Collection[str] | None) -> Iterator[dict[str, Any]]:
    names = reader.schema.names
    positions = _positions(names, wanted)
    for batch in reader:
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            rows = batch.slice(start, _BATCH_ROWS)
            columns = {
                name: _arrow_values(rows.field(position), rows.column(position)) for name, position in positions.items()
            }
            yield from _rows(names, columns, rows.num_rows)


def _arrow_values(field: Any, column: Any) -> list[Any]:
    parse = json_parser(field)
    return list(map(parse, column.to_pylist()) if parse else column.to_pylist())


def _positions(names: list[str], wanted: Collection[str] | None) -> dict[str, int]:
    """The position of each wanted column. A `wanted` of None stands for all."""
    wanted = set(names) if wanted is None else wanted
    for name, count in Counter(names).items():
        if name in wanted and count > 1:
            raise DataError(f"documents= has several columns named {quote(name)}", "Rename all but one.")
    return {name: position for position, name in enumerate(names) if name in wanted}


def _rows(names: list[str], columns: dict[str, list[Any]], count: int) -> Iterator[dict[str, Any]]:
    """Rows with every column's name, and the values of the wanted ones."""
    blank = dict.fromkeys(names)
    for index in range(count):
        yield blank | {name: values[index] for name, values in columns.items()}


def _json_value(value: Any, place: str, field: str | None = None) -> Any:
    """A document or one of its fields, with null for each way to mark a missing value. Refuses bytes."""
    if type(value) is str:
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        what = f"field {quote(field)}" if field else "the document"
        raise DataError(
            f"{place}: {what} is bytes, not text",
            'Decode it first, as in value.decode("utf-8"); or open its file in text mode.',
        )
    pandas = sys.modules.get("pandas")
    is_missing = (isinstance(value, float) and math.isnan(value)) or (
        pandas and (value is pandas.NA or value is pandas.NaT)
    )
    if is_missing:
        return None
    return value if field is None else _nested(value)


def _nested(value: Any) -> Any:
    """A field's value, with named rows as objects, and decimals, dates and UUIDs as a JSON file would hold them."""
    if type(value) in (str, int, float):
        return value
    if hasattr(value, "_asdict"):  # a named tuple or a `beam.Row`
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _nested(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_nested, value))
    return as_json_scalar(value)


def _optional_value(value: Any) -> Any:
    """A field that only a step may read, with null for bytes."""
    return None if isinstance(value, bytes | bytearray | memoryview) else _json_value(value, "", "")


def _stand_in(value: Any) -> object:
    """A stand-in for a value that JSON lacks. For an unknown type it is an object that names the type."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else {f"Python's {type(value).__name__}": None}
