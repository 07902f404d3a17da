"""Parquet and Arrow. Only the columns that are needed get decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pipeline import storage
from pipeline.errors import FETCH_AGAIN, BadRecord, DataError
from pipeline.readers.records import InputRecords, OpenFile, Reading

_BATCH_BYTES = 1 << 20
_MAX_BATCH_ROWS = 256  # a dictionary can make rows far larger than they are on disk
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@contextmanager
def _explained(name: str, kind: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        reason = " ".join(str(error).split())
        raise DataError(f"{name} is cut off, corrupt or not {kind}: {reason}", FETCH_AGAIN) from error


def row_groups(path: str, name: str) -> int:
    import pyarrow.parquet as pq

    with _explained(name, "Parquet"), storage.open_read(path) as stream:
        return int(pq.ParquetFile(stream).num_row_groups)


def read_parquet(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    import pyarrow.parquet as pq

    with file.seekable() as stream, _explained(file.name, "Parquet"):
        table = pq.ParquetFile(stream, buffer_size=_BATCH_BYTES, pre_buffer=False, page_checksum_verification=True)
        columns = reading.fields.columns(file.name, table.schema_arrow.names)
        paths = _needed_paths(columns, reading.fields.names, [leaf.path for leaf in table.schema])
        groups = [table.metadata.row_group(index) for index in range(file.stop or table.num_row_groups)]
        first = done = sum(group.num_rows for group in groups[: file.start])
        rows = sum(group.num_rows for group in groups) - first
        for index, group in list(enumerate(groups))[file.start :]:
            size = min(max(1, _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)), _MAX_BATCH_ROWS)
            for batch in table.iter_batches(size, [index], paths, use_threads=False):
                records = _records(file.name, batch, columns, done, reading)
                done += batch.num_rows
                yield records._replace(fraction_read=(done - first) / rows)
        if done - first != rows:
            raise DataError(f"{file.name} is corrupt: rows are missing", FETCH_AGAIN)


def _needed_paths(columns: dict[str, str], fields: list[str], leaves: list[str]) -> list[str]:
    """Of a nested column only the field that is named, if it is there; else all, for the message to list."""
    paths = set()
    for name in fields:
        key, _, rest = (name, "", "") if name in columns else name.partition(".")
        if key in columns:
            path = f"{columns[key]}.{rest}"
            paths.add(path if rest and any(f"{leaf}.".startswith(f"{path}.") for leaf in leaves) else columns[key])
    return sorted(paths)


def read_arrow(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    import pyarrow as pa

    with file.seekable() as stream, _explained(file.name, "Arrow"):
        magic = stream.read(6)
        is_file, is_legacy = magic == b"ARROW1", not magic.startswith(_END_OF_STREAM[:4])
        # A stream cut between two batches would read as complete, but for its end mark.
        stream.seek(max(0, stream.seek(0, 2) - len(_END_OF_STREAM)))
        if not is_file and not stream.read().endswith(_END_OF_STREAM[4:] if is_legacy else _END_OF_STREAM):
            raise DataError(f"{file.name} is cut off, or not Arrow: it has no end mark", FETCH_AGAIN)
        stream.seek(0)
        table = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        columns, done = reading.fields.columns(file.name, table.schema.names), 0
        for batch in map(table.get_batch, range(table.num_record_batches)) if is_file else table:
            batch = batch.select(list(set(columns.values())))
            batch.validate(full=True)
            size = min(max(1, _BATCH_BYTES * batch.num_rows // max(1, batch.nbytes)), _MAX_BATCH_ROWS)
            for start in range(0, batch.num_rows, size):
                yield _records(file.name, batch.slice(start, size), columns, done + start, reading)
            done += batch.num_rows


def _records(name: str, batch: Any, columns: dict[str, str], before: int, reading: Reading) -> InputRecords:
    def rows(part: Any) -> list[object]:
        cells = zip(*(part.column(column).to_pylist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in cells]

    def checked(row: Any) -> object:
        if sum(column.nbytes for column in row.columns if not hasattr(column, "dictionary")) > reading.max_bytes:
            return reading.too_large("the row")
        try:
            return rows(row)[0]
        except (ValueError, OverflowError) as error:
            return BadRecord(f"a cell cannot be read: {error}")

    try:
        values = rows(batch) if batch.nbytes <= reading.max_bytes else None
    except (ValueError, OverflowError):
        values = None
    values = values or [checked(batch.slice(index, 1)) for index in range(batch.num_rows)]
    return InputRecords(name, "row", range(before + 1, before + 1 + len(values)), values)
