"""--shuffle_records: the same records, in an order that depends on the seed alone."""

import json

import numpy as np
import pytest

from pipeline.common.sizes import Sizes
from pipeline.stages.shuffle import shuffled_numbers
from tests.support import random_documents

TEXTS = random_documents(300, words=(1, 30))
MANY_PASSES = Sizes(bucket_bytes=12_000, sort_task_bytes=10_000, fan_out=3, read_tokens=100, block_tokens=64)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bpe", {"remainder": "keep", "validation_fraction": 0.1, "compression": "gzip"}),
        ("bpe", {"packing": "none", "shuffle": True, "write_index": True}),
        ("bpe", {"packing": "best_fit", "max_tokens": 5000}),
        ("wordpiece", {"objective": "mlm"}),
        ("unigram", {"objective": "span_corruption"}),
    ],
)
def test_only_the_order_of_the_training_records_changes(make, tokenizers, family, settings):
    settings |= {"encoder_path": tokenizers[family], "num_shards": 3}
    plain = make(TEXTS, **settings)
    shuffled = make(TEXTS, shuffle_records=True, **settings)
    before, after = ([json.dumps(record, sort_keys=True) for record in made.records()] for made in (plain, shuffled))
    assert before != after
    assert sorted(before) == sorted(after)
    assert shuffled.manifest["tokens"] == plain.manifest["tokens"]
    assert shuffled.manifest["splits"].get("validation") == plain.manifest["splits"].get("validation")
    assert make(TEXTS, MANY_PASSES, shuffle_records=True, **settings).shards() == shuffled.shards()


def test_the_order_follows_the_seed_and_not_the_shards(make):
    texts = make(TEXTS, shuffle_records=True).texts()
    assert make(TEXTS, shuffle_records=True, files_per=50).texts() == texts
    assert make(TEXTS, shuffle_records=True, seed=1).texts() != texts


@pytest.mark.parametrize("records", [1, 2, 3, 256, 257, 5000])
def test_any_count_is_permuted(records):
    assert sorted(shuffled_numbers(0, np.arange(records), records)) == list(range(records))


def test_the_shuffle_is_global():
    order = shuffled_numbers(0, np.arange(10_000), 10_000)
    # Ten stretches of the input against ten of the output: chi-squared with 81 degrees of freedom, within four sigma.
    table = np.bincount(order // 1000 * 10 + np.arange(10_000) // 1000, minlength=100)
    assert 81 - 51 < ((table - 100) ** 2 / 100).sum() < 81 + 51
    assert 0.32 < np.abs(np.diff(order)).mean() / 10_000 < 0.35  # a third, for independent neighbours


def test_the_order_is_the_same_in_every_release():
    assert shuffled_numbers(0, np.arange(8), 8).tolist() == [5, 4, 7, 3, 1, 0, 6, 2]
