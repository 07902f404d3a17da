"""Packs whole sequences into records of one length.

    sequences    A A A A A   B B   C C C   D          length 6

    text         A A A A A D   |  B B C C C pad
    segment_ids  1 1 1 1 1 2   |  1 1 2 2 2 0
    positions    0 1 2 3 4 0   |  0 1 0 1 2 0

Padding is where the segment id is 0. Its token id says nothing: that may be a real token too.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.common.documents import LEAST_COST, Documents, Feature, Positions, RecordBatch
from pipeline.common.ragged import Array, Ragged, offsets_of, spans_of
from pipeline.common.sizes import Sizes


class Packed(NamedTuple):
    """Records of one length, one in each row."""

    values: Array
    segment_ids: Array
    positions: Positions


def numbering_feature(length: int) -> Feature:
    """How the segment ids, or the positions, of records of this length are described."""
    return Feature(length, bounds=(0, length))


def best_fit(lengths: Array, capacity: int) -> Array:
    """Best-fit decreasing (Ding et al. 2024). Returns, for each sequence, the index of its record's first sequence.

    From the longest to the shortest, each sequence goes into the fullest record that has room for it, or else opens a
    new record. Records are grouped by their free room, so each sequence costs one binary search, after the sort.
    """
    openers = np.arange(len(lengths))
    rooms: list[int] = []  # sorted, and distinct
    with_room: defaultdict[int, list[int]] = defaultdict(list)
    order = np.argsort(-lengths, kind="stable")
    order = order[lengths[order] < capacity]
    chosen = []
    for index, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        tightest = bisect.bisect_left(rooms, length)
        room = capacity
        opener = index
        if tightest < len(rooms):
            room = rooms[tightest]
            opener = with_room[room].pop()
            if not with_room[room]:
                del rooms[tightest]
        chosen.append(opener)
        left = room - length
        if left:
            if not with_room[left]:
                bisect.insort(rooms, left)
            with_room[left].append(opener)
    openers[order] = chosen
    return openers


def best_fit_pairs(first: Array, second: Array, capacities: tuple[int, int]) -> Array:
    """As `best_fit`, where each sequence takes room on two sides, an encoder's and a decoder's.

    Each sequence is compared with every record, so the cost is quadratic in the size of the group.
    """
    sizes = np.stack([first, second], axis=1)
    openers = np.arange(len(sizes))
    records = 0
    rooms = np.empty((2, len(sizes)), np.int64)
    opened_by = np.empty(len(sizes), np.int64)
    weights = np.array(capacities[::-1])  # compares shares of the two capacities, in whole numbers
    for index in np.argsort(-(sizes * weights).max(axis=1), kind="stable"):
        fitting = np.flatnonzero((rooms[0, :records] >= first[index]) & (rooms[1, :records] >= second[index]))
        if len(fitting):
            record = fitting[np.argmin(weights @ rooms[:, fitting])]
        else:
            record = records
            records += 1
            rooms[:, record] = capacities
            opened_by[record] = index
        rooms[:, record] -= sizes[index]
        openers[index] = opened_by[record]
    return openers


def cut_to_fit(documents: Documents, capacity: int) -> Documents:
    """Cuts each document that is longer than a record into full records and a rest."""
    offsets = offsets_of(documents.tokens)
    counts = -(-documents.tokens // capacity)
    nth = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
    starts = np.repeat(offsets[:-1], counts) + nth * capacity
    return documents.cut(np.append(starts, offsets[-1]))


def gather(segments: Documents, openers: Array, sizes: Sizes) -> Iterator[RecordBatch]:
    """Yields batches of records, given the `openers` from `best_fit`.

    Records come in the order of their first sequences, so that shuffled documents give shuffled records.
    """
    order = np.argsort(openers, kind="stable")
    firsts = np.append(np.flatnonzero(np.diff(openers[order], prepend=-1)), len(order))
    costs = np.maximum(segments.tokens[order], LEAST_COST)
    for start, stop in spans_of(offsets_of(costs)[firsts], sizes.packed_batch_tokens):
        own = firsts[start : stop + 1]
        yield RecordBatch(segments.take(order[own[0] : own[-1]]), own - own[0])


def pad(segments: Ragged, firsts: Array, length: int, padding: int) -> Packed:
    """Lays segments out in rows of one length. Row i has those from `firsts[i]` up to `firsts[i + 1]`."""
    counts = np.diff(firsts)
    numbers = np.arange(len(segments)) - np.repeat(firsts[:-1], counts) + 1
    numbers = numbers.astype(np.min_scalar_type(counts.max()))
    # Each record's padding is one more run, with the segment id 0.
    runs = np.insert(segments.lengths, firsts[1:], length - np.diff(segments.offsets[firsts]))
    segment_ids = np.repeat(np.insert(numbers, firsts[1:], 0), runs).reshape(-1, length)
    positions = Positions(Ragged(segments.lengths, firsts), length)
    return Packed(spread(segments.values, segment_ids, padding), segment_ids, positions)


def spread(values: Array, segment_ids: Array, padding: int) -> Array:
    """Lays a per-token column's values out in the rows that `segment_ids` describe."""
    rows = np.full(segment_ids.shape, padding, values.dtype)
    rows[segment_ids != 0] = values
    return rows
