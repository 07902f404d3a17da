"""JSON Lines: one record a line. A large file is read in byte ranges."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from typing import IO

import msgspec
import orjson

from pipeline.common.errors import BadRecord, not_utf8
from pipeline.readers.blocks import BLOCK_BYTES, Blocks, blocks_of, lines, with_newlines
from pipeline.readers.formats import json_checks
from pipeline.readers.records import InputRecords, ReadableFile, ReadContext

_BYTE_ORDER_MARK = codecs.BOM_UTF8  # `cat` leaves those of later files at the starts of lines
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The records of a file or of its byte range, whose lines are numbered from 1."""
    batches = _batches(file, context)
    if file.start:
        return batches
    return json_checks.checked(batches, context, may_be_columns=lambda: not _has_lines_after_range(file))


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


def _has_lines_after_range(file: ReadableFile) -> bool:
    if not file.raw or file.stop is None:
        return False
    return any(block.strip() for block in lines_starting_in(file.raw, file.stop, sys.maxsize))


def _batches(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    if file.raw and file.stop is not None:
        blocks = with_newlines(lines_starting_in(file.raw, file.start, file.stop, context.sizes.block_bytes))
    else:
        blocks = file.utf8_blocks(context)
    value_limit = json_checks.max_values(context.max_bytes)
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
    """Parses a batch without running Python code for each line. None if some line is blank, too long or unusual."""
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
        return json_checks.too_large("the line", context)
    value_limit = json_checks.max_values(context.max_bytes)
    is_long = len(line) > value_limit
    if is_long and json_checks.exceeds(line, 0, value_limit):
        return json_checks.too_many_values(context)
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
        return json_checks.syntax_error(error, f"column {error.colno}")
    except (ValueError, RecursionError) as error:
        return BadRecord("the JSON cannot be read", found=f"this error: {error}")
