"""Scores: the fields that steps set, and their percentiles."""

import numpy as np
import pytest

from pipeline import SettingsError
from pipeline.common.counters import Counters
from pipeline.steps.scores import count_scores, score_distributions
from tests.steps.support import batch_of, details, load_step

ENGLISH = "The miller and his wife have lived beside that old river for many long years."
GERMAN = "Der Müller und seine Frau leben schon viele lange Jahre an diesem alten Fluss."


def test_the_language_score_is_the_detectors_probability():
    langid = pytest.importorskip("py3langid.langid")
    detector = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
    texts = [ENGLISH, GERMAN, "the old river"]
    batch = batch_of(texts)
    load_step("language", "en,de")(batch)
    found = [(fields["language"], pytest.approx(fields["language_score"], abs=1e-3)) for fields in batch.fields]
    assert found == list(map(detector.classify, texts))
    assert details(load_step("language", "en,min_score=0.65"), texts) == [None, "detected de", "min_score"]
    with pytest.raises(SettingsError, match='min_score is "65"'):
        load_step("language", "en,min_score=65")


@pytest.mark.parametrize("power", [1, 8])
def test_percentiles_are_just_below_the_true_ones_and_take_few_counters(power):
    scores = (np.random.default_rng(0).random(20_000) ** power).round(6)
    counters = Counters()
    count_scores(counters, "step", "a field", scores.tolist())
    (found,) = score_distributions(counters)
    assert (found.field, found.documents) == ("a field", 20_000)
    assert sum(map(len, counters.values())) < 1300
    for percentile, value in found.percentiles.items():
        true = np.sort(scores)[200 * int(percentile)]
        assert true - min(0.001, true / 10) <= value <= true
