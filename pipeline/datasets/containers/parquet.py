"""Parquet as a container: one row for each record, in small row groups whose pages have checksums.

Until its row group is written, a record is a byte string, which --shuffle_records can move. For --objective text that
is a line of JSON. For tokens it is the number of values in each column, and then the columns' values end to end.
"""

import bisect
import functools
import io
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np

from pipeline import storage
from pipeline.common.documents import Column, Documents, Feature, Features, Schema
from pipeline.common.errors import DataError, quote
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers.base import Writable, ragged_of
from pipeline.datasets.containers.example import MalformedRecord
from pipeline.datasets.containers.shard_reader import Columns, ShardReader, StoredRecord
from pipeline.datasets.containers.text_rows import TextContainer, groups_of

_INTEGER_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64")  # the first that fits is used
_LENGTH_TYPE = np.dtype("<u4")
_BYTES_PER_ID = 2.3  # in a dictionary-encoded column


class ParquetReader(ShardReader):
    """Reads only the row groups that hold the wanted records. It keeps no file open between reads."""

    checks = "each file's SHA-256, every page's checksum, and every row's fields, types and ids"

    _firsts: list[int]  # each row group's first record, and the end, after `prepare`

    def batches(self, start: int, stop: int) -> Iterator[Columns]:
        with _opened(self.path) as parquet:
            for group, (first, end) in enumerate(itertools.pairwise(_firsts_of(parquet.metadata))):
                if max(start, first) < min(stop, end):
                    wanted = (max(start - first, 0), min(stop, end) - first)
                    yield {name: column.slice(*wanted) for name, column in _columns_in(parquet, group).items()}

    def prepare(self) -> None:
        self.require_intact()
        try:
            self._firsts = _firsts_of(_footer(self.path, self.shard.sha256))
        except MalformedRecord as error:
            raise error.at(self.path) from error
        if self._firsts[-1] < self.shard.records:
            raise self.damaged(self._firsts[-1], None, "the file ends before this record")

    def read(self, number: int) -> StoredRecord:
        group = bisect.bisect_right(self._firsts, number) - 1
        row = number - self._firsts[group]
        try:
            columns = _row_group(self.path, self.shard.sha256, group)
            return self._stored(number, None, {name: column[row].copy() for name, column in columns.items()})
        except MalformedRecord as error:
            raise error.at(self.location(number, None)) from error


@contextmanager
def _opened(path: str, footer: Any = None) -> Iterator[Any]:
    """A shard as Arrow's `ParquetFile`. Any damage that the block meets is raised as `MalformedRecord`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with storage.open_read(path) as file:
        try:
            yield pq.ParquetFile(file, metadata=footer, page_checksum_verification=True, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None):  # the disk's fault; Arrow reports damage as an OSError without one
                raise
            raise MalformedRecord(f"the Parquet data is corrupt ({' '.join(str(error).split())})") from error


def _firsts_of(footer: Any) -> list[int]:
    counts = (footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    return list(itertools.accumulate(counts, initial=0))


@functools.lru_cache(64)
def _footer(path: str, sha256: str) -> Any:
    """A shard's metadata. `sha256` keeps that of a shard that has been replaced from being used."""
    with _opened(path) as parquet:
        return parquet.metadata


@functools.lru_cache(4)  # so that reading in order decodes each group once
def _row_group(path: str, sha256: str, group: int) -> Columns:
    with _opened(path, _footer(path, sha256)) as parquet:
        return _columns_in(parquet, group)


def _columns_in(parquet: Any, group: int) -> Columns:
    table = parquet.read_row_group(group, use_threads=False)
    return {name: _from_arrow(name, table[name].combine_chunks()) for name in table.column_names}


def _from_arrow(name: str, column: Any) -> Ragged:
    """A column with the types that the loaders give. A null has no values."""
    import pyarrow as pa

    if pa.types.is_list(column.type):
        offsets, items = column.offsets.to_numpy().astype(np.int64), column.flatten()
    else:
        offsets, items = offsets_of(column.is_valid().to_numpy(zero_copy_only=False)), column.drop_null()
    if pa.types.is_integer(items.type):
        items = items.cast(pa.int64())
    elif pa.types.is_string(items.type):
        items = items.cast(pa.binary())
    elif items.type not in (pa.float32(), pa.float64(), pa.bool_()):
        raise MalformedRecord(f"feature {name} is {items.type}, which no manifest says")
    if items.null_count:
        raise MalformedRecord(f"feature {name} has a null in a list")
    return Ragged(items.to_numpy(zero_copy_only=False, writable=True), offsets)


class ParquetContainer(TextContainer):
    """Writes the same columns into every shard. --compression is that of the pages."""

    name = "parquet"
    extension = "parquet"
    reader = ParquetReader
    libraries = ("pyarrow",)
    compresses_inside = True
    holds_tokens = True

    @property
    def bytes_per_id(self) -> float:
        return super().bytes_per_id if self._writes_text else _BYTES_PER_ID

    @property
    def _writes_text(self) -> bool:
        return self.config.objective == "text"

    def encode(self, features: Features) -> Ragged:
        if self._writes_text:
            return super().encode(features)
        columns = [self._column(name, ragged_of(features[name])) for name in self.features]
        lengths = np.stack([column.lengths for column in columns], axis=1)
        named = {"": ragged_of(lengths)} | dict(zip(self.features, columns, strict=True))
        return Documents.of(self._layout, named, self._layout.new_rows(len(lengths))).data

    def _column(self, name: str, values: Ragged) -> Ragged:
        """A column of numbers. A record's texts become the bytes of one MessagePack list."""
        if self.features[name].dtype != "bytes":
            return values
        try:
            texts = [[text.decode() for text in values[row]] for row in range(len(values))]
        except UnicodeDecodeError as error:
            raise DataError(
                f"--keep_fields {quote(name)} has bytes that are not UTF-8, and its Parquet column holds text",
                "Leave the field out, or store it as text, such as Base64.",
            ) from error
        return Ragged.of([np.frombuffer(msgspec.msgpack.encode(row), np.uint8) for row in texts], np.uint8)

    @functools.cached_property
    def _layout(self) -> Schema:
        """The parts of a record of tokens, while it is a byte string. The first holds the lengths of the others."""
        columns = (Column(name, self._dtype(feature)) for name, feature in self.features.items())
        return Schema((Column("", _LENGTH_TYPE.str), *columns))

    def _dtype(self, feature: Feature) -> str:
        """The narrowest NumPy type that fits every value that the feature may have, in any shard."""
        if feature.dtype == "bytes":
            return "uint8"
        bounds = (0, self.vocab_size - 1) if feature.token_ids else feature.bounds
        if feature.dtype != "int64" or not bounds or feature.class_names:  # a ClassLabel is always int64
            return feature.dtype
        low, high = bounds
        return next(name for name in _INTEGER_TYPES if np.iinfo(name).min <= low and high <= np.iinfo(name).max)

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = {name: self._arrow_type(feature) for name, feature in self.features.items()}
        schema = pa.schema(types, metadata=_class_labels(self.features))
        options = {"compression": self.config.compression, "write_page_checksum": True}
        with pq.ParquetWriter(_Sink(shard), schema, write_statistics=self._writes_text, **options) as writer:
            for group in groups_of(blocks):
                writer.write_table(self._table(group, schema))

    def _arrow_type(self, feature: Feature) -> Any:
        import pyarrow as pa

        item = pa.type_for_alias("string" if feature.dtype == "bytes" else self._dtype(feature))
        is_nullable_value = self._writes_text and feature.max_length == 1
        return item if _is_one_value(feature) or is_nullable_value else pa.list_(item)

    def _table(self, records: Ragged, schema: Any) -> Any:
        import pyarrow as pa

        if self._writes_text:
            return pa.Table.from_pylist(msgspec.json.Decoder().decode_lines(records.values.data), schema)
        count = len(self.features)
        heads = records.heads(np.full(len(records), count * _LENGTH_TYPE.itemsize))
        rows = self._layout.new_rows(len(records))
        rows["lengths"][:, 0] = count
        rows["lengths"][:, 1:] = heads.values.view(_LENGTH_TYPE).reshape(-1, count)
        columns = Documents(self._layout, records, rows)
        arrays = [_to_arrow(columns.column(field.name), self.features[field.name], field.type) for field in schema]
        return pa.Table.from_arrays(arrays, schema=schema)


def _is_one_value(feature: Feature) -> bool:
    return feature.length == 1 and not feature.token_ids


def _to_arrow(column: Ragged, feature: Feature, arrow_type: Any) -> Any:
    import pyarrow as pa

    def numbers(values: Array) -> Any:  # from a buffer, because Arrow imports pandas to convert a NumPy array
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])

    if feature.dtype == "bytes":
        texts = [msgspec.msgpack.decode(column[row].data) for row in range(len(column))]
        return pa.array([text for (text,) in texts] if _is_one_value(feature) else texts, arrow_type)
    if _is_one_value(feature):
        return numbers(column.values)
    return pa.ListArray.from_arrays(numbers(column.offsets.astype(np.int32)), numbers(column.values))


def _class_labels(features: Mapping[str, Feature]) -> dict[str, str] | None:
    """The schema's metadata, from which Hugging Face's `datasets` takes the names of the classes."""
    described: dict[str, object] = {}
    for name, feature in features.items():
        if feature.class_names:
            label = {"names": feature.class_names, "_type": "ClassLabel"}
            described[name] = label if _is_one_value(feature) else {"feature": label, "_type": "Sequence"}
    return {"huggingface": json.dumps({"info": {"features": described}})} if described else None


class _Sink(io.RawIOBase):
    """A `Writable` as the file that Arrow wants."""

    def __init__(self, file: Writable) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(data)
        return len(data)
