"""Estimates the size of a job from its sample."""

import itertools
import math
from dataclasses import dataclass

from pipeline.common.documents import BANDS
from pipeline.config.sources import weighted_groups
from pipeline.datasets.containers import container_for
from pipeline.objectives.base import Objective
from pipeline.planning.inputs import Corpus
from pipeline.planning.preview import fitting_shares
from pipeline.planning.sampling import Sample
from pipeline.stages import ExpectedSize
from pipeline.stages.dedupe_lines.repeats import compared_lines
from pipeline.stages.dedupe_lines.texts import LINE_KEYS, text_schema
from pipeline.stages.exclude.clusters import content_key_bytes
from pipeline.stages.mix import mixture_size
from pipeline.stages.near_dedupe import BAND_KEYS

_BYTES_PER_OTHER_VALUE = 1.5  # the varint of a value that is no token id


@dataclass(frozen=True)
class Estimate:
    """What a job is expected to write."""

    tokens: float
    records: float
    tokenized: ExpectedSize
    shard_bytes: float
    work_bytes: float  # in the work folder, at its peak
    peak_bytes: float  # of work files and shards together


def estimate_job(corpus: Corpus, sample: Sample, objective: Objective) -> Estimate:
    """Estimates the tokens and records, then the bytes of the shards, and then the work files at their peak."""
    config = objective.config
    schema = objective.schema
    repeats = _repeats(corpus, sample, config.max_tokens)
    documents = sum(size.documents for size in sample.estimates)
    tokens = sum(size.tokens for size in sample.estimates)
    text_bytes = sum(size.text_bytes for size in sample.estimates)
    repeated = list(zip(sample.estimates, repeats, strict=True))
    repeated_documents = sum(size.documents * repeat for size, repeat in repeated)
    repeated_tokens = sum(size.tokens * repeat for size, repeat in repeated)
    # Only a dry run's sample is good enough to lower the estimate of the disk space.
    document_share, token_share = fitting_shares(sample, objective) if config.dry_run else (1, 1)
    fitting_tokens = repeated_tokens * token_share
    written_tokens = min(fitting_tokens, config.max_tokens or fitting_tokens)
    written_share = written_tokens / max(1, repeated_tokens)
    written_documents = repeated_documents * document_share * written_tokens / max(1, fitting_tokens)
    records = objective.estimate_records(written_documents, written_tokens)

    features = objective.record_features.values()
    other_values = sum(feature.length or 0 for feature in features if not feature.counted)
    container = container_for(config, objective.info.vocab_size)
    record_overhead = container.framing_bytes + 24 * len(features) + _BYTES_PER_OTHER_VALUE * other_values
    if container.holds_whole_documents:  # which have no feature names
        record_overhead = container.framing_bytes
    shard_bytes = records * record_overhead + written_tokens * container.bytes_per_id
    files_per = container.records_per_shard(config)
    shards = config.num_shards or (math.ceil(records / files_per) if files_per else 1)
    shard_bytes = max(shard_bytes, shards * container.least_shard_bytes)

    token_bytes = schema.widths.sum() / sum(column.holds_tokens for column in schema.per_token)
    token_bytes += text_bytes / max(1, tokens) if objective.carries_text else 0
    row_bytes = schema.row.itemsize
    tokenized_bytes = tokens * token_bytes + documents * row_bytes
    repeated_bytes = repeated_tokens * token_bytes + repeated_documents * row_bytes
    selects = objective.has_length_limit or config.dedupe or config.shuffle or config.validation_fraction
    selection_bytes = repeated_documents * row_bytes if selects or config.near_dedupe or set(repeats) != {1} else 0

    # Each of these sets of files is deleted once the next is complete, but the last stays until the commit.
    generations = [tokenized_bytes + selection_bytes]
    generations += [repeated_bytes] * 2 if config.shuffle else []
    generations += [repeated_bytes * written_share + records * row_bytes] if objective.packs else []
    generations += [shard_bytes + records * row_bytes] * 2 if config.shuffle_records else []
    kept_bytes = tokenized_bytes if config.keep_work_dir and len(generations) > 1 else 0
    text_file_bytes = text_bytes + documents * text_schema(config).row.itemsize
    if config.keep_work_dir and config.dedupe_lines:  # the text is kept too
        kept_bytes += text_file_bytes
    work_bytes = kept_bytes + max(map(sum, itertools.pairwise([*generations, 0])))
    if config.near_dedupe:  # two passes' keys, beside the tokens
        work_bytes = max(work_bytes, tokenized_bytes + 2 * documents * BANDS * BAND_KEYS.row.itemsize)
    excluded = corpus.exclusions.documents
    if config.exclude_dataset or config.exclude_ids:  # the same, with the excluded datasets' keys
        work_bytes = max(
            work_bytes, tokenized_bytes + 2 * (documents + excluded) * content_key_bytes(config.near_dedupe)
        )
    if config.dedupe_lines:  # two passes' keys, and then the tokens, beside the text
        key_bytes = text_bytes * _lines_per_byte(sample, config.dedupe_lines) * LINE_KEYS.row.itemsize
        work_bytes = max(work_bytes, text_file_bytes + max(2 * key_bytes, tokenized_bytes))
    peak_bytes = max(work_bytes, kept_bytes + generations[-1] + shard_bytes)

    token_files = (
        sum(len(found.input_splits) for found in corpus.inputs) + tokenized_bytes / objective.sizes.token_file_bytes
    )
    tokenized = ExpectedSize(
        documents, token_files, repeated_bytes, repeated_documents + records, shard_bytes, text_bytes, excluded
    )
    return Estimate(written_tokens, records, tokenized, shard_bytes, work_bytes, peak_bytes)


def _lines_per_byte(sample: Sample, least: int) -> float:
    """How many lines --dedupe_lines is expected to compare for each byte of text."""
    lines = sum(len(compared_lines(text, least)) for text in sample.texts)
    return lines / max(1, sum(len(text.encode()) for text in sample.texts))


def _repeats(corpus: Corpus, sample: Sample, budget: int | None) -> list[float]:
    """Each input's factor: its own, or what its weight is expected to come to."""
    sources = [found.source for found in corpus.inputs]
    weights = [source.weight or 0 for source in weighted_groups(sources)]
    if not weights:
        return [source.repeat for source in sources]
    tokens = [0.0] * len(sources)  # by group
    for source, size in zip(sources, sample.estimates, strict=True):
        tokens[source.group] += max(1, size.tokens)
    total = mixture_size(weights, tokens[: len(weights)], budget)
    return [source.weight * total / tokens[source.group] if source.weight else source.repeat for source in sources]
