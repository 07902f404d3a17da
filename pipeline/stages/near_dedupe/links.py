"""Links between near-duplicates, and the two external sorts that find them. No token is read.

A document is named by its label, a number that rises with its place in the corpus. A link joins two labels, and a
cluster is all that links connect. Which links are found depends on how the work was cut; the clusters do not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from pipeline.batches.documents import BANDS, Column, Schema
from pipeline.batches.ragged import Array
from pipeline.hashing import HashRng
from pipeline.runtime.bare_rows import BareRows, BareSortPass, write_rows
from pipeline.runtime.external_sort import SortTask, bucket_of_hash
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State, TaskResult, slices_in
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.sizes import Sizes

INDEX_BITS = 40  # a label is the position of the document's slice, followed by so many bits of its index

BAND_KEYS = BareRows(per_document=(Column("band", "<u8"), Column("label", "<u8")))
LINKS = BareRows(per_document=(Column("label", "<u8"), Column("earlier", "<u8")))

_WORKING_BYTES_PER_LINK = 128


def labels_of(slice_positions: Array, indices: Array) -> Array:
    labels: Array = slice_positions.astype(np.uint64) << INDEX_BITS | indices
    return labels


def links_at_once(sizes: Sizes) -> int:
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
    """Flattens links a part at a time, with each document's side by side."""
    order = np.argsort(links["label"], kind="stable")
    parts = np.array_split(order, len(order) // links_at_once(sizes) + 1)
    return np.concatenate([flattened(links.take(part)) for part in parts])


@dataclass(frozen=True)
class FindLinks(BareSortPass):
    """Sorts the documents' bands, and links the documents that share one.

    Of the equal bands that a pass sees it hands on only one, so no bucket can swell with the copies of one text.
    """

    step = "near dedupe"

    def schema(self, context: TaskContext) -> Schema:
        return BAND_KEYS

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        # No token is read. The size counts the memory that the documents' bands take.
        size = BANDS * BAND_KEYS.row.itemsize
        return TokenSlices.of(msgspec.structs.replace(one, size=one.documents * size) for one in state.slices)

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        if self.number:
            keys = TokenFileReader(context, BAND_KEYS).rows(task.slices)
        else:
            keys = np.concatenate(list(_band_keys(context, task)))
        keys = keys.take(np.argsort(keys["band"], kind="stable"))
        repeats = np.flatnonzero(keys["band"][1:] == keys["band"][:-1]) + 1
        links = LINKS.of(label=keys["label"][repeats], earlier=keys["label"][repeats - 1])
        result = TaskResult()
        if self.is_scatter:
            keys = np.delete(keys, repeats)
            result.sorted_files = [self.scatter_rows(keys, bucket_of_hash(keys["band"], task.buckets), task, output)]
        del keys, repeats
        result.slices = write_rows(_fewer_links(links, context.job.sizes), output)
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        found = TokenSlices.of(state.keys, slices_in(results))
        return replace(super().finish(context, state, results), keys=found)


def _band_keys(context: TaskContext, task: SortTask) -> Iterator[Array]:
    """A key for each band of each document in a first pass's slices."""
    for position, one in enumerate(task.slices, task.first_slice):
        rows = TokenFileReader(context).rows([one])
        labels = labels_of(np.array(position), rows["index"])
        yield BAND_KEYS.of(band=rows["bands"].ravel(), label=np.repeat(labels, BANDS))


@dataclass(frozen=True)
class MergeLinks(BareSortPass):
    """Brings each document's links together, since every band that two documents share has linked them once more."""

    step = "near dedupe"

    @property
    def name(self) -> str:
        return f"merge_links_{self.number + 1}"

    def schema(self, context: TaskContext) -> Schema:
        return LINKS

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        return state.keys

    def sort(self, context: TaskContext, task: SortTask, output: TaskOutput) -> TaskResult:
        links = _fewer_links(TokenFileReader(context, LINKS).rows(task.slices), context.job.sizes)
        if not self.is_scatter:
            return TaskResult(slices=write_rows(links, output))
        buckets = bucket_of_hash(HashRng(0, "links").bits(links["label"]), task.buckets)
        order = np.argsort(buckets, kind="stable")
        return TaskResult(sorted_files=[self.scatter_rows(links.take(order), buckets[order], task, output)])

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        merged = TokenSlices.of(slices_in(results))
        return replace(super().finish(context, state, results), keys=merged)
