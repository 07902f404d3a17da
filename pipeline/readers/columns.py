"""Matches the wanted fields to the columns of a table, whose names may differ in case and spaces."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from pipeline.common.errors import DataError, did_you_mean, quote
from pipeline.common.values import listing
from pipeline.readers.fields import IF_CONLL, Fields, keys_of, normalized

_IF_NO_HEADER = "A CSV or TSV file without a header row has the columns column_1, column_2 and so on."


def select_columns(fields: Fields, file_name: str, columns: Sequence[str]) -> dict[str, str]:
    """The columns to read, each under the key that it gets in a record. Notes them all in `fields.columns_seen`."""
    if not fields.reads_all and not fits_a_layout(fields, columns):
        raise missing_column(fields, file_name, columns)
    header = _Header(columns)
    may_be_set = fields.reads_all or fields.split_key_field in fields.set_by_steps  # a user's function may set any
    if fields.split_key_field and not (may_be_set or header.has(fields.split_key_field)):
        raise DataError(
            f"{file_name} has no column {quote(fields.split_key_field)}; its columns are {listing(columns)}",
            "Name the right one with --split_key.",
        )
    chosen: dict[str, str] = {}
    for key, matching in map(header.matching, fields.names):
        if len(matching) > 1:
            raise DataError(f"{file_name} has several columns named {quote(key)}", "Rename all but one.")
        if matching:
            chosen[key] = matching[0]
    fields.columns_seen |= dict.fromkeys(columns)
    if fields.reads_all:
        chosen |= {column: column for column in header.unique() if column not in chosen}
    return chosen


def fits_a_layout(fields: Fields, columns: Sequence[str]) -> bool:
    """Whether these columns hold what the templates of --field need, and all the other fields of some layout."""
    header = _Header(columns)
    wanted = ({*layout.fields.values()} - fields.templated for layout in fields.layouts)
    has_all = any(all(map(header.has, [*names, *fields.needed_by_templates])) for names in wanted)
    return has_all and any(map(header.has, fields.names))  # the templates may need none


def missing_column(fields: Fields, file_name: str, columns: Sequence[str]) -> DataError:
    """The error for a table that fits no layout."""
    absent = next(itertools.filterfalse(_Header(columns).has, fields.needed_by_templates), None)
    if absent:
        return DataError(
            f"{file_name} has no column {quote(absent)}, which --field names; its columns are {listing(columns)}",
            did_you_mean(absent, columns) + 'Write a name with spaces as this["a b"]. ' + _IF_NO_HEADER,
        )
    fix = f"Name the right one with {fields.flags}. {_IF_NO_HEADER}"
    return DataError(
        f"{file_name} has no column {fields.expected}; its columns are {listing(columns)}",
        f"{fix} {IF_CONLL}." if fields.is_tagging else fix,
        names_input_flags=True,
    )


class _Header:
    """The names of a table's columns, indexed so that a lookup does not scan a wide table."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._counts = Counter(columns)
        self._by_normalized_name = defaultdict(list)
        for column in columns:
            self._by_normalized_name[normalized(column)].append(column)

    def matching(self, name: str) -> tuple[str, list[str]]:
        """A field's key, and the columns that hold it. For a nested field, the key is the start of its name."""
        for key in keys_of(name):
            exact = [key] * self._counts[key]
            matching = exact or self._by_normalized_name.get(normalized(key))
            if matching:
                return key, matching
        return name, []

    def has(self, name: str) -> bool:
        return bool(self.matching(name)[1])

    def unique(self) -> list[str]:
        return [column for column, count in self._counts.items() if count == 1]
