"""A dataset's index of digests: the content keys of the documents that its records hold.

It is Parquet files in NAME.documents/, with the columns `document` and `digest`; after --near_dedupe, `bands`; and
where a step has edited some text, `unedited`, which is the digest of the text as it was read, or 0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from pipeline import storage
from pipeline.common.documents import IS_MASKED, UNEDITED, Column, Schema, content_keys_of, count_content_keys
from pipeline.common.errors import DataError, printable
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array
from pipeline.datasets.manifest import RESTORE, TableFile
from pipeline.datasets.paths import DIGESTS
from pipeline.runtime.external_sort import KeySchema, SortPass, SortResult, SortTask, bucket_of_hash
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import KeySlice, Origin, TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.provenance.sort_outcomes import Numbering
from pipeline.stages.provenance.table_files import integers, stage_table, with_table_files

ROW_GROUP = 1 << 14  # documents; it is part of the format, so that planning opens no file


def key_schema(near_dedupe: bool) -> KeySchema:
    """Rows of a document's number, its content keys, and any other digest that it had as it was read."""
    keys = Column("keys", f"({count_content_keys(near_dedupe)},)<u8")
    return KeySchema(per_document=(Column("index", "<u8"), keys, Column(UNEDITED, "<u8")))


@dataclass
class DigestsResult(SortResult):
    """What a task leaves. Only the last pass has files of the index."""

    table_files: list[TableFile] = field(default_factory=list)


@dataclass(frozen=True)
class StoreDigests(SortPass[DigestsResult]):
    """Writes the index. The sort brings a document's segments and repeats together, so that it has one row."""

    progress_label = "provenance"
    result_type = DigestsResult

    @property
    def name(self) -> str:
        return f"store_digests_{self.number + 1}"

    def schema(self, context: TaskContext) -> Schema:
        return key_schema(context.job.config.near_dedupe)

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        # Only their rows are read.
        return TokenSlices.of(msgspec.structs.replace(token_slice, size=0) for token_slice in state.slices)

    def plan(self, context: TaskContext, state: State) -> Iterator[SortTask]:
        if not self.number:
            Numbering.of(context, state).save(context)  # again, since no checkpoint vouches for an earlier run's file
        return super().plan(context, state)

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: DigestsResult) -> None:
        if self.number:
            keys = TokenFileReader(context, self.schema(context)).rows(task.slices)
        else:
            keys = np.concatenate(list(_written_keys(context, task.slices)))
        documents, firsts = np.unique(keys["index"], return_index=True)
        buckets = bucket_of_hash(HashRng(0, "digests").bits(documents), task.buckets)
        if self.is_scatter:
            order = np.argsort(buckets, kind="stable")
            result.sorted_files.append(
                self.scatter_rows(keys.take(firsts[order]), buckets[order], task.buckets, output)
            )
            return
        groups = np.split(firsts, range(ROW_GROUP, len(firsts), ROW_GROUP))
        has_edits = bool(keys[UNEDITED].any())
        row_groups = (_columns(keys.take(own), has_edits) for own in groups)
        result.table_files.append(stage_table(context, output, DIGESTS, int(buckets.min()), row_groups))

    def finish(self, context: TaskContext, state: State, results: Sequence[DigestsResult]) -> State:
        state = super().finish(context, state, results)
        return with_table_files(state, (file for result in results for file in result.table_files))


def _written_keys(context: TaskContext, slices: list[TokenSlice]) -> Iterator[Array]:
    numbering = Numbering.load(context)
    for token_slice in slices:
        rows = TokenFileReader(context).rows([token_slice])
        keys = key_schema(context.job.config.near_dedupe).of(
            index=numbering.numbers(rows["input_split"], rows["index"])
        )
        keys["keys"] = content_keys_of(rows)
        if UNEDITED in (rows.dtype.names or ()):
            is_stored = (rows[UNEDITED] != keys["keys"][:, 0]) & ~rows[IS_MASKED]
            keys[UNEDITED] = rows[UNEDITED] * is_stored
        yield keys


def _columns(rows: Array, has_edits: bool) -> dict[str, Any]:
    import pyarrow as pa

    columns = {"document": integers(rows["index"])}
    keys = {"digest": rows["keys"][:, :1], "bands": rows["keys"][:, 1:]}
    keys |= {UNEDITED: rows[UNEDITED][:, None]} if has_edits else {}
    for name, values in keys.items():
        if values.size:
            buffers = [None, pa.py_buffer(values.tobytes())]
            columns[name] = pa.Array.from_buffers(pa.binary(values[0].nbytes), len(values), buffers)
    return columns


def stored_slices(job: Job) -> Iterator[KeySlice]:
    """A slice for each row group of the excluded datasets' indexes.

    Its `rows_at` is the row group's number, and its origin has the dataset's position in place of an input split.
    """
    for position, files in enumerate(job.exclusions.digest_files):
        for file in files:
            for group, start in enumerate(range(0, file.rows, ROW_GROUP)):
                yield KeySlice(file.path, min(ROW_GROUP, file.rows - start), 0, 0, group, origin=Origin(0, position))


def read_stored(stored: KeySlice, near_dedupe: bool) -> tuple[Array, Array]:
    """The documents' numbers and all their keys, for one of `stored_slices`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = ["document", "digest", "bands"] if near_dedupe else ["document", "digest"]
    with storage.open_read(stored.path) as stream:
        try:
            parquet = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
            names += [UNEDITED] if UNEDITED in parquet.schema.names else []
            table = parquet.read_row_group(stored.rows_at, names, use_threads=False)
            if len(table) != stored.documents:
                raise ValueError("it does not have the rows that the manifest lists")
            buffers = [table[name].combine_chunks().buffers()[1] for name in names]
            documents, *keys = (np.frombuffer(buffer, "<u8").reshape(len(table), -1) for buffer in buffers)
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            what = f"--exclude_dataset: {printable(stored.path)} cannot be read: {printable(str(error).strip())}"
            raise DataError(what, RESTORE) from error
    return documents.ravel(), np.hstack(keys)
