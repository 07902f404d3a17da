"""Reads an input split's documents, checks and cleans them, and gathers them into batches for the tokenizer."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pipeline.common.errors import BadRecord, DataError, EngineMismatch, quote
from pipeline.common.texts import Document, LongText, StructuredDocument, joined_text
from pipeline.config import Input
from pipeline.config.steps import fields_read_by
from pipeline.objectives.base import AnyObjective
from pipeline.objectives.kept_fields import pack_kept
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.records import InputRecords, ReadContext, SkippedRecord, place
from pipeline.readers.split_reader import SplitReader, lines_before
from pipeline.stages.tokenize.filtering import NO_FILTERS, Dropped, FilterChain, Judged, WholeDocument
from pipeline.stages.tokenize.mismatches import placed
from pipeline.stages.tokenize.rejected import check_limit
from pipeline.stages.tokenize.skipped import RecordPlace, Skip, SkipLog
from pipeline.steps import FUNCTION, cleaning
from pipeline.steps.base import FilterFailed
from pipeline.tokenization.long_text import check_fits_uncut, cuts_exactly

_DOCUMENT_COST = 64  # in characters, so that a batch of very short documents stays small too
_INEXACT_CUT_FACTOR = 8  # where cutting may change a few ids, documents stay whole up to so many times the usual length

OnBadRecord = Callable[[InputRecords, int, BadRecord], None]


class Places(NamedTuple):
    """Where some consecutive records of one file are."""

    first_index: int
    file: str
    counted_in: str
    numbers: Sequence[int]

    @classmethod
    def of_one(cls, index: int, place: RecordPlace) -> "Places":
        return cls(index, place.file, place.counted_in, [place.number])

    def of(self, index: int) -> RecordPlace:
        return RecordPlace(self.file, self.counted_in, self.numbers[index - self.first_index])


@dataclass
class TextBatch:
    """Documents that are ready for the tokenizer."""

    documents: list[str | StructuredDocument] = field(default_factory=list)
    prepared: list[Any] = field(default_factory=list)  # by the objective
    indices: list[int] = field(default_factory=list)  # among the input split's records
    split_keys: list[bytes] = field(default_factory=list)  # with --split_key
    kept_fields: list[bytes] = field(default_factory=list)  # with --keep_fields
    characters: int = 0
    dropped_characters: int = 0  # by filters, since the batch before
    bytes_read: int = 0  # of the input split, by the end of this batch
    places: list[Places] = field(default_factory=list)

    def place(self, index: int) -> RecordPlace:
        """Where the record is that one of these documents came from."""
        position = bisect.bisect_right(self.places, index, key=lambda places: places.first_index) - 1
        return self.places[position].of(index)


@dataclass
class LongDocument:
    """A document that is too long for a batch. Its pieces must be read before the next batch is asked for."""

    text: LongText
    index: int
    split: InputSplit
    place: RecordPlace
    split_keys: list[bytes]
    reject: Callable[[BadRecord], None]


class DocumentReader:
    """Iterates over one input split's documents, and counts the records that hold none."""

    def __init__(
        self,
        split: InputSplit,
        settings: Input,
        objective: AnyObjective,
        skipped: SkipLog,
        on_bad: OnBadRecord,
        filters: FilterChain = NO_FILTERS,
    ) -> None:
        config = objective.config
        fields = Fields.of(config, settings).with_types(objective.field_types)
        fields.also_reading(fields_read_by(filters.specs))
        self.reading = ReadContext(settings, fields, config.max_record_bytes, objective.sizes)
        self.records = SplitReader(split, self.reading)
        self.lines = 0
        self.on_records: Callable[[InputRecords], None] | None = None  # is shown all that is read
        self._config = config
        self._split = split
        self._objective = objective
        self._counters = skipped.counters
        self._skipped = skipped
        self._on_bad = on_bad
        self._filters = filters
        self._places = Places(0, "", "", ())  # of the records at hand
        self._batch = TextBatch()

        factor = 1 if cuts_exactly(objective.info) else _INEXACT_CUT_FACTOR
        self._longest = min(objective.sizes.long_document_characters * factor, config.max_record_bytes)
        literals = objective.info.special_tokens if config.on_special_token == "fail" else {}
        self._forbidden = re.compile("|".join(map(re.escape, literals))) if literals else None
        self._longest_literal = max(map(len, literals), default=0)
        looks_closely = config.ftfy or config.wikitext_detokenize or config.split_key or self._forbidden
        self._may_take_all = objective.is_plain_text and not looks_closely and not filters

    def __iter__(self) -> Iterator[TextBatch | LongDocument]:
        records_read = 0
        for records in self.records:
            indices = range(records_read, records_read + len(records.values))
            records_read = indices.stop
            self._counters["documents"]["read"] += len(indices)
            self.lines = records.last_line
            if self.on_records:
                self.on_records(records)
            self._places = Places(indices.start, records.name, records.counted_in, records.numbers)
            if not self._take_all(records, indices):
                yield from self._take_each(records, indices)
            self._note_places()
            if self._batch.characters + self._batch.dropped_characters >= self._objective.sizes.batch_characters:
                yield self._finished_batch()
        yield self._finished_batch()

    def records_if_kept(self) -> Iterator[object]:
        """Each record, or None for one that the filters drop or that holds no document. For planning, to find types."""
        for records in self.records:
            for record in self._filtered(records):
                is_kept = not isinstance(record.outcome, Dropped | BadRecord) and joined_text(record.outcome).strip()
                yield record.value if is_kept else None

    def _note_places(self) -> None:
        """Tells the batch where the records at hand are, if it has any of them."""
        batch = self._batch
        if batch.indices and batch.indices[-1] >= self._places.first_index:
            batch.places.append(self._places)

    def _skip(self, index: int, reason: str, detail: str = "") -> None:
        self._skipped.add(Skip(index, reason, self._places.of(index), detail))

    def _finished_batch(self) -> TextBatch:
        batch = self._batch
        batch.bytes_read = self.records.bytes_read
        self._batch = TextBatch()
        return batch

    def _take_all(self, records: InputRecords, indices: range) -> bool:
        """Takes plain texts with no Python for each record. False if some record needs a closer look."""
        if not self._may_take_all or records.may_hold_surrogates:
            return False
        texts = self.reading.fields.plain_texts(records.values)
        characters = sum(map(len, texts or ()))
        if not texts or characters > self._longest:
            return False
        kept = list(itertools.filterfalse(str.isspace, filter(None, texts)))
        if len(kept) < len(texts):
            for index, text in zip(indices, texts, strict=True):
                if not text or text.isspace():
                    self._skip(index, "empty")
        self._batch.documents += kept
        self._batch.prepared += kept
        self._batch.indices += (
            indices if len(kept) == len(texts) else itertools.compress(indices, map(str.strip, texts))
        )
        self._batch.characters += characters + _DOCUMENT_COST * len(kept)
        return True

    def _take_each(self, records: InputRecords, indices: range) -> Iterator[TextBatch | LongDocument]:
        values = records.values
        outcomes: Sequence[WholeDocument | Dropped | BadRecord | None] = [None] * len(values)
        if self._filters:
            judged = self._filtered(records)
            values = [record.value for record in judged]
            outcomes = [record.outcome for record in judged]
            self._counters["changed"].update(reason for record in judged for reason in record.changed_by)
        for index, number, value, outcome in zip(indices, records.numbers, values, outcomes, strict=True):
            if isinstance(outcome, Dropped):
                self._drop(index, outcome)
                continue
            reject = functools.partial(self._reject, records, index, number)
            try:
                long_document = self._take(value, outcome, index, records, reject)
            except BadRecord as bad:
                reject(bad)
                continue
            except EngineMismatch as mismatch:  # some objectives tokenize while they prepare
                raise placed(mismatch, self._split, self._places.of(index)) from mismatch
            if long_document:
                self._note_places()
                yield self._finished_batch()
                yield long_document

    def _filtered(self, records: InputRecords) -> list[Judged]:
        """What the filters make of each record."""
        if any(spec.kind == FUNCTION for spec in self._filters.specs):
            records = records._replace(may_hold_surrogates=True)  # it may return any text

        def document_of(value: object) -> WholeDocument:
            document = self._cleaned(value, records)
            assert not isinstance(document, LongText)
            return document

        try:
            return self._filters.judge(list(map(self._whole_value, records.values)), document_of)
        except FilterFailed as failure:
            number = records.numbers[failure.position]
            number += lines_before(self._split) if records.counted_in == "line" else 0
            where = place(records.name, records.counted_in, number)
            raise DataError(f"{where}: {failure.what}", failure.fix) from failure.__cause__

    def _whole_value(self, value: object) -> object:
        """A record, with a long text in one piece; or the `BadRecord` that it is."""
        if not isinstance(value, LongText):
            return value
        try:
            return cleaning.whole(value, self._config.max_record_bytes, "a filter")
        except BadRecord as bad:
            return bad

    def _drop(self, index: int, dropped: Dropped) -> None:
        self._skip(index, dropped.reason, dropped.drop.detail)
        self._counters["hits_by_evaluation_file"].update(dropped.drop.matched_files)
        self._batch.dropped_characters += _DOCUMENT_COST + dropped.characters

    def _take(
        self,
        value: object,
        filtered: WholeDocument | BadRecord | None,
        index: int,
        records: InputRecords,
        reject: Callable[[BadRecord], None],
    ) -> LongDocument | None:
        """Adds one record to the batch; or returns it, if it is too long for one.

        `filtered` is its cleaned document, or why it has none, if filters have looked at that already.
        """
        if isinstance(filtered, BadRecord):
            raise filtered
        if isinstance(value, SkippedRecord):
            self._skip(index, value.reason)
            return None
        fields = self.reading.fields
        document = self._checked(self._cleaned(value, records) if filtered is None else filtered)
        is_blank = isinstance(document, str) and not document.strip()
        split_keys = [fields.split_key(value)] if self._config.split_key and not is_blank else []
        if isinstance(document, LongText):
            return LongDocument(document, index, self._split, self._places.of(index), split_keys, reject)
        prepared = None if is_blank else self._objective.prepare(document, self._counters)
        if prepared is None:
            self._skip(index, "empty")
            return None
        if fields.kept:
            self._batch.kept_fields.append(pack_kept(self._objective.field_types.kept, fields.kept_values(value)))
            self._batch.characters += len(self._batch.kept_fields[-1])
        self._batch.documents.append(document)
        self._batch.prepared.append(prepared)
        self._batch.indices.append(index)
        self._batch.split_keys += split_keys
        self._batch.characters += _DOCUMENT_COST + len(joined_text(document))
        return None

    def _cleaned(self, value: object, records: InputRecords) -> Document:
        """A record's document, cleaned."""
        config = self._config
        document = self.reading.fields.document(value) or ""
        # A table's cell may hold a structured document as JSON, which can spell surrogates.
        if records.may_hold_surrogates or isinstance(document, StructuredDocument):
            document, replaced = cleaning.without_surrogates(document)
            self._counters["text"]["surrogates_replaced"] += replaced
        if isinstance(document, LongText) and not self._objective.is_plain_text:
            document = cleaning.whole(document, config.max_record_bytes, f"--objective {config.objective}")
        return cleaning.cleaned(document, config)

    def _checked(self, document: Document) -> Document:
        """The document, as a `LongText` exactly if it is to be tokenized in pieces."""
        config = self._config
        may_be_cut = self._objective.is_plain_text
        if isinstance(document, str) and len(document) > self._longest and may_be_cut:
            document = LongText(iter([document]))
        if isinstance(document, LongText):
            return self._whole_if_short(self._checked_pieces(document.pieces))
        text = joined_text(document)
        self._check_literals(text)
        if not may_be_cut:
            check_fits_uncut(
                text, config.max_record_bytes, self._objective.info.kind, f"--objective {config.objective}"
            )
        return document

    def _whole_if_short(self, pieces: Iterator[str]) -> str | LongText:
        """Whether a text is cut must depend on its length alone, not on the format that held it."""
        held = []
        characters = 0
        for piece in pieces:
            held.append(piece)
            characters += len(piece)
            if characters > self._longest:
                return LongText(itertools.chain(held, pieces), len(held))
        return "".join(held)

    def _checked_pieces(self, pieces: Iterator[str]) -> Iterator[str]:
        tail = ""
        for piece in pieces:
            if self._forbidden:
                tail = tail[-self._longest_literal :] + piece
                self._check_literals(tail)
            yield piece

    def _check_literals(self, text: str) -> None:
        if self._forbidden and (found := self._forbidden.search(text)):
            raise BadRecord(
                f"the text holds the special token {quote(found[0])}",
                "Remove it, set --on_special_token to text or parse",
            )

    def _reject(self, records: InputRecords, index: int, number: int, bad: BadRecord) -> None:
        self._skipped.add(Skip(index, "bad_record", RecordPlace(records.name, records.counted_in, number)))
        check_limit(self._config, self._counters["skipped"]["bad_record"], self._split, records, number, bad)
        self._on_bad(records, number, bad)
