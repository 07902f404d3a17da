"""JSON in any layout, streamed: an array of records, records one after another, or records inside a wrapper object."""

import codecs
import json
import re
from collections.abc import Iterator

from pipeline.common.errors import DataError, did_you_mean, not_utf8, quote
from pipeline.common.values import describe, listing
from pipeline.readers.formats import json_checks, squad
from pipeline.readers.records import InputRecords, Item, ReadableFile, ReadContext, batched

_NOT_SPACE = re.compile(r"[^ \t\n]")
_LONGEST_LITERAL = 12  # an error this close to the end of what is held may be our cut, as in -Infinity or \ud83d\ude00
_DECODER = json.JSONDecoder()
_MAX_SKIPPED_DEPTH = 16
_MAX_KEYS_LISTED = 100
_RECORDS_FIELD_FIX = "Give --records_field the list that holds the records; files without one need an [[input]] table."


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The items of the lists that --records_field names, else those of a file's array, else its top-level values."""
    scanner = _Scanner(file, context)
    records_field = context.settings.records_field
    if context.fields.has_questions and not records_field and scanner.starts_with(squad.WRAPPER):
        records_field = "data"
    items = _wrapped_items(scanner, records_field) if records_field else _top_level_items(scanner)
    if context.fields.has_questions:
        items = squad.questions(items)
    is_listed = bool(records_field) or scanner.next_character() == "["
    batches = batched(file.name, "item", items, may_hold_surrogates=True)
    return json_checks.checked(batches, context, may_be_columns=lambda: not is_listed)


class _Scanner:
    """Reads a JSON file value by value, by moving the standard parser along a window of its text.

    Unlike ijson's parser, that one takes NaN and keeps lone surrogates.
    """

    def __init__(self, file: ReadableFile, context: ReadContext) -> None:
        self._name = file.name
        self._context = context
        self._blocks = file.utf8_blocks(context)
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text = ""  # the part of the file that is in memory
        self._at = 0  # in `_text`
        self._lines_dropped = 0  # before `_text`
        self._number = 0  # of the last item begun
        self._is_in_item = False
        self._max_values = json_checks.max_values(context.max_bytes)
        self._may_hold_too_many = False

    def item(self) -> Item:
        """Reads the next value as a record."""
        self._number += 1
        self._is_in_item = True
        value, size = self._decode()
        self._is_in_item = False
        if size > self._context.max_bytes:
            value = json_checks.too_large("the record", self._context)
        return self._number, value, size

    def value(self) -> object:
        """Reads the next value, which is no record."""
        return self._decode()[0]

    def elements(self) -> Iterator[None]:
        """Enters the array that starts here, and stops before each element for the caller to read it."""
        return self._entries("]", "array")

    def fields(self) -> Iterator[str]:
        """Enters the object that starts here, and stops after each key for the caller to read its value."""
        for _ in self._entries("}", "object"):
            self._expect('"', "a field's name", "object")
            key = str(self.value())
            self._expect(":", "a colon", "object")
            self._at += 1
            self.next_character()
            yield key

    def skip_value(self, depth: int = 0) -> None:
        """Moves past the next value. It may be as large as the records, so it too is read in pieces."""
        start = self.next_character()
        if start == "[":
            for _ in self.elements():
                self.value()
        elif start == "{" and depth < _MAX_SKIPPED_DEPTH:
            for _ in self.fields():
                self.skip_value(depth + 1)
        else:
            self.value()

    def _entries(self, closing: str, structure: str) -> Iterator[None]:
        self._at += 1
        is_first = True
        while (character := self.next_character()) != closing:
            if not is_first:
                if character != ",":
                    raise self._unexpected(f", or {closing}", structure)
                self._at += 1
                self.next_character()
            is_first = False
            yield
        self._at += 1

    def _expect(self, character: str, description: str, structure: str) -> None:
        if self.next_character() != character:
            raise self._unexpected(description, structure)

    def _unexpected(self, expected: str, structure: str) -> DataError:
        return self.error(f"expected {expected}" if self.next_character() else f"the {structure} is cut off")

    def _decode(self) -> tuple[object, int]:
        """The value that starts here, and its size."""
        while True:
            if self._may_hold_too_many and json_checks.exceeds(self._text, self._at, self._max_values):
                raise json_checks.too_many_values(self._context).at(self.place())
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.pos > len(self._text) - _LONGEST_LITERAL or error.msg.startswith("Unterminated")
                if may_go_on and self._read_more():
                    continue
                bad = json_checks.syntax_error(error, f"line {self._lines_dropped + error.lineno}")
                raise self.error(bad.what) from error
            except (ValueError, RecursionError) as error:
                raise self.error(f"the JSON cannot be read: {error}") from error
            # A number at the very end may have more digits to come.
            if isinstance(value, dict | str) or end < len(self._text) - 2 or not self._read_more():
                size = end - self._at
                self._at = end
                return value, size

    def next_character(self) -> str:
        """Moves past any spaces, and gives the character there. Empty at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def starts_with(self, pattern: re.Pattern[str]) -> bool:
        """Whether the next value matches, as far as it is in memory."""
        return bool(self.next_character() and pattern.match(self._text, self._at))

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long record is parsed only a few times. False at the end of the file."""
        held = len(self._text) - self._at
        limit = self._context.max_bytes
        if held > limit + _LONGEST_LITERAL:
            raise json_checks.too_large("the record", self._context).at(self.place())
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
            raise not_utf8(error).at(f"{self._name}, line {line}") from error
        if size:
            self._lines_dropped += self._text.count("\n", 0, self._at)
            self._text = "".join([self._text[self._at :], *pieces])
            self._at = 0
            self._may_hold_too_many = json_checks.may_exceed(self._text, self._max_values)
        return size > 0

    def place(self) -> str:
        """Where the scanner is, for a message: the item, or in a wrapper the line."""
        if self._is_in_item or not self._context.settings.records_field:
            return f"{self._name}, item {self._number}"
        line = self._lines_dropped + self._text.count("\n", 0, self._at) + 1
        return f"{self._name}, line {line}"

    def error(self, reason: str) -> DataError:
        """The error for something that is wrong here."""
        return DataError(f"{self.place()}: {reason}", "Fix the file: the records after this place cannot be found.")


def _top_level_items(scanner: _Scanner) -> Iterator[Item]:
    if scanner.next_character() != "[":
        while scanner.next_character():
            yield scanner.item()
        return
    for _ in scanner.elements():
        yield scanner.item()
    if scanner.next_character():
        raise DataError(
            f"{scanner.place()}: more follows the array",
            "For one record a line, pass --input_format jsonl.",
            names_input_flags=True,
        )


def _wrapped_items(scanner: _Scanner, records_field: str) -> Iterator[Item]:
    """The records of each wrapper in a file. There are several where an API's pages were saved one after another."""
    while scanner.next_character():
        yield from _items_under(scanner, records_field)


def _items_under(scanner: _Scanner, path: str) -> Iterator[Item]:
    """The records at a dotted path in the next value: an object, or a list of them."""
    if scanner.next_character() != "[":
        yield from _items_in_object(scanner, path)
        return
    for _ in scanner.elements():
        yield from _items_in_object(scanner, path)


def _items_in_object(scanner: _Scanner, path: str) -> Iterator[Item]:
    if scanner.next_character() != "{":
        found = "a list" if scanner.next_character() == "[" else describe(scanner.value())
        raise _misnamed(scanner, f"expected an object with the field {quote(path)}, found {found}")
    is_found = False
    other_keys: list[str] = []
    for key in scanner.fields():
        if key == path:
            is_found = True
            yield from _items_of_list(scanner, key)
        elif path.startswith(f"{key}."):
            is_found = True
            yield from _items_under(scanner, path.removeprefix(f"{key}."))
        else:
            scanner.skip_value()
            if len(other_keys) < _MAX_KEYS_LISTED:
                other_keys.append(key)
    if not is_found:
        reason = f"the object has no field {quote(path)} for --records_field; its fields are {listing(other_keys)}"
        raise _misnamed(scanner, reason, did_you_mean(path, other_keys))


def _items_of_list(scanner: _Scanner, key: str) -> Iterator[Item]:
    start = scanner.next_character()
    if start == "[":
        for _ in scanner.elements():
            yield scanner.item()
    elif start == "n":  # null, which is counted as one null record
        yield scanner.item()
    elif start == "{":
        hint = "For a list inside it, add a dot and that list's name. "
        raise _misnamed(scanner, f"field {quote(key)} is an object, not a list of records", hint)
    else:
        raise _misnamed(scanner, f"field {quote(key)} is {describe(scanner.value())}, not a list of records")


def _misnamed(scanner: _Scanner, reason: str, hint: str = "") -> DataError:
    """The error for a file that is not laid out as --records_field says."""
    return DataError(f"{scanner.place()}: {reason}", hint + _RECORDS_FIELD_FIX, names_input_flags=True)
