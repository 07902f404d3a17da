"""The limit length stage: skips or truncates the documents that must fit one record, and are too long for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pipeline.common.counters import Counters
from pipeline.common.errors import DataError
from pipeline.objectives.base import AnyObjective
from pipeline.runtime.accounting import samples_of_rows, with_samples
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State, TaskResult, slices_in
from pipeline.runtime.task_output import TaskOutput, write_selection
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.provenance.notes import leave_out, note_truncated

_MAX_SHARE_SKIPPED_UNASKED = 0.75


@dataclass(frozen=True)
class LimitLengthTask:
    """One token file."""

    slice: TokenSlice

    @property
    def cost(self) -> int:
        return self.slice.size


class LimitLength(Stage[LimitLengthTask]):
    """Writes a selection of the documents that stay, in which each row says how many tokens its reader must cut off.

    It is apart from tokenizing, so that another --chunk_size can reuse the tokens.
    """

    step = "limit length"
    task_type = LimitLengthTask

    def plan(self, context: TaskContext, state: State) -> Iterable[LimitLengthTask]:
        return map(LimitLengthTask, state.slices)

    def run(self, context: TaskContext, task: LimitLengthTask, output: TaskOutput) -> TaskResult:
        documents = TokenFileReader(context).documents([task.slice])
        tokens_left = context.objective.truncate(documents).tokens
        tokens_cut = documents.tokens - tokens_left
        stays = tokens_left > 0
        if context.objective.on_too_long == "skip":
            stays &= tokens_cut == 0
        leave_out(context, output, "too_long", documents.rows[~stays])
        rows = documents.rows[stays]
        rows["truncated"] = tokens_cut[stays]
        note_truncated(context, output, rows)
        return TaskResult(
            slices=list(write_selection(output, task.slice, rows, documents.schema)),
            dropped_samples=samples_of_rows(task.slice, "too_long", documents.rows[~stays]),
        )

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        _check_most_fit(context.objective, state.totals())
        return replace(with_samples(state, results), slices=TokenSlices.of(slices_in(results)))


def _check_most_fit(objective: AnyObjective, counters: Counters) -> None:
    """Refuses to skip nearly all of the examples, unless --on_too_long asks for that."""
    too_long = counters["skipped"]["too_long"]
    documents = counters["documents"]["tokenized"]
    is_unasked = objective.config.on_too_long is None and objective.on_too_long == "skip"
    if is_unasked and _MAX_SHARE_SKIPPED_UNASKED * documents < too_long < documents:  # none left has its own error
        raise DataError(
            f"{too_long:,} of the {documents:,} examples are too long for a record",
            f"Raise {objective.length_flags}, or pass --on_too_long truncate. To do without them, pass "
            "--on_too_long skip. The next run reuses the tokens.",
        )
