"""Measures how large Arrow's rows will be as Python objects, without making them.

An array's own size does not tell: dictionaries, views and runs let any number of cells share one value.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.readers.formats.parquet_batches import LIST_ITEM_BYTES

Sizes = NDArray[np.float64]  # floats, because nested views can multiply past any integer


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
