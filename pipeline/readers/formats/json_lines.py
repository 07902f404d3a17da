"""JSON Lines."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO

import orjson

from pipeline.errors import BadRecord, quote
from pipeline.readers import decoding
from pipeline.readers.blocks import Blocks, blocks_of, lines
from pipeline.readers.records import InputRecords, OpenFile, Reading

_MARK = codecs.BOM_UTF8  # `cat` leaves the marks of later files at the starts of lines
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def read(file: OpenFile, reading: Reading) -> Iterator[InputRecords]:
    if file.raw and file.stop is not None:
        blocks = decoding.with_newlines(lines_starting_in(file.raw, file.start, file.stop))
    else:
        blocks = file.utf8_blocks(reading)
    first = 1
    for batch in lines(blocks, reading.max_bytes):
        numbers = range(first, first := first + len(batch))
        try:
            records = InputRecords(file.name, "line", numbers, list(map(orjson.loads, batch)))  # type: ignore[arg-type]
        except orjson.JSONDecodeError:
            kept = [index for index, line in enumerate(batch) if line is None or line.removeprefix(_MARK).strip()]
            values = [_parse(batch[index], reading) for index in kept]
            has_escapes = any(_SURROGATE_ESCAPE.search(line) for line in batch if line)
            records = InputRecords(file.name, "line", [numbers[index] for index in kept], values, has_escapes)
        yield records._replace(last_line=first - 1)


def _parse(line: bytes | None, reading: Reading) -> object:
    if line is None:
        return reading.too_large("the line")
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        pass
    try:
        # The standard parser also takes NaN and lone surrogates, which real files hold.
        return json.loads(line.decode("utf-8-sig").removesuffix("\n"))
    except UnicodeDecodeError as error:
        return decoding.not_utf8(error)
    except json.JSONDecodeError as error:
        return BadRecord(describe(error, f"column {error.colno}"), "Fix the line (for plain text: --input_format text)")
    except (ValueError, RecursionError) as error:
        return BadRecord(f"the JSON cannot be read: {error}")


def describe(error: json.JSONDecodeError, where: str) -> str:
    near = quote(error.doc[max(0, error.pos - 20) : error.pos + 20])
    return f"not valid JSON: {error.msg.removesuffix(' at')} at {where}, near {near}"


def lines_starting_in(stream: IO[bytes], start: int, stop: int) -> Blocks:
    """The whole lines whose first byte is in [start, stop)."""
    position, skipping = max(0, start - 1), start > 0
    stream.seek(position)
    for block in blocks_of(stream):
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
