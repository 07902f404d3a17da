"""Fit: skips or truncates the examples that must stay whole and are too long for a record.

Apart from encoding, so that another --chunk_size needs no tokenizing; and before repeats and budgets are counted.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from pipeline.batches.ragged import Ragged
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker
from pipeline.runtime.task_output import Output
from pipeline.runtime.token_file_writer import SpoolWriter
from pipeline.runtime.token_files import Spool, read_documents


@dataclass(frozen=True)
class FitTask:
    spool: Spool

    @property
    def cost(self) -> int:
        return self.spool.size


def plan(worker: Worker, state: Receipt) -> Iterator[FitTask]:
    return map(FitTask, state.spools)


def fit(worker: Worker, task: FitTask, output: Output) -> None:
    documents, rows = read_documents(worker.job.work, [task.spool])
    objective, counts = worker.objective, output.counts
    kept, sequences = np.ones(len(documents), bool), []
    for index, length in enumerate(documents.lengths.tolist()):
        fitted = objective.fit(documents[index])
        if fitted is None or (len(fitted) < length and worker.job.config.on_too_long == "skip"):
            kept[index] = False
            counts["skipped"]["too_long"] += 1
            counts["documents"]["kept"] -= 1
            counts["tokens"]["encoded"] -= length
        else:
            sequences.append(fitted)
            counts["documents"]["truncated"] += len(fitted) < length
            counts["dropped"]["truncated"] += length - len(fitted)
    with SpoolWriter(output, task.spool.dtype, task.spool.group) as spools:
        spools.add(Ragged.of(sequences, task.spool.dtype), rows[kept])
    output.receipt.spools = [
        replace(spool, shares=dict.fromkeys(task.spool.shares or (), spool.tokens)) for spool in output.receipt.spools
    ]
