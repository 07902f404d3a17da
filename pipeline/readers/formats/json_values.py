"""A JSON array of records, or records one after another in any layout. Streamed."""

import codecs
import json
import re
from collections.abc import Iterator

from pipeline.errors import BadRecord, DataError, not_utf8
from pipeline.readers.formats import json_limits
from pipeline.readers.formats.json_columns import with_columns_warning
from pipeline.readers.formats.json_lines import describe
from pipeline.readers.records import InputRecords, OpenFile, Reading, batched

_NOT_SPACE = re.compile(r"[^ \t\n]")
_LONGEST_LITERAL = 12  # an error this close to the end of what is held may be our cut, as in -Infinity or \ud83d\ude00
_DECODER = json.JSONDecoder()


def read(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    """The items of a file's array, or else its top-level values."""
    items = _Scanner(file, reading).items()
    return with_columns_warning(batched(file.name, "item", items, may_hold_surrogates=True), reading)


class _Scanner:
    """Slides the standard parser along the file. Unlike ijson's, it takes NaN and keeps lone surrogates."""

    def __init__(self, file: OpenFile, reading: Reading) -> None:
        self._name = file.name
        self._reading = reading
        self._blocks = file.utf8_blocks(reading)
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text = ""  # the part of the file that is in memory
        self._at = 0  # in `_text`
        self._lines_dropped = 0  # before `_text`
        self._number = 0  # of the current item
        self._max_values = json_limits.max_values(reading.max_bytes)
        self._may_hold_too_many = False

    def items(self) -> Iterator[tuple[int, object, int]]:
        """Each record's number, value and size."""
        if self._next_character() != "[":
            while self._next_character():
                yield self._item()
            return
        self._at += 1
        while self._next_character() != "]":
            if self._number:
                if self._next_character() != ",":
                    raise self._error("expected , or ]" if self._next_character() else "the array is cut off")
                self._at += 1
                self._next_character()
            yield self._item()
        self._at += 1
        if self._next_character():
            raise self._error("more follows the array", "For one record a line, pass --input_format jsonl.")

    def _item(self) -> tuple[int, object, int]:
        self._number += 1
        while True:
            if self._may_hold_too_many and json_limits.exceeds(self._text, self._at, self._max_values):
                raise self._fatal(json_limits.too_many_values(self._reading.max_bytes))
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.pos > len(self._text) - _LONGEST_LITERAL or error.msg.startswith("Unterminated")
                if may_go_on and self._read_more():
                    continue
                raise self._error(describe(error, f"line {self._lines_dropped + error.lineno}")) from error
            except (ValueError, RecursionError) as error:
                raise self._error(f"the JSON cannot be read: {error}") from error
            # A number at the very end may have more digits to come.
            if isinstance(value, dict | str) or end < len(self._text) - 2 or not self._read_more():
                size = end - self._at
                self._at = end
                return self._number, self._reading.too_large() if size > self._reading.max_bytes else value, size

    def _next_character(self) -> str:
        """Moves past any spaces, and gives the character there. Empty at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long record is parsed only a few times. False at the end of the file."""
        held = len(self._text) - self._at
        limit = self._reading.max_bytes
        if held > limit + _LONGEST_LITERAL:
            raise self._fatal(self._reading.too_large())
        wanted = min(held, limit - held + _LONGEST_LITERAL)
        pieces = []
        size = 0
        try:
            for block in self._blocks:
                pieces.append(self._decoder.decode(block))
                size += len(pieces[-1])
                if size > wanted:
                    break
            self._decoder.decode(b"", final=not size)
        except UnicodeDecodeError as error:
            before = (self._text, *pieces, error.object[: error.start].decode())
            line = self._lines_dropped + sum(text.count("\n") for text in before) + 1
            bad = not_utf8(error)
            raise DataError(f"{self._name}, line {line}: {bad.reason}", f"{bad.fix}.") from error
        if size:
            self._lines_dropped += self._text.count("\n", 0, self._at)
            self._text = "".join([self._text[self._at :], *pieces])
            self._at = 0
            self._may_hold_too_many = json_limits.may_exceed(self._text, self._max_values)
        return size > 0

    def _fatal(self, bad: BadRecord) -> DataError:
        """The error for a record that cannot be skipped, because its end is not known."""
        return self._error(bad.reason, f"{bad.fix}.")

    def _error(
        self, reason: str, fix: str = "Fix the file: the records after this place cannot be found."
    ) -> DataError:
        return DataError(f"{self._name}, item {self._number}: {reason}", fix)
