"""Formats that people mistake for a text corpus: how to recognise each, and what to do with it instead."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import google_crc32c


@dataclass(frozen=True)
class UnsupportedFormat:
    """A format that has no reader."""

    description: str
    fix: str
    name_pattern: str
    has_magic_number: Callable[[bytes], object]


def _starts_as_tfrecord(head: bytes) -> bool:
    """Whether the first 8 bytes, a record's length, are followed by their masked CRC32C."""
    crc: int = google_crc32c.value(head[:8])
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    return head[8:12] == masked.to_bytes(4, "little")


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
    re.compile(rb"(\xef\xbb\xbf)?(<\?xml[^>]*>\s*)?<mediawiki[\s>]").match,
)
TFRECORD = UnsupportedFormat(
    "a TFRecord file",
    "Give the text that it was made from; or, if its records hold text, write that as JSON Lines first.",
    r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.(gz|zlib))?$",
    _starts_as_tfrecord,
)
_FORMATS = (WEB_ARCHIVE, WIKI_DUMP, TFRECORD)


def by_name(path: str) -> UnsupportedFormat | None:
    """The unsupported format that a file's name suggests, if any."""
    name = path.rpartition("/")[2].lower()
    return next((one for one in _FORMATS if re.search(one.name_pattern, name)), None)


def by_magic_number(head: bytes) -> UnsupportedFormat | None:
    """The unsupported format that a file's first bytes show, if any."""
    return next((one for one in _FORMATS if one.has_magic_number(head)), None)
