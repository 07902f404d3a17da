"""Checks the ledger, and puts the manifest together."""

import copy
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import msgspec

from pipeline.config import Config
from pipeline.config.sources import SPLITS
from pipeline.counters import Counters
from pipeline.hashing import to_json
from pipeline.manifest import FORMAT_VERSION, Manifest, Split, tokenizer_folder
from pipeline.objectives.base import Objective
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Job, Worker
from pipeline.settings.declaration import declarations
from pipeline.stats import warnings as findings

MAX_INPUTS_LISTED = 100
_COMMONEST_LISTED = 30


def ledger(counts: Counters) -> dict[str, Any]:
    documents = {name: counts["documents"][name] for name in ("read", "kept")}
    tokens = {"encoded": counts["tokens"]["encoded"], "added": counts["added"].total()}
    tokens |= {"written": counts["tokens"]["written"], "dropped": counts["dropped"].total()}
    if (
        documents["read"] != documents["kept"] + counts["skipped"].total()
        or tokens["encoded"] + tokens["added"] != tokens["written"] + tokens["dropped"]
    ):
        raise AssertionError(f"the ledger does not balance, so nothing is published: {documents} {tokens}")
    more = {name: counts["documents"][name] for name in ("truncated", "repeats")}
    reasons = {f"{name}_by_reason": _sorted(counts[name]) for name in ("added", "dropped")}
    return {
        "documents": {**documents, "skipped": {"empty": 0, **_sorted(counts["skipped"])}, **more},
        "tokens": {**tokens, "padding": counts["tokens"]["padding"], **reasons},
    }


def _sorted(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items()))


def dataset_settings(config: Config, objective: Objective) -> dict[str, Any]:
    """Those that shape the dataset and apply to its objective. Beam's options are never among them."""
    settings = {
        name: getattr(config, name)
        for name, declared in declarations(config).items()
        if declared.changes != "nothing" and config.objective in (declared.only or [config.objective])
    }
    for name in ("input_dir", "validation_input", "repeat"):
        settings[name] = settings[name][:MAX_INPUTS_LISTED]
    plain: dict[str, Any] = json.loads(
        to_json(settings | {"chunk_size": objective.chunk_size, "packing": objective.packing})
    )
    return plain


def manifest_of(worker: Worker, state: Receipt, splits: dict[str, Split], files: list[str]) -> Manifest:
    job, objective, counts = worker.job, worker.objective, Counters(state.counts)
    tokenizer, tokenized = job.tokenizer, counts["tokens_by_input"].total()
    passed_over = copy.deepcopy(job.passed_over)
    passed_over.add(state.passed_over)
    warnings = [
        *job.findings,
        *(state.warnings[kind] for kind in sorted(state.warnings)),
        *findings.about_text(objective, counts, state.examples, tokenized),
        *findings.about_selection(objective, counts),
        *findings.about_shards(objective, splits),
    ]
    commonest = sorted(
        ((int(token), count) for token, count in counts["commonest"].items()), key=lambda one: (-one[1], one[0])
    )
    return {
        "format_version": FORMAT_VERSION,
        "name": job.config.name,
        "fingerprint": job.fingerprint,
        "compression": job.config.compression,
        **ledger(counts),
        "tokenizer": {
            "path": tokenizer_folder(job.config.name),
            **{name: getattr(tokenizer, name) for name in ("name", "kind", "library", "vocab_size", "roles", "pad")},
            **{name: list(getattr(tokenizer, name)) for name in ("separator", "begin")},
            "added_token_matches": {token: counts["matches"][token] for token in tokenizer.requested},
        },
        "features": {name: asdict(feature) for name, feature in objective.features.items()},
        "settings": dataset_settings(job.config, objective),
        "inputs": _inputs(job, counts),
        "passed_over": passed_over.by_reason(),
        "warnings": msgspec.to_builtins(warnings),
        "statistics": {
            "text_bytes": counts["text"]["bytes"],
            "tokenized": tokenized,
            **{name: counts["text"][name] for name in ("unknown_tokens", "bytes_lost", "surrogates_replaced")},
            "special_token_literals": _sorted(counts["literals"]),
            "document_lengths": sorted([int(least), count] for least, count in counts["lengths"].items()),
            "commonest_tokens": list(map(list, commonest[:_COMMONEST_LISTED])),
        },
        "versions": job.versions,
        "files": files,
        "splits": {
            name: {"records": split.records, "shards": [_without_none(asdict(shard)) for shard in split.shards]}
            for name, split in splits.items()
        },
    }


def _without_none(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value is not None}


def _inputs(job: Job, counts: Counters) -> list[dict[str, Any]]:
    """A shell's glob can make thousands of inputs. In each split, the last entry then stands for all the rest."""
    entries: dict[tuple[int, int], dict[str, Any]] = {}
    for number, (source, (files, size)) in enumerate(zip(job.sources, job.source_files, strict=True)):
        shares = [counts[f"shares_{split}"][str(number)] for split in range(len(SPLITS))]
        figures = {
            "files": files,
            "bytes": size,
            "documents": counts["documents_by_input"][str(number)],
            "text_bytes": counts["bytes_by_input"][str(number)],
            "tokenized": counts["tokens_by_input"][str(number)],
            "tokens": shares[source.split],
        }
        key = min(number, MAX_INPUTS_LISTED - 1), source.split
        if key in entries:
            entries[key] |= {name: entries[key][name] + value for name, value in figures.items()}
            entries[key] |= {"path": f"{job.sources[key[0]].settings.path} and later inputs", "repeat": None}
        else:
            entries[key] = {
                "path": source.settings.path,
                "split": SPLITS[source.split],
                "repeat": source.repeat,
            } | figures
    totals = {name: max(1, counts[f"shares_{split}"].total()) for split, name in enumerate(SPLITS)}
    return [entry | {"share": entry["tokens"] / totals[entry["split"]]} for entry in entries.values()]
