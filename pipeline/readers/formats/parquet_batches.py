"""Bounds the memory of columnar input: plans the batches of a Parquet row group, and measures the rows of a batch.

The size of a column on disk says little. With a dictionary, or with prefixes shared between values, every row can
repeat one long text at no cost. So a batch gets as many rows as would fit if each held the longest possible value.
One row of a list can repeat a text too, so lists are read as dictionaries, in which a repeat stays an index.

Rows are measured before they become Python objects. An Arrow array's own size would not do for that: dictionaries,
views and runs let any number of cells share one value.
"""

from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

LIST_ITEM_BYTES = 32  # about what Python spends on an item of a list, apart from its text

_USUAL_BATCH_BYTES = 1 << 20
_WORST_BATCH_BYTES = 128 << 20
_MAX_BATCH_ROWS = 256
# The average row of a huge row group says too little: all its bytes may be in a few neighbours.
_HUGE_GROUP_BYTES = 512 << 20
_MAX_BATCH_ROWS_IF_HUGE = 16
# PyArrow gathers all the values of a column that it reads as a dictionary, so that suits only a small row group.
_MAX_GATHERED_BYTES = 32 << 20
_DICTIONARY_HEADER_START = b"\x15\x04\x15"  # Thrift's compact form of "type: dictionary page; uncompressed size:"

Sizes = NDArray[np.float64]  # floats, because nested views can multiply past any integer


class BatchPlan(NamedTuple):
    """How to read one row group."""

    rows: int  # in each batch
    as_dictionary: tuple[int, ...]  # the leaf columns to read as dictionaries
    least_row_bytes: float  # of the average row, from the number of items in its lists


def plan_batches(stream: IO[bytes], schema: Any, group: Any, leaves: list[int]) -> BatchPlan:
    """Plans the reading of some leaf columns, given by their indices in the file's schema."""
    rows = max(1, group.num_rows)
    chunks = {leaf: group.column(leaf) for leaf in leaves}
    lists = [chunk for leaf, chunk in chunks.items() if schema.column(leaf).max_repetition_level]
    stored_bytes = sum(chunk.total_uncompressed_size for chunk in chunks.values())
    longest = {leaf: _longest_repeated_value(stream, chunk) for leaf, chunk in chunks.items()}
    as_dictionary: tuple[int, ...] = ()
    if lists and stored_bytes <= max(_MAX_GATHERED_BYTES, 2 * sum(longest.values())):
        as_dictionary = tuple(leaf for leaf, chunk in chunks.items() if _can_be_read_as_dictionary(chunk))
    worst_bytes = sum(
        chunk.num_values * (LIST_ITEM_BYTES + (0 if leaf in as_dictionary else longest[leaf]))
        for leaf, chunk in chunks.items()
    )
    batch_rows = _WORST_BATCH_BYTES * rows // max(1, worst_bytes)
    if not as_dictionary:  # otherwise every batch copies the dictionary, so few large ones are better
        most_rows = _MAX_BATCH_ROWS_IF_HUGE if stored_bytes > _HUGE_GROUP_BYTES else _MAX_BATCH_ROWS
        batch_rows = min(batch_rows, _USUAL_BATCH_BYTES * rows // max(1, stored_bytes), most_rows)
    items_per_row = max((chunk.num_values / rows for chunk in lists), default=0)
    # Smaller rows can be decoded and then refused one by one.
    least_row_bytes = items_per_row * LIST_ITEM_BYTES if items_per_row * LIST_ITEM_BYTES > _WORST_BATCH_BYTES else 0
    return BatchPlan(max(1, batch_rows), as_dictionary, least_row_bytes)


def byte_span(group: Any, leaves: list[int]) -> range:
    """The bytes of the file that hold these leaf columns of a row group."""
    chunks = [group.column(leaf) for leaf in leaves]
    start = min(map(_start_of, chunks), default=0)
    return range(start, max((_start_of(chunk) + chunk.total_compressed_size for chunk in chunks), default=0))


def _start_of(chunk: Any) -> int:
    return max(0, int(chunk.dictionary_page_offset or chunk.data_page_offset))


def _has_dictionary(chunk: Any) -> bool:
    return any(encoding.endswith("_DICTIONARY") for encoding in chunk.encodings)


def _can_be_read_as_dictionary(chunk: Any) -> bool:
    has_deltas = any(encoding.startswith("DELTA_") for encoding in chunk.encodings)
    return chunk.physical_type == "BYTE_ARRAY" and _has_dictionary(chunk) and not has_deltas


def _longest_repeated_value(stream: IO[bytes], chunk: Any) -> int:
    """An upper bound on the size of a value that the column chunk may hold many times and store once."""
    stored_bytes: int = chunk.total_uncompressed_size
    if not chunk.physical_type.endswith("BYTE_ARRAY"):
        return 0
    if "DELTA_BYTE_ARRAY" in chunk.encodings:
        # There is no better bound. A few rows at a time still cost only a multiple of the largest record.
        return min(stored_bytes, _WORST_BATCH_BYTES // 8)
    if not _has_dictionary(chunk):
        return 0
    if stored_bytes * _MAX_BATCH_ROWS <= _WORST_BATCH_BYTES:
        return stored_bytes
    return _dictionary_bytes(stream, chunk) or stored_bytes


def _dictionary_bytes(stream: IO[bytes], chunk: Any) -> int | None:
    """The uncompressed size of a chunk's dictionary, from the header of its first page. PyArrow does not give it."""
    stream.seek(_start_of(chunk))
    header = stream.read(len(_DICTIONARY_HEADER_START) + 5)
    if not header.startswith(_DICTIONARY_HEADER_START):
        return None
    zigzag = 0
    for index, byte in enumerate(header.removeprefix(_DICTIONARY_HEADER_START)):
        zigzag |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            break
    return zigzag >> 1


def row_sizes(batch: Any) -> Sizes:
    """The bytes of text in each row of a record batch, plus a little for each item of a list."""
    return sum(map(_sizes, batch.columns), np.zeros(batch.num_rows))


def _sizes(array: Any) -> Sizes:
    if not len(array):
        return np.zeros(0)
    sizes = _sizes_with_nulls(array)
    if array.null_count and sizes.any():
        return np.where(array.is_valid().to_numpy(zero_copy_only=False), sizes, 0.0)
    return sizes


def _sizes_with_nulls(array: Any) -> Sizes:
    """The size of each cell of an array that is not empty. That of a null cell is arbitrary."""
    kind = array.type
    if kind in (pa.string(), pa.binary()):
        return np.diff(_buffer(array, np.int32, len(array) + 1)).astype(float)
    if kind in (pa.large_string(), pa.large_binary()):
        return np.diff(_buffer(array, np.int64, len(array) + 1)).astype(float)
    if kind in (pa.string_view(), pa.binary_view()):
        return _buffer(array, np.dtype([("length", np.int32), ("place", "V12")]), len(array))["length"].astype(float)
    if pa.types.is_fixed_size_binary(kind):
        return np.full(len(array), float(kind.byte_width))
    if isinstance(array, pa.ExtensionArray):
        return _sizes(array.storage)
    if pa.types.is_dictionary(kind) and len(array.dictionary):
        indices = _buffer(array.indices, str(kind.index_type), len(array))
        return np.take(_sizes(array.dictionary), indices.astype(np.int64), mode="clip")
    if pa.types.is_run_end_encoded(kind):
        runs = np.searchsorted(array.run_ends.to_numpy(), np.arange(len(array)) + array.offset, "right")
        return np.asarray(_sizes(array.values)[runs])
    if pa.types.is_struct(kind):
        return sum(map(_sizes, array.flatten()), np.zeros(len(array)))
    if pa.types.is_union(kind):
        largest = max(_sizes(array.field(index)).max(initial=0) for index in range(kind.num_fields))
        return np.full(len(array), largest)
    if pa.types.is_nested(kind) or pa.types.is_fixed_size_list(kind):
        return _list_sizes(array)
    return np.zeros(len(array))


def _list_sizes(array: Any) -> Sizes:
    """The sizes of the cells of any kind of list, or of a map."""
    if pa.types.is_fixed_size_list(array.type):
        starts = (np.arange(len(array)) + array.offset) * array.type.list_size
        stops = starts + array.type.list_size
    elif pa.types.is_list_view(array.type) or pa.types.is_large_list_view(array.type):
        starts = array.offsets.to_numpy().astype(np.int64)
        stops = starts + array.sizes.to_numpy()
    else:
        starts = array.offsets.to_numpy()[:-1]
        stops = array.offsets.to_numpy()[1:]
    sizes: Sizes = (stops - starts) * float(LIST_ITEM_BYTES)
    if not pa.types.is_primitive(array.values.type) and not pa.types.is_null(array.values.type):
        first = starts.min()
        totals = np.concatenate([[0], np.cumsum(_sizes(array.values[first : stops.max()]))])
        sizes += totals[stops - first] - totals[starts - first]
    return sizes


def _buffer(array: Any, dtype: Any, count: int) -> NDArray[Any]:
    """The offsets, views or values of an array, without a copy. In Arrow's format they follow the null bitmap."""
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * np.dtype(dtype).itemsize)
