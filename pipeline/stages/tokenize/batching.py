"""A unit's documents, checked and cleaned, in batches that are ready for the tokenizer."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pipeline.batches.texts import Document, LongText, Turn
from pipeline.config import Config, Input
from pipeline.counters import Counters
from pipeline.errors import BadRecord, DataError, quote
from pipeline.objectives.base import Objective
from pipeline.readers import cleaning
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplit
from pipeline.readers.reading import SplitReader, lines_before
from pipeline.readers.records import InputRecords, Reading, SkippedRecord, place
from pipeline.tokenization.long_text import check_fits_uncut, cuts_exactly

BATCH_CHARACTERS = 1 << 19
_DOCUMENT_COST = 64  # in characters, so that a batch of very short documents stays small too
LONG_CHARACTERS, LONG_WHERE_CUTS_ARE_INEXACT = 4 << 20, 32 << 20


@dataclass
class Batch:
    documents: list[str | list[Turn]] = field(default_factory=list)
    prepared: list[Any] = field(default_factory=list)
    split_keys: list[bytes] = field(default_factory=list)
    size: int = 0  # in characters
    bytes_read: int = 0  # of the unit, by the end of this batch


@dataclass
class Long:
    """Its pieces must be read before the next batch is asked for."""

    text: LongText
    split_keys: list[bytes]
    reject: Callable[[BadRecord], None]


OnBadRecord = Callable[[InputRecords, int, BadRecord], None]


class UnitDocuments:
    def __init__(
        self, unit: InputSplit, settings: Input, objective: Objective, counts: Counters, skip: OnBadRecord
    ) -> None:
        config = self._config = objective.config
        self._unit, self._objective, self._counts, self._skip = unit, objective, counts, skip
        self.reading = Reading(settings, Fields(config.objective, settings, config.split_key), config.max_record_bytes)
        self.reader = SplitReader(unit, self.reading)
        self.lines = 0
        long = LONG_CHARACTERS if cuts_exactly(objective.tokenizer) else LONG_WHERE_CUTS_ARE_INEXACT
        self._long = min(long, config.max_record_bytes)
        literals = objective.tokenizer.special_tokens if config.on_special_token == "fail" else {}
        self._forbidden = re.compile("|".join(map(re.escape, literals))) if literals else None
        self._longest_literal = max(map(len, literals), default=0)
        looks_closely = config.ftfy or config.wikitext_detokenize or config.split_key or self._forbidden
        self._is_plain = objective.reads_plain_text and not looks_closely
        self._batch = Batch()

    def __iter__(self) -> Iterator[Batch | Long]:
        for records in self.reader:
            self._counts["documents"]["read"] += len(records.values)
            self.lines = records.last_line
            if not self._take_all(records):
                for number, value in zip(records.numbers, records.values, strict=True):
                    reject = functools.partial(self._reject, records, number)
                    try:
                        long = self._take(value, records)
                    except BadRecord as bad:
                        reject(bad)
                    else:
                        if long:
                            yield self._finished_batch()
                            yield Long(*long, reject)
            if self._batch.size >= BATCH_CHARACTERS:
                yield self._finished_batch()
        yield self._finished_batch()

    def _finished_batch(self) -> Batch:
        batch, self._batch = self._batch, Batch()
        batch.bytes_read = self.reader.bytes_read
        return batch

    def _take_all(self, records: InputRecords) -> bool:
        """The common case, with no Python for each record. False if some record needs a closer look."""
        texts = self._is_plain and not records.may_hold_surrogates and self.reading.fields.plain_texts(records.values)
        if not texts or (size := sum(map(len, texts))) > self._long:
            return False
        kept = list(itertools.filterfalse(str.isspace, filter(None, texts)))
        self._counts["skipped"]["empty"] += len(texts) - len(kept)
        self._batch.documents += kept
        self._batch.prepared += kept
        self._batch.size += size + _DOCUMENT_COST * len(kept)
        return True

    def _take(self, value: object, records: InputRecords) -> tuple[LongText, list[bytes]] | None:
        """Adds one record to the batch; or returns it, with its split key, if it is too long for one."""
        if isinstance(value, SkippedRecord):
            self._counts["skipped"][value.reason] += 1
            return None
        fields = self.reading.fields
        document = self._checked(fields.document(value) or "", records)
        is_blank = isinstance(document, str) and not document.strip()
        keys = [fields.split_key(value)] if self._config.split_key and not is_blank else []
        if isinstance(document, LongText):
            return document, keys
        if is_blank or (prepared := self._objective.prepare(document)) is None:
            self._counts["skipped"]["empty"] += 1
            return None
        self._batch.documents.append(document)
        self._batch.prepared.append(prepared)
        self._batch.split_keys += keys
        self._batch.size += _DOCUMENT_COST + len(text_of(document))
        return None

    def _checked(self, document: Document, records: InputRecords) -> Document:
        if records.may_hold_surrogates or isinstance(document, list):  # a cell may hold a conversation as JSON
            document, replaced = cleaning.without_surrogates(document)
            self._counts["text"]["surrogates_replaced"] += replaced
        if isinstance(document, LongText) and not self._objective.reads_plain_text:
            document = cleaning.whole(document, self._config.max_record_bytes, f"--objective {self._config.objective}")
        document = cleaning.cleaned(document, self._config)
        if isinstance(document, str) and len(document) > self._long and self._objective.reads_plain_text:
            document = LongText(iter([document]))
        if not isinstance(document, LongText):
            self._check_literals(text := text_of(document))
            if not self._objective.reads_plain_text:
                needed_by = f"--objective {self._config.objective}"
                check_fits_uncut(text, self._config.max_record_bytes, self._objective.tokenizer.kind, needed_by)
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

    def _reject(self, records: InputRecords, number: int, bad: BadRecord) -> None:
        self._counts["skipped"]["bad_record"] += 1
        check_limit(self._config, self._counts["skipped"]["bad_record"], self._unit, records, number, bad)
        self._skip(records, number, bad)


def is_over_limit(config: Config, bad_records: int) -> bool:
    limit = config.max_bad_records if config.on_bad_record == "skip" else 0
    return limit is not None and bad_records > limit


def check_limit(
    config: Config, bad_records: int, unit: InputSplit, records: InputRecords, number: int, bad: BadRecord
) -> None:
    if is_over_limit(config, bad_records):
        number += lines_before(unit) if records.counted_in == "line" else 0
        raise bad_record_error(f"{place(records.name, records.counted_in, number)}: {bad.reason}", bad.fix, config)


def bad_record_error(what: str, fix: str, config: Config) -> DataError:
    if config.on_bad_record == "fail":
        return DataError(what, f"{fix}, or pass --on_bad_record skip to list such records and go on.")
    return DataError(
        what,
        f"There are more bad records than --max_bad_records {config.max_bad_records}. {fix}, or raise it.",
    )


def text_of(document: str | list[Turn]) -> str:
    return document if isinstance(document, str) else "\n".join(turn.text for turn in document)
