import pytest

from pipeline import DataError
from tests.objectives.test_packing import segments
from tests.support import library_encoder, random_documents

PAIRS = list(zip(random_documents(80, 0, (1, 20)), random_documents(80, 1, (1, 8)), strict=True))
SETTINGS = {"objective": "seq2seq", "inputs_field": "de", "targets_field": "en", "chunk_size": 48, "target_length": 20}


@pytest.fixture
def run(make):
    return lambda **settings: make([{"de": inputs, "en": targets} for inputs, targets in PAIRS], **SETTINGS | settings)


@pytest.fixture
def encoded(tokenizers):
    return [tuple(library_encoder(tokenizers["bpe"])(text) for text in pair) for pair in PAIRS]


def test_too_long_examples_are_skipped_and_counted(run, encoded):
    made, fitting = run(), [{"inputs": [*a, 0], "targets": [*b, 0]} for a, b in encoded if len(a) < 48 and len(b) < 20]
    assert made.records() == fitting
    assert made.manifest["documents"]["skipped"]["too_long"] == 80 - len(fitting) > 0


def test_truncation_keeps_the_separator_and_is_counted(run, encoded):
    made = run(on_too_long="truncate")
    assert made.records() == [{"inputs": [*a[:47], 0], "targets": [*b[:19], 0]} for a, b in encoded]
    assert made.manifest["tokens"]["dropped"] == sum(len(a[47:]) + len(b[19:]) for a, b in encoded)


def test_packed_sides_stay_paired(run):
    records, found = run(packing="best_fit").records(), []
    for record in records:
        sides = [segments(record, side, f"{side}_segment_ids", f"{side}_positions") for side in ("inputs", "targets")]
        found += zip(*sides, strict=True)
    assert {(len(record["inputs"]), len(record["targets"])) for record in records} == {(48, 20)}
    assert sorted(found) == sorted((record["inputs"], record["targets"]) for record in run().records())
    assert len(records) < len(found)


def test_one_empty_side_is_a_bad_record(make):
    with pytest.raises(DataError, match="line 1: the record's targets are empty"):
        make([{"de": "Hallo", "en": None}], **SETTINGS)
