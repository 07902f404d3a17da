"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pipeline.common.errors import BadRecord, DataError, not_utf8, plural
from pipeline.common.values import Cell
from pipeline.readers.blocks import lines
from pipeline.readers.columns import fits_a_layout, missing_column, select_columns
from pipeline.readers.records import (
    SPLIT_OR_RAISE,
    InputRecords,
    Item,
    ReadableFile,
    ReadContext,
    SkippedRecord,
    batched,
)

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_NUMBERED_COLUMN = re.compile(r'(^|[,;\t|])[ "]*column_\d+[ "]*[,;\t|\n]', re.IGNORECASE)  # in a real header
_UNQUOTED_FIX = "If quotes are plain text in this file, pass --input_format tsv_unquoted."


def read_csv(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The rows of a CSV file."""
    return _read(file, context, ",", csv.QUOTE_MINIMAL)


def read_tsv(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The rows of a TSV file."""
    return _read(file, context, "\t", csv.QUOTE_MINIMAL)


def read_unquoted_tsv(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The rows of a TSV file in which quotes are ordinary text."""
    return _read(file, context, "\t", csv.QUOTE_NONE)


def _read(file: ReadableFile, context: ReadContext, delimiter: str, quoting: Any) -> Iterator[InputRecords]:
    """The rows of a table. `delimiter` is the usual one for its name; the header may show another."""
    # The limit is the process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), min(context.max_bytes, 2**31 - 1)))
    return batched(file.name, "line", _rows(file, context, delimiter, quoting))


def _rows(file: ReadableFile, context: ReadContext, usual: str, quoting: Any) -> Iterator[Item]:
    """Each row's first line, record and size."""
    rest = _lines(file, context)
    start = list(itertools.islice(rest, _MAX_TITLE_LINES))
    if not any(map(str.strip, itertools.chain(start, rest))):
        return
    delimiter, header = _numbered_columns(start, usual, quoting)
    has_header = not fits_a_layout(context.fields, header) or any(map(_NUMBERED_COLUMN.search, start))
    titles = 0
    if has_header:
        titles, delimiter = _find_header(file.name, start, context, usual, quoting)
    if any(line.strip(_DELIMITERS + " \n") for line in start[:titles]):
        context.unread_files.note("title above a table's header", f"{file.name}, line 1")
    # A header typed as `id, text` shows that the space belongs to the delimiter.
    names = start[titles].rstrip("\n").split(delimiter)[1:]
    is_spaced = bool(names) and all(name == f" {name.strip()}" for name in names)
    dialect = {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": is_spaced}
    rows = csv.reader(itertools.chain(start[titles:], rest), strict=True, **dialect)
    line = titles + 1
    checks_quotes = delimiter == "\t" and not context.settings.input_format
    try:
        header = next(rows) if has_header else header
        positions = {column: position for position, column in enumerate(header)}
        selected = select_columns(context.fields, file.name, header)
        columns = {name: positions[column] for name, column in selected.items()}
        line = titles + rows.line_num + 1
        for row in rows:
            if row == header and len(row) > 1:  # files joined by `cat` repeat their header
                yield line, SkippedRecord("repeated_header"), sum(map(len, row))
            elif row:
                if checks_quotes and rows.line_num + titles > line and _looks_like_rows(row, len(header)):
                    raise DataError(
                        f"{file.name}, line {line}: a quoted cell spans lines that look like rows",
                        f"{_UNQUOTED_FIX} If it is one cell, pass --input_format tsv.",
                        names_input_flags=True,
                    )
                yield line, _record(row, header, columns, context), sum(map(len, row))
            line = titles + rows.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            bad = context.too_large("a cell", f"{SPLIT_OR_RAISE}, or close its quote")
            raise bad.at(f"{file.name}, line {line}") from error
        fix = _UNQUOTED_FIX if delimiter == "\t" else 'Double each " inside a cell.'
        raise DataError(f"{file.name}, line {line}: the quotes do not pair up ({error})", fix) from error


def _looks_like_rows(row: list[str], columns: int) -> bool:
    """Whether a row that spans several lines is probably several rows, which a stray quote has joined.

    That is so if each line has all the columns, and most have numbers in the same columns as the first.
    """
    first, *others = (line.split("\t") for line in "\t".join(row).split("\n"))
    if columns == 1 or any(len(cells) != columns for cells in (first, *others)):
        return False
    numbered = [position for position, cell in enumerate(first) if cell.isdigit()]
    alike = sum(all(cells[position].isdigit() for position in numbered) for cells in others)
    return 2 * alike > len(others)


def _record(row: list[str], header: list[str], columns: dict[str, int], context: ReadContext) -> object:
    """The wanted cells by their field names; None for a blank row; or the BadRecord that the row is."""
    if not any(map(str.strip, row)):
        return None
    # Spreadsheets add and drop empty cells at the end of a row.
    if any(row[len(header) :]) or any(map(str.strip, header[len(row) :])):
        return BadRecord(
            f"the row has {plural(len(row), 'cell')}, and the header {len(header)}",
            "Quote cells that hold the delimiter or a line break",
        )
    row = row + [""] * (len(header) - len(row))
    record = {name: row[index] for name, index in columns.items()}
    for cell in record.values():
        if len(cell) > context.max_bytes:
            return context.too_large("a cell")
        if not cell.isascii():
            try:
                cell.encode("utf-8", "surrogateescape").decode()
            except UnicodeDecodeError as error:
                return not_utf8(error)
    blank = [name for name, cell in record.items() if not cell] if context.fields.templated else []  # may mean null
    return record | {name: Cell(record[name]) for name in (*context.fields.kept, *blank) if name in record}


def _lines(file: ReadableFile, context: ReadContext) -> Iterator[str]:
    """The lines of a file. Invalid bytes stay as surrogates, since only those in wanted cells matter."""
    batches = lines(file.utf8_blocks(context), context.max_bytes)
    for number, line in enumerate(itertools.chain.from_iterable(batches), 1):
        if line is None:
            raise context.too_large("the line").at(f"{file.name}, line {number}")
        text = line.decode("utf-8", "surrogateescape").removeprefix("\ufeff")  # `cat` leaves marks there
        yield text if text.endswith("\n") else text + "\n"


def _numbered_columns(start: list[str], usual: str, quoting: Any) -> tuple[str, list[str]]:
    """The delimiter and the columns' names, if the table has no header. The delimiter gives rows of one length."""
    for delimiter in dict.fromkeys(usual + _DELIMITERS):
        with suppress(csv.Error):
            rows = list(filter(None, csv.reader(start, delimiter=delimiter, quoting=quoting)))
            lengths = set(map(len, rows[:-1] or rows))  # the last may go on in later lines
            if len(lengths) == 1 and lengths != {1}:
                return delimiter, [f"column_{number + 1}" for number in range(*lengths)]
    return usual, ["column_1"]


def _find_header(name: str, start: list[str], context: ReadContext, usual: str, quoting: Any) -> tuple[int, str]:
    """How many lines stand above the header, and the delimiter. The header is the line that names our fields."""

    def cells(index: int, delimiter: str) -> list[str]:
        try:
            return next(csv.reader(start[index:], delimiter=delimiter, quoting=quoting), [])
        except csv.Error:
            return []

    def filled(index: int, delimiter: str) -> int:
        return sum(bool(cell.strip()) for cell in cells(index, delimiter))

    places = [(index, delimiter) for index in range(len(start)) for delimiter in dict.fromkeys(usual + _DELIMITERS)]
    for index, delimiter in places:
        # What stands above must look like a title: a row as full as this one would be data, and be lost.
        is_header = fits_a_layout(context.fields, cells(index, delimiter))
        if is_header and all(filled(above, delimiter) < max(2, filled(index, delimiter)) for above in range(index)):
            return index, delimiter
    first = next((index for index, line in enumerate(start) if line.strip()), 0)
    # No line names our fields, so the header is probably the fullest of the first three.
    near_top = [(index, delimiter) for index, delimiter in places if first <= index < first + 3]
    likely = max(near_top, key=lambda place: (filled(*place), -place[0]))
    if context.fields.reads_all:  # a function may build the document from other columns
        return likely
    raise missing_column(context.fields, name, cells(*likely))
