"""Parquet and Arrow. Only the columns that are needed become Python objects, a block's worth of rows at a time."""

import functools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline import storage
from pipeline.common.errors import FETCH_AGAIN, BadRecord, DataError
from pipeline.common.values import NamedClass
from pipeline.readers.columns import select_columns
from pipeline.readers.fields import keys_of
from pipeline.readers.formats import json_checks
from pipeline.readers.formats.parquet_batches import byte_span, plan_batches, row_sizes
from pipeline.readers.records import InputRecords, ReadableFile, ReadContext
from pipeline.storage.pinned import LOOK_BACK_BYTES

Parser = Callable[[Any], Any]

_READ_BUFFER_BYTES = 4 << 20
_RECORDS_BYTES = 1 << 20  # of the rows that are converted together
_MAX_RECORDS = 256
_ROWS_MEASURED_AT_ONCE = 1 << 16
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Footer(NamedTuple):
    """What planning needs of a Parquet file's footer."""

    row_groups: int
    size: int


def read_parquet(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The rows of a Parquet file, or of the row groups from `file.start` up to `file.stop`."""
    import pyarrow.parquet as pq

    with file.seekable() as stream, _explained(file.name, "Parquet"):
        table = pq.ParquetFile(stream)
        columns = select_columns(context.fields, file.name, table.schema_arrow.names)
        with_names = _label_namer(table.schema_arrow, columns, context)
        parsers = _json_parsers(table.schema_arrow, columns, context)
        leaf_paths = [leaf.path for leaf in table.schema]
        paths = _needed_paths(columns, list(columns) if context.fields.reads_all else context.fields.names, leaf_paths)
        needed = set(paths)
        leaves = [index for index, leaf in enumerate(leaf_paths) if not needed.isdisjoint(keys_of(leaf))]

        @functools.lru_cache(1)
        def reader(as_dictionary: tuple[int, ...]) -> Any:
            return pq.ParquetFile(
                stream,
                metadata=table.metadata,
                read_dictionary=as_dictionary,
                buffer_size=_READ_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )

        groups = [table.metadata.row_group(index) for index in range(file.stop or table.num_row_groups)]
        rows_before = sum(group.num_rows for group in groups[: file.start])
        rows = sum(group.num_rows for group in groups[file.start :])
        rows_read = 0
        for index in range(file.start, len(groups)):
            _prepare_stream(stream, byte_span(groups[index], leaves), byte_span(groups[-1], leaves).stop)
            plan = plan_batches(stream, table.schema, groups[index], leaves)
            if plan.least_row_bytes > context.max_bytes:
                raise context.too_large(f"the average row of row group {index + 1}").at(file.name)
            for batch in reader(plan.as_dictionary).iter_batches(plan.rows, [index], paths, use_threads=False):
                for records in _records(file.name, batch, columns, parsers, rows_before + rows_read, context):
                    rows_read += len(records.values)
                    yield with_names(records)._replace(fraction_read=rows_read / rows)
        if rows_read != rows:
            raise DataError(f"{file.name} is corrupt: rows are missing", FETCH_AGAIN)


def read_arrow(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The rows of an Arrow file, in the file format or the streaming format."""
    with file.seekable() as stream, _explained(file.name, "Arrow"):
        magic = stream.read(6)
        is_file_format = magic == b"ARROW1"
        if not is_file_format:
            _check_end_mark(stream, file.name, is_legacy=not magic.startswith(_END_OF_STREAM[:4]))
        stream.seek(0)
        table = pa.ipc.open_file(stream) if is_file_format else pa.ipc.open_stream(stream)
        columns = select_columns(context.fields, file.name, table.schema.names)
        with_names = _label_namer(table.schema, columns, context)
        parsers = _json_parsers(table.schema, columns, context)
        rows_read = 0
        for batch in map(table.get_batch, range(table.num_record_batches)) if is_file_format else table:
            batch = batch.select(list(set(columns.values())))
            batch.validate(full=True)
            yield from map(with_names, _records(file.name, batch, columns, parsers, rows_read, context))
            rows_read += batch.num_rows


def read_footer(stream: IO[bytes], name: str) -> Footer:
    import pyarrow.parquet as pq

    with _explained(name, "Parquet"):
        metadata = pq.read_metadata(stream)
    return Footer(metadata.num_row_groups, metadata.serialized_size)


@contextmanager
def _explained(name: str, kind: str) -> Iterator[None]:
    """Turns PyArrow's complaints about a file's content into a DataError."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        reason = " ".join(str(error).split())
        raise DataError(f"{name} is cut off, corrupt or not {kind}: {reason}", FETCH_AGAIN) from error


def _needed_paths(columns: dict[str, str], fields: list[str], leaves: list[str]) -> list[str]:
    """The Parquet paths to read.

    Of a nested column only the named field is read. If that does not exist, all are, so that the error can list them.
    """
    existing = {path for leaf in leaves for path in keys_of(leaf)}
    paths = set()
    for name in fields:
        key = next((key for key in keys_of(name) if key in columns), None)
        if key is not None:
            path = columns[key] + name.removeprefix(key)
            paths.add(path if path in existing else columns[key])
    return sorted(paths)


def _prepare_stream(stream: IO[bytes], group: range, split_stop: int) -> None:
    """Tunes the read-ahead for the row group at the bytes `group`, so that a remote file takes few, small requests."""
    if len(group) > LOOK_BACK_BYTES:
        storage.limit_read_ahead(stream, 0)  # PyArrow jumps between the columns, and buffers each
        return
    # Reading small groups in passing makes the download sequential, whatever the order of PyArrow's own reads.
    storage.limit_read_ahead(stream, split_stop)
    stream.seek(group.start)
    stream.read(len(group))


def _check_end_mark(stream: IO[bytes], name: str, is_legacy: bool) -> None:
    """Refuses an Arrow stream that was cut between two batches, which would otherwise read as complete."""
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - len(_END_OF_STREAM)))
    if not stream.read().endswith(_END_OF_STREAM[4:] if is_legacy else _END_OF_STREAM):
        raise DataError(f"{name} is cut off, or not Arrow: it has no end mark", FETCH_AGAIN)


def _records(
    name: str, batch: Any, columns: dict[str, str], parsers: dict[str, Parser], rows_before: int, context: ReadContext
) -> Iterator[InputRecords]:
    """A batch's rows as records. Each row is measured first, because it may be far larger than it is in Arrow."""
    most_bytes = min(_RECORDS_BYTES, context.max_bytes)
    for offset in range(0, batch.num_rows, _ROWS_MEASURED_AT_ONCE):
        sizes = row_sizes(batch.slice(offset, _ROWS_MEASURED_AT_ONCE))
        ends = np.cumsum(sizes)
        start = 0
        while start < len(sizes):
            fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + most_bytes, "right")) - start
            count = min(max(1, fitting), _MAX_RECORDS)
            if sizes[start] > context.max_bytes:
                values: list[object] = [context.too_large("the row")]
            else:
                values = _rows(batch.slice(offset + start, count), columns)
            if parsers:
                values = [_with_json_parsed(row, parsers) for row in values]
            first = rows_before + offset + start + 1
            yield InputRecords(name, "row", range(first, first + count), values, may_hold_surrogates=bool(parsers))
            start += count


def _rows(batch: Any, columns: dict[str, str]) -> list[object]:
    """Each row as a dictionary, or as a BadRecord if Python cannot hold one of its cells."""
    try:
        if len(columns) == 1:  # the usual case, which needs no zipping
            ((key, column),) = columns.items()
            return [{key: cell} for cell in _cells(batch.column(column))]
        cells = zip(*(_cells(batch.column(column)) for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in cells]
    except (ValueError, OverflowError) as error:
        if batch.num_rows == 1:
            return [BadRecord("a cell cannot be read", found=f"this error: {error}")]
    return [row for index in range(batch.num_rows) for row in _rows(batch.slice(index, 1), columns)]


def _cells(column: Any) -> list[Any]:
    """A column's values. The structs in a list, such as messages, lose the nulls that pad them to one set of keys."""
    cells: list[Any] = column.to_pylist()
    has_listed_structs = "struct<" in str(column.type).partition("list<")[2]
    return list(map(_without_padding, cells)) if has_listed_structs else cells


def _without_padding(value: Any, in_list: bool = False) -> Any:
    if isinstance(value, list):
        return [_without_padding(item, in_list=True) for item in value]
    if isinstance(value, dict):
        return {key: _without_padding(item, in_list) for key, item in value.items() if item is not None or not in_list}
    return value


def json_parser(field: Any, parse: Parser = json.loads) -> Parser | None:
    """The function that parses the JSON in a Python value of an Arrow field, or None if the field holds no JSON.

    Hugging Face's `datasets` gives the JSON type to a field whose values differ in type or shape.
    """
    kind = field.type
    # A PyArrow that does not know the type leaves its name in the metadata.
    extension = getattr(kind, "extension_name", None) or (field.metadata or {}).get(b"ARROW:extension:name")
    if extension in ("arrow.json", b"arrow.json"):
        return lambda text: None if text is None else parse(text)
    children = map(kind.field, range(kind.num_fields))
    by_child = ((child.name, json_parser(child, parse)) for child in children)
    parsers = {name: parser for name, parser in by_child if parser}
    if not parsers:
        return None
    if hasattr(kind, "item_field"):  # a map, which Python gets as a list of pairs
        parse_item = json_parser(kind.item_field, parse)
        return parse_item and (lambda pairs: pairs and [(key, parse_item(item)) for key, item in pairs])
    if hasattr(kind, "value_field"):  # any kind of list
        (parse_listed,) = parsers.values()
        return lambda items: items and list(map(parse_listed, items))

    def parse_struct(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: parsers[key](item) if key in parsers else item for key, item in value.items()}

    return parse_struct


def _json_parsers(schema: Any, columns: dict[str, str], context: ReadContext) -> dict[str, Parser]:
    """For each needed column that holds JSON, by its key, the function that parses a cell."""
    max_values = json_checks.max_values(context.max_bytes)

    def parse(text: str) -> object:
        if len(text) > max_values and json_checks.exceeds(text, 0, max_values):
            raise json_checks.too_many_values(context)
        return json.loads(text)

    parsers = {key: json_parser(schema.field(column), parse) for key, column in columns.items()}
    return {key: parser for key, parser in parsers.items() if parser}


def _with_json_parsed(row: object, parsers: dict[str, Parser]) -> object:
    """A row with the values that its JSON cells spell, or the BadRecord that it is."""
    if not isinstance(row, dict):
        return row
    try:
        return row | {key: parse(row[key]) for key, parse in parsers.items()}
    except BadRecord as bad:
        return bad
    except (ValueError, RecursionError) as error:
        return BadRecord("a cell of the type JSON is not valid JSON", found=f"this error: {error}")


def _label_namer(schema: Any, columns: dict[str, str], context: ReadContext) -> Callable[[InputRecords], InputRecords]:
    """The function that gives a batch's labels the names that the file's metadata has for them, if it has any."""
    field = context.fields.label_field or ""
    path = [field] if field in columns else field.split(".")
    names = _class_names(schema, columns[path[0]], path[1:]) if field and path[0] in columns else ()
    context.class_names = names or context.class_names
    return functools.partial(_with_class_names, path=path, names=names) if names else lambda records: records


def _class_names(schema: Any, column: str, path: list[str]) -> tuple[str, ...]:
    """The names of a Hugging Face ClassLabel in a column, or at `path` inside it. Empty for any other type."""
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        for key in path:
            feature = feature[key]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # a list of labels
        return tuple(map(str, feature["names"])) if feature["_type"] == "ClassLabel" else ()
    except (TypeError, LookupError, ValueError, AttributeError):
        return ()


def _with_class_names(records: InputRecords, path: list[str], names: tuple[str, ...]) -> InputRecords:
    """Gives the integer labels at `path` their names, since another file may number the same classes differently."""
    classes = {number: NamedClass(number, name) for number, name in enumerate(names)}

    def named(label: Any) -> Any:
        if isinstance(label, list):
            return list(map(named, label))
        return classes.get(label, label) if type(label) is int else label

    for record in records.values:
        holder: Any = record
        for key in path[:-1]:
            holder = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and path[-1] in holder:
            holder[path[-1]] = named(holder[path[-1]])
    return records
