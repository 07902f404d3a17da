"""The two orders into which `exchange.py` can bring documents.

Buckets only spread the work. They follow the sort order, so their number never shows in the result.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from pipeline.batches.ragged import Array
from pipeline.config.sources import TRAIN, VALIDATION
from pipeline.counters import Counters
from pipeline.hashing import HashRng
from pipeline.runtime.checkpoints import Receipt
from pipeline.runtime.job import Worker
from pipeline.runtime.token_files import ROW

BUCKET_BYTES = 40 << 20


def bytes_by_input(worker: Worker, state: Receipt) -> list[int]:
    """As encoded. Every pass sees the same figures, and later steps only take documents away."""
    tokens, documents = state.counts["tokens_by_input"], state.counts["documents_by_input"]
    width = np.dtype(worker.objective.dtype).itemsize
    return [
        tokens.get(str(n), 0) * width + documents.get(str(n), 0) * ROW.itemsize for n in range(len(worker.job.sources))
    ]


def _spread(hashes: Array, buckets: int) -> Array:
    spread: Array = (hashes >> 32) * buckets >> 32
    return spread.astype(np.int64)


def _leave_out(rows: Array, reason: str, counts: Counters) -> None:
    counts["skipped"][reason] += len(rows)
    counts["documents"]["kept"] -= len(rows)
    counts["tokens"]["encoded"] -= int(rows["length"].sum())


class Order(ABC):
    """Rows arrive with their `number`, and with their byte position in the encoded corpus as `key`."""

    bucket_count: int
    copies: Array  # how many tasks read each input in the first pass

    @abstractmethod
    def __init__(self, worker: Worker, sizes: list[int]) -> None: ...

    def admit(self, rows: Array, copy: int, counts: Counters) -> Array:
        """In the first pass: the indices of the rows that take part. May set their keys."""
        return np.arange(len(rows))

    @abstractmethod
    def arrange(self, rows: Array, counts: Counters) -> Array:
        """The indices of the rows to keep, in order. Ties keep the order that they came in."""

    @abstractmethod
    def buckets(self, rows: Array) -> Array: ...


class ByContent(Order):
    """Brings copies together and keeps the first. Each pass drops those it sees, so no bucket can swell."""

    def __init__(self, worker: Worker, sizes: list[int]) -> None:
        self.bucket_count = sum(sizes) // BUCKET_BYTES + 1
        self.copies = np.ones(len(sizes), np.int64)

    def arrange(self, rows: Array, counts: Counters) -> Array:
        order = np.lexsort((rows["number"], rows["digest"][:, 1], rows["digest"][:, 0]))
        digests, is_copy = rows["digest"][order], np.zeros(len(rows), bool)
        is_copy[1:] = (digests[1:] == digests[:-1]).all(axis=1)
        _leave_out(rows[order[is_copy]], "duplicate", counts)
        return order[~is_copy]

    def buckets(self, rows: Array) -> Array:
        return _spread(rows["digest"][:, 0], self.bucket_count)


class ForTraining(Order):
    """Train before validation. Train is shuffled, or in corpus order with each round of repeats after the last."""

    def __init__(self, worker: Worker, sizes: list[int]) -> None:
        config = worker.job.config
        self._factors = np.array([source.repeat for source in worker.job.sources])
        self.copies = np.ceil(self._factors).astype(np.int64)
        self._shuffles, self._span = config.shuffle, sum(sizes)
        self._shuffle_dice, self._sample_dice = HashRng(config.seed, "shuffle"), HashRng(config.seed, "sample")
        train_bytes = self._factors @ sizes if config.shuffle else self.copies.max() * self._span
        self._train_buckets = math.floor(train_bytes / BUCKET_BYTES) + 1
        has_validation = config.validation_fraction or config.validation_input
        self.bucket_count = self._train_buckets + (self._span // BUCKET_BYTES + 1 if has_validation else 0)

    def admit(self, rows: Array, copy: int, counts: Counters) -> Array:
        is_train = rows["split"] == TRAIN
        factors = np.where(is_train, self._factors[rows["input"]], 1)
        admitted = copy + self._sample_dice.uniform(rows["number"]) < factors
        if copy:
            counts["documents"]["repeats"] += int(admitted.sum())
            counts["tokens"]["encoded"] += int(rows["length"][admitted].sum())
        else:
            _leave_out(rows[~admitted], "not_sampled", counts)
        keys = self._shuffle_dice.bits(copy, rows["number"]) if self._shuffles else rows["key"] + copy * self._span
        rows["key"] = np.where(is_train, keys, rows["key"])
        return np.flatnonzero(admitted)

    def arrange(self, rows: Array, counts: Counters) -> Array:
        return np.lexsort((rows["key"], rows["split"]))

    def buckets(self, rows: Array) -> Array:
        in_order = (rows["key"] // BUCKET_BYTES).astype(np.int64)
        train = _spread(rows["key"], self._train_buckets) if self._shuffles else in_order
        return np.where(rows["split"] == VALIDATION, self._train_buckets + in_order, train)
