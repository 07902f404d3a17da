"""One suite for both packers."""

import numpy as np
import pytest

from pipeline.common.documents import Column, Documents, Schema
from pipeline.common.ragged import Ragged
from pipeline.common.sizes import Sizes
from pipeline.objectives import packing
from tests.support import library_encoder, random_documents

PACKERS = {
    "best_fit": packing.best_fit,
    "best_fit_pairs": lambda lengths, capacity: packing.best_fit_pairs(lengths, lengths, (capacity, capacity)),
}


def segments(record, name="text", ids="segment_ids", positions="positions"):
    """A packed record's sequences, after checking that its three features agree."""
    tokens, numbers = np.array(record[name]), np.array(record[ids])
    found = [tokens[numbers == number].tolist() for number in range(1, numbers.max() + 1)]
    padding = [0] * (len(tokens) - sum(map(len, found)))
    assert record[ids] == [number for number, one in enumerate(found, 1) for _ in one] + padding
    assert record[positions] == [place for one in found for place in range(len(one))] + padding
    return found


@pytest.mark.parametrize("packer", PACKERS.values(), ids=PACKERS)
def test_the_worked_example(packer):
    sequences = Ragged.of([np.full(length, n) for n, length in enumerate([5, 2, 3, 1])], np.uint16)
    schema = Schema((Column("text", "<u2", holds_tokens=True),))
    documents = Documents.of(schema, {"text": sequences}, schema.new_rows(4))
    (batch,) = packing.gather(documents, packer(sequences.lengths, 6), Sizes())
    records = packing.pad(batch.segments.column("text"), batch.firsts, 6, padding=9)
    assert records.values.tolist() in (
        [[0, 0, 0, 0, 0, 3], [1, 1, 2, 2, 2, 9]],
        [[0, 0, 0, 0, 0, 9], [1, 1, 2, 2, 2, 3]],
    )
    assert records.segment_ids[1, :5].tolist() == [1, 1, 2, 2, 2]
    assert records.positions.segments[1][:2].tolist() == [2, 3]


@pytest.mark.parametrize("packer", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize("seed", range(10))
def test_fills_equal_textbook_best_fit_decreasing(packer, seed):
    lengths, fills = np.random.default_rng(seed).integers(1, 21, 200), []
    for length in sorted(lengths, reverse=True):
        fitting = [fill for fill in fills if fill + length <= 20]
        if fitting:
            fills[fills.index(max(fitting))] += length
        else:
            fills.append(length)
    found = np.bincount(packer(lengths, 20), lengths)
    assert sorted(found[found > 0]) == sorted(fills)


def test_only_a_document_longer_than_a_record_is_cut(make, tokenizers):
    documents, encode = random_documents(200, words=(1, 40)), library_encoder(tokenizers["bpe"])
    made = make(documents, packing="best_fit", chunk_size=64)
    whole = [[*encode(document), 0] for document in documents]
    expected = [ids[start : start + 64] for ids in whole for start in range(0, len(ids), 64)]
    # The separator and the padding are both 0 here, so only the segment ids can tell them apart.
    assert sorted(one for record in made.records() for one in segments(record)) == sorted(expected)
    assert made.manifest["tokens"]["padding"] == sum(record["segment_ids"].count(0) for record in made.records())


def test_a_record_of_hundreds_of_segments(make):
    first, *_ = make(["a"] * 400, packing="best_fit", chunk_size=700).records()
    assert len(segments(first)) == 350
