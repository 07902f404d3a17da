"""Web pages: their encodings and their main content, which Resiliparse finds."""

import codecs
import importlib.util
import re
from dataclasses import dataclass
from typing import Any

from pipeline.common.errors import SettingsError
from pipeline.readers.blocks import HEAD_BYTES, encoding_of
from pipeline.readers.page_limits import Markup
from pipeline.readers.records import SkippedRecord

# Reasons to skip a page. The manifest stores them.
HTTP_ERROR = SkippedRecord("http_error")
NOT_HTML = SkippedRecord("not_html")
UNDECODABLE = SkippedRecord("undecodable")
TOO_LARGE = SkippedRecord("page_too_large")
TOO_COMPLEX = SkippedRecord("page_too_complex")
NO_TEXT = SkippedRecord("no_text")

MAX_PAGE_BYTES = 8_000_000
_MAX_DEPTH = 512
_MAX_DEPTH_TIMES_LENGTH = 500_000_000  # extraction reads a text again for each element around it

_DECLARATION = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=[\s"']*([\w-]+)""", re.IGNORECASE)


@dataclass(frozen=True)
class Page:
    """A page that is not yet extracted. It stands in its record's field "text", until `with_text` replaces it."""

    content: bytes
    charset: str | None  # as declared outside the page


def check_installed(needed_by: str) -> None:
    """Raises a SettingsError if pages cannot be extracted."""
    if not importlib.util.find_spec("resiliparse"):
        raise SettingsError(f"{needed_by} needs the web extra", 'In the checkout, run: pip install ".[web]"')


def with_text(record: Any) -> Any:
    """A record whose page has given way to its main content, or the reason to skip it. Any other stays as it is."""
    if not isinstance(record, dict) or not isinstance(record.get("text"), Page):
        return record
    text = main_content(*_decoded(record["text"]))
    return text if isinstance(text, SkippedRecord) else record | {"text": text}


def main_content(html: str, utf8: bytes | None = None) -> str | SkippedRecord:
    """A page's text without its menus, comments and the like, or the reason to skip the page.

    A caller that has the page in UTF-8 too saves time by passing that.
    """
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    if len(html) > MAX_PAGE_BYTES:
        return TOO_LARGE
    markup = Markup(utf8 or html.encode(errors="replace"))
    if markup.is_costly_to_parse():
        return TOO_COMPLEX
    tree = HTMLTree.parse(html)
    if markup.tags * len(html) > _MAX_DEPTH_TIMES_LENGTH:  # otherwise no depth can cost much
        depth = min(_MAX_DEPTH, _MAX_DEPTH_TIMES_LENGTH // len(html))
        if tree.document and tree.document.query_selector("*" + ">*" * depth):
            return TOO_COMPLEX
    text = extract_plain_text(tree, main_content=True, list_bullets=False, alt_texts=False, comments=False)
    if len(text) > MAX_PAGE_BYTES:  # the indentation of lists can make it longer than its page
        return TOO_LARGE
    return text if text.strip() else NO_TEXT


def _decoded(page: Page) -> tuple[str, bytes | None]:
    """A page's HTML, and its bytes if they are UTF-8. Bytes that its encoding does not have become U+FFFD."""
    from resiliparse.parse.encoding import bytes_to_str

    encoding, mark_bytes = encoding_of(page.content, None)
    if mark_bytes:
        return page.content[mark_bytes:].decode(encoding, "replace"), None
    # Other encodings hardly ever spell valid UTF-8, but many pages in UTF-8 declare another.
    if not page.content.isascii():
        try:
            html = codecs.getincrementaldecoder("utf-8")().decode(page.content)  # a crawler may cut a character
            return html, page.content
        except UnicodeDecodeError:
            pass
    return bytes_to_str(page.content, _encoding(page), errors="replace", fallback_encodings=()), None


def _encoding(page: Page) -> str:
    """The encoding that is declared outside the page, else the one declared in it, else a guess."""
    from resiliparse.parse.encoding import detect_encoding, map_encoding_to_html5

    outside = map_encoding_to_html5((page.charset or "").strip("\"' "), fallback_utf8=False)
    if outside:
        return outside
    declaration = _DECLARATION.search(page.content, 0, HEAD_BYTES)
    inside = map_encoding_to_html5(declaration[1].decode(), fallback_utf8=False) if declaration else None
    if inside and not inside.startswith("utf-16"):  # in which the declaration could not have been found
        return inside
    return detect_encoding(page.content) or "utf-8"
