"""Keeps documents by their language, as py3langid detects it."""

import math
from dataclasses import replace
from typing import NamedTuple

import msgspec

from pipeline.common.errors import SettingsError, quote
from pipeline.config.steps import StepSpec
from pipeline.steps.base import Ratio, Step, read_thresholds
from pipeline.steps.batch import TextBatch
from pipeline.steps.language_model import language_model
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


class _Thresholds(msgspec.Struct):
    min_score: Ratio = 0


class _Guess(NamedTuple):
    """What the detector makes of one text."""

    code: str  # the likeliest of the wanted languages
    score: float  # its probability, with its varieties
    objection: str  # why the text is dropped, or ""


def language_codes(argument: str) -> list[str]:
    """The languages that an argument such as `en,de,min_score=0.65` names."""
    return " ".join(item for item in argument.lower().split(",") if "=" not in item).split()


class Language(Step):
    """`language:en,de` keeps the documents whose likeliest language is one of those, or nearly so."""

    libraries = ("py3langid",)
    fields_set = ("language", "language_score")

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        codes = language_codes(spec.argument)
        options = ",".join(item for item in spec.argument.split(",") if "=" in item)
        self._min_score = read_thresholds(replace(spec, argument=options), _Thresholds).min_score
        if not codes:
            raise SettingsError("--filter language names no language", "Add their codes, as in language:en,de.")
        known = sorted({*language_model().labels, *_VARIETIES})
        if unknown := sorted(set(codes).difference(known)):
            raise SettingsError(
                f"--filter language does not know {quote(unknown[0])}", f"Its codes are {' '.join(known)}."
            )
        self._labels = {code: (code, *_VARIETIES.get(code, ())) for code in sorted(codes)}

    def __call__(self, batch: TextBatch) -> None:
        guesses = [self._guess(_in_usual_case(_passages(with_plain_line_ends(text)))) for text in batch.texts]
        batch.set_field("language", [guess.code for guess in guesses])
        batch.set_score("language_score", [guess.score for guess in guesses])
        batch.drop({position: guess.objection for position, guess in enumerate(guesses) if guess.objection})

    def _guess(self, text: str) -> _Guess:
        ranked = language_model().rank(text)
        likeliest, best = ranked[0]
        if best <= ranked[-1][1]:
            return _Guess("", 0.0, "detected none")
        # py3langid turns its scores into probabilities with this divisor.
        divisor = math.sqrt(len(text.encode(errors="replace")) or 1)
        odds = {label: math.exp((score - best) / divisor) for label, score in ranked}  # against the likeliest
        wanted = {code: [odds.get(label, 0.0) for label in labels] for code, labels in self._labels.items()}
        code = max(wanted, key=lambda code: (max(wanted[code]), wanted[code][0]))
        score = round(sum(wanted[code]) / sum(odds.values()), 4)
        if max(wanted[code]) < math.exp(-_CLOSE_CALL):
            return _Guess(code, score, f"detected {likeliest}")
        return _Guess(code, score, "min_score" if score < self._min_score else "")


def _in_usual_case(text: str) -> str:
    """The text, in lower case if most words start with a capital. The detector knows few words in capitals."""
    initials = [word[0] for word in text.split()]
    if sum(map(str.isupper, initials)) <= 2 * sum(map(str.islower, initials)):
        return text
    return text.replace("İ", "i").lower()


def _passages(text: str) -> str:
    """A short text whole, or passages from all over a long one, so that a page's menu does not decide."""
    if len(text) <= _PASSAGES * _PASSAGE_CHARACTERS:
        return text
    middles = (len(text) * (2 * number + 1) // (2 * _PASSAGES) for number in range(_PASSAGES))
    half = _PASSAGE_CHARACTERS // 2
    return " ".join(text[middle - half : middle + half] for middle in middles)
