"""`ftfy.fix_text(text, normalization="NFKC")`, faster: ftfy only gets the lines that need more than a table."""

import re
import unicodedata
from collections.abc import Iterator

import ftfy
from ftfy import badness, chardata, fixes

_SEGMENT = ftfy.TextFixerConfig().max_decode_length
_WITH_HTML, _WITHOUT_HTML = (
    ftfy.TextFixerConfig(normalization="NFKC", explain=False, unescape_html=unescape) for unescape in (True, False)
)
_SUSPECT = re.compile(r"[^\t\n -%'-~]")
_NEEDS_FTFY = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def _by_table(text: str) -> str:
    """Those of ftfy's fixes that replace single characters."""
    return fixes.remove_control_chars(fixes.uncurl_quotes(fixes.fix_character_width(fixes.fix_latin_ligatures(text))))


_CANDIDATES = map(
    chr, {*chardata.LIGATURES, *chardata.WIDTH_MAP, *chardata.CONTROL_CHARS, 0x2BC, *range(0x2018, 0x2020)}
)
_TABLE = {character: _by_table(character) for character in _CANDIDATES}
_IN_TABLE = re.compile(f"[{re.escape(''.join(_TABLE))}]")


def _repair_line(line: str, unescape_html: bool) -> str:
    """Applies the table until nothing changes, or hands the line to ftfy if it needs more."""
    while True:
        has_entity = unescape_html and chardata.HTML_ENTITY_RE.search(line)
        if has_entity or _NEEDS_FTFY.search(line) or (not line.isascii() and badness.is_bad(line)):
            return ftfy.fix_and_explain(line, _WITH_HTML if unescape_html else _WITHOUT_HTML).text
        repaired = unicodedata.normalize("NFKC", _IN_TABLE.sub(lambda found: _TABLE[found[0]], line))
        if repaired == line:
            return line
        line = repaired


def repair(text: str, after_markup: bool = False) -> str:
    """The text as ftfy repairs it.

    ftfy stops unescaping HTML from the first line that holds a `<`. With `after_markup`, that line came earlier.
    """
    markup = 0 if after_markup else text.find("<") % (len(text) + 1)
    pieces = []
    done = 0
    while suspect := _SUSPECT.search(text, done):
        start = max(done, text.rfind("\n", done, suspect.start()) + 1)
        end = min(text.find("\n", suspect.start()) + 1 or len(text), start + _SEGMENT)
        pieces += [text[done:start], _repair_line(text[start:end], end <= markup)]
        done = end
    return "".join([*pieces, text[done:]])


def repair_pieces(pieces: Iterator[str]) -> Iterator[str]:
    """Repairs a text in pieces, which are cut anew where ftfy cuts: after a line, or a segment of a long one."""
    held = ""
    after_markup = False
    for piece in pieces:
        held += piece
        end = held.rfind("\n") + 1
        end += (len(held) - end) // _SEGMENT * _SEGMENT
        ready, held = held[:end], held[end:]
        yield repair(ready, after_markup)
        after_markup = after_markup or "<" in ready
    yield repair(held, after_markup)
