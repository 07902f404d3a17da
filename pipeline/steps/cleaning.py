"""The cleaning steps, --ftfy and --wikitext_detokenize."""

import re

from pipeline.common.texts import StructuredDocument, with_changed_texts
from pipeline.config import Config
from pipeline.steps.base import Step
from pipeline.steps.batch import TextBatch

_SEPARATORS = [(f" @{mark}@ ", mark) for mark in "-,."] + [(f" {mark} ", f"{mark} ") for mark in ":;.!?,"]
_PAIRS = [
    (closing, re.compile(f"{re.escape(opening)}[^{re.escape(closing)}]*{re.escape(closing)}"))
    for opening, closing in ("()", "[]", "{}", '""', "''")
]
_LAST = [(" ".join("=" * level), "=" * level) for level in (4, 3, 2)]
_LAST += [(" ° ", "°"), (" \n", "\n"), ("\n ", "\n"), (" N ", " 1 "), (" 's", "'s")]


class Ftfy(Step):
    """Repairs text with ftfy, and normalises it to NFKC."""

    streams = True

    def __call__(self, batch: TextBatch) -> None:
        from pipeline.steps.repair import repair, repair_pieces

        batch.rewrite(repair, repair_pieces)


class WikitextDetokenize(Step):
    """Undoes WikiText's tokenization, with the result of gpt-neo's detokenizer."""

    title = "--wikitext_detokenize"

    def __call__(self, batch: TextBatch) -> None:
        batch.rewrite(detokenize)


def cleaned(document: str | StructuredDocument, config: Config) -> str | StructuredDocument:
    """One document as the cleaning steps would leave it. This is for text that comes from elsewhere than the corpus."""
    if config.ftfy:
        from pipeline.steps.repair import repair

        document = with_changed_texts(document, repair)
    return with_changed_texts(document, detokenize) if config.wikitext_detokenize else document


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
