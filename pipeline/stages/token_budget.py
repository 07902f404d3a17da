"""The token budget stage: cuts each split to its final length, from the slices' counts."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.errors import DataError, Problems, plural
from pipeline.common.ragged import offsets_of
from pipeline.config.sources import SPLITS, TRAIN, splits_of, wants_provenance
from pipeline.datasets.manifest import reason_text
from pipeline.objectives.base import AnyObjective
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage, StageWithoutTasks
from pipeline.runtime.state import DroppedTokens, State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.provenance.notes import dropped_tokens
from pipeline.stages.statistics import length_bins


class TokenBudget(StageWithoutTasks):
    """Applies --max_tokens, and drops the one remainder that each split has."""

    step = "token budget"

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        counters = Counters()
        counters["documents"]["selected"] = sum(one.documents for one in state.slices)
        counters["tokens"]["selected"] = _tokens(state.slices)
        final = []
        dropped: list[DroppedTokens] = []
        for split in splits_of(context.job.config):
            slices = _cut_to_length(context, split, state.slices_of(split), counters, dropped)
            if split == TRAIN and not slices:
                totals = Counters(state.totals(), counters)
                raise _too_small(context.objective, totals, _tokens(state.slices_of(split)))
            for one in slices:
                shares = {str(number): tokens for number, tokens in (one.tokens_by_input or {}).items()}
                counters[f"{SPLITS[split]}_tokens_by_input"].update(shares)
            final.append(slices)
        state = replace(state, provenance=replace(state.provenance, dropped=dropped))
        return replace(state, slices=TokenSlices.of(*final), counters=state.counters | {self.name: counters.plain()})


def check_budget(objective: AnyObjective, problems: Problems) -> None:
    """Reports a budget that is too small for any corpus."""
    config = objective.config
    if config.max_tokens and objective.drops_remainder and config.max_tokens < (objective.window or 0):
        problems.add(
            f"--max_tokens {config.max_tokens} is too small for one record, which takes {objective.window:,}",
            "Raise it, or lower --chunk_size.",
        )


def _tokens(slices: TokenSlices) -> int:
    return sum(one.tokens for one in slices)


def _cut_to_length(
    context: TaskContext, split: int, slices: TokenSlices, counters: Counters, dropped: list[DroppedTokens]
) -> TokenSlices:
    """A split's final slices. What they lack is added to `counters` and to `dropped`."""

    def cut(reason: str, whole: TokenSlices, limit: int) -> TokenSlices:
        kept = _first_tokens(context, whole, limit)
        counters["dropped"][reason] += _tokens(whole) - _tokens(kept)
        if wants_provenance(context.job.config):  # which keeps their token files for longer
            dropped.extend(dropped_tokens(reason, whole, _tokens(kept)))
        return kept

    budget = context.job.config.max_tokens
    if split == TRAIN and budget and _tokens(slices) > budget:
        slices = cut("over_budget", slices, budget)
    if context.objective.drops_remainder:
        slices = cut("remainder", slices, _tokens(slices) - _tokens(slices) % (context.objective.window or 1))
    return slices


def _first_tokens(context: TaskContext, slices: TokenSlices, limit: int) -> TokenSlices:
    """The slices that hold the first so many tokens. Windows may end inside a document; other records may not."""
    offsets = offsets_of([one.tokens for one in slices]).tolist()
    whole = bisect.bisect_right(offsets, limit) - 1
    wanted = limit - offsets[whole]
    before = itertools.islice(slices, whole)
    if not wanted:
        return TokenSlices.of(before)
    schema = context.objective.schema
    rows = TokenFileReader(context).rows([slices[whole]])
    ends = np.cumsum(schema.tokens(rows))
    if context.objective.window:
        rows = rows[: np.searchsorted(ends, wanted) + 1]
        rows["lengths"][-1] -= ends[len(rows) - 1] - wanted  # for the counts alone: the stored row stays as it is
    else:
        rows = rows[ends <= wanted]
    return TokenSlices.of(before, [slices[whole].holding(rows, schema)] if len(rows) else [])


def _too_small(objective: AnyObjective, counters: Counters, available: int) -> DataError:
    """The error for a training split without a record. `available` is its tokens before they were cut."""
    config = objective.config
    window = objective.window
    skipped = Counter({reason_text(reason): count for reason, count in counters["skipped"].items() if count})
    read = f"{plural(counters['documents']['read'], 'document')} read"
    read += "".join(f", {count:,} skipped as {reason}" for reason, count in skipped.most_common())
    cutting = ", or cut long documents with --document_delimiter" if objective.takes("document_delimiter") else ""
    if config.max_tokens and available > config.max_tokens:
        return DataError(
            f"the first training document is longer than --max_tokens {config.max_tokens}, and these records take "
            "whole documents",
            f"Raise it{cutting}.",
        )
    if available and window:
        keep = " Or pass --remainder keep or pad." if objective.takes("remainder") else ""
        return DataError(
            f"the corpus is too small for one record: it has {plural(available, 'token')} to train on, "
            f"and a record takes {window:,} ({read})",
            f"Add text, or lower --chunk_size.{keep}",
        )
    shortening = "split" if objective.can_split else "truncate"
    hints = {
        "too long": "Raise --chunk_size"
        + (f", or pass --on_too_long {shortening}." if objective.on_too_long == "skip" else "."),
        "not sampled": f"Raise --repeat or --max_tokens{cutting}.",
        "too short": "Lower --minimum_size.",
        "bad record": "Run without --on_bad_record skip to see what is wrong with them.",
    }
    otherwise = "Check the input and its fields" + (", and any filters." if skipped else ".")
    fix = next((hints[reason] for reason, _ in skipped.most_common() if reason in hints), otherwise)
    if config.validation_fraction and counters["documents"]["selected"]:
        fix = "All that was kept went to validation: hold out less, or add text."
        fix += "" if objective.is_plain_text else " Examples that share a prompt stay together; see --split_key."
    if counters["documents"]["also_in_validation"]:
        fix = "Documents that are also in --validation_input are never trained on. Give each split its own text."
    return DataError(f"the corpus is too small for one record: no document is left to train on ({read})", fix)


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
