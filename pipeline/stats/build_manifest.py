"""Checks the ledger, and puts the manifest together."""

import copy
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from pipeline.config import Config
from pipeline.config.sources import SPLITS
from pipeline.containers.trainers import trainer_warnings
from pipeline.counters import Counters
from pipeline.hashing import to_json
from pipeline.manifest import (
    CorpusStatistics,
    DocumentCounts,
    InputShare,
    Manifest,
    PassedOverFiles,
    SavedTokenizer,
    Split,
    TokenCounts,
    tokenizer_folder,
)
from pipeline.objectives.base import Objective
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Job, Worker
from pipeline.settings.declaration import declarations
from pipeline.stats import warnings as findings

MAX_INPUTS_LISTED = 100
_COMMONEST_LISTED = 30


def ledger(counts: Counters) -> tuple[DocumentCounts, TokenCounts]:
    documents = DocumentCounts(
        read=counts["documents"]["read"],
        kept=counts["documents"]["kept"],
        skipped={"empty": 0, **_sorted(counts["skipped"])},
        truncated=counts["documents"]["truncated"],
        repeats=counts["documents"]["repeats"],
    )
    tokens = TokenCounts(
        encoded=counts["tokens"]["encoded"],
        added=counts["added"].total(),
        written=counts["tokens"]["written"],
        dropped=counts["dropped"].total(),
        padding=counts["tokens"]["padding"],
        added_by_reason=_sorted(counts["added"]),
        dropped_by_reason=_sorted(counts["dropped"]),
    )
    if (
        documents.read != documents.kept + sum(documents.skipped.values())
        or tokens.encoded + tokens.added != tokens.written + tokens.dropped
    ):
        raise AssertionError(f"the ledger does not balance, so nothing is published: {documents} {tokens}")
    return documents, tokens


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
        *trainer_warnings(job.config, tokenizer, splits),
    ]
    commonest = sorted(
        ((int(token), count) for token, count in counts["commonest"].items()), key=lambda one: (-one[1], one[0])
    )
    documents, tokens = ledger(counts)
    return Manifest(
        name=job.config.name,
        fingerprint=job.fingerprint,
        compression=job.config.compression,
        documents=documents,
        tokens=tokens,
        tokenizer=SavedTokenizer(
            path=tokenizer_folder(job.config.name),
            name=tokenizer.name,
            kind=tokenizer.kind,
            library=tokenizer.library,
            vocab_size=tokenizer.vocab_size,
            roles=tokenizer.roles,
            pad=tokenizer.pad,
            separator=list(tokenizer.separator),
            begin=list(tokenizer.begin),
            added_token_matches={token: counts["matches"][token] for token in tokenizer.requested},
        ),
        features=dict(objective.features),
        settings=dataset_settings(job.config, objective),
        inputs=_inputs(job, counts),
        passed_over=msgspec.convert(passed_over.by_reason(), dict[str, PassedOverFiles]),
        warnings=warnings,
        statistics=CorpusStatistics(
            text_bytes=counts["text"]["bytes"],
            tokenized=tokenized,
            unknown_tokens=counts["text"]["unknown_tokens"],
            bytes_lost=counts["text"]["bytes_lost"],
            surrogates_replaced=counts["text"]["surrogates_replaced"],
            special_token_literals=_sorted(counts["literals"]),
            document_lengths=sorted((int(least), count) for least, count in counts["lengths"].items()),
            commonest_tokens=commonest[:_COMMONEST_LISTED],
        ),
        versions=job.versions,
        files=files,
        splits=splits,
    )


def _inputs(job: Job, counts: Counters) -> list[InputShare]:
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
    return [InputShare(**entry, share=entry["tokens"] / totals[entry["split"]]) for entry in entries.values()]
