"""Undoes WikiText's tokenization, with the result of gpt-neo's detokenizer but in linear time."""

import re

_SEPARATORS = [(f" @{mark}@ ", mark) for mark in "-,."] + [(f" {mark} ", f"{mark} ") for mark in ":;.!?,"]
_PAIRS = [
    (closing, re.compile(f"{re.escape(opening)}[^{re.escape(closing)}]*{re.escape(closing)}"))
    for opening, closing in ("()", "[]", "{}", '""', "''")
]
_LAST = [(" ".join("=" * level), "=" * level) for level in (4, 3, 2)]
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
