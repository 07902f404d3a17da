"""Puts the manifest together from the job and its final state."""

import copy
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from pipeline.common.errors import DatasetWarning
from pipeline.common.hashing import to_json
from pipeline.config import DECLARATIONS, Config
from pipeline.config.rules import applies_to
from pipeline.config.sources import split_names, weighted_groups
from pipeline.datasets.containers import CONTAINERS
from pipeline.datasets.manifest import (
    ENTITY,
    FORMAT_VERSION,
    RELATION,
    CorpusStatistics,
    DroppedSample,
    InputShare,
    Manifest,
    SavedTokenizer,
    Split,
    UnreadFileGroup,
    names_under,
)
from pipeline.datasets.paths import tokenizer_folder
from pipeline.datasets.trainers import trainer_warnings
from pipeline.objectives.base import Objective
from pipeline.runtime import accounting
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.state import State
from pipeline.stages.count_labels import Labels, label_warnings
from pipeline.stages.dedupe import dedupe_warnings
from pipeline.stages.exclude.listed import Excluded, takedown_warnings
from pipeline.stages.limit_length import length_warnings
from pipeline.stages.mix import epochs, mixture_warnings
from pipeline.stages.outcomes import id_warnings
from pipeline.stages.provenance.table_files import TableFiles
from pipeline.stages.selection import LeftOut
from pipeline.stages.statistics import WrittenTokens
from pipeline.stages.token_budget import FinalTokens, Lengths, budget_warnings
from pipeline.stages.tokenize.results import TokenizedCorpus, filter_warnings, text_warnings
from pipeline.stages.write import shard_warnings
from pipeline.steps.scores import score_distributions

MAX_INPUTS_LISTED = 100
_COMMONEST_LISTED = 30
_PATHS_LISTED = 3  # of those that share a name


def build_manifest(context: TaskContext, state: State, splits: dict[str, Split], files: list[str]) -> Manifest:
    job = context.job
    objective = context.objective
    corpus = state.get(TokenizedCorpus)
    labels = state.get(Labels)
    skipped = _skipped_by_input(state)
    documents, tokens = accounting.final_totals(state.totals(), sum(sum(counts.values()) for counts in skipped))
    unread_files = copy.deepcopy(job.unread_files)
    unread_files.add(corpus.unread_files)
    warnings = _warnings(context, state, skipped, splits)
    steps = [spec for source in job.sources for spec in source.steps]
    features = objective.record_features
    container = CONTAINERS[job.config.output_format]
    is_new = job.config.validation_per_input or objective.is_new
    return Manifest(
        format_version=FORMAT_VERSION if is_new else container.format_version,
        name=job.config.name,
        fingerprint=job.fingerprint,
        output_format=job.config.output_format,
        compression=job.config.compression,
        documents=documents,
        edited=accounting.edits_by_step(state.totals(), (spec.reason for spec in steps)),
        scores=score_distributions(state.totals()),
        tokens=tokens,
        tokenizer=_saved_tokenizer(job, corpus.text.matches),
        features=features,
        converted_from={} if objective.features.items() <= features.items() else objective.features,
        labels=list(labels.names),
        label_counts=labels.counts,
        unlabelled=labels.unlabelled,
        entity_types=names_under(ENTITY, labels.names),
        predicates=names_under(RELATION, labels.names),
        spans=dict(sorted(state.totals()["spans"].items())),
        settings=dataset_settings(job.config, objective),
        inputs=_inputs(job, state, skipped),
        passed_over=msgspec.convert(unread_files.by_reason(), dict[str, UnreadFileGroup]),
        # Without the examples, which may be of dropped records.
        warnings=list(dict.fromkeys(DatasetWarning(warning.message) for warning in warnings)),
        statistics=_statistics(state),
        decontamination=[replace(file, hits=corpus.hits.get(file.path, 0)) for file in job.evaluation_files],
        excluded_datasets=job.exclusions.datasets,
        excluded_ids=state.get(Excluded).ids,
        dropped_samples=_dropped_samples(job, state),
        versions=job.versions,
        files=files,
        splits=splits,
        provenance=state.get(TableFiles).files,
    )


def dataset_settings(config: Config, objective: Objective) -> dict[str, Any]:
    """The settings that shape the dataset and apply to its objective. Beam's options are never among them."""
    settings = {
        name: getattr(config, name)
        for name, declared in DECLARATIONS.items()
        if declared.invalidates != "nothing" and applies_to(name, config.objective)
    }
    for name in ("input_dir", "validation_input", "repeat", "weights"):
        settings[name] = settings[name][:MAX_INPUTS_LISTED]
    settings |= {"chunk_size": objective.chunk_size, "packing": objective.packing}
    defaults_found = {
        "on_too_long": objective.on_too_long,
        "stride": objective.stride,
        "files_per": CONTAINERS[config.output_format].records_per_shard(config),
        "bos": bool(objective.info.begin),
        "on_special_token": config.on_special_token or "text",
    }
    settings |= {name: value for name, value in defaults_found.items() if name in settings}
    plain: dict[str, Any] = json.loads(to_json(settings))
    return plain


def _warnings(
    context: TaskContext, state: State, skipped: list[dict[str, int]], splits: dict[str, Split]
) -> Iterator[DatasetWarning]:
    """The warnings of planning and of every stage, in the order in which the manifest lists them."""
    job = context.job
    objective = context.objective
    counters = state.totals()
    corpus = state.get(TokenizedCorpus)
    yield from job.warnings
    yield from (corpus.reader_warnings[kind] for kind in sorted(corpus.reader_warnings))
    yield from text_warnings(objective, corpus.text, state.get(WrittenTokens), counters)
    read = [counts.read for counts in corpus.inputs]
    yield from filter_warnings(job.sources, list(zip(read, skipped, strict=True)))
    yield from length_warnings(objective, counters)
    yield from takedown_warnings(job, state)
    yield from dedupe_warnings(state)
    yield from budget_warnings(objective, state)
    yield from label_warnings(objective.field_types, state)
    yield from id_warnings(state)
    yield from mixture_warnings(context, state)
    yield from shard_warnings(objective, splits)
    yield from trainer_warnings(job.config, job.tokenizer_info, splits)


def _skipped_by_input(state: State) -> list[dict[str, int]]:
    """Each input's documents that were skipped, before or after tokenizing, by reason."""
    left_out = state.get(LeftOut).by_input
    skipped = []
    for number, counts in enumerate(state.get(TokenizedCorpus).inputs):
        by_reason = Counter(counts.skipped) + Counter(left_out.get(number, {}))
        skipped.append(dict(sorted(by_reason.items())))
    return skipped


def _saved_tokenizer(job: Job, matches: Mapping[str, int]) -> SavedTokenizer | None:
    info = job.tokenizer_info
    if info.is_stand_in:
        return None
    return SavedTokenizer(
        path=tokenizer_folder(job.config.name),
        name=info.name,
        kind=info.kind,
        library=info.library,
        vocab_size=info.vocab_size,
        roles=info.roles,
        pad=info.pad,
        separator=list(info.separator),
        begin=list(info.begin),
        added_token_matches={token: matches.get(token, 0) for token in info.requested},
        hub_commit=info.hub_commit,
        engine=info.engine or info.library,
    )


def _statistics(state: State) -> CorpusStatistics:
    text = state.get(TokenizedCorpus).text
    written = state.get(WrittenTokens)
    lengths = state.get(Lengths).bins or text.lengths
    commonest = sorted(written.commonest.items(), key=lambda entry: (-entry[1], entry[0]))
    return CorpusStatistics(
        text_bytes=text.bytes,
        tokenized=state.totals()["tokens"]["tokenized"],
        unknown_tokens=written.unknown,
        bytes_lost=text.bytes_lost,
        surrogates_replaced=text.surrogates_replaced,
        special_token_literals={literal: count for literal, count in sorted(text.literals.items()) if count},
        document_lengths=sorted(lengths.items()),
        commonest_tokens=commonest[:_COMMONEST_LISTED],
    )


def _dropped_samples(job: Job, state: State) -> list[DroppedSample]:
    """The samples, with their places in the manifest's inputs. Paths that share a name follow each other there."""
    corpus = state.get(TokenizedCorpus)
    read: Counter[int] = Counter()  # by group
    records_before = []
    for source, counts in zip(job.sources, corpus.inputs, strict=True):
        records_before.append(read[source.group])
        read[source.group] += counts.read
    return accounting.first_samples(
        replace(sample, input=job.sources[sample.input].group, record=records_before[sample.input] + sample.record)
        for sample in (*corpus.samples, *state.get(LeftOut).samples)
        if sample.record is not None
    )


def _inputs(job: Job, state: State, skipped_by_input: list[dict[str, int]]) -> list[InputShare]:
    """The inputs' figures. A shell's glob can make thousands, so in each split the last entry stands for the rest."""
    members: dict[tuple[int, int], list[int]] = {}
    for number, source in enumerate(job.sources):
        members.setdefault((min(source.group, MAX_INPUTS_LISTED - 1), source.split), []).append(number)
    splits = split_names(job.config)
    final_tokens = [state.get(FinalTokens).by_input(split) for split in range(len(splits))]
    inputs = state.get(TokenizedCorpus).inputs
    entries = []
    for (_, split), numbers in members.items():
        sources = [job.sources[number] for number in numbers]
        first = sources[0]
        is_one_group = all(source.group == first.group for source in sources)
        paths = ", ".join(source.settings.path for source in sources[:_PATHS_LISTED])
        paths += f" and {len(sources) - _PATHS_LISTED:,} more" if sources[_PATHS_LISTED:] else ""
        skipped = sum((Counter(skipped_by_input[number]) for number in numbers), Counter[str]())
        tokens = sum(final_tokens[split][number] for number in numbers)
        entry = InputShare(
            path=paths if is_one_group else f"{first.settings.path} and later inputs",
            name=first.settings.name if is_one_group else None,
            split=splits[split],
            repeat=first.repeat if is_one_group and all(source.repeat == first.repeat for source in sources) else None,
            files=sum(job.input_sizes[number].files for number in numbers),
            bytes=sum(job.input_sizes[number].bytes for number in numbers),
            documents=sum(inputs[number].documents for number in numbers),
            text_bytes=sum(inputs[number].text_bytes for number in numbers),
            tokenized=sum(inputs[number].tokens for number in numbers),
            tokens=tokens,
            share=tokens / max(1, final_tokens[split].total()),
            read=sum(inputs[number].read for number in numbers),
            skipped=accounting.in_order_of_steps(skipped, [spec.reason for own in sources for spec in own.filters]),
            weight=sum(source.weight or 0 for source in weighted_groups(sources)) or None,
            epochs=epochs(state, first.group, tokens) if first.weight and is_one_group else None,
        )
        entries.append(entry)
    return entries
