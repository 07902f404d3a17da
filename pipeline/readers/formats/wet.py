"""Common Crawl's WET files: web archives (WARC) in which each `conversion` record holds a page's plain text.

warcio parses the headers. Its `ArchiveIterator` is not used: it takes a cut-off file for a complete one, and answers a
wrong length with a line on stderr.
"""

from collections.abc import Iterator
from typing import IO, Any

from pipeline.common.errors import FETCH_AGAIN, BadRecord, DataError, SettingsError, UnplacedError, invalid_byte, quote
from pipeline.readers.blocks import BLOCK_BYTES, as_stream
from pipeline.readers.records import InputRecords, Item, ReadableFile, ReadContext, batched
from pipeline.readers.sniffing import WEB_ARCHIVE

_HEADERS_BY_FIELD = {
    "url": "WARC-Target-URI",
    "language": "WARC-Identified-Content-Language",
    "date": "WARC-Date",
    "id": "WARC-Record-ID",
}
_MAX_HEADER_BYTES = 1 << 20
_LINE_ENDS = (b"\r\n", b"\n")


class _Damage(UnplacedError):
    """Something after which the next record cannot be found."""

    def __init__(self, what: str) -> None:
        super().__init__(what, FETCH_AGAIN)


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The pages of a file, each with the fields text, url, language, date and id."""
    return batched(file.name, "item", _pages(file, context))


def _pages(file: ReadableFile, context: ReadContext) -> Iterator[Item]:
    """Each page's number, record and size."""
    parser = _header_parser(file.name)
    stream = as_stream(file.blocks)
    number = 1
    try:
        while headers := _next_headers(parser, stream):
            size = _content_length(headers)
            record_type = headers.get_header("WARC-Type", "")
            if record_type == "warcinfo":  # describes the file
                _skip_content(stream, size)
                continue
            if record_type != "conversion":
                raise DataError(
                    f"{file.name} is {WEB_ARCHIVE.description} with {quote(record_type)} records, "
                    "which hold raw pages or metadata, not extracted text",
                    WEB_ARCHIVE.fix,
                    names_input_flags=True,
                )
            if size > context.max_bytes:
                _skip_content(stream, size)
                yield number, context.too_large(), size
            else:
                yield number, _page(headers, _read_content(stream, size)), size
            number += 1
    except _Damage as damage:
        raise damage.at(f"{file.name}, item {number}") from damage


def _header_parser(name: str) -> Any:
    try:
        from warcio.recordloader import ArcWarcRecordLoader
        from warcio.statusandheaders import StatusAndHeadersParser
    except ImportError as error:
        raise SettingsError(
            f"{name} is {WEB_ARCHIVE.description}, and reading WET files needs the wet extra",
            'In the checkout, run: pip install ".[wet]"',
        ) from error
    return StatusAndHeadersParser(ArcWarcRecordLoader.WARC_TYPES)


class _HeaderLines:
    """The lines of one record's header, which must be complete and of a bounded size."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._bytes_left = _MAX_HEADER_BYTES

    def readline(self) -> bytes:
        line = self._stream.readline(self._bytes_left)
        self._bytes_left -= len(line)
        if not line.endswith(b"\n"):
            raise _Damage("the file is cut off" if self._bytes_left else "the record's header is too long")
        return line


def _next_headers(parser: Any, stream: IO[bytes]) -> Any:
    """The headers of the next record, or None at the end of the file."""
    from warcio.statusandheaders import StatusAndHeadersParserException

    first_line = stream.readline(_MAX_HEADER_BYTES)
    while first_line and parser.decode_header(first_line).isspace():
        first_line = stream.readline(_MAX_HEADER_BYTES)
    if not first_line:
        return None
    try:
        return parser.parse(_HeaderLines(stream), first_line)
    except StatusAndHeadersParserException as error:
        found = quote(first_line.decode(errors="replace").strip())
        raise _Damage(f'the file is cut off, corrupt or not WET: expected "WARC/1.0", found {found}') from error


def _content_length(headers: Any) -> int:
    length = headers.get_header("Content-Length", "")
    if not length.isdecimal() or len(length) > 18:
        raise _Damage("the record has no valid Content-Length")
    return int(length)


def _read_content(stream: IO[bytes], size: int) -> bytes:
    """The rest of a record's content. Also moves past the two line ends that close the record."""
    content = stream.read(size)
    for _ in range(2):
        line_end = stream.readline(2)
        if line_end in (b"", b"\r"):
            raise _Damage("the file is cut off")
        if line_end not in _LINE_ENDS:
            raise _Damage("the record does not end where its Content-Length says")
    return content


def _skip_content(stream: IO[bytes], size: int) -> None:
    while size > BLOCK_BYTES and stream.read(BLOCK_BYTES):
        size -= BLOCK_BYTES
    _read_content(stream, min(size, BLOCK_BYTES))


def _page(headers: Any, content: bytes) -> dict[str, str | None] | BadRecord:
    """A conversion record's fields, or the BadRecord that it is."""
    content_type = headers.get_header("Content-Type", "text/plain")
    if not content_type.lower().startswith("text/plain"):
        return BadRecord("the record is not plain text", found=quote(content_type))
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        return BadRecord(invalid_byte(error))  # --input_encoding would not help: WET files are always UTF-8
    return {"text": text} | {field: headers.get_header(header) for field, header in _HEADERS_BY_FIELD.items()}
