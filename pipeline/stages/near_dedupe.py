"""The near-dedupe stages: link the documents that share a MinHash band, and find the clusters. No token is read.

A document is named by its label, a number that rises with its place in the corpus. A link joins two labels, and a
cluster is all that links connect. Which links are found depends on how the work was cut; the clusters do not.

`FindLinks` and `MergeLinks` are external sorts. `ResolveClusters` is one task, since a chain of links can be of any
length and a Beam graph cannot loop. It reads only the links, and holds only those of one block of consecutive
documents; the others wait in work files. It sweeps the blocks twice:

1. From the last block to the first, it flattens a block's links. That leaves each of its documents one link at most, to
   its parent. The links that now join two earlier documents are handed on to an earlier block.
2. From the first block to the last, it replaces each parent by the parent's own first document, which is known by then.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.common.documents import BANDS, Column, Schema
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array, offsets_of, spans_of
from pipeline.common.sizes import Sizes
from pipeline.runtime.external_sort import KeySchema, SortPass, SortResult, SortTask, bucket_of_hash, write_rows
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import (
    KeySlice,
    KeySlices,
    TokenFileReader,
    TokenSlice,
    TokenSlices,
    key_slice,
    paths_of,
)
from pipeline.stages.dedupe import KEYS, REASONS, with_drop_keys

_INDEX_BITS = 40  # a label is the position of the document's slice, followed by so many bits of its index

BAND_KEYS = KeySchema(per_document=(Column("band", "<u8"), Column("label", "<u8")))
LINKS = KeySchema(per_document=(Column("label", "<u8"), Column("earlier", "<u8")))

_WORKING_BYTES_PER_LINK = 128


class Links(StageOutput, frozen=True):
    """The `LINKS` found so far."""

    links: KeySlices = KeySlices()

    def work_paths(self) -> Iterable[str]:
        return paths_of(self.links)


@dataclass
class LinksResult(SortResult):
    """The links that one task has written."""

    links: list[KeySlice] = field(default_factory=list)


@dataclass(frozen=True)
class FindLinks(SortPass[LinksResult]):
    """Sorts the documents' bands, and links the documents that share one.

    A pass hands on only one of any equal bands, so that no bucket swells with the copies of one text.
    """

    progress_label = "near dedupe"
    result_type = LinksResult

    def schema(self, context: TaskContext) -> Schema:
        return BAND_KEYS

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        # No token is read. The size counts the memory that the documents' bands take.
        size = BANDS * BAND_KEYS.row.itemsize
        return TokenSlices.of(
            msgspec.structs.replace(token_slice, size=token_slice.documents * size) for token_slice in state.slices
        )

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: LinksResult) -> None:
        if self.number:
            keys = TokenFileReader(context, BAND_KEYS).rows(task.slices)
        else:
            keys = np.concatenate(list(self.first_keys(context, task)))
        keys = keys.take(np.argsort(keys["band"], kind="stable"))
        repeats = np.flatnonzero(keys["band"][1:] == keys["band"][:-1]) + 1
        links = LINKS.of(label=keys["label"][repeats], earlier=keys["label"][repeats - 1])
        if self.is_scatter:
            keys = np.delete(keys, repeats)
            result.sorted_files.append(
                self.scatter_rows(keys, bucket_of_hash(keys["band"], task.buckets), task.buckets, output)
            )
        del keys, repeats
        result.links += write_rows(_fewer_links(links, context.job.sizes), output)

    def finish(self, context: TaskContext, state: State, results: Sequence[LinksResult]) -> State:
        found = KeySlices.of(state.get(Links).links, (links for result in results for links in result.links))
        return super().finish(context, state, results).with_output(Links(found))

    def first_keys(self, context: TaskContext, task: SortTask) -> Iterator[Array]:
        """A key for each band of each document in a first pass's slices."""
        for position, token_slice in enumerate(task.slices, task.first_slice):
            rows = TokenFileReader(context).rows([token_slice])
            labels = labels_of(np.array(position), rows["index"])
            yield BAND_KEYS.of(band=rows["bands"].ravel(), label=np.repeat(labels, BANDS))


@dataclass(frozen=True)
class MergeLinks(SortPass[LinksResult]):
    """Brings each document's links together, since every band that two documents share has linked them once more."""

    progress_label = "near dedupe"
    result_type = LinksResult

    @property
    def name(self) -> str:
        return f"merge_links_{self.number + 1}"

    def schema(self, context: TaskContext) -> Schema:
        return LINKS

    def unsorted(self, state: State) -> Sequence[KeySlice]:
        return state.get(Links).links

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput, result: LinksResult) -> None:
        links = _fewer_links(TokenFileReader(context, LINKS).rows(task.slices), context.job.sizes)
        if not self.is_scatter:
            result.links += write_rows(links, output)
            return
        buckets = bucket_of_hash(HashRng(0, "links").bits(links["label"]), task.buckets)
        order = np.argsort(buckets, kind="stable")
        result.sorted_files.append(self.scatter_rows(links.take(order), buckets[order], task.buckets, output))

    def finish(self, context: TaskContext, state: State, results: Sequence[LinksResult]) -> State:
        merged = KeySlices.of(links for result in results for links in result.links)
        return super().finish(context, state, results).with_output(Links(merged))


@dataclass(frozen=True)
class ClusterTask:
    """All the links of a job."""

    links: list[KeySlice]
    block_starts: list[int]  # the position of each block's first slice
    input_splits: list[int]  # of each slice
    reasons: list[int]  # for the first so many slices: why a cluster that starts there is dropped. Others are kept.
    first_own_slice: int = 0  # the slices before it are not the job's

    @property
    def cost(self) -> int:
        return sum(links.stored_bytes(LINKS) for links in self.links)


@dataclass(frozen=True)
class ClusterResult:
    """The `KEYS` of all near-duplicates."""

    drop_keys: list[KeySlice]


class ResolveClusters(Stage[ClusterTask, ClusterResult]):
    """Makes a key for each near-duplicate, which names the first document of its cluster as the original."""

    progress_label = "near dedupe"
    task_type = ClusterTask
    result_type = ClusterResult

    @property
    def name(self) -> str:
        return "resolve_clusters"

    def plan(self, context: TaskContext, state: State) -> Iterator[ClusterTask]:
        links = state.get(Links).links
        if links:
            offsets = offsets_of([token_slice.documents for token_slice in state.slices])
            block_starts = [start for start, _ in spans_of(offsets, _links_at_once(context.job.sizes))]
            input_splits = [token_slice.origin.input_split for token_slice in state.slices if token_slice.origin]
            assert len(input_splits) == len(state.slices)
            reasons = [REASONS.index("near_duplicate")] * len(input_splits)
            yield ClusterTask(list(links), block_starts, input_splits, reasons)

    def run(self, context: TaskContext, task: ClusterTask, output: TaskOutput) -> ClusterResult:
        drop_keys = []
        for links in _links_to_firsts(context, task, _links_to_parents(context, task, output), output):
            drop_keys += write_rows(_drop_keys(links, task), output)
        return ClusterResult(drop_keys)

    def finish(self, context: TaskContext, state: State, results: Sequence[ClusterResult]) -> State:
        return with_drop_keys(state, (keys for result in results for keys in result.drop_keys)).without(Links)


class _Queues:
    """Links in work files, which wait for the block that one of their ends is in. A sweep takes the blocks in order.

    This is a radix heap: the links for far blocks wait together, and are shared out again as the sweep comes nearer.
    With a queue for each block, the slices to remember would grow with the square of the corpus.
    """

    def __init__(self, context: TaskContext, task: ClusterTask, output: TaskOutput, end: str, first_block: int) -> None:
        self._context = context
        self._output = output
        self._end = end
        self._first_labels = labels_of(np.array(task.block_starts), np.zeros(1, np.uint64))
        self._current = first_block
        radix = context.job.sizes.queues_per_level
        self._widths = [1]  # how many blocks share a queue, at each level
        while self._widths[-1] * radix < len(task.block_starts):
            self._widths.append(self._widths[-1] * radix)
        self._waiting: defaultdict[tuple[int, int], list[KeySlice]] = defaultdict(list)  # by width and first block

    def blocks(self, links: Array) -> Array:
        """The block that each link would wait for."""
        return np.searchsorted(self._first_labels, links[self._end], "right") - 1

    def put(self, links: Array) -> None:
        links = links.take(np.argsort(links[self._end], kind="stable"))
        blocks = self.blocks(links)
        widths = np.ones_like(blocks)
        for width in self._widths:
            widths[blocks // width != self._current // width] = width
        firsts, starts = np.unique(blocks - blocks % widths, return_index=True)
        for file in write_rows(links, self._output):
            for first, (start, stop) in zip(firsts.tolist(), itertools.pairwise([*starts, len(links)]), strict=True):
                queued = key_slice(file.path, int(stop - start), int(start) * LINKS.row.itemsize)
                self._waiting[int(widths[start]), first].append(queued)

    def take(self, block: int) -> Iterator[Array]:
        """The links that wait for a block, a batch at a time."""
        self._current = block
        for width in reversed(self._widths[1:]):
            for links in _read(self._context, self._waiting.pop((width, block - block % width), [])):
                self.put(links)
        return _read(self._context, self._waiting.pop((1, block), []))


def _read(context: TaskContext, slices: list[KeySlice]) -> Iterator[Array]:
    """Some slices' links, in batches that can be flattened."""
    most = _links_at_once(context.job.sizes)
    for start, stop in spans_of(offsets_of([token_slice.documents for token_slice in slices]), most):
        links = TokenFileReader(context, LINKS).rows(slices[start:stop])
        yield from np.split(links, range(most, len(links), most))


class _Parents(NamedTuple):
    """What the first sweep leaves: one link at most for each document."""

    in_own_block: _Queues  # such a parent is a first document
    in_earlier_block: _Queues  # they wait for the parent's block


def _links_to_parents(context: TaskContext, task: ClusterTask, output: TaskOutput) -> _Parents:
    """The first sweep."""
    unseen = _Queues(context, task, output, "label", len(task.block_starts) - 1)
    parents = _Parents(*(_Queues(context, task, output, "earlier", 0) for _ in range(2)))
    for links in _read(context, task.links):
        unseen.put(links)
    for block in reversed(range(len(task.block_starts))):
        own = LINKS.new_rows(0)
        for links in unseen.take(block):
            links = flattened(np.concatenate([own, links]))
            is_own = unseen.blocks(links) == block
            unseen.put(links[~is_own])
            own = links[is_own]
        is_near = parents.in_own_block.blocks(own) == block
        parents.in_own_block.put(own[is_near])
        parents.in_earlier_block.put(own[~is_near])
        output.progress(0.8 * (1 - block / len(task.block_starts)))
    return parents


def _links_to_firsts(context: TaskContext, task: ClusterTask, parents: _Parents, output: TaskOutput) -> Iterator[Array]:
    """The second sweep. It gives a link from each near-duplicate to the first document of its cluster."""
    to_firsts = _Queues(context, task, output, "label", 0)
    for block in range(len(task.block_starts)):
        own = np.concatenate([LINKS.new_rows(0), *to_firsts.take(block), *parents.in_own_block.take(block)])
        own = own.take(np.argsort(own["label"], kind="stable"))
        for later in parents.in_earlier_block.take(block):
            has_parent = np.isin(later["earlier"], own["label"])
            later["earlier"][has_parent] = own["earlier"][np.searchsorted(own["label"], later["earlier"][has_parent])]
            to_firsts.put(later)
        yield own


def _drop_keys(links: Array, task: ClusterTask) -> Array:
    is_own = links["label"] >> _INDEX_BITS >= task.first_own_slice
    links = links[is_own & (links["earlier"] >> _INDEX_BITS < len(task.reasons))]
    first_slices = (links["earlier"] >> _INDEX_BITS).tolist()
    index_mask = 2**_INDEX_BITS - 1
    return KEYS.of(
        slice=(links["label"] >> _INDEX_BITS) - task.first_own_slice,
        index=links["label"] & index_mask,
        reason=[task.reasons[position] for position in first_slices],
        original_input_split=[task.input_splits[position] for position in first_slices],
        original_index=links["earlier"] & index_mask,
    )


def labels_of(slice_positions: Array, indices: Array) -> Array:
    labels: Array = slice_positions.astype(np.uint64) << _INDEX_BITS | indices
    return labels


def _links_at_once(sizes: Sizes) -> int:
    """How many links a task may hand to `flattened`."""
    return sizes.sort_task_bytes // _WORKING_BYTES_PER_LINK + 1


def flattened(links: Array) -> Array:
    """The fewest links that make the same clusters: one from each label to the first of its cluster, by label.

    Each round joins every cluster to the earliest that it has a link to, and then shortens the chains that result.
    """
    labels, ends = np.unique(np.concatenate([links["label"], links["earlier"]]), return_inverse=True)
    ends = ends.reshape(2, -1)
    firsts = np.arange(len(labels))
    while ends.size:
        np.minimum.at(firsts, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(firsts[firsts], firsts):
            firsts = firsts[firsts]
        ends = firsts[ends]
        ends = ends[:, ends[0] != ends[1]]
    later = np.flatnonzero(firsts != np.arange(len(labels)))
    return LINKS.of(label=labels[later], earlier=labels[firsts[later]])


def _fewer_links(links: Array, sizes: Sizes) -> Array:
    """Flattens the links in batches that fit in memory. They are sorted first, so that a document's links meet."""
    order = np.argsort(links["label"], kind="stable")
    batches = np.array_split(order, len(order) // _links_at_once(sizes) + 1)
    return np.concatenate([flattened(links.take(batch)) for batch in batches])
