"""Cleans a document's text between reading and tokenizing."""

import re
from collections.abc import Callable

from pipeline.common.errors import BadRecord, size_text
from pipeline.common.texts import Document, LongText, StructuredDocument
from pipeline.config import Config

_SEPARATORS = [(f" @{mark}@ ", mark) for mark in "-,."] + [(f" {mark} ", f"{mark} ") for mark in ":;.!?,"]
_PAIRS = [
    (closing, re.compile(f"{re.escape(opening)}[^{re.escape(closing)}]*{re.escape(closing)}"))
    for opening, closing in ("()", "[]", "{}", '""', "''")
]
_LAST = [(" ".join("=" * level), "=" * level) for level in (4, 3, 2)]

_SURROGATE = re.compile("[\ud800-\udfff]")


_LAST += [(" ° ", "°"), (" \n", "\n"), ("\n ", "\n"), (" N ", " 1 "), (" 's", "'s")]


def detokenize(text: str) -> str:
    """The text without WikiText's spaces around punctuation."""
    # The second is a slip in the original, kept so that the text stays the same as in datasets made with it.
    text = re.sub("/' [0-9]/", "/'[0-9]/", text.replace("s '", "s'"))
    for old, new in _SEPARATORS:
        text = text.replace(old, new)
    for closing, pair in _PAIRS:
        # Past the last closing mark, each opening one would start a search to the end of the text.
        end = text.rfind(closing) + 1
        text = pair.sub(lambda found: found[0][0] + found[0][1:-1].strip() + found[0][-1], text[:end]) + text[end:]
    for old, new in _LAST:
        text = text.replace(old, new)
    return text


def _each_text(document: str | StructuredDocument, change: Callable[[str], str]) -> str | StructuredDocument:
    return change(document) if isinstance(document, str) else document.map_texts(change)


def without_surrogates(document: Document) -> tuple[Document, int]:
    """The document with U+FFFD for each lone surrogate, which JSON can spell, and the number of those."""
    if isinstance(document, LongText):
        return document, 0
    texts = [document] if isinstance(document, str) else document.texts()
    count = sum(len(_SURROGATE.findall(text)) for text in texts if not text.isascii())
    if count:
        document = _each_text(document, lambda text: _SURROGATE.sub("\ufffd", text))
    return document, count


def whole(document: LongText, max_bytes: int, needed_by: str) -> str:
    """A long document as one string, for the setting `needed_by`, which cannot work on pieces."""
    pieces = []
    size = 0
    for piece in document.pieces:
        pieces.append(piece)
        size += len(piece.encode())
        if size > max_bytes:
            raise BadRecord(
                f"the document is over {size_text(max_bytes)}, and {needed_by} needs it whole",
                "Cut it with --document_delimiter, raise --max_record_bytes",
            )
    return "".join(pieces)


def cleaned(document: Document, config: Config) -> Document:
    """The document after --ftfy and --wikitext_detokenize, where they are on."""
    if config.wikitext_detokenize and isinstance(document, LongText):
        document = whole(document, config.max_record_bytes, "--wikitext_detokenize")
    if config.ftfy:
        from pipeline.steps.repair import repair, repair_pieces

        if isinstance(document, LongText):
            return LongText(repair_pieces(document.pieces))
        document = _each_text(document, repair)
    if config.wikitext_detokenize and not isinstance(document, LongText):
        document = _each_text(document, detokenize)
    return document
