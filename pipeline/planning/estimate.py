"""The size of a job, from its sample."""

import itertools
from dataclasses import dataclass

import numpy as np

from pipeline.config.sources import reorders
from pipeline.objectives.base import Objective
from pipeline.planning.inputs import Corpus
from pipeline.runtime.token_files import ROW


@dataclass(frozen=True)
class Estimate:
    tokens: float
    records: float
    spool_bytes: float
    shard_bytes: float
    work_bytes: float  # at the peak


def estimate(corpus: Corpus, objective: Objective) -> Estimate:
    config, pairs = objective.config, list(zip(corpus.samples, corpus.sources, strict=True))
    width = np.dtype(objective.dtype).itemsize
    spool_bytes = sum(sample.tokens * width + sample.documents * ROW.itemsize for sample in corpus.samples)
    repeated = sum(sample.tokens * source.repeat for sample, source in pairs)
    documents = sum(sample.documents * source.repeat for sample, source in pairs)
    tokens = min(repeated, config.max_tokens or repeated)
    whole, cut = documents * tokens / max(1, repeated), tokens / (objective.window or objective.chunk_size)
    records = whole if objective.packing == "none" else cut
    if config.objective == "mlm":  # random pairs use tokens again, and no pair goes on into the next document
        records = 1.7 * max(cut, whole)
    features = objective.features.values()
    # A varint of an id takes a little over two bytes, and the other features' about one and a half.
    shard_bytes = records * (16 + 24 * len(features)) + tokens * 2.2
    shard_bytes += records * sum(1.5 * (feature.length or 0) for feature in features if not feature.counted)
    reordered = repeated * width + documents * ROW.itemsize
    steps = [spool_bytes] * (2 if objective.has_length_limit or config.dedupe else 1)
    steps += [reordered] * (2 if reorders(config, corpus.sources) else 0)
    steps += [reordered * tokens / max(1, repeated) + records * ROW.itemsize] if objective.assembles else []
    # A step's files are deleted when the next step is done.
    peak = max(map(sum, itertools.pairwise([*steps, shard_bytes])))
    kept = spool_bytes if config.keep_work_dir and len(steps) > 1 else 0
    return Estimate(tokens, records, spool_bytes, shard_bytes, peak + kept)
