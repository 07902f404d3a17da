"""Looks documents up in a dataset's NAME.documents/: by the record that holds them, or by id.

Every file there is sorted by its first column. A lookup reads the footers of the files whose range has the key, and
then only the row groups whose range has it.
"""

import bisect
import functools
import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from pipeline import storage
from pipeline.common.errors import DataError, PipelineError, SettingsError, plural, printable, quote
from pipeline.common.hashing import name_key
from pipeline.common.threads import in_parallel
from pipeline.datasets.manifest import RESTORE, Dataset, TableFile, document_name, load_dataset
from pipeline.datasets.paths import BY_ID, DOCUMENTS
from pipeline.datasets.random_access import record_number, split_of
from pipeline.readers.records import place
from pipeline.stages.shuffle import shuffled_numbers

_DROPS = {"truncated": "truncated", "over_budget": "over the budget", "remainder": "in the last partial record"}
_MAX_ROW_GROUPS_HELD = 8

Row = dict[str, Any]


@dataclass(frozen=True)
class DocumentOrigin:
    """Where in the corpus a document came from."""

    document: int
    input: str
    file: str
    line: int | None
    counted_in: str | None
    id: str | None

    @classmethod
    def of(cls, row: Row) -> "DocumentOrigin":
        return cls(row["document"], row["input"], row["file"], row["line"], row["counted_in"], row["id"])

    def __str__(self) -> str:
        where = place(self.file, self.counted_in or "", self.line or 0)
        return printable(where if self.id is None else f"{where}, id {self.id}")


class Repeated(NamedTuple):
    """The document of an excluded dataset that a skipped one repeats."""

    dataset: str
    document: int
    origin: DocumentOrigin | None  # None if that dataset is gone, or is another by now

    def __str__(self) -> str:
        return f"{self.origin or f'document {self.document}'} in {printable(self.dataset)}"

    def as_dict(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "document": self.document} | (asdict(self.origin) if self.origin else {})


class Traced(NamedTuple):
    """A document and one run of its tokens in a record. A document that no record holds has no `place`."""

    document: DocumentOrigin
    status: str
    place: Row | None  # as in the table's `places`
    duplicate_of: DocumentOrigin | None
    dropped: dict[str, int]  # the document's tokens, by reason
    is_text: bool  # whether its record is a row of text, which holds no tokens
    repeats: Repeated | None = None

    @property
    def positions(self) -> str:
        """Where in its record the place is: a Python slice of its tokens, or all of its text."""
        assert self.place
        return "text" if self.is_text else "{feature}[{start}:{stop}]".format(**self.place)

    def as_dict(self) -> dict[str, Any]:
        original = {"duplicate_of": asdict(self.duplicate_of)} if self.duplicate_of else {}
        original |= {"repeats": self.repeats.as_dict()} if self.repeats else {}
        dropped = {f"tokens_{reason}": tokens for reason, tokens in self.dropped.items()}
        return asdict(self.document) | {"status": self.status} | (self.place or {}) | original | dropped


class Provenance:
    """A dataset's table of documents."""

    def __init__(self, dataset: Dataset) -> None:
        if not dataset.manifest.provenance:
            raise SettingsError(
                f"the dataset in {printable(dataset.folder)} has no table of its documents",
                "Make it again with --overwrite, and --provenance or --id_field FIELD. Its shards will be the same.",
            )
        self._dataset = dataset
        self._key_ranges = functools.cache(self._read_key_ranges)
        self._row_group = functools.lru_cache(_MAX_ROW_GROUPS_HELD)(self._read_row_group)

    def in_record(self, split: str, record: int) -> list[Traced]:
        """The segments of one record, in their order. A negative number counts from the end."""
        record = record_number(self._dataset, split, record)
        found = [
            (row, in_record)
            for row in self._documents_by(split, record)
            for in_record in row["places"]
            if (in_record["split"], in_record["record"]) == (split, record)
        ]
        if not found:
            raise self._incomplete(f"record {record} in {split}")
        found.sort(key=lambda pair: (pair[1]["feature"], pair[1]["start"]))
        return [self._traced(row, in_record) for row, in_record in found]

    def with_id(self, name: str) -> list[Traced]:
        """What became of each document with this id. One that has no id goes by FILE:LINE."""
        spelled = name.encode("utf-8", "backslashreplace").decode()
        found = [
            self._traced(row, in_record)
            for row in self._documents_by(BY_ID, name_key(name))
            if document_name(row["id"], row["file"], row["line"]) == spelled  # two names may share a key
            for in_record in row["places"] or [None]
        ]
        if not found:
            first = self._document(0)
            example = document_name(first["id"], first["file"], first["line"])
            raise DataError(
                f"no document that was read has the id {quote(name)}",
                "Give a value of --id_field, or FILE:LINE for a document without one. "
                f"The first document is {quote(example)}.",
            )
        return found

    def _traced(self, row: Row, in_record: Row | None) -> Traced:
        original = row
        while original["duplicate_of"] is not None:  # which may be a duplicate itself
            original = self._document(original["duplicate_of"])
        duplicate_of = None if original is row else DocumentOrigin.of(original)
        dropped = {reason: row[f"tokens_{reason}"] for reason in _DROPS if row[f"tokens_{reason}"]}
        is_text = self._dataset.manifest.holds_text
        repeats = self._repeated(row)
        return Traced(DocumentOrigin.of(row), row["status"], in_record, duplicate_of, dropped, is_text, repeats)

    def _repeated(self, row: Row) -> Repeated | None:
        for excluded in self._dataset.manifest.excluded_datasets:
            if excluded.path == row["repeats_dataset"]:
                origin = None
                with suppress(PipelineError, OSError):
                    earlier = load_dataset(excluded.manifest)
                    if earlier.manifest.fingerprint == excluded.fingerprint:
                        origin = DocumentOrigin.of(Provenance(earlier)._document(row["repeats_document"]))
                return Repeated(excluded.path, row["repeats_document"], origin)
        return None

    def _documents_by(self, index: str, key: int) -> list[Row]:
        numbers = sorted({entry["document"] for entry in self._rows(index, key)})
        return list(map(self._document, numbers))

    def _document(self, number: int) -> Row:
        rows = self._rows(DOCUMENTS, number)
        if len(rows) != 1:
            raise self._incomplete(f"document {number}")
        return rows[0]

    def _incomplete(self, lacking: str) -> DataError:
        folder = printable(self._dataset.folder)
        return DataError(f"the table of documents in {folder}, as the manifest lists it, lacks {lacking}", RESTORE)

    def _rows(self, holds: str, key: int) -> list[Row]:
        """The rows with this key, in all files of one kind."""
        files = [
            file for file in self._dataset.manifest.provenance if file.holds == holds and file.first <= key <= file.last
        ]
        read = functools.partial(self._rows_in, key=key)
        return [row for rows in (in_parallel(read, files) if files[1:] else map(read, files)) for row in rows]

    def _rows_in(self, file: TableFile, key: int) -> list[Row]:
        rows = []
        for number, (first, last) in enumerate(self._key_ranges(file)):
            if first <= key <= last:
                keys, table = self._row_group(file, number)
                start = bisect.bisect_left(keys, key)
                rows += table.slice(start, bisect.bisect_right(keys, key) - start).to_pylist()
        return rows

    def _read_key_ranges(self, file: TableFile) -> list[tuple[int, int]]:
        with self._opened(file) as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            return [(group.column(0).statistics.min, group.column(0).statistics.max) for group in groups]

    def _read_row_group(self, file: TableFile, number: int) -> tuple[list[int], Any]:
        with self._opened(file) as parquet:
            table = parquet.read_row_group(number, use_threads=False)
        return table[0].to_pylist(), table

    @contextmanager
    def _opened(self, file: TableFile) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        path = self._dataset.path(file.path)
        if not storage.is_file(path):
            raise DataError(f"{path} is missing", RESTORE)
        with storage.open_read(path) as stream:
            try:
                yield pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{path} cannot be read: {printable(str(error).strip())}", RESTORE) from error


def one_copy(dataset: Dataset, traced: Sequence[Traced]) -> list[Row]:
    """The places of one document's fullest copy, in the order of its tokens. The table lists them by record."""
    by_copy: dict[int, list[Row]] = {}
    for entry in traced:
        if entry.place:
            by_copy.setdefault(entry.place["copy"], []).append(entry.place)
    if not by_copy:
        return []
    places = max(by_copy.values(), key=lambda own: sum(run["stop"] - run["start"] for run in own))
    settings = dataset.manifest.settings
    records = np.array([run["record"] for run in places])
    if settings.get("shuffle_records") and places[0]["split"] == "train":
        records = shuffled_numbers(settings.get("seed", 0), records, split_of(dataset, "train").records, backwards=True)
    places = [places[position] for position in np.argsort(records, kind="stable")]
    if settings.get("packing") == "best_fit":  # the short rest of a long document may fill a gap in an earlier record
        places.sort(key=lambda run: run["start"] - run["stop"])
    return places


def record_lines(split: str, traced: Sequence[Traced]) -> Iterator[str]:
    """The result of `Provenance.in_record`, for a terminal."""
    assert traced[0].place
    documents = len({entry.document for entry in traced})
    content = "the text" if traced[0].is_text else "tokens"
    yield f"record {traced[0].place['record']} in {split} holds {content} of {plural(documents, 'document')}"
    yield from (f"  {entry.positions}: {entry.document}" for entry in traced)


def document_lines(traced: Sequence[Traced]) -> Iterator[str]:
    """The result of `Provenance.with_id`, for a terminal."""
    previous = None
    for entry in traced:
        if entry.document != previous:
            original = entry.duplicate_of or entry.repeats
            relation = "of" if entry.status.endswith("duplicate") else "as a copy of"
            yield f"{entry.document}: {entry.status}" + (f" {relation} {original}" if original else "")
            yield from (f"  {plural(tokens, 'token')} {_DROPS[reason]}" for reason, tokens in entry.dropped.items())
        previous = entry.document
        if entry.place:
            repeat = f", repeat {entry.place['copy']}" if entry.place["copy"] else ""
            yield f"  record {entry.place['record']} in {entry.place['split']}, {entry.positions}{repeat}"


def table_damage(dataset: Dataset) -> Iterator[str]:
    """How the table's files differ from what the manifest says. `verify` reports missing ones with all the others."""
    files = dataset.manifest.provenance
    rows = sum(file.rows for file in files if file.holds == DOCUMENTS)
    if files and rows != dataset.manifest.documents.read:
        yield f"the table of documents has {plural(rows, 'row')}, and {dataset.manifest.documents.read:,} were read"
    for file in files:
        path = dataset.path(file.path)
        if storage.is_file(path):
            with storage.open_read(path) as stream:
                if hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest() != file.sha256:
                    yield f"{path} does not have the SHA-256 that the manifest lists"
