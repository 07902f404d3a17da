"""py3langid's model, applied with NumPy. The library's own loop over a text's bytes takes three times as long."""

import functools
import operator
import unicodedata
from typing import Any

import numpy as np

from pipeline.common.errors import SettingsError
from pipeline.common.ragged import Array


class LanguageModel:
    """A naive Bayes model, whose features are runs of bytes that an automaton finds."""

    def __init__(self, identifier: Any) -> None:
        self.labels: list[str] = identifier.labels
        self._classes: list[str] = identifier.nb_classes  # a label has one for each of its scripts
        self._priors: Array = identifier.nb_pc
        self._weights: Array = identifier.nb_ptc.astype(np.float32)  # by feature and class
        self._moves = np.asarray(identifier.tk_nextmove)  # the next state, at a state's row plus a byte
        self._rows = np.asarray(identifier.tk_row).astype(np.intp) * 256
        self._features = np.asarray(identifier.tk_output, np.int32)  # that each state has found, or -1

    def rank(self, text: str) -> list[tuple[str, float]]:
        """Each label with its score, best first, as py3langid's `rank` gives them. With no evidence, all are equal."""
        text = unicodedata.normalize("NFC", text.lower() if text.isupper() else text)
        found = self._features.take(self._states(text.encode(errors="surrogatepass")))
        features, counts = np.unique(found[found >= 0], return_counts=True)
        if not len(features):
            return [(label, 0.0) for label in self.labels]
        scores = np.log1p(counts.astype(np.float32)) @ self._weights.take(features, axis=0) + self._priors
        best: dict[str, float] = {}
        for label, score in zip(self._classes, scores.tolist(), strict=True):
            if label not in best or score > best[label]:
                best[label] = score
        return sorted(best.items(), key=operator.itemgetter(1), reverse=True)

    def _states(self, text: bytes) -> Array:
        """The automaton's state after each byte.

        A state depends on only the last few bytes. So all of them move at once, and are settled after a few rounds.
        """
        codes = np.frombuffer(text, np.uint8).astype(np.intp)
        states = np.zeros(len(codes) + 1, self._moves.dtype)
        while True:
            moved: Array = self._moves.take(self._rows.take(states[:-1]) + codes)
            if np.array_equal(moved, states[1:]):
                return moved
            states[1:] = moved


@functools.cache
def language_model() -> LanguageModel:
    try:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier
    except ImportError as error:
        raise SettingsError(
            "--filter language needs py3langid, which is not installed", "Run: pip install 'py3langid>=0.4,<0.5'"
        ) from error
    return LanguageModel(LanguageIdentifier.from_model_file(MODEL_FILE))
