"""The near-dedupe stages, over the content keys of what is excluded and then of the job's own documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from pipeline.common.documents import UNEDITED, content_keys_of, count_content_keys
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array
from pipeline.config.rules import keeps_unedited_digests
from pipeline.datasets.manifest import EXCLUDED, IN_EXCLUDED_DATASET
from pipeline.runtime.external_sort import SortTask
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices
from pipeline.runtime.work_folder import is_staged
from pipeline.stages.dedupe import REASONS
from pipeline.stages.exclude.digests import key_schema, read_stored
from pipeline.stages.exclude.listed import Excluded, FindListed
from pipeline.stages.near_dedupe import BAND_KEYS, ClusterTask, FindLinks, MergeLinks, ResolveClusters, labels_of

_PROGRESS_LABEL = FindListed.progress_label


def content_key_bytes(near_dedupe: bool) -> int:
    """The most that one document adds to the sort: its content keys, its digest as it was read, and its place."""
    return (count_content_keys(near_dedupe) + 2) * BAND_KEYS.row.itemsize


def _all_slices(state: State) -> TokenSlices:
    """The listed documents come first, so that a takedown outranks any other reason."""
    excluded = state.get(Excluded)
    return TokenSlices.of(excluded.listed, excluded.stored, state.slices)


@dataclass(frozen=True)
class FindExcludedLinks(FindLinks):
    """Links the documents that share a content key."""

    progress_label = _PROGRESS_LABEL

    def unsorted(self, state: State) -> Sequence[TokenSlice]:
        return _all_slices(state)

    def bytes_held(self, context: TaskContext, token_slice: TokenSlice) -> int:
        if self.number:
            return super().bytes_held(context, token_slice)
        return token_slice.documents * content_key_bytes(context.job.config.near_dedupe)

    def first_keys(self, context: TaskContext, task: SortTask) -> Iterator[Array]:
        for position, token_slice in enumerate(task.slices, task.first_slice):
            indices, keys = _keys_of(context, token_slice)
            labels = np.repeat(labels_of(np.array(position), indices), keys.shape[1])
            keys[:, 1:][keys[:, 1:] == keys[:, :1]] = 0  # a text that no step has edited has the same digest twice
            is_set = keys.ravel() != 0  # 0 stands for no key
            yield BAND_KEYS.of(band=keys.ravel()[is_set], label=labels[is_set])


def _keys_of(context: TaskContext, token_slice: TokenSlice) -> tuple[Array, Array]:
    """The indices of a slice's documents, and a row of keys for each."""
    config = context.job.config
    assert token_slice.origin
    if is_staged(token_slice.path):
        return read_stored(token_slice, config.near_dedupe)
    if token_slice.tokens:
        rows = TokenFileReader(context).rows([token_slice])
        keys = [content_keys_of(rows), *([rows[UNEDITED]] if keeps_unedited_digests(config) else [])]
    else:
        listed = msgspec.structs.replace(token_slice, origin=None)
        rows = TokenFileReader(context, key_schema(config.near_dedupe)).rows([listed])
        keys = [rows["keys"]]
    if config.exclude_ids:
        # Its place links a listed document to itself, even if a filter gave it another text the second time.
        keys.append(HashRng(0, "places").bits(token_slice.origin.input_split, rows["index"]))
    return rows["index"], np.column_stack(keys)


@dataclass(frozen=True)
class MergeExcludedLinks(MergeLinks):
    """Brings each document's links together."""

    progress_label = _PROGRESS_LABEL

    @property
    def name(self) -> str:
        return f"exclude_{super().name}"


class ResolveExcludedClusters(ResolveClusters):
    """Makes a key for each of the job's documents whose cluster starts with an excluded one."""

    progress_label = _PROGRESS_LABEL

    @property
    def name(self) -> str:
        return f"exclude_{super().name}"

    def plan(self, context: TaskContext, state: State) -> Iterator[ClusterTask]:
        excluded = state.get(Excluded)
        reasons = [REASONS.index(EXCLUDED)] * len(excluded.listed)
        reasons += [REASONS.index(IN_EXCLUDED_DATASET)] * len(excluded.stored)
        for task in super().plan(context, replace(state, slices=_all_slices(state))):
            yield replace(task, reasons=reasons, first_own_slice=len(reasons))
