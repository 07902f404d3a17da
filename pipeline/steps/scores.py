"""The distribution of each score, as counts in fixed bins. They add up in any order, and their number is bounded."""

import bisect
import itertools
from collections.abc import Iterable, Mapping

from pipeline.common.counters import Counters
from pipeline.datasets.manifest import ScoreDistribution

PERCENTILES = (1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
DECIMALS = 6  # of a score
_UNITS = 10**DECIMALS
_GROUP = "score"  # a group of counters is named "score STEP FIELD"


def count_scores(counters: Counters, step: str, field: str, scores: Iterable[float]) -> None:
    """Counts scores from 0 to 1, each under the lower edge of its bin."""
    counters[f"{_GROUP} {step} {field}"].update(str(_lower_edge(round(score * _UNITS))) for score in scores)


def _lower_edge(units: int) -> int:
    """Rounds down to three decimals, or to two digits if that is finer. Many classifiers score most text near 0."""
    width: int = 10 ** min(max(len(str(units)) - 2, 0), DECIMALS - 3)
    return units - units % width


def score_distributions(counters: Counters) -> list[ScoreDistribution]:
    """The percentiles of every score that was counted."""
    groups = sorted(group for group, counts in counters.items() if group.startswith(f"{_GROUP} ") and counts)
    distributions = []
    for group in groups:
        _, step, field = group.split(" ", 2)
        distributions.append(ScoreDistribution(step, field, counters[group].total(), _percentiles(counters[group])))
    return distributions


def _percentiles(counts: Mapping[str, int]) -> dict[str, float]:
    """For each percentile, the highest edge that has at most so many documents in a hundred below it."""
    edges = sorted(counts, key=int)
    totals = list(itertools.accumulate(counts[edge] for edge in edges))
    return {
        str(percentile): int(edges[bisect.bisect_right(totals, totals[-1] * percentile // 100)]) / _UNITS
        for percentile in PERCENTILES
    }
