"""JSON Lines: one record a line. A large file is read in byte ranges."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from typing import IO

import msgspec
import orjson

from pipeline.errors import BadRecord, not_utf8, quote
from pipeline.readers import decoding
from pipeline.readers.blocks import BLOCK_BYTES, Blocks, blocks_of, lines
from pipeline.readers.formats import json_limits, misread_json
from pipeline.readers.records import InputRecords, OpenFile, Reading

_BYTE_ORDER_MARK = codecs.BOM_UTF8  # `cat` leaves those of later files at the starts of lines
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def read(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    """The records of a file or of its byte range, whose lines are numbered from 1."""
    batches = _batches(file, reading)
    return batches if file.start else misread_json.checked(batches, reading, lambda: not _has_lines_after_range(file))


def _has_lines_after_range(file: OpenFile) -> bool:
    if not file.raw or file.stop is None:
        return False
    return any(block.strip() for block in lines_starting_in(file.raw, file.stop, sys.maxsize))


def _batches(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    if file.raw and file.stop is not None:
        blocks = decoding.with_newlines(lines_starting_in(file.raw, file.start, file.stop, reading.sizes.block_bytes))
    else:
        blocks = file.utf8_blocks(reading)
    max_values = json_limits.max_values(reading.max_bytes)
    lines_read = 0
    for batch in lines(blocks, reading.max_bytes):
        numbers = range(lines_read + 1, lines_read + 1 + len(batch))
        lines_read += len(batch)
        # Only a batch's first line can be longer than a block, and so long enough to hold too many values.
        values = _parse_all(batch) if len(batch[0] or b"") <= max_values else None
        if values is not None:
            yield InputRecords(file.name, "line", numbers, values, last_line=lines_read)
            continue
        kept = [index for index, line in enumerate(batch) if not _is_blank(line)]
        records = InputRecords(
            file.name,
            "line",
            [numbers[index] for index in kept],
            [_parse(batch[index], reading) for index in kept],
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


def _parse(line: bytes | None, reading: Reading) -> object:
    """One line's value, or the BadRecord that it is."""
    if line is None:
        return json_limits.with_wrapper_advice(reading.too_large("the line"), reading)
    max_values = json_limits.max_values(reading.max_bytes)
    is_long = len(line) > max_values
    if is_long and json_limits.exceeds(line, 0, max_values):
        return json_limits.too_many_values(reading)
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
