"""The places of the first few documents that each input lost for each reason, for `report --dropped`."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from pipeline.batches.ragged import Array
from pipeline.manifest import DroppedSample
from pipeline.runtime.state import State, TaskResult
from pipeline.runtime.token_files import TokenSlice

SAMPLES_PER_REASON = 3
_MAX_INPUTS_SAMPLED = 20


def first_samples(samples: Iterable[DroppedSample]) -> list[DroppedSample]:
    """Of samples in the corpus's order, the first few for each input and reason."""
    counts: Counter[tuple[int, str]] = Counter()
    firsts = []
    for sample in samples:
        counts[sample.input, sample.reason] += 1
        if counts[sample.input, sample.reason] <= SAMPLES_PER_REASON and sample.input < _MAX_INPUTS_SAMPLED:
            firsts.append(sample)
    return sorted(firsts, key=lambda sample: (sample.input, sample.reason))


def with_samples(state: State, results: Iterable[TaskResult]) -> State:
    """The state with the samples of a stage's tasks added."""
    added = (sample for result in results for sample in result.dropped_samples)
    return replace(state, dropped_samples=first_samples(itertools.chain(state.dropped_samples, added)))


def samples_of_rows(source: TokenSlice, reason: str, rows: Array) -> list[DroppedSample]:
    """Samples of a slice's documents that are dropped after tokenizing. The rows are in order."""
    first_rows = rows[:SAMPLES_PER_REASON]
    return [DroppedSample(int(row["input"]), reason, source.records_before + int(row["index"])) for row in first_rows]
