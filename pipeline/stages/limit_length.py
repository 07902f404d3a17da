"""The limit length stage: skips or truncates the documents that must fit one record, and are too long for it."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents
from pipeline.common.errors import DataError, DatasetWarning
from pipeline.common.ragged import Array
from pipeline.config.sources import wants_provenance
from pipeline.objectives.base import Objective
from pipeline.runtime import accounting
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import SliceTask, StagePerSlice
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput, write_selection
from pipeline.runtime.token_files import TokenFileReader
from pipeline.stages.outcomes import TRUNCATED, outcomes_for, save_outcomes
from pipeline.stages.selection import Selection, with_selections

_MAX_SHARE_SKIPPED_UNASKED = 0.75
_MAX_SHARE_SKIPPED_UNWARNED = 0.1


class LimitLength(StagePerSlice[Selection]):
    """Writes a selection of the documents that stay, in which each row says how many tokens its reader must cut off.

    It is apart from tokenizing, so that another --chunk_size can reuse the tokens.
    """

    progress_label = "limit length"
    result_type = Selection

    def run(self, context: TaskContext, task: SliceTask, output: TaskOutput) -> Selection:
        documents = TokenFileReader(context).documents([task.slice])
        tokens_left = tokens_fitting(context.objective, documents)
        tokens_cut = documents.tokens - tokens_left
        stays = tokens_left > 0
        result = Selection()
        result.leave_out(context, output, "too_long", documents.rows[~stays])
        result.sample(task.slice, "too_long", documents.rows[~stays])

        rows = documents.rows[stays]
        rows["truncated"] = tokens_cut[stays]
        accounting.count_truncated(output.counters, rows)
        if wants_provenance(context.job.config):
            truncated = rows[rows["truncated"] > 0]
            outcomes = outcomes_for(truncated)
            outcomes["stop"] = truncated["truncated"]
            result.outcomes += save_outcomes(output, TRUNCATED, outcomes)
        result.slices = write_selection(output, task.slice, rows, documents.schema)
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[Selection]) -> State:
        _check_most_fit(context.objective, state.totals())
        return with_selections(state, results)


def tokens_fitting(objective: Objective, documents: Documents) -> Array:
    """The tokens that stay of each document. One that is skipped has none."""
    if not objective.has_length_limit:
        return documents.tokens
    tokens_left = objective.truncate(documents).tokens
    return np.where(tokens_left == documents.tokens, tokens_left, 0) if objective.on_too_long == "skip" else tokens_left


def _check_most_fit(objective: Objective, counters: Counters) -> None:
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


def length_warnings(objective: Objective, counters: Counters) -> Iterator[DatasetWarning]:
    share = counters["skipped"]["too_long"] / max(1, counters["documents"]["read"])
    if share > _MAX_SHARE_SKIPPED_UNWARNED:
        shortening = "split" if objective.can_split else "truncate"
        alternative = f", or pass --on_too_long {shortening}" if objective.on_too_long == "skip" else ""
        yield DatasetWarning(
            f"{share:.0%} of the documents were skipped as too long. Raise {objective.length_flags}{alternative}."
        )
