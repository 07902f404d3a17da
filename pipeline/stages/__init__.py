"""The stages, one file or folder each, and the order in which a job runs them.

tokenize ─▶ [limit length] ─▶ [exclude] ─▶ [near dedupe] ─▶ [dedupe] ─▶ [select] ─▶ [mix] ─▶ [shuffle] ─▶ token budget
         ─▶ [count lengths] ─▶ [count labels] ─▶ [pack] ─▶ [provenance] ─▶ [shuffle records] ─▶ write ─▶ commit

With --dedupe_lines, the stages of `dedupe_lines/` take the place of the first.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pipeline.common.documents import BANDS
from pipeline.config.rules import has_weights
from pipeline.config.sources import Source, wants_provenance
from pipeline.objectives.base import Objective
from pipeline.runtime.external_sort import scatters_needed
from pipeline.runtime.stage import AnyStage
from pipeline.stages.clean_up import CleanUp
from pipeline.stages.commit.stage import Commit, CommitInTasks
from pipeline.stages.count_labels import CountLabels
from pipeline.stages.dedupe import DIGEST_KEYS, FindDuplicates, RouteDuplicates
from pipeline.stages.dedupe_lines.repeats import FindRepeatedLines, RouteRepeatedLines
from pipeline.stages.dedupe_lines.texts import ReadTexts, most_key_bytes
from pipeline.stages.dedupe_lines.tokenize import TokenizeTexts
from pipeline.stages.exclude.clusters import (
    FindExcludedLinks,
    MergeExcludedLinks,
    ResolveExcludedClusters,
    content_key_bytes,
)
from pipeline.stages.exclude.digests import StoreDigests, key_schema
from pipeline.stages.exclude.listed import FindListed
from pipeline.stages.limit_length import LimitLength
from pipeline.stages.mix import CountBins, ListCandidates, Mix
from pipeline.stages.near_dedupe import BAND_KEYS, FindLinks, MergeLinks, ResolveClusters
from pipeline.stages.outcomes import OUTCOMES
from pipeline.stages.pack import Pack
from pipeline.stages.provenance.sort_outcomes import Locate, SortOutcomes
from pipeline.stages.provenance.table import DocumentTable
from pipeline.stages.select import Select
from pipeline.stages.shuffle import BuildRecords, Shuffle, ShuffleRecords
from pipeline.stages.token_budget import CountLengths, TokenBudget
from pipeline.stages.tokenize.stage import Tokenize
from pipeline.stages.write import Write


class ExpectedSize(NamedTuple):
    """How large the tokenized corpus is expected to be. The graph is fixed before the true size is known."""

    documents: float
    token_files: float
    repeated_bytes: float  # of the token files, with all repeats
    segments: float  # in all records
    shard_bytes: float
    text_bytes: float  # after the steps
    excluded_documents: float = 0  # in the datasets of --exclude_dataset


def stages_of(objective: Objective, sources: list[Source], expected: ExpectedSize) -> list[AnyStage]:
    """The stages that a job with these settings needs."""
    config = objective.config
    sizes = objective.sizes
    tokenizing: list[AnyStage] = _with_lines_removed(objective, expected) if config.dedupe_lines else [Tokenize()]
    stages = list(tokenizing)
    if objective.has_length_limit:
        stages.append(LimitLength())
    excludes = config.exclude_dataset or config.exclude_ids
    if excludes:
        sorted_bytes = (expected.documents + expected.excluded_documents) * content_key_bytes(config.near_dedupe)
        scatters = scatters_needed(sorted_bytes / sizes.bucket_bytes, sizes)
        stages += [FindListed(), *(FindExcludedLinks(number, scatters) for number in range(scatters + 1))]
        stages += [MergeExcludedLinks(number, scatters) for number in range(scatters + 1)]
        stages.append(ResolveExcludedClusters())
    if config.near_dedupe:
        scatters = scatters_needed(expected.documents * BANDS * BAND_KEYS.row.itemsize / sizes.bucket_bytes, sizes)
        stages += [FindLinks(number, scatters) for number in range(scatters + 1)]
        stages += [MergeLinks(number, scatters) for number in range(scatters + 1)]
        stages.append(ResolveClusters())
    # Labels tell near-duplicates apart too, and the run is to say where they disagree.
    finds_copies = config.dedupe or config.validation_input or (config.near_dedupe and objective.has_labels)
    if finds_copies:
        scatters = scatters_needed(expected.documents * DIGEST_KEYS.row.itemsize / sizes.bucket_bytes, sizes)
        stages += [FindDuplicates(number, scatters) for number in range(scatters + 1)]
    has_drop_lists = finds_copies or config.near_dedupe or excludes
    if has_drop_lists:
        scatters = scatters_needed(expected.token_files, sizes)
        stages += [RouteDuplicates(number, scatters) for number in range(scatters)]
    is_sampled = any(source.repeat != 1 or source.weight for source in sources)
    if has_drop_lists or is_sampled or config.shuffle or config.validation_fraction:
        stages.append(Select())
    if has_weights(config):
        stages += [CountBins(), ListCandidates(), Mix()]
    if config.shuffle:
        scatters = scatters_needed(expected.repeated_bytes / sizes.bucket_bytes, sizes)
        stages += [Shuffle(number, scatters) for number in range(scatters + 1)]
    changes_selection = len(stages) > len(tokenizing) or config.max_tokens
    stages.append(TokenBudget())
    if changes_selection:
        stages.append(CountLengths())
    if objective.has_labels:
        stages.append(CountLabels())
    if objective.packs:
        stages.append(Pack())
    if wants_provenance(config):
        scatters = scatters_needed(expected.segments * OUTCOMES.row.itemsize / sizes.bucket_bytes, sizes)
        stages += [Locate(0, scatters), *(SortOutcomes(number, scatters) for number in range(1, scatters))]
        stages.append(DocumentTable())
        stored_bytes = expected.segments * key_schema(config.near_dedupe).row.itemsize
        scatters = scatters_needed(stored_bytes / sizes.bucket_bytes, sizes)
        stages += [StoreDigests(number, scatters) for number in range(scatters + 1)]
    if config.shuffle_records:
        scatters = scatters_needed(expected.shard_bytes / sizes.bucket_bytes, sizes)
        stages += [BuildRecords(0, scatters), *(ShuffleRecords(number, scatters) for number in range(1, scatters + 1))]
    stages.append(Write())
    if expected.token_files > sizes.many_token_files:
        return [*_with_clean_ups(stages), CommitInTasks()]
    return [*stages, Commit()]


def _with_lines_removed(objective: Objective, expected: ExpectedSize) -> list[AnyStage]:
    """The stages that read and tokenize in a job with --dedupe_lines."""
    sizes = objective.sizes
    buckets = most_key_bytes(objective.config, expected.text_bytes) / sizes.bucket_bytes
    scatters = scatters_needed(buckets, sizes)
    stages: list[AnyStage] = [ReadTexts(), *(FindRepeatedLines(number, scatters) for number in range(scatters + 1))]
    scatters = scatters_needed(max(expected.token_files, buckets), sizes)  # about as many as there are text files
    return [*stages, *(RouteRepeatedLines(number, scatters) for number in range(scatters)), TokenizeTexts()]


def _with_clean_ups(stages: list[AnyStage]) -> Iterator[AnyStage]:
    """The stages, with a clean-up after each one that leaves a copy of the text, tokens or keys behind."""
    for stage in stages:
        yield stage
        if isinstance(
            stage,
            FindRepeatedLines | TokenizeTexts | FindLinks | Shuffle | Pack | BuildRecords | ShuffleRecords | Write,
        ):
            yield CleanUp(stage.name)
