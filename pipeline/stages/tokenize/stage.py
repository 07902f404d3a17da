"""Encode: one unit's documents to spools of tokens."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec

from pipeline import storage
from pipeline.config import Input
from pipeline.hashing import fingerprint, from_json
from pipeline.readers.input_splits import InputSplit
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker
from pipeline.runtime.task_output import Output, remembered
from pipeline.runtime.threads import ordered_map
from pipeline.runtime.token_file_writer import SpoolWriter
from pipeline.stages.tokenize.batching import Batch, Long, UnitDocuments
from pipeline.stages.tokenize.kept import kept_documents
from pipeline.stages.tokenize.long_document import encode_long
from pipeline.stages.tokenize.rejected import RejectedList
from pipeline.stats.token_statistics import Statistics

_BY_INPUT = {
    "documents_by_input": ("documents", "kept"),
    "tokens_by_input": ("tokens", "encoded"),
    "bytes_by_input": ("text", "bytes"),
}


@dataclass(frozen=True, slots=True)
class EncodeTask:
    source: int
    unit: InputSplit

    @property
    def cost(self) -> int:
        return self.unit.size


def plan(worker: Worker, state: Receipt) -> Iterator[EncodeTask]:
    with storage.open_read(worker.job.path(worker.job.own_folder, "units.jsonl")) as file:
        yield from (from_json(line, EncodeTask) for line in file)


def encode(worker: Worker, step: str, task: EncodeTask) -> Receipt:
    # The unit's place in the dataset is no part of the key, so that its tokens outlive another layout.
    source = worker.job.sources[task.source]
    key = fingerprint(worker.job.encoding_key, replace(source.settings, path="."), task.unit)
    work = functools.partial(_encode_unit, worker, task.unit, source.settings)
    receipt, number = remembered(worker.job, step, key, task.cost, work), str(task.source)
    receipt.spools = [
        msgspec.structs.replace(spool, group=source.split, shares={number: spool.tokens}) for spool in receipt.spools
    ]
    for name, (group, counter) in _BY_INPUT.items():
        receipt.counts[name] = {number: receipt.counts.get(group, {}).get(counter, 0)}
    return receipt


def _encode_unit(worker: Worker, unit: InputSplit, settings: Input, output: Output) -> None:
    objective, statistics = worker.objective, Statistics(worker.objective)
    with RejectedList(output) as rejected, SpoolWriter(output, objective.dtype) as spools:
        documents = UnitDocuments(unit, settings, objective, output.counts, rejected.add)

        def report(tokens: int) -> None:
            output.progress(documents.reader.bytes_read / max(1, unit.size), tokens)

        for is_long, run in itertools.groupby(documents, lambda item: isinstance(item, Long)):
            if is_long:
                for document in run:
                    assert isinstance(document, Long)
                    spools.end_spool()
                    encode_long(worker, document, output, statistics, report)
                continue
            batches = (batch for batch in run if isinstance(batch, Batch) and batch.documents)
            for encoded in ordered_map(
                lambda batch: (batch, *objective.encode(batch.prepared)), batches, worker.threads
            ):
                tokens, rows = kept_documents(objective, *encoded, output.counts, statistics)
                spools.add(tokens, rows)
                output.progress(encoded[0].bytes_read / max(1, unit.size), len(tokens.values))
    output.counts.add(statistics.totals())
    output.counts["documents"]["kept"] += sum(spool.documents for spool in output.receipt.spools)
    receipt = output.receipt
    receipt.examples, receipt.passed_over = statistics.examples, documents.reading.passed_over
    receipt.warnings = documents.reading.warnings
    receipt.lines, receipt.continues_file = documents.lines, unit.start > 0
