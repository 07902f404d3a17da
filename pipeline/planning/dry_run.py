"""What --dry_run finds."""

from collections import ChainMap
from typing import Any

from pipeline import events
from pipeline.objectives.base import Objective
from pipeline.planning.estimate import estimate
from pipeline.planning.inputs import Corpus
from pipeline.runtime.job import Job
from pipeline.stats import warnings as findings
from pipeline.stats.token_statistics import Statistics

_START_SECONDS = 3
_WRITTEN_BYTES_PER_SECOND = 150e6  # for each core, through the steps after encoding


def dry_run_report(
    job: Job, corpus: Corpus, objective: Objective, statistics: Statistics, cores: int
) -> dict[str, Any]:
    counts, needs = statistics.totals(), estimate(corpus, objective)
    first_of_each_kind = ChainMap(*(sample.warnings for sample in corpus.samples))
    for kind in sorted(first_of_each_kind):
        events.warn(str(first_of_each_kind[kind]))
    for finding in findings.about_text(objective, counts, statistics.examples, counts["tokens"]["encoded"]):
        events.warn(f"In the sample: {finding}")
    if objective.window and job.config.remainder == "drop" and needs.records < 1:
        events.warn(f"The corpus looks too small for one record, which takes {objective.window:,} tokens.")
    work = sum(sample.seconds for sample in corpus.samples) + needs.work_bytes / _WRITTEN_BYTES_PER_SECOND
    inputs = [
        {"path": source.settings.path, "files": files, "bytes": size}
        | {"documents": round(sample.documents), "tokens": round(sample.tokens)}
        for source, (files, size), sample in zip(job.sources, job.source_files, corpus.samples, strict=True)
    ]
    return {
        "dry_run": True,
        "inputs": inputs,
        "passed_over": job.passed_over.by_reason(),
        "tokens": round(needs.tokens),
        "records": round(needs.records),
        "shard_bytes": round(needs.shard_bytes),
        "peak_disk_bytes": round(needs.work_bytes),
        "seconds": round(_START_SECONDS + work / cores),
        "cores": cores,
    }
