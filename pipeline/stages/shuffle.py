"""The shuffle stages: a global shuffle of the training documents, as an external sort by a random key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.batches.documents import Schema
from pipeline.config.sources import TRAIN, VALIDATION
from pipeline.hashing import HashRng
from pipeline.runtime.external_sort import SortPass, SortTask, bucket_of_hash, write_in_order
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State, TaskResult, slices_in
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices


@dataclass(frozen=True)
class Shuffle(SortPass):
    """One pass of the shuffle. A document's key is a hash of the seed, its number and which copy it is."""

    step = "shuffle"

    def schema(self, context: TaskContext) -> Schema:
        return context.objective.schema

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        return state.slices_of(TRAIN)

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        documents = TokenFileReader(context).documents(task.slices)
        keys = HashRng(context.job.config.seed, "shuffle").bits(documents.rows["copy"], documents.rows["number"])
        order = np.argsort(keys, kind="stable")
        if self.is_scatter:
            buckets = bucket_of_hash(keys, task.buckets)
            return TaskResult(sorted_files=[self.scatter(documents, order, buckets, task, output)])
        written = write_in_order(documents, order, output)
        return TaskResult(slices=[written.holding(documents.rows, documents.schema)])

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        slices = TokenSlices.of(slices_in(results), state.slices_of(VALIDATION))
        return replace(super().finish(context, state, results), slices=slices)
