"""What a dry run shows of its sample: the documents' lengths, and some finished records."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents, Features, RecordBatch
from pipeline.common.ragged import Array
from pipeline.config.sources import TRAIN
from pipeline.datasets.containers.base import columns_of
from pipeline.datasets.containers.shard_reader import Record
from pipeline.datasets.containers.text_rows import record_of
from pipeline.objectives.base import Objective, RecordKey
from pipeline.planning.sampling import Sample, WeightedDocuments
from pipeline.stages.count_labels import class_names_in
from pipeline.stages.limit_length import tokens_fitting
from pipeline.stages.records import as_windows

_PERCENTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99, "longest": 1}


def length_report(sample: Sample, objective: Objective) -> dict[str, Any]:
    """The lengths of the sampled documents, and what the records' length does to them. Empty if there are none."""
    if not sample.documents:
        return {}
    documents, text_bytes, weights = _joined(sample)
    names = [column.name for column in documents.schema.per_token if column.holds_tokens]
    report: dict[str, Any] = {
        "sampled_documents": len(documents),
        "lengths": {name: _percentiles(documents.column(name).lengths, weights) for name in names},
    }
    if not objective.info.is_stand_in:
        report["bytes_per_token"] = round(float(text_bytes @ weights / (documents.tokens @ weights)), 3)
    needed = objective.lengths_needed(documents)
    if needed:
        is_too_long = np.any([own > limit for limit, own in needed.values()], axis=0)
        is_skipped = tokens_fitting(objective, documents) == 0
        is_cut = is_too_long & ~is_skipped
        is_truncated = objective.has_length_limit and objective.on_too_long != "split"
        shares = {"skipped": is_skipped, "truncated" if is_truncated else "split": is_cut}
        report["too_long"] = {
            "limits": {name: limit for name, (limit, _) in needed.items()},
            "shares": {name: float(np.average(which, weights=weights)) for name, which in shares.items()},
            "to_hold_99_percent": {name: _percentiles(own, weights)["p99"] for name, (_, own) in needed.items()},
        }
    return report


def fitting_shares(sample: Sample, objective: Objective) -> tuple[float, float]:
    """The shares of the documents and of their tokens that are not too long to be written."""
    if not sample.documents:
        return 1, 1
    documents, _, weights = _joined(sample)
    tokens = tokens_fitting(objective, documents)
    return float(np.average(tokens > 0, weights=weights)), float(tokens @ weights / (documents.tokens @ weights))


def _joined(sample: Sample) -> WeightedDocuments:
    documents, text_bytes, weights = zip(*sample.documents, strict=True)
    return WeightedDocuments(Documents.concatenate(documents), np.concatenate(text_bytes), np.concatenate(weights))


def _percentiles(lengths: Array, weights: Array) -> dict[str, int]:
    """For each share, the least length that so many of the documents do not exceed."""
    order = np.argsort(lengths)
    shares = np.round(np.cumsum(weights[order]) / weights.sum(), 12)
    return {name: int(lengths[order[np.searchsorted(shares, share)]]) for name, share in _PERCENTILES.items()}


class SampleRecords(NamedTuple):
    """Some of the records that the sample would give, if it were the corpus."""

    objective: Objective  # which knows the sample's classes
    total: int
    by_number: dict[int, Record]


def sample_records(sample: Sample, objective: Objective, count: int) -> SampleRecords:
    """So many records, evenly spread from the first to the last."""
    if not sample.documents:
        return SampleRecords(objective, 0, {})
    documents = _joined(sample).documents
    documents.rows["number"] = np.arange(len(documents))
    documents = documents.take(np.flatnonzero(tokens_fitting(objective, documents)))
    if objective.has_length_limit:
        documents = objective.truncate(documents)
    if objective.has_labels:
        objective = objective.with_labels(class_names_in(objective, documents, sample.statistics.counters))
    places = [(batch, index) for batch in _record_batches(objective, documents) for index in range(len(batch))]
    records = {}
    for number in np.linspace(0, len(places) - 1, min(count, len(places))).round().astype(int).tolist():
        batch, index = places[number]
        features = objective.build_records(batch.slice(index, index + 1), RecordKey(TRAIN, record=number), Counters())
        records[number] = _as_stored(objective, features)
    return SampleRecords(objective, len(places), records)


def _record_batches(objective: Objective, documents: Documents) -> Iterator[RecordBatch]:
    if not len(documents):
        return
    if objective.packs:
        yield from objective.pack(documents, RecordKey(TRAIN), Counters())
    elif objective.window:
        windows = as_windows(documents, objective.window, objective.needs_document_ends)
        whole = int(documents.tokens.sum()) // objective.window
        yield windows.slice(0, whole) if objective.drops_remainder else windows
    else:
        yield RecordBatch(documents, np.arange(len(documents) + 1))


def _as_stored(objective: Objective, features: Features) -> Record:
    """The one record of a batch, as a shard's reader would give it."""
    if objective.writes_text:
        return record_of({name: np.asarray(values)[0] for name, values in features.items()}, objective.record_features)
    converted = objective.conversion.convert(features, Counters())
    columns = columns_of({name: converted[name] for name in objective.record_features})
    return {name: column[0] for name, column in columns.items()}
