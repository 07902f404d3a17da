"""Decides a file's format from its name and its first bytes, and refuses what only passes for plain text."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.common.errors import DataError, DatasetWarning, lfs_pointer, quote
from pipeline.config import Input
from pipeline.config.input_formats import ARCHIVES, INPUT_FORMATS
from pipeline.datasets.containers.framing import starts_as_tfrecord
from pipeline.readers import blocks, selection
from pipeline.readers.blocks import HEAD_BYTES
from pipeline.readers.fields import Fields
from pipeline.readers.records import ReadContext

_MAGIC_NUMBERS = {magic: name for name, known in INPUT_FORMATS.items() for magic in known.magic_numbers}
_ANY_MAGIC_NUMBER = tuple(_MAGIC_NUMBERS)
_SHOWN_CHARACTERS = 80
_LINES_CHECKED = 10
_OTHER_WEB_ARCHIVE = re.compile(rb"WARC/\d\.\d+\r?\n[\w-]+:")  # of an early version, or with other line ends
_SQUAD = re.compile(r'\{[^\[]*"data"\s*:\s*\[\s*\{.{0,2000}?"paragraphs"\s*:\s*\[\s*\{')
_JSON_START = re.compile(r'(\[\s*)?\{\s*"')
_MARKUP_START = re.compile(r"<(\?xml|!doctype|html|doc id=)", re.IGNORECASE)


@dataclass(frozen=True)
class UnsupportedFormat:
    """A format that has no reader."""

    description: str
    fix: str
    name_pattern: str
    has_magic_number: Callable[[bytes], object]


CRAWL_METADATA = UnsupportedFormat(
    "a web archive of metadata (WAT)",
    "Give the crawl's WARC or WET files.",
    r"\.wat(\.\w+)?$",
    lambda head: False,  # it starts as any web archive does, so its reader refuses it
)
_WIKI_DUMP = UnsupportedFormat(
    "a MediaWiki dump",
    "Extract the articles' text to JSON Lines first, or download a dump that is already extracted.",
    r"-pages-(articles|meta)[\w-]*\.xml",
    re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<mediawiki[\s>]").match,
)
_UNSUPPORTED = (CRAWL_METADATA, _WIKI_DUMP)


class _Disguised(NamedTuple):
    """What a file is that would otherwise be read as plain text."""

    description: str
    fix: str


def format_of(name: str, head: bytes, settings: Input) -> str:
    """A file's format: by its magic number, else --input_format, else its name, else its first line."""
    head = head[:HEAD_BYTES]  # planning and reading must see the same, or each byte range might read the whole file
    if starts_as_tfrecord(head):
        return "tfrecord"
    if head[257:265] in (b"ustar\x0000", b"ustar  \0"):
        return "tar"
    if head.startswith(_ANY_MAGIC_NUMBER):
        kind = next(kind for magic, kind in _MAGIC_NUMBERS.items() if head.startswith(magic))
        return "text" if kind == "warc" and settings.input_format == "text" else kind  # it may be valid text too
    if _OTHER_WEB_ARCHIVE.match(head) and settings.input_format != "text":
        return "warc"
    problem = lfs_pointer(name, head)
    if problem:
        raise DataError(*problem)
    by_name = selection.format_by_name(name)
    if by_name in ARCHIVES:
        return by_name
    if settings.records_field and (settings.input_format or by_name) == "jsonl":
        return "json"  # a wrapper may be one huge line, which must be streamed
    if settings.input_format:
        return settings.input_format
    if by_name not in (None, "unnamed", "jsonl"):
        return by_name
    if by_name is None and "." in name.rpartition("/")[2] and selection.matches(name, settings.include):
        return "text"
    first_line, line_end, rest = _as_text(head, settings).partition("\n")
    if settings.records_field and first_line.startswith(("{", "[")):
        return "json"
    if by_name == "jsonl" or re.match(r'\[\s*\{\s*"', first_line + rest):
        return _json_form(first_line.strip(), rest)
    is_long_record = not line_end and first_line.startswith('{"')
    return "jsonl" if is_long_record or (first_line.startswith("{") and _is_json(first_line)) else "text"


def checked_format(name: str, head: bytes, context: ReadContext) -> str:
    """A file's format, as `format_of` gives it.

    Raises a DataError for a format that has no reader, and for JSON, markup or a table that would be read as plain
    text. Notes a warning if the file is read as text only because nothing says otherwise.
    """
    settings = context.settings
    file_format = format_of(name, head, settings)
    if file_format == "text" and settings.input_format:
        return file_format
    is_assumed = file_format == "text" and selection.format_by_name(name) != "text"
    found: UnsupportedFormat | _Disguised | None
    found = next((known for known in _UNSUPPORTED if known.has_magic_number(head)), None)
    if not found and file_format == "text":
        start = _as_text(head[:HEAD_BYTES], settings)
        found = _json_in(start, context.fields)
        # Markup and tabs are no reason for doubt where --include asks for such files, as for source code.
        if not found and is_assumed and context.fields.has_layout and not selection.matches(name, settings.include):
            found = _markup_in(start) or _table_in(start, context.fields)
    if found:
        raise DataError(
            f"{name} is {found.description}, not plain text: its first line is {_first_line(head, settings)}",
            f"{found.fix} To encode it as it is, markup and all, pass --input_format text.",
            names_input_flags=True,
        )
    if is_assumed and "assumed_text" not in context.warnings:
        how = "plain text" if settings.document_delimiter else "one document of plain text"
        context.warnings["assumed_text"] = DatasetWarning(
            f"The name of {name} does not tell its format, so it is read as {how}, as is any other such file. "
            "Pass --input_format text if that is right, or else name the real format.",
            example=f"its first line is {_first_line(head, settings)}",
        )
    return file_format


def unsupported_by_name(path: str) -> UnsupportedFormat | None:
    """The unsupported format that a file's name suggests, if any."""
    name = path.rpartition("/")[2].lower()
    return next((known for known in _UNSUPPORTED if re.search(known.name_pattern, name)), None)


def _json_in(start: str, fields: Fields) -> _Disguised | None:
    """Recognises JSON Lines, and other JSON that has a wanted field."""
    if not _JSON_START.match(start):
        return None
    first_line, _, rest = start.partition("\n")
    if _is_json(first_line) and _JSON_START.match(rest.lstrip()):
        return _Disguised("JSON Lines", "To read its records, pass --input_format jsonl.")
    keys = (json.dumps(name.partition(".")[0]) for name in fields.names)
    is_cut = len(start.encode()) > HEAD_BYTES // 2
    if any(re.search(rf"{re.escape(key)}\s*:", start) for key in keys) and (is_cut or start.rstrip()[-1] in "]}"):
        return _Disguised("JSON", "To read its records, pass --input_format json.")
    return None


def _markup_in(start: str) -> _Disguised | None:
    fix = "For a web page, pass --input_format html. Otherwise extract its text to JSON Lines first."
    return _Disguised("XML or HTML", fix) if _MARKUP_START.match(start) else None


def _table_in(start: str, fields: Fields) -> _Disguised | None:
    """Recognises a table: its first line names a wanted field, or its lines have equally many tabs."""
    lines = start.splitlines()[:_LINES_CHECKED]
    header = re.split("[,;\t]", lines[0]) if lines else []
    tabs = {line.strip().count("\t") for line in lines if line.strip()}
    has_header = len(header) > 1 and not set(header).isdisjoint(fields.names)
    has_even_tabs = len(lines) > 2 and len(tabs) == 1 and tabs != {0}
    if has_header or has_even_tabs:
        return _Disguised("a table", "To read its rows, pass --input_format csv, tsv or conll.")
    return None


def _json_form(first_line: str, rest: str) -> str:
    """Tells one value a line ("jsonl") from values that are laid out freely ("json")."""
    if _SQUAD.match(first_line):  # one huge line
        return "json"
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


def _as_text(head: bytes, settings: Input) -> str:
    """The start of a file, from its first character that is not blank."""
    encoding, mark_bytes = blocks.encoding_of(head, settings.input_encoding)
    return head[mark_bytes:].decode(encoding, "replace").lstrip()


def _first_line(head: bytes, settings: Input) -> str:
    """The first line that is not blank, quoted for a message."""
    return quote(re.split(r"[\r\n]", _as_text(head, settings), maxsplit=1)[0], _SHOWN_CHARACTERS)
