"""A unit's documents, checked and cleaned, in batches that are ready for the tokenizer."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pipeline.batches import Counts, Document, LongText, Turn
from pipeline.config import Config, Input
from pipeline.corpus import cleaning
from pipeline.corpus.fields import Fields
from pipeline.corpus.reading import UnitReader, lines_before
from pipeline.corpus.records import Reading, Records, place
from pipeline.corpus.units import Unit
from pipeline.encoders.pieces import cuts_exactly
from pipeline.errors import BadRecord, DataError, quote
from pipeline.objectives.base import Objective

BATCH_CHARACTERS = 1 << 19
_DOCUMENT_COST = 64  # in characters, so that a batch of very short documents stays small too
LONG_CHARACTERS, LONG_WHERE_CUTS_ARE_INEXACT = 4 << 20, 32 << 20


@dataclass
class Batch:
    documents: list[str | list[Turn]] = field(default_factory=list)
    prepared: list[Any] = field(default_factory=list)
    split_keys: list[bytes] = field(default_factory=list)
    bytes_read: int = 0  # of the unit, by the end of this batch


@dataclass
class Long:
    """Its pieces must be read before the next batch is asked for."""

    text: LongText
    split_keys: list[bytes]
    reject: Callable[[BadRecord], None]


OnBadRecord = Callable[[Records, int, BadRecord], None]


class UnitDocuments:
    def __init__(self, unit: Unit, settings: Input, objective: Objective, counts: Counts, skip: OnBadRecord) -> None:
        config = self._config = objective.config
        self._unit, self._objective, self._counts, self._skip = unit, objective, counts, skip
        self.reading = Reading(settings, Fields(config.objective, settings, config.split_key), config.max_record_bytes)
        self.reader = UnitReader(unit, self.reading)
        self.lines = 0
        long = LONG_CHARACTERS if cuts_exactly(objective.tokenizer) else LONG_WHERE_CUTS_ARE_INEXACT
        self._long = min(long, config.max_record_bytes)
        self._cleans = config.ftfy or config.wikitext_detokenize
        literals = objective.tokenizer.controls if config.on_special_token == "fail" else {}
        self._forbidden = re.compile("|".join(map(re.escape, literals))) if literals else None
        self._longest_literal = max(map(len, literals), default=0)

    def __iter__(self) -> Iterator[Batch | Long]:
        batch, size = Batch(), 0
        fields, prepare, by_key = self.reading.fields, self._objective.prepare, self._config.split_key
        for records in self.reader:
            self._counts["documents"]["read"] += len(records.values)
            self.lines = records.last_line
            is_simple = not (records.may_hold_surrogates or self._cleans or self._forbidden)
            for number, value in zip(records.numbers, records.values, strict=True):
                try:
                    document = fields.document(value)
                    if not (is_simple and type(document) is str and len(document) <= self._long):
                        document = document and self._checked(document, records)
                    if not document or (type(document) is str and document.isspace()):
                        self._counts["skipped"]["empty"] += 1
                        continue
                    keys = [fields.split_key(value)] if by_key else []
                    if isinstance(document, LongText):
                        yield batch
                        yield Long(document, keys, self._rejecter(records, number))
                        batch, size = Batch(), 0
                    elif (prepared := prepare(document)) is None:
                        self._counts["skipped"]["empty"] += 1
                    else:
                        batch.documents.append(document)
                        batch.prepared.append(prepared)
                        batch.split_keys += keys
                        size += _DOCUMENT_COST + (len(document) if type(document) is str else len(text_of(document)))
                except BadRecord as bad:
                    self._rejecter(records, number)(bad)
            batch.bytes_read = self.reader.bytes_read
            if size >= BATCH_CHARACTERS:
                yield batch
                batch, size = Batch(), 0
        yield batch

    def _checked(self, document: Document, records: Records) -> Document:
        if records.may_hold_surrogates:
            document, replaced = cleaning.without_surrogates(document)
            self._counts["text"]["surrogates_replaced"] += replaced
        if isinstance(document, LongText) and not self._objective.reads_plain_text:
            document = cleaning.whole(document, self._config.max_record_bytes, f"--objective {self._config.objective}")
        document = cleaning.cleaned(document, self._config)
        if isinstance(document, str) and len(document) > self._long and self._objective.reads_plain_text:
            document = LongText(iter([document]))
        if not isinstance(document, LongText):
            self._check_literals(text_of(document))
            return document
        # Whether it is cut depends on its length alone, not on the format that held it.
        pieces, start, size = self._checked_pieces(document.pieces), [], 0
        for piece in pieces:
            start.append(piece)
            if (size := size + len(piece)) > self._long:
                return LongText(itertools.chain(start, pieces), len(start))
        return "".join(start)

    def _checked_pieces(self, pieces: Iterator[str]) -> Iterator[str]:
        tail = ""
        for piece in pieces:
            if self._forbidden:
                self._check_literals(tail := tail[-self._longest_literal :] + piece)
            yield piece

    def _check_literals(self, text: str) -> None:
        if self._forbidden and (found := self._forbidden.search(text)):
            raise BadRecord(
                f"the text holds the special token {quote(found[0])}",
                "Remove it, set --on_special_token to text or parse",
            )

    def _rejecter(self, records: Records, number: int) -> Callable[[BadRecord], None]:
        def reject(bad: BadRecord) -> None:
            self._counts["skipped"]["bad_record"] += 1
            limit = self._config.max_bad_records if self._config.on_bad_record == "skip" else 0
            if limit is None or self._counts["skipped"]["bad_record"] <= limit:
                return self._skip(records, number, bad)
            line = number + (lines_before(self._unit) if records.counted_in == "line" else 0)
            raise bad_record_error(
                f"{place(records.name, records.counted_in, line)}: {bad.reason}", bad.fix, self._config
            )

        return reject


def bad_record_error(what: str, fix: str, config: Config) -> DataError:
    if config.on_bad_record == "fail":
        return DataError(what, f"{fix}, or pass --on_bad_record skip to list such records and go on.")
    return DataError(
        what,
        f"There are more bad records than --max_bad_records {config.max_bad_records}. {fix}, or raise it.",
    )


def text_of(document: str | list[Turn]) -> str:
    return document if isinstance(document, str) else "\n".join(turn.text for turn in document)
