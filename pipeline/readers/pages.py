"""Web pages: their encodings, their main content, and the limits that keep one page from stalling a run.

Resiliparse does the work. The limits are of size and structure, so that every machine skips the same pages.
"""

import codecs
import importlib.util
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from pipeline.common.errors import SettingsError
from pipeline.readers.blocks import HEAD_BYTES, encoding_of
from pipeline.readers.records import SkippedRecord

# Reasons to skip a page. The manifest stores them.
HTTP_ERROR = SkippedRecord("http_error")
NOT_HTML = SkippedRecord("not_html")
UNDECODABLE = SkippedRecord("undecodable")
TOO_LARGE = SkippedRecord("page_too_large")
TOO_COMPLEX = SkippedRecord("page_too_complex")
NO_TEXT = SkippedRecord("no_text")

MAX_PAGE_BYTES = 8_000_000
_MAX_TAGS = 100_000
_MAX_OPTIONS = 20_000
_MAX_ATTRIBUTES = 5_000  # of one tag
_MAX_DEPTH = 512
_MAX_DEPTH_TIMES_LENGTH = 500_000_000  # extraction reads a text again for each element around it
_MAX_COPIED_BYTES = 150_000_000
_NODE_BYTES = 250  # of an element or an attribute in the parser's tree

_DECLARATION = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=[\s"']*([\w-]+)""", re.IGNORECASE)
_FORMATTING_NAMES = ("a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")
_IN_ANY_CASE = "|".join("".join(f"[{letter}{letter.upper()}]" for letter in name) for name in _FORMATTING_NAMES)
# Links do not pile up, so only a long one matters. re.IGNORECASE would make this much slower.
_FORMATTING_TAG = re.compile(
    r"<(/?+)(?=[abcefinstuABCEFINSTU][\s/>imotIMOT])"  # the names' first two letters rule most tags out quickly
    rf"({_IN_ANY_CASE})(?=[\s/>])(?:(?<!<[aA])|(?=[^<>]{{500}}))[^<>]*+>"
)
_START_TAG = re.compile("<[a-zA-Z][^<>]*")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")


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
    text = main_content(_decoded(record["text"]))
    return text if isinstance(text, SkippedRecord) else record | {"text": text}


def main_content(html: str) -> str | SkippedRecord:
    """A page's text without its menus, comments and the like, or the reason to skip the page."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    if len(html) > MAX_PAGE_BYTES:
        return TOO_LARGE
    tags = html.count("<")
    if tags > _MAX_TAGS or _is_costly_to_parse(html, tags):
        return TOO_COMPLEX
    tree = HTMLTree.parse(html)
    if tags * len(html) > _MAX_DEPTH_TIMES_LENGTH:  # otherwise no depth can cost much
        depth = min(_MAX_DEPTH, _MAX_DEPTH_TIMES_LENGTH // len(html))
        if tree.document and tree.document.query_selector("*" + ">*" * depth):
            return TOO_COMPLEX
    text = extract_plain_text(tree, main_content=True, list_bullets=False, alt_texts=False, comments=False)
    if len(text) > MAX_PAGE_BYTES:  # the indentation of lists can make it longer than its page
        return TOO_LARGE
    return text if text.strip() else NO_TEXT


def _decoded(page: Page) -> str:
    """A page's HTML. Bytes that its encoding does not have become U+FFFD."""
    from resiliparse.parse.encoding import bytes_to_str

    encoding, mark_bytes = encoding_of(page.content, None)
    if mark_bytes:
        return page.content[mark_bytes:].decode(encoding, "replace")
    # Other encodings hardly ever spell valid UTF-8, but many pages in UTF-8 declare another.
    if not page.content.isascii():
        try:
            return codecs.getincrementaldecoder("utf-8")().decode(page.content)  # a crawler may cut a character
        except UnicodeDecodeError:
            pass
    return bytes_to_str(page.content, _encoding(page), errors="replace", fallback_encodings=())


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


def _is_costly_to_parse(html: str, tags: int) -> bool:
    """Whether a page has so much of something that the parser, whose work grows with its square, would stall."""
    has_many_options = tags > _MAX_OPTIONS and html.lower().count("<option") > _MAX_OPTIONS
    return has_many_options or _has_many_attributes(html) or _copies_too_much(html)


def _has_many_attributes(html: str) -> bool:
    """Whether a tag has too many attributes. Such a tag is long, so it is enough to look at intervals."""
    interval = 2 * _MAX_ATTRIBUTES
    starts = {html.rfind("<", 0, position) for position in range(interval, len(html), interval)}
    tags = filter(None, (_START_TAG.match(html, start) for start in starts))
    return any(len(_QUOTED.sub(" ", tag[0]).split()) > _MAX_ATTRIBUTES for tag in tags)


def _copies_too_much(html: str) -> bool:
    """Whether unclosed formatting tags, such as <font>, could fill the memory.

    A parser opens them all again in each later paragraph, though no more than three that are alike. So 16 kB of HTML
    can make a tree of 500 MB.
    """
    unclosed: defaultdict[str, list[str]] = defaultdict(list)  # by name
    unclosed_bytes = 0
    copied_bytes = 0
    position = 0
    for tag in _FORMATTING_TAG.finditer(html):
        if unclosed_bytes:
            copied_bytes += unclosed_bytes * html.count("<", position, tag.end())
            if copied_bytes > _MAX_COPIED_BYTES:
                return True
        position = tag.end()
        same_name = unclosed[tag[2].lower()]
        if not tag[1] and same_name.count(tag[0]) < 3:
            same_name.append(tag[0])
            unclosed_bytes += _tree_bytes(tag[0])
        elif tag[1] and same_name:
            unclosed_bytes -= _tree_bytes(same_name.pop())
    return copied_bytes + unclosed_bytes * html.count("<", position) > _MAX_COPIED_BYTES


def _tree_bytes(tag: str) -> int:
    return _NODE_BYTES * len(tag.split()) + len(tag)
