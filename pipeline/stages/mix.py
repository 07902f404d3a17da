"""The three stages that make a mixture. They read and write rows, not tokens.

An input's sample is its documents in a random order, each taken if it still fits the quota. To find that without
sorting them all, `CountBins` adds their tokens up in bins of the random key. The bins before the one in which the quota
runs out are taken whole. `ListCandidates` lists the documents of the next few, and `Mix` chooses among those.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.common.documents import Column
from pipeline.common.errors import DataError, plural, printable
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array, offsets_of, spans_of
from pipeline.config.sources import TRAIN, VALIDATION
from pipeline.runtime import accounting
from pipeline.runtime.external_sort import KeySchema, write_rows
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State, TaskResult, slices_in
from pipeline.runtime.task_output import TaskOutput, write_selection
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.provenance.notes import leave_out

_MAX_EPOCHS = 10_000
_HARMLESS_REMAINDER = 0.004  # as a share of the mixture

# These decide which documents are drawn, so they are not among the `Sizes`.
_BIN_BITS = 10
_LEAST_CANDIDATES = 4096  # after the bin in which the quota runs out
_HARMLESS_EXCESS = 0.001  # as a share of the mixture

_BINS = 1 << _BIN_BITS
_CANDIDATES = KeySchema(
    per_document=(Column("key", "<u8"), Column("tokens", "<i8"), Column("slice", "<u4"), Column("position", "<u4"))
)


class Quota(NamedTuple):
    """What an input gives: all its documents so many times, and then a sample of so many tokens."""

    available: int  # its training tokens
    copies: int
    sampled: int


def mixture_size(weights: Sequence[float], available: Sequence[float], budget: int | None) -> float:
    """The tokens of a mixture: the budget, or else the most that repeat nothing."""
    return budget or min(tokens / weight for tokens, weight in zip(available, weights, strict=True))


def quotas_of(context: TaskContext, state: State) -> list[Quota]:
    """Each training input's quota, from the slices that the select stage left."""
    sources = [source for source in context.job.sources if source.weight]
    weights = [source.weight for source in sources if source.weight]
    available = [0] * len(sources)
    for one in state.slices_of(TRAIN):
        available[one.input] += one.tokens
    paths = [printable(source.settings.path) for source in sources]
    if 0 in available:
        raise DataError(
            f"{paths[available.index(0)]} cannot have its share of the mixture: none of its documents is left to train "
            "on, after the filters, the removal of duplicates and the validation split",
            "Leave this input and its weight out, or drop less of it.",
        )

    total = round(mixture_size(weights, available, context.job.config.max_tokens))
    window = context.objective.window or 1
    if context.objective.drops_remainder and _HARMLESS_REMAINDER * total < window <= total:
        total -= total % window  # or else the last input would lose all of the remainder

    quotas = []
    for number, (path, tokens) in enumerate(zip(paths, available, strict=True)):
        # Rounding the running sum makes the quotas add up to the total.
        wanted = round(total * sum(weights[: number + 1])) - round(total * sum(weights[:number]))
        if not context.job.config.max_tokens:
            wanted = min(wanted, tokens)
        if wanted > _MAX_EPOCHS * tokens:
            raise DataError(
                f"{path} has {plural(tokens, 'token')} to train on, so its share of {wanted:,} would repeat it more "
                f"than {_MAX_EPOCHS:,} times",
                "Lower its weight or --max_tokens, or add text.",
            )
        quotas.append(Quota(tokens, *divmod(wanted, tokens)))
    return quotas


def _random_keys(context: TaskContext, rows: Array, quota: Quota) -> Array:
    """The order in which documents are drawn. One without which the others are too few comes first."""
    keys = HashRng(context.job.config.seed, "mix").bits(rows["number"])
    is_needed = context.objective.schema.tokens(rows) > quota.available - quota.sampled
    return np.where(is_needed, keys >> _BIN_BITS, keys)


def _bins_of(keys: Array) -> Array:
    return (keys >> (64 - _BIN_BITS)).astype(np.int64)


@dataclass(frozen=True)
class ScanTask:
    """Some consecutive training slices of an input that is sampled."""

    slices: list[TokenSlice]
    first_slice: int  # the position of the first among the training slices
    quota: Quota
    cost: int
    bins: tuple[int, int] = (0, _BINS)  # the range that is of interest


def _scan_tasks(context: TaskContext, state: State) -> Iterator[ScanTask]:
    quotas = quotas_of(context, state)
    first_slice = 0
    for number, group in itertools.groupby(state.slices_of(TRAIN), lambda one: one.input):
        slices = TokenSlices.of(group)
        offsets = offsets_of([one.documents for one in slices]) * context.objective.schema.row.itemsize
        if quotas[number].sampled:
            for start, stop in spans_of(offsets, context.job.sizes.sort_task_bytes):
                cost = int(offsets[stop] - offsets[start])
                yield ScanTask(slices[start:stop], first_slice + start, quotas[number], cost)
        first_slice += len(slices)


class CountBins(Stage[ScanTask]):
    """Counts each sampled input's documents and tokens in each bin."""

    step = "mix"
    task_type = ScanTask

    @property
    def name(self) -> str:
        return "count_bins"

    def plan(self, context: TaskContext, state: State) -> Iterator[ScanTask]:
        return _scan_tasks(context, state)

    def run(self, context: TaskContext, task: ScanTask, output: TaskOutput) -> TaskResult:
        rows = TokenFileReader(context).rows(task.slices)
        bins = _bins_of(_random_keys(context, rows, task.quota))
        for unit, weights in (("documents", None), ("tokens", context.objective.schema.tokens(rows))):
            counts = np.bincount(bins, weights).astype(np.int64).tolist()
            by_bin = {str(number): count for number, count in enumerate(counts)}
            output.counters[f"{unit}_by_bin_{task.slices[0].input}"].update(by_bin)
        return TaskResult()

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        return state


@dataclass(frozen=True)
class _Boundary:
    """Where an input's sample runs out."""

    bins: tuple[int, int]  # the range of those whose documents are candidates
    tokens_left: int  # after the bins before them


def _boundary(state: State, number: int, quota: Quota) -> _Boundary:
    counted = state.counters[CountBins().name]
    documents_before, tokens_before = (
        offsets_of([counted.get(f"{unit}_by_bin_{number}", {}).get(str(one), 0) for one in range(_BINS)])
        for unit in ("documents", "tokens")
    )
    first = int(np.searchsorted(tokens_before, quota.sampled, "right")) - 1
    stop = int(np.searchsorted(documents_before, documents_before[first + 1] + _LEAST_CANDIDATES))
    return _Boundary((first, max(stop, first + 1)), quota.sampled - int(tokens_before[first]))


class ListCandidates(Stage[ScanTask]):
    """Lists the documents that may fill the rest of each sample."""

    step = "mix"
    task_type = ScanTask

    @property
    def name(self) -> str:
        return "list_candidates"

    def plan(self, context: TaskContext, state: State) -> Iterator[ScanTask]:
        for task in _scan_tasks(context, state):
            yield replace(task, bins=_boundary(state, task.slices[0].input, task.quota).bins)

    def run(self, context: TaskContext, task: ScanTask, output: TaskOutput) -> TaskResult:
        candidates = []
        for position, one in enumerate(task.slices, task.first_slice):
            rows = TokenFileReader(context).rows([one])
            keys = _random_keys(context, rows, task.quota)
            tokens = context.objective.schema.tokens(rows)
            documents = _CANDIDATES.of(key=keys, tokens=tokens, slice=position, position=np.arange(len(rows)))
            candidates.append(documents[np.isin(_bins_of(keys), range(*task.bins))])
        written = write_rows(np.concatenate(candidates), output)
        by_input = {task.slices[0].input: 0}
        return TaskResult(slices=[msgspec.structs.replace(one, tokens_by_input=by_input) for one in written])

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        return replace(state, keys=TokenSlices.of(slices_in(results)))


@dataclass(frozen=True)
class MixTask:
    """One copy of one training slice."""

    slice: TokenSlice
    copy: int
    quota: Quota
    whole_bins: int  # the sample has all the documents of so many bins
    chosen: list[int]  # and the candidates at these positions in the slice
    cost: int


class Mix(Stage[MixTask]):
    """Writes a selection for each copy of each slice. Each round of copies follows the last, as with --repeat."""

    step = "mix"
    task_type = MixTask

    def plan(self, context: TaskContext, state: State) -> Iterator[MixTask]:
        quotas = quotas_of(context, state)
        most_excess = _most_excess(context, quotas)
        whole_bins = [0] * len(quotas)
        chosen: defaultdict[int, list[int]] = defaultdict(list)  # by slice
        for number, lists in itertools.groupby(state.keys, lambda one: one.input):
            boundary = _boundary(state, number, quotas[number])
            whole_bins[number] = boundary.bins[0]
            candidates = TokenFileReader(context, _CANDIDATES).rows(list(lists))
            for candidate in _fill(candidates, boundary.tokens_left, most_excess):
                chosen[int(candidate["slice"])].append(int(candidate["position"]))

        slices = state.slices_of(TRAIN)
        for copy in range(max(quota.copies for quota in quotas) + 1):
            for position, one in enumerate(slices):
                quota = quotas[one.input]
                if copy < max(1, quota.copies + bool(quota.sampled)):
                    own = chosen[position] if copy == quota.copies else []
                    cost = one.documents * context.objective.schema.row.itemsize
                    yield MixTask(one, copy, quota, whole_bins[one.input], own, cost)

    def run(self, context: TaskContext, task: MixTask, output: TaskOutput) -> TaskResult:
        schema = context.objective.schema
        rows = TokenFileReader(context).rows([task.slice])
        rows["copy"] = task.copy
        is_drawn = np.ones(len(rows), bool)
        if task.copy == task.quota.copies:
            is_drawn = _bins_of(_random_keys(context, rows, task.quota)) < task.whole_bins
            is_drawn[task.chosen] = True
        if task.copy:
            accounting.count_repeats(output.counters, rows[is_drawn], schema)
        else:
            output.counters["available_tokens_by_input"][str(task.slice.input)] += task.slice.tokens
            leave_out(context, output, "not_sampled", rows[~is_drawn])
        return TaskResult(slices=list(write_selection(output, task.slice, rows[is_drawn], schema)))

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        mixed = TokenSlices.of(slices_in(results), state.slices_of(VALIDATION))
        counters = {name: own for name, own in state.counters.items() if name != CountBins().name}
        return replace(state, slices=mixed, keys=TokenSlices(), counters=counters)


def _most_excess(context: TaskContext, quotas: list[Quota]) -> float:
    """By how many tokens a sample may pass its quota. Only windows may end inside a document, to meet a budget."""
    window = context.objective.window
    if not window:
        return 0
    total = sum(quota.copies * quota.available + quota.sampled for quota in quotas)
    shortfall_costs_a_record = context.objective.drops_remainder and total % window == 0
    return max(_HARMLESS_EXCESS * total, window if shortfall_costs_a_record else 0)


def _fill(candidates: Array, tokens_left: int, most_excess: float) -> Array:
    """Takes each candidate that fits, in the order of their keys; then the shortest other, if a little is missing."""
    candidates = candidates.take(np.argsort(candidates["key"], kind="stable"))
    is_taken = np.zeros(len(candidates), bool)
    for position, tokens in enumerate(candidates["tokens"].tolist()):
        if tokens <= tokens_left:
            is_taken[position] = True
            tokens_left -= tokens
    others = np.flatnonzero(~is_taken)
    if tokens_left and len(others):
        shortest = others[candidates["tokens"][others].argmin()]
        is_taken[shortest] = candidates["tokens"][shortest] - tokens_left <= most_excess
    taken: Array = candidates[is_taken]
    return taken
