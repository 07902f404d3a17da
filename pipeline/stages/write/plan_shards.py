"""Gives every shard its exact range, from the slices' counts alone."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from pipeline.batches.ragged import offsets_of, overlapping
from pipeline.config import Config
from pipeline.config.sources import SPLITS, TRAIN, splits_of
from pipeline.containers import container_for
from pipeline.objectives.base import AnyObjective, RecordKey
from pipeline.runtime.checkpoints import load_checkpoint, save_checkpoint
from pipeline.runtime.job import Job, TaskContext
from pipeline.runtime.state import Labels, State
from pipeline.runtime.token_files import TokenFileReader, TokenSlice, TokenSlices

_MANY_SHARDS = 16  # from one slice


@dataclass(frozen=True)
class RecordRange:
    """Some consecutive records of a split, and the slices that hold them."""

    key: RecordKey  # of its first record
    records: int
    slices: list[TokenSlice]
    start: int  # from the start of the first slice: in tokens for windows, else in records
    stop: int
    cost: int
    labels_checkpoint: str  # empty without classes; their names are too many for every task to carry

    def objective(self, context: TaskContext) -> AnyObjective:
        """The job's objective, which knows the dataset's classes."""
        if not self.labels_checkpoint:
            return context.objective
        state = load_checkpoint(context.job.work, self.labels_checkpoint, State)
        return context.objective.with_labels(state.labels.names)


@dataclass(frozen=True)
class ShardTask(RecordRange):
    """One shard to write."""

    path: str  # in the finished dataset
    is_serialised: bool  # whether the slices hold finished records, as after --shuffle_records


def shard_cuts(config: Config, records: int) -> list[int]:
    """The record at which each shard of a split starts, and the end."""
    if config.num_shards:
        shards = min(config.num_shards, records)  # none is empty
        return [records * index // max(1, shards) for index in range(shards + 1)]
    return [*range(0, records, config.files_per), records]


def count_records(window: int | None, slices: Sequence[TokenSlice]) -> int:
    """The number of records that a split's final slices give."""
    return -(-sum(one.tokens for one in slices) // window) if window else sum(one.records for one in slices)


def record_ranges(job: Job, window: int | None, split: int, state: State, cuts: list[int]) -> Iterator[RecordRange]:
    """Cuts a split's records at these numbers."""
    labels_checkpoint = f"{job.folder}/labels.json" if state.labels.names else ""
    if labels_checkpoint:
        save_checkpoint(job.work, labels_checkpoint, State(labels=Labels(state.labels.names)))
    slices = state.slices_of(split)
    step = window or 1  # what one record takes of a slice's tokens or records
    offsets = offsets_of([one.tokens if window else one.records for one in slices]).tolist()
    total = offsets[-1]
    mean_bytes = sum(one.size for one in slices) / max(1, total)
    for first, last in itertools.pairwise(cuts):
        start = first * step
        stop = min(last * step, total)
        own = overlapping(offsets, start, stop)
        yield RecordRange(
            key=RecordKey(split, record=first),
            records=last - first,
            slices=slices[own],
            start=start - offsets[own.start],
            stop=stop - offsets[own.start],
            cost=int((stop - start) * mean_bytes),
            labels_checkpoint=labels_checkpoint,
        )


def plan_shards(context: TaskContext, state: State) -> Iterator[ShardTask]:
    config = context.job.config
    container = container_for(config, context.job.tokenizer_info.vocab_size)
    for split in splits_of(config):
        is_serialised = config.shuffle_records and split == TRAIN
        window = None if is_serialised else context.objective.window
        slices = state.slices_of(split)
        cuts = shard_cuts(config, count_records(window, slices))
        if window and len(cuts) > 1:
            pieces = (piece for whole in slices for piece in _pieces(context, whole, cuts[1] * window))
            slices = TokenSlices.of(pieces)
        for index, own in enumerate(record_ranges(context.job, window, split, replace(state, slices=slices), cuts)):
            path = container.shard_path(SPLITS[split], index, len(cuts) - 1, own.records)
            yield ShardTask(**vars(own), path=path, is_serialised=is_serialised)


def _pieces(context: TaskContext, whole: TokenSlice, shard_tokens: int) -> Iterator[TokenSlice]:
    """A slice of windows' tokens, cut small if many shards would each have to read all of its rows."""
    step = context.job.sizes.packed_file_segments
    needs_rows = whole.selection or context.objective.needs_document_ends
    if not needs_rows or whole.documents <= step or whole.tokens < _MANY_SHARDS * shard_tokens:
        yield whole
        return
    reader = TokenFileReader(context)
    rows = reader.rows([whole])
    tokens_left = whole.tokens  # the budget may end the slice inside its last document
    for start in range(0, len(rows), step):
        own = rows[start : start + step]
        piece = whole.rows_between(start, start + len(own), reader.schema).holding(own, reader.schema)
        yield msgspec.structs.replace(piece, tokens=min(piece.tokens, tokens_left), start=int(own["offset"][0]))
        tokens_left -= piece.tokens
