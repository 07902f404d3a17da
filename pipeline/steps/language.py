"""Keeps documents by their language, as py3langid detects it."""

import functools
import math
from typing import Any

from pipeline.common.errors import SettingsError, quote
from pipeline.config.steps import StepSpec
from pipeline.steps.base import Step
from pipeline.steps.batch import TextBatch
from pipeline.steps.words import with_plain_line_ends

_PASSAGES = 4
_PASSAGE_CHARACTERS = 400
# The labels that the detector gives to a language's dialects and written standards, and often to its ordinary text.
_VARIETIES = {
    "zh": ("wuu", "yue"),
    "ar": ("ary", "arz"),
    "no": ("nn",),
    "nb": ("no",),
    "hr": ("bs",),
    "bs": ("hr",),
    "sr": ("bs", "hr"),  # in Latin letters
    "ku": ("sdh",),
    "lv": ("ltg",),
    "uz": ("uzs",),
}
_CLOSE_CALL = 0.7  # the likeliest language is at most twice as likely: e ** 0.7


class Language(Step):
    """`language:en,de` keeps the documents whose likeliest language is one of those, or nearly so."""

    libraries = ("py3langid",)

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        self._wanted = set(spec.argument.lower().replace(",", " ").split())
        if not self._wanted:
            raise SettingsError("--filter language names no language", "Add their codes, as in language:en,de.")
        known = sorted({*_detector().labels, *_VARIETIES})
        if unknown := sorted(self._wanted.difference(known)):
            raise SettingsError(
                f"--filter language does not know {quote(unknown[0])}", f"Its codes are {' '.join(known)}."
            )
        self._wanted |= {variety for code in self._wanted for variety in _VARIETIES.get(code, ())}

    def __call__(self, batch: TextBatch) -> None:
        samples = (_in_usual_case(_passages(with_plain_line_ends(text))) for text in batch.texts)
        languages = map(self._unwanted_language, samples)
        batch.drop({position: f"detected {language}" for position, language in enumerate(languages) if language})

    def _unwanted_language(self, text: str) -> str | None:
        """The text's language, unless it is wanted. "none" stands for no language at all."""
        ranked = _detector().rank(text)
        likeliest, best = ranked[0]
        own = max((score for language, score in ranked if language in self._wanted), default=-math.inf)
        has_evidence = best > ranked[-1][1]
        # py3langid turns its scores into probabilities with this divisor.
        is_close = (best - own) / math.sqrt(len(text.encode(errors="replace")) or 1) <= _CLOSE_CALL
        if not has_evidence:
            return "none"
        return None if is_close else str(likeliest)


def _in_usual_case(text: str) -> str:
    """The text, in lower case if most words start with a capital. The detector knows few words in capitals."""
    initials = [word[0] for word in text.split()]
    if sum(map(str.isupper, initials)) <= 2 * sum(map(str.islower, initials)):
        return text
    return text.replace("İ", "i").lower()


@functools.cache
def _detector() -> Any:
    try:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier
    except ImportError as error:
        raise SettingsError(
            "--filter language needs py3langid, which is not installed", "Run: pip install 'py3langid>=0.4'"
        ) from error
    return LanguageIdentifier.from_model_file(MODEL_FILE)


def _passages(text: str) -> str:
    """A short text whole, or passages from all over a long one, so that a page's menu does not decide."""
    if len(text) <= _PASSAGES * _PASSAGE_CHARACTERS:
        return text
    middles = (len(text) * (2 * number + 1) // (2 * _PASSAGES) for number in range(_PASSAGES))
    half = _PASSAGE_CHARACTERS // 2
    return " ".join(text[middle - half : middle + half] for middle in middles)
