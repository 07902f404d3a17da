"""Formats that people mistake for a text corpus: how to recognise each, and what to do with it instead."""

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class UnsupportedFormat:
    """A format that has no reader."""

    description: str
    fix: str
    name_pattern: str
    has_magic_number: Callable[[bytes], object]


WEB_ARCHIVE = UnsupportedFormat(
    "a web archive (WARC)",
    "Of web archives only WET files are read (--input_format wet). Give the crawl's WET files, or extract the pages' "
    "text to JSON Lines first, for example with the trafilatura package.",
    r"\.(warc|wat)(\.(?!wet$)\w+)?$",
    re.compile(rb"WARC/\d\.\d+\r?\n[\w-]+:").match,
)
WIKI_DUMP = UnsupportedFormat(
    "a MediaWiki dump",
    "Extract the articles' text to JSON Lines first, or download a dump that is already extracted.",
    r"-pages-(articles|meta)[\w-]*\.xml",
    re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<mediawiki[\s>]").match,
)
_FORMATS = (WEB_ARCHIVE, WIKI_DUMP)


def by_name(path: str) -> UnsupportedFormat | None:
    """The unsupported format that a file's name suggests, if any."""
    name = path.rpartition("/")[2].lower()
    return next((one for one in _FORMATS if re.search(one.name_pattern, name)), None)


def by_magic_number(head: bytes) -> UnsupportedFormat | None:
    """The unsupported format that a file's first bytes show, if any."""
    return next((one for one in _FORMATS if one.has_magic_number(head)), None)
