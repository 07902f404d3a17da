"""`TextBatch`: the documents that steps work on, from reading to tokenizing."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from pipeline.common.counters import Counters
from pipeline.common.errors import BadRecord, UnplacedError, quote
from pipeline.common.hashing import ContentHash
from pipeline.common.templated import TemplatedText
from pipeline.common.texts import (
    Document,
    LongText,
    StructuredDocument,
    is_blank,
    joined_text,
    parts_of,
    with_changed_texts,
)
from pipeline.config.steps import CLEANING_STEPS
from pipeline.readers.records import place
from pipeline.steps.scores import DECIMALS, count_scores
from pipeline.steps.words import SharedWords

HITS_GROUP = "hits_by_evaluation_file"  # of a batch's counters; the tokenize stage moves it into its result

T = TypeVar("T")


class Place(NamedTuple):
    """Where a record is in its file."""

    file: str
    unit: str  # "line", "row" or "item"; empty where the file is the record
    number: int  # lines count from the start of the input split


class Places(NamedTuple):
    """Where some consecutive records of one file are."""

    first_index: int
    file: str
    unit: str
    numbers: Sequence[int]


class Dropped(NamedTuple):
    """A record that was read and is not kept."""

    record_index: int
    reason: str
    detail: str  # such as the rule that it broke; it is stored, so it holds nothing of the record
    record: object
    error: BadRecord | None = None  # for the reason "bad_record"


@dataclass
class TextBatch:
    """Some documents of one input split, in order.

    `indices`, `records`, `documents` and each of `columns` have one item for each document that is still kept. A step
    names a document by its position in these lists. It calls `drop`, `rewrite` or `set_field`, and the batch notes
    what happened under the step's name.
    """

    indices: list[int]  # among the input split's records
    records: list[Any]  # a dictionary, or plain text; with the edits of filters, but not of cleaning
    documents: list[Any]  # each a `Document`; None before the first step that needs text
    places: list[Places] = field(default_factory=list)
    columns: dict[str, list[Any]] = field(default_factory=dict)  # values that a step leaves for the tokenizer
    dropped: list[Dropped] = field(default_factory=list)
    shared: SharedWords = field(default_factory=SharedWords, init=False, compare=False)  # a slice starts without it
    rewritten_by: str = ""  # the last filter that has rewritten the documents

    # The runner sets these.
    step_name: str = ""
    holds_pages: bool = False  # whether the texts are the main content of web pages, as their reader extracted it
    is_filtered: bool = False  # whether a filter has seen the texts, which a record without a document has missed
    bytes_read: int = 0  # of the input split, by the end of this batch
    counters: Counters = field(default_factory=Counters)
    read_document: Callable[[object], Document] = str  # takes a record's document out, and cleans it
    without_surrogates: Callable[[str], str] = str  # replaces and counts them
    edited_record: Callable[[Any, Any, Callable[[str], str]], object] | None = None  # see `write_back.py`
    edited_template_fields: Callable[[Any, Callable[[str], str]], object] | None = None  # those that --field reads
    lines_before: Callable[[], int] = int  # the input split, in its file; this reads the file again

    def __len__(self) -> int:
        return len(self.indices)

    # What a step reads.

    @property
    def fields(self) -> list[Mapping[str, Any]]:
        """Each document's fields. Plain text has one, "text"."""
        return list(map(fields_of, self.records))

    @property
    def texts(self) -> list[str]:
        """Each document's parts, joined by line breaks."""
        return list(map(joined_text, self.documents))

    @property
    def parts(self) -> list[list[str]]:
        """The text of each part of each document."""
        return [[part.text for part in parts_of(document)] for document in self.documents]

    # What a step does.

    def drop(self, details: Mapping[int, str], reason: str = "") -> None:
        """Drops the documents at these positions, each with a detail or "". The reason defaults to the step's name."""
        self.dropped += [
            Dropped(self.indices[position], reason or self.step_name, detail, self.records[position])
            for position, detail in details.items()
        ]
        self._remove(details)

    def reject(self, errors: Mapping[int, BadRecord]) -> None:
        """Drops the documents at these positions as bad records."""
        self.dropped += [
            Dropped(self.indices[position], "bad_record", "", self.records[position], error)
            for position, error in errors.items()
        ]
        self._remove(errors)

    def rewrite(
        self, change: Callable[[str], str], change_pieces: Callable[[Iterator[str]], Iterator[str]] | None = None
    ) -> None:
        """Changes every text of every document. A step that `streams` also gives a function for pieces."""
        for position, document in enumerate(self.documents):
            if isinstance(document, LongText):
                assert change_pieces
                count_edit = functools.partial(_count_edit, self.counters, self.step_name)
                self.documents[position] = LongText(_counting(change_pieces, document.pieces, count_edit))
            else:
                self.edit(position, with_changed_texts(document, change))
        self.drop_blank()
        if self.edited_record and self.step_name not in CLEANING_STEPS:
            self.records = list(map(self.edited_record, self.records, self.documents, itertools.repeat(change)))
            self.rewritten_by = self.step_name

    def edit(self, position: int, document: Any) -> None:
        """Puts a document in another's place, and counts that if they differ."""
        before = self.documents[position]
        if document != before:
            _count_edit(self.counters, self.step_name, len(joined_text(document)) - len(joined_text(before or "")))
            self.documents[position] = document

    def count_change(self, before: object, after: str) -> None:
        """Counts a field's text that gives way to another."""
        if isinstance(before, str) and before != after:
            _count_edit(self.counters, self.step_name, len(after) - len(before))

    def set_field(self, name: str, values: Iterable[object]) -> None:
        """Gives each document a field, which later steps and --keep_fields can read."""
        self.records = [{**fields, name: value} for fields, value in zip(self.fields, values, strict=True)]

    def set_score(self, name: str, scores: Iterable[float]) -> list[float]:
        """Sets a field to a number from 0 to 1, and counts it for the percentiles. Returns the rounded numbers."""
        rounded = [round(score, DECIMALS) for score in scores]
        self.set_field(name, rounded)
        count_scores(self.counters, self.step_name, name, rounded)
        return rounded

    def replace_records(self, records: Mapping[int, object]) -> None:
        """Puts other records at these positions, and takes their documents out."""
        errors = {}
        for position, returned in records.items():
            record = self._with_marks_kept(position, returned)
            try:
                document = self._document_after(position, self.read_document(record))
                if isinstance(document, StructuredDocument) and self.documents[position]:
                    document = document.in_place_of(self.documents[position])
                self.edit(position, document)
            except BadRecord as error:
                errors[position] = error
            self.records[position] = record
        self.reject(errors)
        self.drop_blank()

    def restore(self, dropped: Sequence[Dropped]) -> None:
        """Puts records that were dropped back in their places, without documents."""
        restored = {entry.record_index for entry in dropped}
        self.dropped = [entry for entry in self.dropped if entry.record_index not in restored]
        for entry in dropped:
            position = bisect.bisect(self.indices, entry.record_index)
            self.indices.insert(position, entry.record_index)
            self.records.insert(position, entry.record)
            self.documents.insert(position, None)

    def map(self, function: Callable[..., T], *columns: Sequence[Any]) -> list[T]:
        """Calls a function with each document's items of some columns.

        A document for which it raises `BadRecord` is rejected, and has no result. Any other error about one record
        gets the record's place.
        """
        results = []
        errors = {}
        for position, arguments in enumerate(zip(*columns, strict=True)):
            try:
                results.append(function(*arguments))
            except BadRecord as error:
                errors[position] = error
            except UnplacedError as error:
                raise error.at(self.describe_place(self.indices[position])) from error.__cause__ or error
        self.reject(errors)
        return results

    def drop_blank(self) -> None:
        """Drops the documents that have only white space."""
        self.drop({position: "" for position, document in enumerate(self.documents) if is_blank(document)}, "empty")

    def _with_marks_kept(self, position: int, record: Any) -> Any:
        """A record that a function has returned, in which the fields of --field still tell their fixed text."""
        for name, before in fields_of(self.records[position]).items():
            after = fields_of(record).get(name)
            if isinstance(before, TemplatedText) and type(after) is str:
                record = record | {name: before.changed_to(after)}
                if record[name] is None:
                    raise UnplacedError(
                        f"--filter {self.step_name} changed the text that the template of --field {quote(name)} gives",
                        "Let the function leave that text as it is, or build the whole field in the function.",
                    ).at(self.describe_place(self.indices[position]))
        return record

    def _document_after(self, position: int, returned: Document) -> Document:
        """The document at a position, once a function has returned a record that holds `returned`.

        A record may not spell its rewritten document exactly, and reading it again must not undo the rewriting.
        """
        current: Document | None = self.documents[position]
        if not self.rewritten_by or current is None:
            return returned
        try:
            given = self.read_document(self.records[position])
        except BadRecord:
            return returned
        if returned == given:
            return current
        if given != current:
            raise UnplacedError(
                f"--filter {self.step_name} changed a record that cannot hold the edits of {self.rewritten_by}",
                f"Put the function before {self.rewritten_by}.",
            ).at(self.describe_place(self.indices[position]))
        return returned

    def _remove(self, positions: Mapping[int, object]) -> None:
        if not positions:
            return
        is_kept = [position not in positions for position in range(len(self))]
        self.indices = list(itertools.compress(self.indices, is_kept))
        self.records = list(itertools.compress(self.records, is_kept))
        self.documents = list(itertools.compress(self.documents, is_kept))
        self.columns = {name: list(itertools.compress(values, is_kept)) for name, values in self.columns.items()}

    # For those who read the batches.

    def place(self, index: int) -> Place:
        """Where the record of this index is."""
        run = self.places[bisect.bisect_right(self.places, index, key=lambda run: run.first_index) - 1]
        return Place(run.file, run.unit, run.numbers[index - run.first_index])

    def describe_place(self, index: int) -> str:
        """Where the record of this index is, for an error's message."""
        file, unit, number = self.place(index)
        return place(file, unit, number + (self.lines_before() if unit == "line" else 0))

    def slice(self, start: int, stop: int) -> "TextBatch":
        """A batch of some of the documents. It lacks their records, which may be large."""
        indices = self.indices[start:stop]
        return replace(
            self,
            indices=indices,
            records=[None] * len(indices),
            documents=self.documents[start:stop],
            places=list(self.places),
            columns={name: values[start:stop] for name, values in self.columns.items()},
            dropped=[],
        )

    def extend(self, later: "TextBatch") -> None:
        """Appends the documents of a later batch, which has the same columns."""
        self.indices += later.indices
        self.records += later.records
        self.documents += later.documents
        self.places += later.places
        self.bytes_read = later.bytes_read
        for name, values in self.columns.items():
            values += later.columns[name]


def fields_of(record: object) -> Mapping[str, Any]:
    return record if isinstance(record, dict) else {"text": record}


def _count_edit(counters: Counters, step_name: str, growth: int) -> None:
    """Counts one changed document, which has become so many characters longer."""
    counters["edited"][step_name] += 1
    counters["characters_added" if growth > 0 else "characters_removed"][step_name] += abs(growth)


def _counting(
    change: Callable[[Iterator[str]], Iterator[str]], pieces: Iterator[str], count_edit: Callable[[int], None]
) -> Iterator[str]:
    """A long text's changed pieces. At their end it calls `count_edit`, if the text differs from the original."""
    before = ContentHash()
    after = ContentHash()
    characters = {before: 0, after: 0}

    def measured(texts: Iterator[str], content: ContentHash) -> Iterator[str]:
        for text in texts:
            content.update(text.encode())
            characters[content] += len(text)
            yield text

    yield from measured(change(measured(pieces, before)), after)
    if before.digest() != after.digest():
        count_edit(characters[after] - characters[before])
