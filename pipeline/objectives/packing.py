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

from pipeline.batches.features import Positions
from pipeline.batches.ragged import Array, Ragged, offsets_of, spans_of
from pipeline.objectives.base import ASSEMBLED_TOKENS, LEAST_COST, Contents


class Packed(NamedTuple):
    tokens: Array
    segment_ids: Array
    positions: Positions


def best_fit(lengths: Array, capacity: int) -> Array:
    """Best-fit decreasing (Ding et al. 2024). For each sequence, the index of the one that opened its record."""
    openers = np.arange(len(lengths))
    rooms: list[int] = []  # sorted, and distinct
    with_room: defaultdict[int, list[int]] = defaultdict(list)
    order = np.argsort(-lengths, kind="stable")
    order = order[lengths[order] < capacity]
    chosen = []
    for index, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        tightest = bisect.bisect_left(rooms, length)
        room, opener = capacity, index
        if tightest < len(rooms):
            room = rooms[tightest]
            opener = with_room[room].pop()
            if not with_room[room]:
                del rooms[tightest]
        chosen.append(opener)
        if left := room - length:
            if not with_room[left]:
                bisect.insort(rooms, left)
            with_room[left].append(opener)
    openers[order] = chosen
    return openers


def best_fit_pairs(first: Array, second: Array, capacities: tuple[int, int]) -> Array:
    """The same where each sequence takes room on two sides."""
    sizes = np.stack([first, second], axis=1)
    openers, records = np.arange(len(sizes)), 0
    rooms, opened_by = np.empty((2, len(sizes)), np.int64), np.empty(len(sizes), np.int64)
    weights = np.array(capacities[::-1])  # compares shares of the two capacities, in whole numbers
    for index in np.argsort(-(sizes * weights).max(axis=1), kind="stable"):
        fitting = np.flatnonzero((rooms[0, :records] >= first[index]) & (rooms[1, :records] >= second[index]))
        if len(fitting):
            record = fitting[np.argmin(weights @ rooms[:, fitting])]
        else:
            record, records = records, records + 1
            rooms[:, record], opened_by[record] = capacities, index
        rooms[:, record] -= sizes[index]
        openers[index] = opened_by[record]
    return openers


def cut_to_fit(documents: Ragged, capacity: int) -> Ragged:
    """Only a document longer than a record is cut: into full records and a rest."""
    counts = -(-documents.lengths // capacity)
    nth = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
    starts = np.repeat(documents.offsets[:-1], counts) + nth * capacity
    return Ragged(documents.values, np.append(starts, documents.offsets[-1]))


def gathered(sequences: Ragged, openers: Array) -> Iterator[Contents]:
    """Records come in the order of their openers, so that a shuffled input gives shuffled records."""
    order = np.argsort(openers, kind="stable")
    firsts = np.append(np.flatnonzero(np.diff(openers[order], prepend=-1)), len(order))
    costs = np.maximum(sequences.lengths[order], LEAST_COST)
    for start, stop in spans_of(offsets_of(costs)[firsts], ASSEMBLED_TOKENS):
        own = firsts[start : stop + 1]
        yield Contents(sequences.take(order[own[0] : own[-1]]), own - own[0])


def padded(contents: Contents, length: int, pad: int) -> Packed:
    sequences, firsts = contents.pieces, contents.firsts
    counts = np.diff(firsts)
    numbers = (np.arange(len(sequences)) - np.repeat(firsts[:-1], counts) + 1).astype(np.min_scalar_type(counts.max()))
    # Each record's padding is one more run, with the segment id 0.
    runs = np.insert(sequences.lengths, firsts[1:], length - contents.lengths)
    segment_ids = np.repeat(np.insert(numbers, firsts[1:], 0), runs).reshape(-1, length)
    tokens = np.full(segment_ids.shape, pad, sequences.values.dtype)
    tokens[segment_ids != 0] = sequences.values
    return Packed(tokens, segment_ids, Positions(Ragged(sequences.lengths, firsts), length))
