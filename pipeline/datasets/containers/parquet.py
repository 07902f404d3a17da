"""Parquet as a container: one row for each document, in small row groups whose pages have checksums."""

import bisect
import functools
import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from pipeline import storage
from pipeline.common.documents import Feature
from pipeline.common.ragged import Ragged
from pipeline.datasets.containers.base import Writable
from pipeline.datasets.containers.example import MalformedRecord
from pipeline.datasets.containers.shard_reader import Columns, ShardReader, StoredRecord, stacked
from pipeline.datasets.containers.text_rows import TextContainer, groups_of, is_list, record_of


class ParquetReader(ShardReader):
    """Reads only the row groups that hold the wanted records. It keeps no file open between reads."""

    checks = "each file's SHA-256, every page's checksum, and every row's fields and types"

    _firsts: list[int]  # each row group's first record, and the end, after `prepare`

    def batches(self, start: int, stop: int) -> Iterator[Columns]:
        with _opened(self.path) as parquet:
            firsts = _firsts_of(parquet)
            for group, (first, end) in enumerate(itertools.pairwise(firsts)):
                if max(start, first) < min(stop, end):
                    rows = parquet.read_row_group(group, use_threads=False)[max(start - first, 0) : stop - first]
                    yield stacked([record_of(row, self.dataset.manifest.features) for row in rows.to_pylist()])

    def prepare(self) -> None:
        self.require_intact()
        try:
            with _opened(self.path) as parquet:
                self._firsts = _firsts_of(parquet)
        except MalformedRecord as error:
            raise error.at(self.path) from error
        if self._firsts[-1] < self.shard.records:
            raise self.damaged(self._firsts[-1], None, "the file ends before this record")

    def read(self, number: int) -> StoredRecord:
        group = bisect.bisect_right(self._firsts, number) - 1
        try:
            rows = _row_group(self.path, self.shard.sha256, group)
            row = rows[number - self._firsts[group]]
            return self._stored(number, None, record_of(row, self.dataset.manifest.features))
        except MalformedRecord as error:
            raise error.at(self.location(number, None)) from error


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    """A shard as Arrow's `ParquetFile`. Any damage that the block meets is raised as `MalformedRecord`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with storage.open_read(path) as file:
        try:
            yield pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None):  # the disk's fault; Arrow reports damage as an OSError without one
                raise
            raise MalformedRecord(f"the Parquet data is corrupt ({' '.join(str(error).split())})") from error


def _firsts_of(parquet: Any) -> list[int]:
    counts = (parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups))
    return list(itertools.accumulate(counts, initial=0))


@functools.lru_cache(4)  # so that reading in order decodes each group once
def _row_group(path: str, sha256: str, group: int) -> Any:
    """The rows of one group. `sha256` keeps those of a shard that has been replaced from being used."""
    with _opened(path) as parquet:
        return parquet.read_row_group(group, use_threads=False).to_pylist()


class ParquetContainer(TextContainer):
    """Writes the same columns into every shard. --compression is that of the pages."""

    name = "parquet"
    extension = "parquet"
    reader = ParquetReader
    libraries = ("pyarrow",)
    compresses_inside = True

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = pa.schema({name: _arrow_type(feature) for name, feature in self.features.items()})
        options = {"compression": self.config.compression, "write_page_checksum": True}
        with pq.ParquetWriter(_Sink(shard), schema, **options) as writer:
            for lines in groups_of(blocks):
                writer.write_table(pa.Table.from_pylist(msgspec.json.Decoder().decode_lines(lines), schema))


def _arrow_type(feature: Feature) -> Any:
    import pyarrow as pa

    item = pa.type_for_alias("string" if feature.dtype == "bytes" else feature.dtype)
    return pa.list_(item) if is_list(feature) else item


class _Sink(io.RawIOBase):
    """A `Writable` as the file that Arrow wants."""

    def __init__(self, file: Writable) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(data)
        return len(data)
