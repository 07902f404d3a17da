"""The size of a job, from its sample."""

from dataclasses import dataclass

import numpy as np

from pipeline.objectives.base import Objective
from pipeline.spool import ROW
from pipeline.stages.survey import Corpus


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
    tokens = min(repeated, config.max_tokens or repeated)
    if objective.packing == "none":
        records = sum(sample.documents * source.repeat for sample, source in pairs) * tokens / max(1, repeated)
    else:
        records = tokens / (objective.window or objective.chunk_size) * (1.7 if config.objective == "mlm" else 1)
    features = objective.features.values()
    # A varint of an id takes a little over two bytes, and the other features' about one and a half.
    shard_bytes = records * (16 + 24 * len(features)) + tokens * 2.2
    shard_bytes += records * sum(1.5 * (feature.length or 0) for feature in features if not feature.counted)
    # A step's files are deleted when the next step is done.
    reordered = max(spool_bytes, repeated * width) if config.shuffle or config.dedupe else 0
    stages = [spool_bytes, reordered, reordered, repeated * width if objective.assembles else 0, shard_bytes]
    return Estimate(tokens, records, spool_bytes, shard_bytes, sum(sorted(stages)[-2:]))
