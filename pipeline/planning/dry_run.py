"""The estimates and the warnings of --dry_run."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pipeline.common.errors import printable
from pipeline.config.sources import Source
from pipeline.planning.plan import Plan
from pipeline.planning.preview import length_report
from pipeline.stages.tokenize.results import filter_warnings, text_warnings
from pipeline.steps import FIELD
from pipeline.steps.scores import score_distributions

_START_SECONDS = 3
_WRITTEN_BYTES_PER_SECOND = 150e6  # for each core, through the stages after tokenizing


def sample_warnings(plan: Plan) -> Iterator[str]:
    """The warnings that a real run would give at its end, as far as the sample shows them."""
    sample = plan.sample
    statistics = sample.statistics
    for warning in text_warnings(plan.objective, statistics.text, sample.frequencies.summary(), statistics.counters):
        yield f"In the sample: {warning}"
    for warning in filter_warnings(plan.job.sources, sample.counts):
        yield f"In the sample: {warning}"
    for source, (read, skipped) in zip(plan.job.sources, sample.counts, strict=True):
        if bad := skipped.get("bad_record"):
            yield (
                f"In the sample: {bad:,} of the {read:,} records of {printable(source.name)} would be skipped as bad. "
                "To see why, leave out --on_bad_record skip."
            )
    if plan.objective.drops_remainder and plan.estimate.records < 1:
        yield f"The corpus looks too small for one record, which takes {plan.objective.window:,} tokens."


def dry_run_report(plan: Plan, cores: int) -> dict[str, Any]:
    """The estimates, as `pipeline.run` returns them."""
    job = plan.job
    estimate = plan.estimate
    tokenizing_seconds = sum(expected.seconds for expected in plan.sample.estimates)
    core_seconds = tokenizing_seconds + estimate.peak_bytes / _WRITTEN_BYTES_PER_SECOND
    inputs = [
        {
            "path": source.settings.path,
            **({"name": source.name} if source.settings.name else {}),
            "files": size.files,
            "bytes": size.bytes,
            "documents": round(expected.documents),
            "tokens": round(expected.tokens),
            **_drop_rates(source, *counts),
        }
        for source, size, expected, counts in zip(
            job.sources, job.input_sizes, plan.sample.estimates, plan.sample.counts, strict=True
        )
    ]
    return {
        "dry_run": True,
        "inputs": inputs,
        "scores": list(map(asdict, score_distributions(plan.sample.statistics.counters))),
        "passed_over": job.unread_files.by_reason(),
        "tokens": round(estimate.tokens),
        **({"unit": "byte"} if job.tokenizer_info.is_stand_in else {}),
        **length_report(plan.sample, plan.objective),
        "records": round(estimate.records),
        "shard_bytes": round(estimate.shard_bytes),
        "peak_disk_bytes": round(estimate.peak_bytes),
        "seconds": round(_START_SECONDS + core_seconds / cores),
        "cores": cores,
    }


def _drop_rates(source: Source, read: int, skipped: dict[str, int]) -> dict[str, Any]:
    """The share of an input's sampled records that each of its filters dropped, if it has filters and was sampled."""
    reasons = [spec.reason for spec in source.filters if spec.kind != FIELD]
    if not (reasons and read):
        return {}
    return {"sampled": read, "drop_rates": {reason: skipped.get(reason, 0) / read for reason in reasons}}
