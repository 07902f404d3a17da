"""The stage that turns links into clusters, and lists all documents but the first of each for dropping.

A chain of links can be of any length, and a Beam graph cannot loop, so one task does this. It reads only the links, and
holds only those of one block of consecutive documents; the others wait in work files. It sweeps the blocks twice:

1. From the last block to the first, it flattens a block's links. That leaves each of its documents one link at most, to
   its parent. The links that now join two earlier documents are handed on to an earlier block.
2. From the first block to the last, it replaces each parent by the parent's own first document, which is known by then.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.batches.ragged import Array, offsets_of, spans_of
from pipeline.runtime.bare_rows import slice_of_rows, write_rows
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice
from pipeline.stages.dedupe import KEYS, REASONS
from pipeline.stages.near_dedupe.links import INDEX_BITS, LINKS, flattened, labels_of, links_at_once


@dataclass(frozen=True)
class ClusterTask:
    """All the links of a job."""

    links: list[TokenSlice]
    block_starts: list[int]  # the position of each block's first slice
    input_splits: list[int]  # of each slice

    @property
    def cost(self) -> int:
        return sum(one.stored_bytes(LINKS) for one in self.links)


class ResolveClusters(Stage[ClusterTask]):
    """Makes a key for each near-duplicate, which names the first document of its cluster as the original."""

    step = "near dedupe"
    task_type = ClusterTask

    @property
    def name(self) -> str:
        return "resolve_clusters"

    def plan(self, context: TaskContext, state: State) -> Iterator[ClusterTask]:
        if state.keys:
            offsets = offsets_of([one.documents for one in state.slices])
            block_starts = [start for start, _ in spans_of(offsets, links_at_once(context.job.sizes))]
            input_splits = [one.origin.input_split for one in state.slices if one.origin]
            assert len(input_splits) == len(state.slices)
            yield ClusterTask(state.keys, block_starts, input_splits)

    def run(self, context: TaskContext, task: ClusterTask, output: TaskOutput) -> TaskResult:
        input_splits = np.array(task.input_splits)
        result = TaskResult()
        for links in _links_to_firsts(context, task, _links_to_parents(context, task, output), output):
            result.slices += write_rows(_drop_keys(links, input_splits), output)
        return result

    def finish(self, context: TaskContext, state: State, results: list[TaskResult]) -> State:
        found = [one for result in results for one in result.slices]
        return replace(state, duplicates=state.duplicates + found, keys=[])


class _Queues:
    """Links in work files, which wait for the block that one of their ends is in."""

    def __init__(self, context: TaskContext, task: ClusterTask, output: TaskOutput, end: str) -> None:
        self._context = context
        self._output = output
        self._end = end
        self._first_labels = labels_of(np.array(task.block_starts), np.zeros(1, np.uint64))
        self._waiting: defaultdict[int, list[TokenSlice]] = defaultdict(list)

    def blocks(self, links: Array) -> Array:
        """The block that each link would wait for."""
        return np.searchsorted(self._first_labels, links[self._end], "right") - 1

    def put(self, links: Array) -> None:
        links = links.take(np.argsort(links[self._end], kind="stable"))
        blocks, counts = np.unique(self.blocks(links), return_counts=True)
        for file in write_rows(links, self._output):
            for block, (start, stop) in zip(blocks.tolist(), itertools.pairwise(offsets_of(counts)), strict=True):
                self._waiting[block].append(slice_of_rows(file, int(start), int(stop), LINKS))

    def take(self, block: int) -> Iterator[Array]:
        """The links that wait for a block, a part at a time, and those that were put last first."""
        return _read(self._context, self._waiting.pop(block, [])[::-1])


def _read(context: TaskContext, slices: list[TokenSlice]) -> Iterator[Array]:
    """Some slices' links, in parts that can be flattened."""
    most = links_at_once(context.job.sizes)
    for start, stop in spans_of(offsets_of([one.documents for one in slices]), most):
        links = TokenFileReader(context, LINKS).rows(slices[start:stop])
        yield from np.split(links, range(most, len(links), most))


def _links_to_parents(context: TaskContext, task: ClusterTask, output: TaskOutput) -> _Queues:
    """The first sweep. Its links wait for the parents' blocks; a parent in a link's own block is a first document."""
    unseen = _Queues(context, task, output, "label")
    to_parents = _Queues(context, task, output, "earlier")
    for links in _read(context, task.links):
        unseen.put(links)
    for block in reversed(range(len(task.block_starts))):
        own = LINKS.new_rows(0)
        for links in unseen.take(block):
            links = flattened(np.concatenate([own, links]))
            is_own = unseen.blocks(links) == block
            unseen.put(links[~is_own])
            own = links[is_own]
        to_parents.put(own)
        output.progress(0.8 * (1 - block / len(task.block_starts)))
    return to_parents


def _links_to_firsts(
    context: TaskContext, task: ClusterTask, to_parents: _Queues, output: TaskOutput
) -> Iterator[Array]:
    """The second sweep. It gives a link from each near-duplicate to the first document of its cluster."""
    to_firsts = _Queues(context, task, output, "label")
    for block in range(len(task.block_starts)):
        # Children in this block come first. They may be parents of later ones, and their own parents are final.
        own = np.concatenate([LINKS.new_rows(0), *to_firsts.take(block)])
        for links in to_parents.take(block):
            is_own = to_firsts.blocks(links) == block
            own = np.concatenate([own, links[is_own]])
            own = own.take(np.argsort(own["label"], kind="stable"))
            later = links[~is_own]
            has_parent = np.isin(later["earlier"], own["label"])
            later["earlier"][has_parent] = own["earlier"][np.searchsorted(own["label"], later["earlier"][has_parent])]
            to_firsts.put(later)
        yield own


def _drop_keys(links: Array, input_splits: Array) -> Array:
    index_mask = 2**INDEX_BITS - 1
    return KEYS.of(
        slice=links["label"] >> INDEX_BITS,
        index=links["label"] & index_mask,
        reason=REASONS.index("near_duplicate"),
        original_input_split=input_splits[links["earlier"] >> INDEX_BITS],
        original_index=links["earlier"] & index_mask,
    )
