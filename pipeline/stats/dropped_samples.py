"""The first few documents that each input lost for each reason, so that a user can judge a filter by eye."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pipeline.batches.ragged import Array
from pipeline.manifest import DroppedSample
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State, TaskResult
from pipeline.runtime.token_files import TokenFileReader, TokenSlice

SAMPLES_PER_REASON = 3
SAMPLE_CHARACTERS = 300
_SAMPLE_TOKENS = 400
_MAX_INPUTS_SAMPLED = 20


def shortened(text: str) -> str:
    text = text.lstrip()
    start = text[:SAMPLE_CHARACTERS].encode("utf-8", "replace").decode()  # JSON can spell lone surrogates
    return start + ("…" if len(text) > SAMPLE_CHARACTERS else "")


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


def decoded_samples(context: TaskContext, source: TokenSlice, reason: str, rows: Array) -> list[DroppedSample]:
    """Samples of documents that are dropped after tokenizing. Their text is what their first tokens decode to."""
    schema = context.objective.schema
    position = next(position for position, column in enumerate(schema.per_token) if column.holds_tokens)
    samples = []
    for row in rows[np.argsort(rows["index"])[:SAMPLES_PER_REASON]]:
        start = row["offset"] + row["lengths"][:position] @ schema.widths[:position]
        stop = start + min(row["lengths"][position], _SAMPLE_TOKENS) * schema.widths[position]
        data = TokenFileReader(context).read_ranges([source.path], [(np.array([start]), np.array([stop]))])
        text = context.objective.tokenizer.decode(data.view(schema.per_token[position].dtype).tolist())
        samples.append(DroppedSample(int(row["input"]), reason, shortened(text)))
    return samples
