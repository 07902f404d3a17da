"""The count lengths stage: bins the lengths of the documents that the dataset will hold. No token is read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice
from pipeline.stats.token_statistics import length_bins


@dataclass(frozen=True)
class CountLengthsTask:
    """One token file."""

    slice: TokenSlice

    @property
    def cost(self) -> int:
        return self.slice.documents


class CountLengths(Stage[CountLengthsTask]):
    """Runs in a job that drops, repeats or cuts tokenized documents. In any other, the tokenize stage's bins hold."""

    step = "count lengths"
    task_type = CountLengthsTask

    def plan(self, context: TaskContext, state: State) -> Iterable[CountLengthsTask]:
        return map(CountLengthsTask, state.slices)

    def run(self, context: TaskContext, task: CountLengthsTask, output: TaskOutput) -> TaskResult:
        rows = TokenFileReader(context).rows([task.slice])
        output.counters["selected_lengths"].update(length_bins(context.objective.schema.tokens(rows)))
        return TaskResult()

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        return state
