"""The three stages that make a mixture. They read and write rows, not tokens.

An input's sample is its documents in a random order, each taken if it still fits the quota. To find that without
sorting them all, `CountBins` adds their tokens up in bins of the random key. The bins before the one in which the quota
runs out are taken whole. `ListCandidates` lists the documents of the next few, and `Mix` chooses among those.

Paths that share a name are one input here: an input's number is its `Source.group`.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.common.documents import Column
from pipeline.common.errors import DataError, DatasetWarning, plural, printable
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array, offsets_of, spans_of
from pipeline.config.rules import has_weights
from pipeline.config.sources import TRAIN, weighted_groups
from pipeline.runtime import accounting
from pipeline.runtime.external_sort import KeySchema, write_rows
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput, write_selection
from pipeline.runtime.token_files import KeySlice, TokenFileReader, TokenSlice, TokenSlices
from pipeline.stages.selection import Selection, with_selections
from pipeline.stages.token_budget import FinalTokens

_MAX_EPOCHS = 10_000
_HARMLESS_REMAINDER = 0.004  # as a share of the mixture

# The limits for warnings.
_MAX_USEFUL_EPOCHS = 4
_SHARE_TOLERANCE = 0.005
_LEAST_SHARE_OF_BUDGET = 0.99
_CUT_DOCUMENTS = "Cut long ones with --document_delimiter, or make a larger mixture."

# These decide which documents are drawn, so they are not among the `Sizes`.
_BIN_BITS = 10
_LEAST_CANDIDATES = 4096  # after the bin in which the quota runs out
_HARMLESS_EXCESS = 0.001  # as a share of the mixture

_BINS = 1 << _BIN_BITS
_CANDIDATES = KeySchema(
    per_document=(Column("key", "<u8"), Column("tokens", "<i8"), Column("slice", "<u4"), Column("position", "<u4"))
)


class Quota(NamedTuple):
    """What an input gives to the mixture: `copies` of all its documents, and a sample of `sampled` tokens."""

    available: int  # its training tokens
    copies: int
    sampled: int


@dataclass(frozen=True)
class ScanTask:
    """Some consecutive training slices of an input that is sampled."""

    slices: list[TokenSlice]
    first_slice: int  # the position of the first among the training slices
    quota: Quota
    cost: int
    bins: tuple[int, int] = (0, _BINS)  # the range that is of interest


@dataclass(frozen=True)
class BinCounts:
    """The documents and the tokens that one input has in each bin."""

    input: int
    documents: list[int]
    tokens: list[int]


@dataclass(frozen=True)
class Candidates:
    """Work files that list some of one input's candidates."""

    input: int
    keys: list[KeySlice]


class SampleSearch(StageOutput, frozen=True):
    """What the first two stages find out for `Mix`, by input."""

    bins: dict[int, BinCounts] = msgspec.field(default_factory=dict)
    candidates: dict[int, list[KeySlice]] = msgspec.field(default_factory=dict)

    def work_paths(self) -> Iterable[str]:
        return (keys.path for lists in self.candidates.values() for keys in lists)


class Mixture(StageOutput, frozen=True):
    """The training tokens that each weighted input had to draw from."""

    available: list[int] = msgspec.field(default_factory=list)


class CountBins(Stage[ScanTask, BinCounts]):
    """Counts each sampled input's documents and tokens in each bin."""

    progress_label = "mix"
    task_type = ScanTask
    result_type = BinCounts

    @property
    def name(self) -> str:
        return "count_bins"

    def plan(self, context: TaskContext, state: State) -> Iterator[ScanTask]:
        return _scan_tasks(context, state)

    def run(self, context: TaskContext, task: ScanTask, output: TaskOutput) -> BinCounts:
        rows = TokenFileReader(context).rows(task.slices)
        bins = _bins_of(_random_keys(context, rows, task.quota))
        documents = np.bincount(bins, minlength=_BINS)
        tokens = np.bincount(bins, context.objective.schema.tokens(rows), _BINS).astype(np.int64)
        return BinCounts(_input_of(context, task.slices[0]), documents.tolist(), tokens.tolist())

    def finish(self, context: TaskContext, state: State, results: Sequence[BinCounts]) -> State:
        sums: defaultdict[int, Array] = defaultdict(lambda: np.zeros((2, _BINS), np.int64))
        for result in results:
            sums[result.input] += (result.documents, result.tokens)
        bins = {number: BinCounts(number, *counts.tolist()) for number, counts in sums.items()}
        return state.with_output(SampleSearch(bins))


class ListCandidates(Stage[ScanTask, Candidates]):
    """Lists the documents that may fill the rest of each sample."""

    progress_label = "mix"
    task_type = ScanTask
    result_type = Candidates

    @property
    def name(self) -> str:
        return "list_candidates"

    def plan(self, context: TaskContext, state: State) -> Iterator[ScanTask]:
        for task in _scan_tasks(context, state):
            yield replace(task, bins=_boundary(state, _input_of(context, task.slices[0]), task.quota).bins)

    def run(self, context: TaskContext, task: ScanTask, output: TaskOutput) -> Candidates:
        candidates = []
        for position, token_slice in enumerate(task.slices, task.first_slice):
            rows = TokenFileReader(context).rows([token_slice])
            keys = _random_keys(context, rows, task.quota)
            tokens = context.objective.schema.tokens(rows)
            documents = _CANDIDATES.of(key=keys, tokens=tokens, slice=position, position=np.arange(len(rows)))
            candidates.append(documents[np.isin(_bins_of(keys), range(*task.bins))])
        return Candidates(_input_of(context, task.slices[0]), write_rows(np.concatenate(candidates), output))

    def finish(self, context: TaskContext, state: State, results: Sequence[Candidates]) -> State:
        candidates: dict[int, list[KeySlice]] = {}
        for result in results:
            for keys in result.keys:
                candidates.setdefault(result.input, []).append(keys)
        return state.with_output(SampleSearch(state.get(SampleSearch).bins, candidates))


@dataclass(frozen=True)
class MixTask:
    """One copy of one training slice."""

    slice: TokenSlice
    copy: int
    quota: Quota
    whole_bins: int  # the sample has all the documents of this many bins
    chosen: list[int]  # and the candidates at these positions in the slice
    cost: int


class Mix(Stage[MixTask, Selection]):
    """Writes a selection for each copy of each slice. Each round of copies follows the last, as with --repeat."""

    progress_label = "mix"
    task_type = MixTask
    result_type = Selection

    def plan(self, context: TaskContext, state: State) -> Iterator[MixTask]:
        quotas = _quotas_of(context, state)
        most_excess = _most_excess(context, quotas)
        whole_bins = [0] * len(quotas)
        chosen: defaultdict[int, list[int]] = defaultdict(list)  # by slice
        for number, lists in state.get(SampleSearch).candidates.items():
            boundary = _boundary(state, number, quotas[number])
            whole_bins[number] = boundary.bins[0]
            candidates = TokenFileReader(context, _CANDIDATES).rows(lists)
            for candidate in _fill(candidates, boundary.tokens_left, most_excess):
                chosen[int(candidate["slice"])].append(int(candidate["position"]))

        slices = state.slices_of(TRAIN)
        for copy in range(max(quota.copies for quota in quotas) + 1):
            for position, token_slice in enumerate(slices):
                number = _input_of(context, token_slice)
                quota = quotas[number]
                if copy < max(1, quota.copies + bool(quota.sampled)):
                    own = chosen[position] if copy == quota.copies else []
                    cost = token_slice.documents * context.objective.schema.row.itemsize
                    yield MixTask(token_slice, copy, quota, whole_bins[number], own, cost)

    def run(self, context: TaskContext, task: MixTask, output: TaskOutput) -> Selection:
        schema = context.objective.schema
        rows = TokenFileReader(context).rows([task.slice])
        rows["copy"] = task.copy
        is_drawn = np.ones(len(rows), bool)
        if task.copy == task.quota.copies:
            is_drawn = _bins_of(_random_keys(context, rows, task.quota)) < task.whole_bins
            is_drawn[task.chosen] = True
        result = Selection()
        if task.copy:
            accounting.count_repeats(output.counters, rows[is_drawn], schema)
        else:
            result.leave_out(context, output, "not_sampled", rows[~is_drawn])
        result.slices = write_selection(output, task.slice, rows[is_drawn], schema)
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[Selection]) -> State:
        mixture = Mixture([quota.available for quota in _quotas_of(context, state)])
        mixed = with_selections(state, results).without(SampleSearch).with_output(mixture)
        return replace(mixed, slices=TokenSlices.of(mixed.slices, state.validation_slices()))


def mixture_size(weights: Sequence[float], available: Sequence[float], budget: int | None) -> float:
    """The tokens of a mixture: the budget, or else the most that repeat nothing."""
    return budget or min(tokens / weight for tokens, weight in zip(available, weights, strict=True))


def _input_of(context: TaskContext, token_slice: TokenSlice) -> int:
    return context.job.sources[token_slice.input].group


def _quotas_of(context: TaskContext, state: State) -> list[Quota]:
    """Each training input's quota, from the slices that the select stage left."""
    sources = weighted_groups(context.job.sources)
    weights = [source.weight for source in sources if source.weight]
    available = [0] * len(sources)
    for token_slice in state.slices_of(TRAIN):
        available[_input_of(context, token_slice)] += token_slice.tokens
    names = [printable(source.name) for source in sources]
    if 0 in available:
        raise DataError(
            f"{names[available.index(0)]} cannot have its share of the mixture: none of its documents is left to train "
            "on, after the bad records, the filters, the removal of duplicates and the validation split",
            "Leave this input and its weight out, or drop less of it.",
        )

    total = round(mixture_size(weights, available, context.job.config.max_tokens))
    window = context.objective.window or 1
    if context.objective.drops_remainder and _HARMLESS_REMAINDER * total < window <= total:
        total -= total % window  # or else the last input would lose all of the remainder

    quotas = []
    for number, (name, tokens) in enumerate(zip(names, available, strict=True)):
        # Rounding the running sum makes the quotas add up to the total.
        wanted = round(total * sum(weights[: number + 1])) - round(total * sum(weights[:number]))
        if not context.job.config.max_tokens:
            wanted = min(wanted, tokens)
        if wanted > _MAX_EPOCHS * tokens:
            raise DataError(
                f"{name} has {plural(tokens, 'token')} to train on, so its share of {wanted:,} would repeat it more "
                f"than {_MAX_EPOCHS:,} times",
                "Lower its weight or --max_tokens, or add text.",
            )
        quotas.append(Quota(tokens, *divmod(wanted, tokens)))
    return quotas


def _random_keys(context: TaskContext, rows: Array, quota: Quota) -> Array:
    """The keys in whose order documents are drawn.

    A document so long that all the others together cannot fill the sample gets a key in the first bin.
    """
    keys = HashRng(context.job.config.seed, "mix").bits(rows["number"])
    is_needed = context.objective.schema.tokens(rows) > quota.available - quota.sampled
    return np.where(is_needed, keys >> _BIN_BITS, keys)


def _bins_of(keys: Array) -> Array:
    return (keys >> (64 - _BIN_BITS)).astype(np.int64)


def _scan_tasks(context: TaskContext, state: State) -> Iterator[ScanTask]:
    quotas = _quotas_of(context, state)
    first_slice = 0
    for number, group in itertools.groupby(state.slices_of(TRAIN), functools.partial(_input_of, context)):
        slices = TokenSlices.of(group)
        offsets = offsets_of([token_slice.documents for token_slice in slices]) * context.objective.schema.row.itemsize
        if quotas[number].sampled:
            for start, stop in spans_of(offsets, context.job.sizes.sort_task_bytes):
                cost = int(offsets[stop] - offsets[start])
                yield ScanTask(slices[start:stop], first_slice + start, quotas[number], cost)
        first_slice += len(slices)


class _Boundary(NamedTuple):
    """Where an input's sample runs out."""

    bins: tuple[int, int]  # the range of those whose documents are candidates
    tokens_left: int  # after the bins before them


def _boundary(state: State, number: int, quota: Quota) -> _Boundary:
    counts = state.get(SampleSearch).bins[number]
    documents_before = offsets_of(counts.documents)
    tokens_before = offsets_of(counts.tokens)
    first = int(np.searchsorted(tokens_before, quota.sampled, "right")) - 1
    stop = int(np.searchsorted(documents_before, documents_before[first + 1] + _LEAST_CANDIDATES))
    return _Boundary((first, max(stop, first + 1)), quota.sampled - int(tokens_before[first]))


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


def epochs(state: State, number: int, tokens: int) -> float:
    """How many times over so many tokens hold the training tokens of the weighted input `number`."""
    return tokens / state.get(Mixture).available[number]


def mixture_warnings(context: TaskContext, state: State) -> Iterator[DatasetWarning]:
    if not has_weights(context.job.config):
        return
    tokens: Counter[int] = Counter()
    for number, count in state.get(FinalTokens).by_input(TRAIN).items():
        tokens[context.job.sources[number].group] += count
    total = tokens.total()
    budget = context.job.config.max_tokens
    if budget and total + (context.objective.window or 0) < _LEAST_SHARE_OF_BUDGET * budget:
        yield DatasetWarning(
            f"--max_tokens {budget:,} was not reached: the training split has {plural(total, 'token')}, as no other "
            f"document fits whole. {_CUT_DOCUMENTS}"
        )
    for number, source in enumerate(weighted_groups(context.job.sources)):
        assert source.weight
        name = printable(source.name)
        own_epochs = epochs(state, number, tokens[number])
        if round(own_epochs, 2) > _MAX_USEFUL_EPOCHS:
            yield DatasetWarning(
                f"{name} is repeated for {own_epochs:,.2f} epochs, and a model gains less and less from "
                f"more than {_MAX_USEFUL_EPOCHS}. Lower its weight or --max_tokens, or add text."
            )
        share = tokens[number] / total
        if abs(share - source.weight) > _SHARE_TOLERANCE:
            yield DatasetWarning(
                f"{name} has {share:.1%} of the training tokens, not {source.weight:.1%}: documents are drawn whole, "
                f"and the mixture has too few for that. {_CUT_DOCUMENTS}"
            )
