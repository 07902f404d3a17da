"""The token budget stage, which cuts each split to its final length, and the stage that then counts the lengths."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.errors import DataError, DatasetWarning, Problems, plural, printable
from pipeline.common.ragged import offsets_of
from pipeline.config.rules import has_weights
from pipeline.config.sources import TRAIN, sources_of, splits_of, wants_provenance
from pipeline.datasets.manifest import reason_text
from pipeline.datasets.trainers import trainer_for
from pipeline.objectives.base import Objective
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import SliceTask, StagePerSlice, StageWithoutTasks
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.dedupe import Overlaps
from pipeline.stages.outcomes import DroppedTokens, Provenance, dropped_tokens
from pipeline.stages.statistics import length_bins
from pipeline.stages.tokenize.results import TokenizedCorpus

_LEAST_SHARE_OF_BUDGET = 0.9  # that whole documents may fill without a warning


class FinalTokens(StageOutput, frozen=True):
    """The tokens that go into records, by split and then by input."""

    by_split: dict[int, dict[int, int]] = msgspec.field(default_factory=dict)

    def by_input(self, split: int) -> Counter[int]:
        return Counter(self.by_split.get(split, {}))


class TokenBudget(StageWithoutTasks):
    """Applies --max_tokens, and drops the one remainder that each split has."""

    progress_label = "token budget"

    def finish(self, context: TaskContext, state: State, results: Sequence[None]) -> State:
        counters = Counters()
        counters["documents"]["selected"] = sum(token_slice.documents for token_slice in state.slices)
        final = []
        by_split = {}
        dropped: list[DroppedTokens] = []
        for split in splits_of(context.job.config):
            slices = _cut_to_length(context, split, state.slices_of(split), counters, dropped)
            if split == TRAIN and not slices:
                raise _too_small(context.objective, state.with_counters(counters))
            by_input: Counter[int] = Counter()
            for token_slice in slices:
                by_input.update(token_slice.tokens_by_input or {})
            by_split[split] = dict(by_input)
            final.append(slices)
        state = state.with_counters(counters).with_output(FinalTokens(by_split))
        state = state.with_output(msgspec.structs.replace(state.get(Provenance), dropped=dropped))
        return replace(state, slices=TokenSlices.of(*final))


class Lengths(StageOutput, frozen=True):
    """The `length_bins` of the final documents: of one slice as a task's result, and of all as the stage's output."""

    bins: dict[int, int] = msgspec.field(default_factory=dict)


class CountLengths(StagePerSlice[Lengths]):
    """Counts the final documents by length. A job that changes none after tokenizing uses that stage's counts."""

    progress_label = "count lengths"
    result_type = Lengths

    def cost(self, token_slice: TokenSlice) -> int:
        return token_slice.documents

    def run(self, context: TaskContext, task: SliceTask, output: TaskOutput) -> Lengths:
        rows = TokenFileReader(context).rows([task.slice])
        return Lengths(length_bins(context.objective.schema.tokens(rows)))

    def finish(self, context: TaskContext, state: State, results: Sequence[Lengths]) -> State:
        bins: Counter[int] = Counter()
        for result in results:
            bins.update(result.bins)
        return state.with_output(Lengths(dict(bins)))


def check_budget(objective: Objective, problems: Problems) -> None:
    """Reports a budget that is too small for any corpus."""
    config = objective.config
    if config.max_tokens and objective.drops_remainder and config.max_tokens < (objective.window or 0):
        problems.add(
            f"--max_tokens {config.max_tokens} is too small for one record, which takes {objective.window:,}",
            "Raise it, or lower --chunk_size.",
        )


def _tokens(slices: TokenSlices) -> int:
    return sum(token_slice.tokens for token_slice in slices)


def _cut_to_length(
    context: TaskContext, split: int, slices: TokenSlices, counters: Counters, dropped: list[DroppedTokens]
) -> TokenSlices:
    """A split's final slices. What is cut off is added to `counters` and to `dropped`."""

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
    """The slices that hold the first `limit` tokens. Windows may end inside a document; other records may not."""
    offsets = offsets_of([token_slice.tokens for token_slice in slices]).tolist()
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


def _too_small(objective: Objective, state: State) -> DataError:
    """The error for a training split without a record. `state` has the slices as they were before the cut."""
    counters = state.totals()
    available = _tokens(state.slices_of(TRAIN))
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
        trainer = trainer_for(config)
        is_exact = config.trainer and trainer.reads_plain_text_only and not trainer.pads_short_records
        keep = " Or pass --remainder keep." if objective.takes("remainder") and not is_exact else ""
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
        "in excluded dataset": "Add text that the datasets of --exclude_dataset do not hold.",
        "excluded": "Check the list of --exclude_ids.",
        "too short": "Lower --minimum_size.",
        "bad record": "Run without --on_bad_record skip to see what is wrong with them.",
    }
    otherwise = "Check the input and its fields" + (", and any filters." if skipped else ".")
    fix = next((hints[reason] for reason, _ in skipped.most_common() if reason in hints), otherwise)
    if config.validation_fraction and counters["documents"]["selected"]:
        fix = "All that was kept went to validation: hold out less, or add text."
        if not (objective.is_plain_text or objective.writes_text):
            fix += " Examples that share a prompt stay together; see --split_key."
    if state.get(Overlaps).also_in_validation:
        fix = "Documents that are also in --validation_input are never trained on. Give each split its own text."
    return DataError(f"the corpus is too small for one record: no document is left to train on ({read})", fix)


def budget_warnings(objective: Objective, state: State) -> Iterator[DatasetWarning]:
    """The warnings about --max_tokens. A weighted mixture has its own."""
    config = objective.config
    budget = config.max_tokens
    if not budget or has_weights(config):
        return
    shares = state.get(FinalTokens).by_input(TRAIN)
    short = f"--max_tokens {budget:,} was not reached: the training split has {plural(shares.total(), 'token')}"
    if not state.totals()["dropped"]["over_budget"]:
        if shares.total() + (objective.window or 1) <= budget:
            yield DatasetWarning(f"{short}. Add text, or raise --repeat.")
        return
    if not objective.window and shares.total() < _LEAST_SHARE_OF_BUDGET * budget:
        yield DatasetWarning(
            f"{short}, as the next document does not fit whole. Cut long ones with --document_delimiter."
        )
    inputs = state.get(TokenizedCorpus).inputs
    training = sources_of(config)[: len(config.input_dir)]
    drawn = {training[number].group for number in +shares}
    with_text = {source.group: source.name for source, counts in zip(training, inputs, strict=False) if counts.tokens}
    left_out = [name for group, name in with_text.items() if group not in drawn]
    if left_out and not config.shuffle:
        yield DatasetWarning(
            f"--max_tokens keeps the start of the corpus, so {plural(len(left_out), 'input')} gave nothing, such as "
            f"{printable(left_out[0])}. Pass --shuffle to draw from all."
        )
