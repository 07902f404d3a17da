"""The checks that both JSON readers make.

They refuse valid JSON that would give the wrong documents: a table stored by columns, and records encoded twice.

They also limit the number of values in a record. Parsed, a value takes up to 100 bytes, however short it is in the
file: a line of 240 MB of `{},` would take 6 GB. Values are counted by the `{`, `[`, `,` and `:` outside strings, one of
which stands before each.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pipeline.common.errors import BadRecord, DataError, quote
from pipeline.readers.fields import Fields, is_word_list
from pipeline.readers.records import SPLIT_OR_RAISE, InputRecords, ReadContext

_JSON_NAME = re.compile(r"\.json(\.\w+)?$", re.IGNORECASE)
_RECORD_BYTES_PER_VALUE = 32
_LEAST_LIMIT = 8_000_000  # what the default --max_record_bytes gives
_PUNCTUATION = "{[,:"
_FIRST_CHUNK = 1 << 8
_LARGEST_CHUNK = 1 << 20


def checked(
    batches: Iterator[InputRecords], context: ReadContext, may_be_columns: Callable[[], bool]
) -> Iterator[InputRecords]:
    """Passes on the batches from the start of a file, unless their first records show that it is misread.

    If they hold only one record, `may_be_columns` is asked whether that record can be the whole file.
    """
    start = _up_to_a_record(batches)
    if start and _are_encoded_records(start[0].values, context.fields):
        raise DataError(
            f"the documents of {start[0].name} are JSON objects inside strings, which would be encoded as they are",
            'Parse each with json.loads first. If that JSON is the text to learn, give each as {"text": ...}.',
        )
    is_alone = start and len(start[0].values) == 1 and context.fields.has_layout
    column = _text_column(start[0], context.fields) if is_alone else None
    if column:
        start += _up_to_a_record(batches)
        if not any(batch.values for batch in start[1:]) and may_be_columns():
            raise DataError(
                f"{start[0].name} is one JSON object of equally long lists, so all the texts in {quote(column)} "
                "would become a single document",
                "If they are a table's columns, write one object for each row, as pandas does with "
                f'to_json(path, orient="records", lines=True); or for the texts alone, pass --records_field {column}. '
                "If they are the paragraphs of one document, pass --join_lists_with '\\n\\n'.",
                names_input_flags=True,
            )
    while start:
        yield start.pop(0)  # so that a large record is not held for the rest of the file
    yield from batches


def _up_to_a_record(batches: Iterator[InputRecords]) -> list[InputRecords]:
    """The next batch that holds a record, or else the last batch, if there is one."""
    last = []
    for batch in batches:
        last = [batch]
        if batch.values:
            break
    return last


def _are_encoded_records(values: Sequence[object], fields: Fields) -> bool:
    """Whether each value is a string that spells a JSON object. One alone must also have a wanted field."""
    keys: set[str] = set()
    for value in values:
        if not (isinstance(value, str) and value.startswith('{"')):
            return False
        try:
            keys |= json.JSONDecoder().raw_decode(value)[0].keys()
        except (ValueError, RecursionError):
            return False
    return len(values) > 1 or not keys.isdisjoint(fields.names)


def _text_column(records: InputRecords, fields: Fields) -> str | None:
    """The name of a wanted field that lists texts, if all the fields beside it are lists of the same length."""
    if fields.joiner is not None:
        return None
    record = records.values[0]
    # In a .json file a lone list is a column. Elsewhere it is the paragraphs of the only record.
    least_columns = 1 if _JSON_NAME.search(records.name) else 2
    for name in fields.names:
        texts = fields.value(record, name)
        if name in fields.lists or not isinstance(texts, list) or len(texts) < 2:
            continue
        table = fields.value(record, name.rpartition(".")[0]) or record
        columns = list(table.values()) if isinstance(table, dict) else []
        is_table = all(isinstance(column, list) and len(column) == len(texts) for column in columns)
        if is_table and len(columns) >= least_columns and isinstance(texts[0], str) and not is_word_list(texts):
            return name
    return None


def max_values(max_record_bytes: int) -> int:
    """The most values that a record may hold."""
    return max(_LEAST_LIMIT, max_record_bytes // _RECORD_BYTES_PER_VALUE)


def may_exceed(text: str, limit: int) -> bool:
    """A quick test that also counts inside strings. If it is false, no record in `text` has over `limit` values."""
    return len(text) > limit and sum(map(text.count, _PUNCTUATION)) > limit


def exceeds(text: str | bytes, start: int, limit: int) -> bool:
    """Whether the record that begins at `start` holds over `limit` values. It need not be complete."""
    values = 0
    depth = 0
    for chunk in _outside_strings(text, start):
        codes = np.frombuffer(chunk, np.uint8)
        opens = (codes == ord("{")) | (codes == ord("["))
        closes = (codes == ord("}")) | (codes == ord("]"))
        separates = (codes == ord(",")) | (codes == ord(":"))
        depths = depth + np.cumsum(opens.astype(np.int64) - closes)
        ends = np.flatnonzero((closes | separates) & (depths <= 0))
        values += int((opens | separates)[: ends[0] if len(ends) else None].sum())
        if values > limit or len(ends):
            break
        depth += int(opens.sum()) - int(closes.sum())
    return values > limit


def _outside_strings(text: str | bytes, start: int) -> Iterator[bytes]:
    """JSON without its strings, in chunks that start small, so that a short record costs little."""
    size = _FIRST_CHUNK
    in_string = False
    open_escape = b""
    while chunk := text[start : start + size]:
        start += size
        size = min(2 * size, _LARGEST_CHUNK)
        data = open_escape + (chunk.encode() if isinstance(chunk, str) else chunk)
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if data.endswith(b"\\") else b""
        pieces = data.split(b'"')
        yield b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0


def too_many_values(context: ReadContext) -> BadRecord:
    """The error for a record that holds more than `max_values`."""
    return BadRecord(
        f"the record holds over {max_values(context.max_bytes):,} JSON values, more than --max_record_bytes allows",
        f"{_wrapper_advice(context)}Split it or remove unused fields, "
        f"raise --max_record_bytes to {_RECORD_BYTES_PER_VALUE} bytes for each value",
        names_input_flags=True,
    )


def too_large(what: str, context: ReadContext) -> BadRecord:
    """The error for a JSON record or line that is over --max_record_bytes."""
    return context.too_large(what, _wrapper_advice(context) + SPLIT_OR_RAISE)


def _wrapper_advice(context: ReadContext) -> str:
    """Advice for the usual cause of a huge record: it is an object around all the records."""
    if context.settings.records_field:
        return ""
    return "If a list inside it holds the records, name that with --records_field. "


def syntax_error(error: json.JSONDecodeError, where: str) -> BadRecord:
    """A syntax error in words, with the text around it."""
    return BadRecord(
        f"not valid JSON: {error.msg.removesuffix(' at')} at {where}",
        "Fix the line (for plain text: --input_format text)",
        found=quote(error.doc[max(0, error.pos - 20) : error.pos + 20]),
        names_input_flags=True,
    )
