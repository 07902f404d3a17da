"""Web archives (WARC). A `response` record holds a raw page, and a `conversion` record of a WET file its plain text.

FastWARC parses the headers and undoes HTTP's encodings. The records are found here, so that a cut-off file or a wrong
length is always an error.
"""

import importlib.util
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Literal, cast

from pipeline.common.errors import FETCH_AGAIN, BadRecord, DataError, SettingsError, UnplacedError, invalid_byte, quote
from pipeline.readers import pages
from pipeline.readers.blocks import BLOCK_BYTES, as_stream, blocks_of, peek
from pipeline.readers.records import InputRecords, Item, ReadableFile, ReadContext, SkippedRecord, batched
from pipeline.readers.sniffing import CRAWL_METADATA

if TYPE_CHECKING:
    from fastwarc.warc import HeaderMap, WarcRecord

_MAX_HEADER_BYTES = 1 << 20
_LINE_ENDS = (b"\r\n", b"\n")
_VERSION_LINE = re.compile(rb"WARC/\d\.\d+\s*")
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_BINARY_TYPES = ("image/", "audio/", "video/", "application/pdf", "application/zip", "application/gzip")
_MARKUP_START = re.compile(rb"(\xef\xbb\xbf)?\s*<")
_HTML_BYTES_PER_TEXT_BYTE = 16  # so that a batch of pages has about as much text as any other

_Decoding = Literal["all", "content", "transfer", "none"]  # which of HTTP's encodings to undo


class _Damage(UnplacedError):
    """Something after which the next record cannot be found."""

    def __init__(self, what: str) -> None:
        super().__init__(what, FETCH_AGAIN)


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The pages of a file, each with the fields text, url, date and id. Those of a WET file also have language."""
    if not importlib.util.find_spec("fastwarc"):
        raise SettingsError(
            f"{file.name} is a web archive (WARC), and reading it needs the web extra",
            'In the checkout, run: pip install ".[web]". For WET files, pip install ".[wet]" is enough.',
        )
    return (records._replace(holds_pages=True) for records in batched(file.name, "item", _items(file, context)))


def _items(file: ReadableFile, context: ReadContext) -> Iterator[Item]:
    """Each page's number, record and size. Requests, metadata and the like are no documents."""
    stream = as_stream(file.blocks)
    number = 1
    has_json_metadata = False
    has_responses = False
    try:
        while (headers := _next_headers(stream)) is not None:
            size = _content_length(headers)
            record_type = headers.get("WARC-Type")
            if record_type == "response":
                if not has_responses:
                    pages.check_installed(f"{file.name} holds raw web pages, and reading them")
                    has_responses = True
                response = _read_content(stream, size, pages.MAX_PAGE_BYTES + _MAX_HEADER_BYTES)
                page = _page(headers, response, is_whole=len(response) == size)
                if isinstance(page, SkippedRecord):
                    yield number, replace(page, fields=_fields(headers)), _HTML_BYTES_PER_TEXT_BYTE
                else:
                    yield number, {"text": page} | _fields(headers), len(page.content) // _HTML_BYTES_PER_TEXT_BYTE
            elif record_type != "conversion":
                _read_content(stream, size, 0)
                has_json_metadata |= record_type == "metadata" and _media_type(headers) == "application/json"
                continue
            elif size > context.max_bytes:
                _read_content(stream, size, 0)
                yield number, context.too_large(), size
            else:
                yield number, _converted_page(headers, _read_content(stream, size, size)), size
            number += 1
    except _Damage as damage:
        raise damage.at(f"{file.name}, item {number}") from damage
    if has_json_metadata and number == 1:
        raise DataError(f"{file.name} is {CRAWL_METADATA.description}, and holds no pages", CRAWL_METADATA.fix)


def _next_headers(stream: IO[bytes]) -> "HeaderMap | None":
    """The headers of the next record, or None at the end of the file."""
    from fastwarc.warc import ArchiveIterator

    line = stream.readline(_MAX_HEADER_BYTES)
    while line.isspace():
        line = stream.readline(_MAX_HEADER_BYTES)
    if not line:
        return None
    if not _VERSION_LINE.fullmatch(line):
        found = quote(line.decode(errors="replace").strip())
        raise _Damage(f'the file is cut off, corrupt or no web archive: expected "WARC/1.0", found {found}')
    header = bytearray(b"WARC/1.0\r\n")
    while line not in _LINE_ENDS:
        bytes_left = max(0, _MAX_HEADER_BYTES - len(header))
        line = stream.readline(bytes_left)
        if not line.endswith(b"\n"):
            raise _Damage("the file is cut off" if len(line) < bytes_left else "the record's header is too long")
        header += line.rstrip(b"\r\n") + b"\r\n"
    records = ArchiveIterator(io.BytesIO(header), parse_http=False, max_header_len=len(header) + 1, stream_detect=False)
    try:
        return next(records).headers
    except (OSError, StopIteration) as error:
        raise _Damage("the record has no valid Content-Length or WARC-Type") from error


def _content_length(headers: "HeaderMap") -> int:
    length = headers.get("Content-Length") or ""
    if not length.isdecimal() or len(length) > 18:
        raise _Damage("the record has no valid Content-Length")
    return int(length)


def _read_content(stream: IO[bytes], size: int, limit: int) -> bytes:
    """Up to `limit` bytes of a record's content. Moves past the rest, and the two line ends that close the record."""
    content = stream.read(min(size, limit))
    bytes_left = size - len(content)
    while bytes_left and (block := stream.read(min(bytes_left, BLOCK_BYTES))):
        bytes_left -= len(block)
    for _ in range(2):
        line_end = stream.readline(2)
        if line_end in (b"", b"\r"):
            raise _Damage("the file is cut off")
        if line_end not in _LINE_ENDS:
            raise _Damage("the record does not end where its Content-Length says")
    return content


def _fields(headers: "HeaderMap") -> dict[str, str | None]:
    url = headers.get("WARC-Target-URI")
    if url and url.startswith("<"):  # as wget writes it
        url = url[1:].removesuffix(">")
    return {"url": url, "date": headers.get("WARC-Date"), "id": headers.get("WARC-Record-ID")}


def _media_type(headers: "HeaderMap", name: str = "Content-Type") -> str:
    return (headers.get(name) or "").partition(";")[0].strip().lower()


def _converted_page(headers: "HeaderMap", content: bytes) -> dict[str, str | None] | BadRecord:
    """A conversion record's fields, or the BadRecord that it is."""
    if _media_type(headers) not in ("", "text/plain"):
        return BadRecord("the record is not plain text", found=quote(_media_type(headers)))
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        return BadRecord(invalid_byte(error))  # --input_encoding would not help: WET files are always UTF-8
    return {"text": text, **_fields(headers), "language": headers.get("WARC-Identified-Content-Language")}


def _page(headers: "HeaderMap", response: bytes, is_whole: bool) -> pages.Page | SkippedRecord:
    """The page in an HTTP response, or the reason to skip the response."""
    if not response.startswith(b"HTTP/"):  # such as the answer of a name server
        return pages.NOT_HTML
    try:
        http = _parsed(response, "none")
    except OSError:
        return pages.UNDECODABLE
    if http.http_headers.status_code not in range(200, 300):
        return pages.HTTP_ERROR
    # Common Crawl notes what the content really is, since servers call many things HTML.
    media_type = _media_type(http.http_headers)
    identified = _media_type(headers, "WARC-Identified-Payload-Type")
    if (media_type or identified or "text/html") not in _HTML_TYPES or identified.startswith(_BINARY_TYPES):
        return pages.NOT_HTML
    if not is_whole:
        return pages.TOO_LARGE
    content = _body(response)
    if content is None:
        return pages.UNDECODABLE
    if not (media_type or identified or _MARKUP_START.match(content)):
        return pages.NOT_HTML
    return pages.TOO_LARGE if len(content) > pages.MAX_PAGE_BYTES else pages.Page(content, http.http_charset)


def _body(response: bytes) -> bytes | None:
    """A response's content, up to just over the limit of a page; or None if it cannot be decoded.

    Some crawlers undo the chunks or the compression, and keep the header that announces them.
    """
    decodings: tuple[_Decoding, ...] = ("all", "content", "transfer", "none")
    for decoding in decodings:
        try:
            reader = _parsed(response, decoding).reader
            content, _ = peek(blocks_of(cast(IO[bytes], reader)), pages.MAX_PAGE_BYTES + 1)
        except OSError:
            continue
        if decoding == "all" or _MARKUP_START.match(content):
            return content
    return None


def _parsed(response: bytes, decoding: _Decoding) -> "WarcRecord":
    from fastwarc.warc import WarcRecord

    record = WarcRecord()
    record.set_bytes_content(response)
    record.is_http = True
    record.parse_http(decoding, _MAX_HEADER_BYTES, quirks_mode=True)
    return record
