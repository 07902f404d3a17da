"""JSON Lines: one record a line. A large file is read in byte ranges.

Parsed, a value takes up to 100 bytes, however short it is in the file: a line of 240 MB of `{},` would take 6 GB.
Values are counted by the `{`, `[`, `,` and `:` outside strings, one of which stands before each.
"""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from typing import IO

import msgspec
import numpy as np
import orjson

from pipeline.common.errors import BadRecord, not_utf8, quote
from pipeline.readers.blocks import BLOCK_BYTES, Blocks, blocks_of, lines, with_newlines
from pipeline.readers.formats import misread_json
from pipeline.readers.records import InputRecords, OpenFile, ReadContext

_RECORD_BYTES_PER_VALUE = 32
_LEAST_LIMIT = 8_000_000  # what the default --max_record_bytes gives
_PUNCTUATION = "{[,:"
_FIRST_CHUNK = 1 << 8
_LARGEST_CHUNK = 1 << 20

_BYTE_ORDER_MARK = codecs.BOM_UTF8  # `cat` leaves those of later files at the starts of lines
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def max_values(max_record_bytes: int) -> int:
    """The most values that a record may hold."""
    return max(_LEAST_LIMIT, max_record_bytes // _RECORD_BYTES_PER_VALUE)


def too_many_values(context: ReadContext) -> BadRecord:
    """The error for a record that holds more."""
    bad = BadRecord(
        f"the record holds over {max_values(context.max_bytes):,} JSON values, more than --max_record_bytes allows",
        f"Split it or remove unused fields, raise --max_record_bytes to {_RECORD_BYTES_PER_VALUE} bytes for each value",
    )
    return with_wrapper_advice(bad, context)


def with_wrapper_advice(too_large: BadRecord, context: ReadContext) -> BadRecord:
    """The same error, with advice for the usual cause of a huge record: it is an object around all the records."""
    if context.settings.records_field:
        return too_large
    advice = "If a list inside it holds the records, name that with --records_field."
    return BadRecord(too_large.reason, f"{advice} {too_large.fix}")


def may_exceed(text: str, limit: int) -> bool:
    """A quick test, which also counts inside strings: if it fails, no record in `text` holds over `limit` values."""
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
        parts = data.split(b'"')
        yield b"".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0


def read(file: OpenFile, context: ReadContext) -> Iterator[InputRecords]:
    """The records of a file or of its byte range, whose lines are numbered from 1."""
    batches = _batches(file, context)
    return batches if file.start else misread_json.checked(batches, context, lambda: not _has_lines_after_range(file))


def _has_lines_after_range(file: OpenFile) -> bool:
    if not file.raw or file.stop is None:
        return False
    return any(block.strip() for block in lines_starting_in(file.raw, file.stop, sys.maxsize))


def _batches(file: OpenFile, context: ReadContext) -> Iterator[InputRecords]:
    if file.raw and file.stop is not None:
        blocks = with_newlines(lines_starting_in(file.raw, file.start, file.stop, context.sizes.block_bytes))
    else:
        blocks = file.utf8_blocks(context)
    value_limit = max_values(context.max_bytes)
    lines_read = 0
    for batch in lines(blocks, context.max_bytes):
        numbers = range(lines_read + 1, lines_read + 1 + len(batch))
        lines_read += len(batch)
        # Only a batch's first line can be longer than a block, and so long enough to hold too many values.
        values = _parse_all(batch) if len(batch[0] or b"") <= value_limit else None
        if values is not None:
            yield InputRecords(file.name, "line", numbers, values, last_line=lines_read)
            continue
        kept = [index for index, line in enumerate(batch) if not _is_blank(line)]
        records = InputRecords(
            file.name,
            "line",
            [numbers[index] for index in kept],
            [_parse(batch[index], context) for index in kept],
            may_hold_surrogates=any(_SURROGATE_ESCAPE.search(line) for line in batch if line),
            last_line=lines_read,
        )
        batch.clear()  # so that a long line is not held twice while it is tokenized
        yield records


def _parse_all(batch: list[bytes | None]) -> list[object] | None:
    """The fast path, with no Python for each line. None if some line needs a closer look."""
    try:
        return list(map(orjson.loads, batch))  # type: ignore[arg-type]
    except orjson.JSONDecodeError:
        return None


def _is_blank(line: bytes | None) -> bool:
    if line is None:
        return False
    content = line.removeprefix(_BYTE_ORDER_MARK)
    return not content or content.isspace()


def _parse(line: bytes | None, context: ReadContext) -> object:
    """One line's value, or the BadRecord that it is."""
    if line is None:
        return with_wrapper_advice(context.too_large("the line"), context)
    value_limit = max_values(context.max_bytes)
    is_long = len(line) > value_limit
    if is_long and exceeds(line, 0, value_limit):
        return too_many_values(context)
    try:
        # orjson reserves 12 times the line's size, and crashes if it cannot.
        return msgspec.json.decode(line) if is_long else orjson.loads(line)
    except (ValueError, RecursionError, msgspec.DecodeError):
        pass
    try:
        # The standard parser also takes NaN and lone surrogates, which real files hold.
        return json.loads(line.decode("utf-8-sig").removesuffix("\n"))
    except UnicodeDecodeError as error:
        return not_utf8(error)
    except json.JSONDecodeError as error:
        return syntax_error(error, f"column {error.colno}")
    except (ValueError, RecursionError) as error:
        return BadRecord("the JSON cannot be read", found=f"this error: {error}")


def syntax_error(error: json.JSONDecodeError, where: str) -> BadRecord:
    """A syntax error in words, with the text around it."""
    return BadRecord(
        f"not valid JSON: {error.msg.removesuffix(' at')} at {where}",
        "Fix the line (for plain text: --input_format text)",
        found=quote(error.doc[max(0, error.pos - 20) : error.pos + 20]),
    )


def lines_starting_in(stream: IO[bytes], start: int, stop: int, block_bytes: int = BLOCK_BYTES) -> Blocks:
    """The whole lines whose first byte is in [start, stop)."""
    position = max(0, start - 1)
    skipping = start > 0  # the rest of a line that began before `start`
    stream.seek(position)
    for block in blocks_of(stream, block_bytes):
        begin = block.find(b"\n") + 1 if skipping else 0
        skipping = skipping and not begin
        if position + (len(block) if skipping else begin) >= stop and (skipping or begin):
            return
        end = block.find(b"\n", max(0, stop - 1 - position)) + 1
        if not skipping:
            yield block[begin : end or len(block)]
        if end:
            return
        position += len(block)
