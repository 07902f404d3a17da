"""Shuffling, splits, de-duplication, repeats and budgets."""

import itertools
from collections import Counter

import numpy as np
import pytest

from pipeline import DataError, storage
from pipeline.common.sizes import Sizes
from tests.support import library_encoder, random_documents, write_jsonl

DOCUMENTS = random_documents(1500, words=(1, 6))
# Makes a small corpus go the way of a huge one.
MANY_PASSES = Sizes(bucket_bytes=6000, sort_task_bytes=12_000, fan_out=3, read_tokens=100, max_group_tokens=3000)


@pytest.fixture
def numbers(make, tokenizers):
    """Runs with a record for each document, and gives each split as the documents' indices."""
    encode = library_encoder(tokenizers["bpe"])
    index = {(*encode(text), 0): number for number, text in enumerate(DOCUMENTS)}

    def run(documents=DOCUMENTS, **settings):
        made = make(documents, packing="none", **settings)
        run.manifest = made.manifest
        splits = [[index[tuple(text)] for text in made.texts(split)] for split in made.manifest["splits"]]
        return splits if splits[1:] else splits[0]

    return run


def in_files(folder, documents, size):
    for start in range(0, len(documents), size):
        write_jsonl(folder / f"{start}.jsonl", documents[start : start + size])
    return folder


def test_the_shuffle_is_global(numbers, tmp_path):
    order = np.array(numbers(in_files(tmp_path / "in", DOCUMENTS, 150), sizes=MANY_PASSES, shuffle=True))
    assert sorted(order) == list(range(1500))
    # Ten sources against ten stretches of the output: chi-squared with 81 degrees of freedom, within four sigma.
    table = np.bincount(order // 150 * 10 + np.arange(1500) // 150, minlength=100)
    assert 81 - 51 < ((table - 15) ** 2 / 15).sum() < 81 + 51
    assert 0.07 < (np.diff(order // 150) == 0).mean() < 0.13
    assert list(order) != numbers(shuffle=True, seed=1)


def test_repeats_do_not_land_together(numbers):
    order = numbers(shuffle=True, repeat=3)
    assert Counter(order) == dict.fromkeys(range(1500), 3)
    assert sum(a == b for a, b in itertools.pairwise(order)) < 10
    places = np.argsort(order, kind="stable").reshape(-1, 3)
    assert 0.22 < np.diff(places).mean() / len(order) < 0.28  # a quarter, for three independent places


@pytest.mark.parametrize(
    "settings",
    [
        {"shuffle": True, "dedupe": True, "repeat": 1.5, "validation_fraction": 0.1, "max_tokens": 15_000},
        {"dedupe": True, "repeat": 2.2, "validation_fraction": 0.1, "remainder": "pad"},
        {"shuffle": True, "packing": "best_fit"},
        {"objective": "mlm", "repeat": 2, "whole_word_mask": True},
        {"objective": "span_corruption", "chunk_size": 32, "shuffle": True},
    ],
)
def test_bytes_do_not_depend_on_files_buckets_passes_or_workers(make, tokenizers, tmp_path, settings):
    family = {"mlm": "wordpiece", "span_corruption": "unigram"}.get(settings.get("objective"), "bpe")
    documents, settings = DOCUMENTS[:700] + DOCUMENTS[100:300], settings | {"encoder_path": tokenizers[family]}
    at_once = make(documents, Sizes(max_group_tokens=3000), files_per=300, **settings)
    spread = make(in_files(tmp_path / "in", documents, 97), MANY_PASSES, files_per=300, processes=2, **settings)
    assert spread.shards() == at_once.shards()
    assert [spread.manifest[key] for key in ("documents", "tokens")] == [
        at_once.manifest[key] for key in ("documents", "tokens")
    ]


def test_dedupe_keeps_the_first_in_order(numbers):
    assert numbers([DOCUMENTS[n] for n in (3, 1, 3, 2, 1, 0, 3)], dedupe=True) == [3, 1, 2, 0]
    assert numbers.manifest["documents"]["skipped"]["duplicate"] == 3


def test_a_document_keeps_its_side(numbers):
    train, validation = numbers(validation_fraction=0.2)
    assert sorted(train + validation) == list(range(1500))
    assert (train, validation) == (sorted(train), sorted(validation))
    assert 250 < len(validation) < 350
    _, fewer = numbers(DOCUMENTS[500:0:-1] * 2, validation_fraction=0.2, seed=5, shuffle=True, repeat=3)
    assert Counter(fewer) == {number: 2 for number in validation if 0 < number <= 500}


def test_a_split_key_keeps_its_group_together(numbers):
    records = [{"text": text, "meta": {"site": [n % 50, str(n % 50)][n // 50 % 2]}} for n, text in enumerate(DOCUMENTS)]
    train, validation = numbers(records, validation_fraction=0.3, split_key="meta.site")
    assert validation
    assert not {number % 50 for number in train} & {number % 50 for number in validation}
    with pytest.raises(DataError, match='no field "site" for --split_key'):
        numbers(records, validation_fraction=0.3, split_key="site")


def test_a_factor_for_each_input_and_their_shares(numbers, tmp_path, tokenizers):
    paths = [write_jsonl(tmp_path / f"{n}.jsonl", DOCUMENTS[n * 500 : n * 500 + 500]) for n in range(3)]
    train, validation = numbers(None, input_dir=paths[:2], validation_input=paths[2], repeat=[0.3, 2.5])
    copies = Counter(train)
    assert validation == list(range(1000, 1500))
    assert ({copies[n] for n in range(500)}, {copies[n] for n in range(500, 1000)}) == ({0, 1}, {2, 3})
    assert 110 < sum(n < 500 for n in train) < 190
    assert 1205 < sum(n >= 500 for n in train) < 1295
    encode = library_encoder(tokenizers["bpe"])
    tokens = [sum(len(encode(DOCUMENTS[n])) + 1 for n in train if n // 500 == source) for source in (0, 1)]
    assert [(one["tokens"], one["share"]) for one in numbers.manifest["inputs"][:2]] == [
        (n, n / sum(tokens)) for n in tokens
    ]


def test_the_budget_comes_after_the_shuffle_and_spares_validation(make, numbers):
    settings = {"shuffle": True, "validation_fraction": 0.1}
    whole, cut = make(DOCUMENTS, **settings), make(DOCUMENTS, max_tokens="1.5k", **settings)
    assert cut.texts() == whole.texts()[: 1500 // 17]
    assert cut.texts("validation") == whole.texts("validation")
    documents = numbers(shuffle=True, max_tokens=1500)
    assert 1450 < numbers.manifest["tokens"]["written"] <= 1500
    assert documents == numbers(shuffle=True)[: len(documents)]


def test_reads_grow_with_the_passes_not_with_the_square(make, monkeypatch, tmp_path):
    reads, original = [], storage.read_into
    monkeypatch.setattr(storage, "read_into", lambda *arguments: reads.append(arguments) or original(*arguments))
    counts = []
    for copies in (1, 4):
        reads.clear()
        make(in_files(tmp_path / f"in{copies}", DOCUMENTS * copies, 100), MANY_PASSES, shuffle=True)
        counts.append(len(reads))
    assert counts[1] < 8 * counts[0]  # in one pass it would be 16 times


def test_only_the_kept_copy_counts_as_truncated(make):
    settings = {"objective": "sft", "on_too_long": "truncate"}
    record = {"prompt": "a", "completion": " b" * 40}
    once, copies = make([record], **settings).manifest, make([record] * 10, dedupe=True, **settings).manifest
    assert (copies["documents"]["kept"], copies["documents"]["truncated"]) == (1, 1)
    assert copies["tokens"] == once["tokens"]
