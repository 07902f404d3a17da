"""Puts the manifest together from the job and its final state."""

import copy
import json
from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec

from pipeline.common.counters import Counters
from pipeline.common.errors import DatasetWarning, plural
from pipeline.common.hashing import to_json
from pipeline.config import DECLARATIONS, Config
from pipeline.config.rules import applies_to
from pipeline.config.sources import SPLITS
from pipeline.datasets.manifest import (
    CorpusStatistics,
    InputShare,
    Manifest,
    SavedTokenizer,
    Split,
    UnreadFileGroup,
)
from pipeline.datasets.paths import tokenizer_folder
from pipeline.datasets.trainers import trainer_warnings
from pipeline.objectives.base import AnyObjective
from pipeline.runtime import accounting
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.state import State
from pipeline.stages import warnings
from pipeline.stages.count_labels import about_labels
from pipeline.stages.warnings import about_filters

MAX_INPUTS_LISTED = 100
_COMMONEST_LISTED = 30


def dataset_settings(config: Config, objective: AnyObjective) -> dict[str, Any]:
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
        "bos": bool(objective.info.begin),
        "on_special_token": config.on_special_token or "text",
    }
    settings |= {name: value for name, value in defaults_found.items() if name in settings}
    plain: dict[str, Any] = json.loads(to_json(settings))
    return plain


def build_manifest(context: TaskContext, state: State, splits: dict[str, Split], files: list[str]) -> Manifest:
    job = context.job
    objective = context.objective
    counters = state.totals()
    documents, tokens = accounting.final_totals(counters)
    unread_files = copy.deepcopy(job.unread_files)
    unread_files.add(state.notes.unread_files)
    all_warnings = [
        *job.warnings,
        *(state.notes.warnings[kind] for kind in sorted(state.notes.warnings)),
        *warnings.about_text(objective, counters, state.notes.examples),
        *about_filters(job.sources, accounting.counts_by_input(counters, len(job.sources))),
        *warnings.about_selection(objective, counters),
        *about_labels(objective.field_types, state.labels, counters),
        *_about_ids(counters),
        *warnings.mixture_warnings(job, counters, objective.window or 0),
        *warnings.about_shards(objective, splits),
        *trainer_warnings(job.config, job.tokenizer_info, splits),
    ]
    return Manifest(
        name=job.config.name,
        fingerprint=job.fingerprint,
        output_format=job.config.output_format,
        compression=job.config.compression,
        documents=documents,
        tokens=tokens,
        tokenizer=_saved_tokenizer(job, counters),
        features=objective.record_features,
        labels=list(state.labels.names),
        label_counts=state.labels.counts,
        unlabelled=state.labels.unlabelled,
        settings=dataset_settings(job.config, objective),
        inputs=_inputs(job, counters),
        passed_over=msgspec.convert(unread_files.by_reason(), dict[str, UnreadFileGroup]),
        # Without the examples, which may be of dropped records.
        warnings=list(dict.fromkeys(DatasetWarning(warning.message) for warning in all_warnings)),
        statistics=_statistics(counters),
        decontamination=[
            replace(file, hits=counters["hits_by_evaluation_file"][file.path]) for file in job.evaluation_files
        ],
        dropped_samples=state.dropped_samples,
        versions=job.versions,
        files=files,
        splits=splits,
        provenance=state.provenance.table_files,
    )


def _about_ids(counters: Counters) -> list[DatasetWarning]:
    """A warning if --id_field has left documents without an id."""
    missing = counters["documents"]["without_id"]
    if not missing:
        return []
    message = f"--id_field gives no id for {plural(missing, 'document')}. To trace one, pass --id FILE:LINE."
    return [DatasetWarning(message)]


def _saved_tokenizer(job: Job, counters: Counters) -> SavedTokenizer:
    info = job.tokenizer_info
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
        added_token_matches={token: counters["matches"][token] for token in info.requested},
        hub_commit=info.hub_commit,
        engine=info.engine or info.library,
    )


def _statistics(counters: Counters) -> CorpusStatistics:
    text = counters["text"]
    lengths = counters["selected_lengths"] or counters["lengths"]
    commonest = [(int(token_id), count) for token_id, count in counters["commonest"].items()]
    commonest.sort(key=lambda entry: (-entry[1], entry[0]))
    return CorpusStatistics(
        text_bytes=text["bytes"],
        tokenized=counters["tokens"]["tokenized"],
        unknown_tokens=counters["tokens_seen"]["unknown"],
        bytes_lost=text["bytes_lost"],
        surrogates_replaced=text["surrogates_replaced"],
        special_token_literals=dict(sorted(counters["literals"].items())),
        document_lengths=sorted((int(least), count) for least, count in lengths.items()),
        commonest_tokens=commonest[:_COMMONEST_LISTED],
    )


def _inputs(job: Job, counters: Counters) -> list[InputShare]:
    """The inputs' figures. A shell's glob can make thousands, so in each split the last entry stands for the rest."""
    entries: dict[tuple[int, int], dict[str, Any]] = {}
    counts = accounting.counts_by_input(counters, len(job.sources))
    for number, (source, size) in enumerate(zip(job.sources, job.input_sizes, strict=True)):
        read, skipped = counts[number]
        split = SPLITS[source.split]
        figures: dict[str, Any] = {
            "read": read,
            "skipped": Counter(accounting.in_order_of_steps(skipped, [spec.reason for spec in source.filters])),
            "files": size.files,
            "bytes": size.bytes,
            "documents": counters["documents_by_input"][str(number)],
            "text_bytes": counters["bytes_by_input"][str(number)],
            "tokenized": counters["tokens_by_input"][str(number)],
            "tokens": counters[f"{split}_tokens_by_input"][str(number)],
        }
        if source.weight:
            figures |= {"weight": source.weight}
        listed_as = min(number, MAX_INPUTS_LISTED - 1)
        entry = entries.get((listed_as, source.split))
        if entry:
            entry |= {name: entry[name] + value for name, value in figures.items()}
            entry |= {
                "path": f"{job.sources[listed_as].settings.path} and later inputs",
                "repeat": None,
                "epochs": None,
            }
        else:
            entries[listed_as, source.split] = {
                "path": source.settings.path,
                "split": split,
                "repeat": source.repeat,
                "epochs": warnings.epochs(counters, number) if source.weight else None,
                **figures,
            }
    for entry in entries.values():
        entry["skipped"] = dict(entry["skipped"])
    totals = {split: max(1, counters[f"{split}_tokens_by_input"].total()) for split in SPLITS}
    return [InputShare(**entry, share=entry["tokens"] / totals[entry["split"]]) for entry in entries.values()]
