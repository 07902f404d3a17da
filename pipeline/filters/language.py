"""Keeps documents by their language, as py3langid detects it."""

import functools
from collections.abc import Sequence
from typing import Any

from pipeline.errors import SettingsError, quote
from pipeline.filters.base import Candidate, Drop, Filter
from pipeline.settings.filters import FilterSpec

_PASSAGES = 4
_PASSAGE_CHARACTERS = 400


class Language(Filter):
    """`language:en,de` keeps the documents whose likeliest language is one of those."""

    libraries = ("py3langid",)

    def __init__(self, spec: FilterSpec, data: bytes) -> None:
        self._wanted = set(spec.argument.lower().replace(",", " ").split())
        if not self._wanted:
            raise SettingsError("--filter language names no language", "Add their codes, as in language:en,de.")
        known = sorted(set(_detector().labels))
        if unknown := sorted(self._wanted.difference(known)):
            raise SettingsError(
                f"--filter language does not know {quote(unknown[0])}", f"Its codes are {' '.join(known)}."
            )

    def judge(self, candidates: Sequence[Candidate]) -> list[Drop | None]:
        languages = (_detector().classify(_passages(candidate.text))[0] for candidate in candidates)
        return [None if language in self._wanted else Drop(f"detected {language}") for language in languages]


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
