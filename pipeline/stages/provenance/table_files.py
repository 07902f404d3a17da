"""Stages the Parquet files of NAME.documents/.

Arrays are made from buffers, because `pyarrow.array` imports pandas, which takes longer than a small job's whole table.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from pipeline.common.ragged import Array, offsets_of
from pipeline.datasets.manifest import TableFile
from pipeline.datasets.paths import table_file_path
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.work_folder import Staging

if TYPE_CHECKING:
    import pyarrow as pa

_REPETITIVE_COLUMNS = [
    "input",
    "file",
    "counted_in",
    "status",
    "repeats_dataset",
    "places.list.element.split",
    "places.list.element.feature",
]


class TableFiles(StageOutput, frozen=True):
    """The staged files of the table and its indexes."""

    files: list[TableFile] = msgspec.field(default_factory=list)


def with_table_files(state: State, added: Iterable[TableFile]) -> State:
    return state.with_output(TableFiles([*state.get(TableFiles).files, *added]))


def stage_table(
    context: TaskContext, output: TaskOutput, holds: str, number: int, row_groups: Iterable[dict[str, Any]]
) -> TableFile:
    """Stages one file from at least one row group. Its rows must be sorted by the first column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = pa.BufferOutputStream()
    writer = None
    keys = []
    rows = 0
    for columns in row_groups:
        table = pa.Table.from_arrays(list(columns.values()), list(columns))
        writer = writer or pq.ParquetWriter(
            content,
            table.schema,
            compression="zstd",
            use_dictionary=_REPETITIVE_COLUMNS,
            write_page_checksum=True,
            store_schema=False,  # without Arrow's own schema, every reader sees plain strings and lists
        )
        writer.write_table(table)
        keys += [table[0][0].as_py(), table[0][-1].as_py()]
        rows += len(table)
    assert writer
    writer.close()
    data = content.getvalue()

    job = context.job
    path = table_file_path(job.config.name, holds, number)
    staging = Staging(job.output, job.config.name)
    with staging.full_disk_explained(), output.create(staging.path(job.run_key, path), durable=True) as file:
        file.write(data)
    sha256 = hashlib.sha256(data).hexdigest()
    return TableFile(path, holds, rows, keys[0], keys[-1], len(data), sha256)


def stage_index(
    context: TaskContext, output: TaskOutput, holds: str, number: int, keys: Array, documents: Array
) -> TableFile:
    """Stages an index: pairs of a key and a document's row, sorted, so that a reader needs one row group."""
    order = np.lexsort((documents, keys))
    size = context.job.sizes.source_list_records
    groups = (order[start : start + size] for start in range(0, len(order), size))
    row_groups = ({"key": integers(keys[own]), "document": integers(documents[own])} for own in groups)
    return stage_table(context, output, holds, number, row_groups)


def integers(values: Array, is_valid: Array | None = None) -> "pa.Array":
    """An Arrow array of 64-bit integers, null where `is_valid` is false."""
    import pyarrow as pa

    data = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [_bitmap(is_valid), data])


def strings(texts: Sequence[str | None]) -> "pa.Array":
    """An Arrow array of texts. A lone surrogate, which UTF-8 cannot hold, is spelled with a backslash."""
    import pyarrow as pa

    encoded = [(text or "").encode("utf-8", "backslashreplace") for text in texts]
    is_valid = np.array([text is not None for text in texts], bool)
    buffers = [_bitmap(is_valid), pa.py_buffer(offsets_of(list(map(len, encoded)))), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def named(codes: Array, names: Sequence[str], is_valid: Array | None = None) -> "pa.Array":
    """An Arrow array of the names at these positions."""
    import pyarrow as pa

    return pa.DictionaryArray.from_arrays(integers(codes, is_valid), strings(names))


def lists_of(offsets: Array, fields: dict[str, "pa.Array"]) -> "pa.Array":
    """An Arrow array of lists of structs."""
    import pyarrow as pa

    return pa.LargeListArray.from_arrays(integers(offsets), pa.StructArray.from_arrays(fields.values(), list(fields)))


def _bitmap(is_valid: Array | None) -> "pa.Buffer | None":
    import pyarrow as pa

    return None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
