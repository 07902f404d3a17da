"""JSON in any layout, streamed: an array of records, records one after another, or records inside a wrapper object."""

from collections.abc import Iterator

from pipeline.errors import DataError, did_you_mean, quote
from pipeline.json_terms import describe, listing
from pipeline.readers.formats import misread_json
from pipeline.readers.formats.json_scanner import Item, JsonScanner
from pipeline.readers.records import InputRecords, OpenFile, Reading, batched

_MAX_KEYS_LISTED = 100
_RECORDS_FIELD_FIX = "Give --records_field the list that holds the records; files without one need an [[input]] table."


def read(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    """The items of the lists that --records_field names, else those of a file's array, else its top-level values."""
    scanner = JsonScanner(file, reading)
    records_field = reading.settings.records_field
    items = _wrapped_items(scanner, records_field) if records_field else _top_level_items(scanner)
    is_listed = bool(records_field) or scanner.next_character() == "["
    batches = batched(file.name, "item", items, may_hold_surrogates=True)
    return misread_json.checked(batches, reading, may_be_columns=lambda: not is_listed)


def _top_level_items(scanner: JsonScanner) -> Iterator[Item]:
    if scanner.next_character() != "[":
        while scanner.next_character():
            yield scanner.item()
        return
    for _ in scanner.elements():
        yield scanner.item()
    if scanner.next_character():
        raise scanner.error("more follows the array", "For one record a line, pass --input_format jsonl.")


def _wrapped_items(scanner: JsonScanner, records_field: str) -> Iterator[Item]:
    """The records of each wrapper in a file. There are several where an API's pages were saved one after another."""
    while scanner.next_character():
        yield from _items_under(scanner, records_field)


def _items_under(scanner: JsonScanner, path: str) -> Iterator[Item]:
    """The records at a dotted path in the next value: an object, or a list of them."""
    if scanner.next_character() != "[":
        yield from _items_in_object(scanner, path)
        return
    for _ in scanner.elements():
        yield from _items_in_object(scanner, path)


def _items_in_object(scanner: JsonScanner, path: str) -> Iterator[Item]:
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


def _items_of_list(scanner: JsonScanner, key: str) -> Iterator[Item]:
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


def _misnamed(scanner: JsonScanner, reason: str, hint: str = "") -> DataError:
    """The error for a file that is not laid out as --records_field says."""
    return DataError(f"{scanner.place()}: {reason}", hint + _RECORDS_FIELD_FIX)
