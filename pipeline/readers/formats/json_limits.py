"""Limits how many values one JSON record may hold, before it is parsed.

Parsed, a value takes up to 100 bytes, however short it is in the file: a line of 240 MB of `{},` would take 6 GB.
Values are counted by the `{`, `[`, `,` and `:` outside strings, one of which stands before each.
"""

from collections.abc import Iterator

import numpy as np

from pipeline.errors import BadRecord
from pipeline.readers.records import Reading

_RECORD_BYTES_PER_VALUE = 32
_LEAST_LIMIT = 8_000_000  # what the default --max_record_bytes gives
_PUNCTUATION = "{[,:"
_FIRST_CHUNK = 1 << 8
_LARGEST_CHUNK = 1 << 20


def max_values(max_record_bytes: int) -> int:
    """The most values that a record may hold."""
    return max(_LEAST_LIMIT, max_record_bytes // _RECORD_BYTES_PER_VALUE)


def too_many_values(reading: Reading) -> BadRecord:
    """The error for a record that holds more."""
    bad = BadRecord(
        f"the record holds over {max_values(reading.max_bytes):,} JSON values, more than --max_record_bytes allows",
        f"Split it or remove unused fields, raise --max_record_bytes to {_RECORD_BYTES_PER_VALUE} bytes for each value",
    )
    return with_wrapper_advice(bad, reading)


def with_wrapper_advice(too_large: BadRecord, reading: Reading) -> BadRecord:
    """The same error, with advice for the usual cause of a huge record: it is an object around all the records."""
    if reading.settings.records_field:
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
