"""Decides a file's format from its name and its first bytes."""

import json
import re

from pipeline.config import Input
from pipeline.errors import DataError, lfs_pointer
from pipeline.readers import decoding, selection
from pipeline.readers.blocks import HEAD_BYTES

_MAGIC = {b"PK\x03\x04": "zip", b"PK\x05\x06": "zip", b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow"}
_ANY_MAGIC = tuple(_MAGIC)


def format_of(name: str, head: bytes, settings: Input) -> str:
    head = head[:HEAD_BYTES]  # planning and reading must see the same, or each byte range might read the whole file
    if head[257:265] in (b"ustar\x0000", b"ustar  \0"):
        return "tar"
    if head.startswith(_ANY_MAGIC):
        return next(kind for magic, kind in _MAGIC.items() if head.startswith(magic))
    if problem := lfs_pointer(name, head):
        raise DataError(*problem)
    named = selection.kind_of(name)
    if named in selection.ARCHIVES:
        return named
    if settings.input_format:
        return settings.input_format
    if named not in (None, "unnamed", "jsonl"):
        return named
    if named is None and "." in name.rpartition("/")[2] and selection.matches(name, settings.include):
        return "text"
    encoding, mark = decoding.encoding_of(head, settings.input_encoding)
    first, line_end, rest = head[mark:].decode(encoding, "replace").lstrip().partition("\n")
    if named == "jsonl" or re.match(r'\[\s*\{\s*"', first + rest):
        return _json_form(first.strip(), rest)
    is_record = first.startswith("{") and (_is_json(first) or (not line_end and first.startswith('{"')))
    return "jsonl" if is_record else "text"


def _json_form(first_line: str, rest: str) -> str:
    """One value a line, or values laid out freely."""
    if first_line.startswith("["):
        return "jsonl" if rest.strip() and _is_json(first_line) else "json"
    is_indented_object = first_line.endswith(("{", "[", ",")) and rest[:1] in (" ", "\t", '"')
    return "json" if first_line.startswith("{") and is_indented_object else "jsonl"


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
