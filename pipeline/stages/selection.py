"""What the stages that choose among tokenized documents share: limit length, select and mix."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from pipeline.common.ragged import Array
from pipeline.config.sources import wants_provenance
from pipeline.datasets.manifest import EXCLUDED, DroppedSample
from pipeline.runtime import accounting
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenSlice, TokenSlices
from pipeline.stages.outcomes import Outcomes, outcomes_for, save_outcomes, with_outcomes


class LeftOut(StageOutput, frozen=True):
    """The documents that were skipped after the first stage."""

    by_input: dict[int, dict[str, int]] = msgspec.field(default_factory=dict)
    samples: list[DroppedSample] = msgspec.field(default_factory=list)


@dataclass
class Selection:
    """The result of a task: the documents that stay, and an account of the others."""

    slices: list[TokenSlice] = field(default_factory=list)
    left_out: list[tuple[int, str, int]] = field(default_factory=list)  # an input, a reason, and a count
    samples: list[DroppedSample] = field(default_factory=list)
    outcomes: list[Outcomes] = field(default_factory=list)  # only with provenance

    def leave_out(
        self, context: TaskContext, output: TaskOutput, reason: str, rows: Array, drop_keys: Array | None = None
    ) -> None:
        """Counts and notes skipped documents. For duplicates, `drop_keys` name the documents that are kept instead."""
        accounting.count_left_out(output.counters, reason, rows, context.objective.schema)
        self.note(context, output, reason, rows, drop_keys)

    def note(
        self, context: TaskContext, output: TaskOutput, reason: str, rows: Array, drop_keys: Array | None = None
    ) -> None:
        """Notes skipped documents for their inputs' figures and for provenance, but not in the counters."""
        for number, count in zip(*np.unique(rows["input"], return_counts=True), strict=True):
            self.left_out.append((int(number), reason, int(count)))
        if not wants_provenance(context.job.config):
            return
        outcomes = outcomes_for(rows)
        if drop_keys is not None:
            is_own_split = drop_keys["original_input_split"] == rows["input_split"]
            is_listed = (reason == EXCLUDED) & is_own_split & (drop_keys["original_index"] == rows["index"])
            outcomes["has_original"] = ~is_listed
            outcomes["original_input_split"] = drop_keys["original_input_split"]
            outcomes["original_index"] = drop_keys["original_index"]
        self.outcomes += save_outcomes(output, reason, outcomes)

    def sample(self, token_slice: TokenSlice, reason: str, rows: Array) -> None:
        """Keeps the first few of a slice's skipped documents as samples for the manifest. The rows are in order."""
        for row in rows[: accounting.SAMPLES_PER_REASON]:
            record = token_slice.records_before + int(row["index"])
            self.samples.append(DroppedSample(int(row["input"]), reason, record))


def with_selections(state: State, results: Sequence[Selection]) -> State:
    """The state whose documents are those that the tasks kept, with the others added to its account."""
    earlier = state.get(LeftOut)
    by_input = defaultdict(Counter[str], {number: Counter(counts) for number, counts in earlier.by_input.items()})
    outcomes = []
    for result in results:
        outcomes += result.outcomes
        for number, reason, count in result.left_out:
            by_input[number][reason] += count
    added = (sample for result in results for sample in result.samples)
    samples = accounting.first_samples(itertools.chain(earlier.samples, added))
    left_out = LeftOut({number: dict(counts) for number, counts in by_input.items()}, samples)
    slices = TokenSlices.of(kept for result in results for kept in result.slices)
    return replace(with_outcomes(state, outcomes).with_output(left_out), slices=slices)
