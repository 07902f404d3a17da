"""--weights."""

import random
from collections import Counter

import pytest

from pipeline import Config, DataError, Input, SettingsError
from pipeline.common.sizes import Sizes
from tests.support import create, library_encoder, random_documents, write_jsonl

WEIGHTS = [0.5, 0.3, 0.2]
SMALL = Sizes(block_bytes=9000, batch_characters=9000, token_file_bytes=30_000, sort_task_bytes=40_000)


def texts_of(letter, count, words):
    return [f"{letter} {text}" for text in random_documents(count, ord(letter), words)]


# The first has more documents than are candidates, and the second a few that are a large part of any mixture.
TEXTS = [
    texts_of("a", 9000, (1, 4)),
    texts_of("b", 400, (3, 60)) + texts_of("b", 4, (900, 2000)),
    texts_of("c", 300, (5, 20)),
]


@pytest.fixture
def inputs(tmp_path):
    return [write_jsonl(tmp_path / f"{letter}.jsonl", texts) for letter, texts in zip("abc", TEXTS, strict=True)]


@pytest.fixture
def by_input(tokenizers):
    """Gives the copies of each of an input's documents, and each input's tokens, from the shards alone."""
    encode = library_encoder(tokenizers["bpe"])
    first_ids = [encode(f"{letter} 1")[0] for letter in "abc"]

    def count(made):
        copies = [Counter(), Counter(), Counter()]
        document = []
        for token in (token for record in made.texts() for token in record):
            document.append(token)
            if token == 0:
                copies[first_ids.index(document[0])][tuple(document)] += 1
                document = []
        if document:
            copies[first_ids.index(document[0])][tuple(document)] += 1
        return copies, [sum(len(one) * times for one, times in own.items()) for own in copies]

    return count


def shares(tokens):
    return [own / sum(tokens) for own in tokens]


def test_without_a_budget_it_is_the_largest_mixture_that_repeats_nothing(make, inputs, by_input):
    made = make(input_dir=inputs, weights=[5, 3, 2], packing="none")
    copies, tokens = by_input(made)
    assert shares(tokens) == pytest.approx(WEIGHTS, abs=0.001)
    assert [set(own.values()) for own in copies] == [{1}] * 3
    assert len(copies[2]) == 300
    listed = made.manifest["inputs"]
    assert [one["tokens"] for one in listed] == tokens
    assert [one["weight"] for one in listed] == WEIGHTS
    assert [one["epochs"] for one in listed] == [
        own / one["tokenized"] for own, one in zip(tokens, listed, strict=True)
    ]
    assert not made.warnings


@pytest.mark.parametrize(
    ("budget", "settings"), [(20_000, {"chunk_size": 1024}), (150_000, {"shuffle": True, "chunk_size": 99})]
)
def test_a_budget_is_met_by_sampling_and_repeating(make, inputs, by_input, budget, settings):
    made = make(input_dir=inputs, weights=WEIGHTS, max_tokens=budget, **settings)
    copies, tokens = by_input(made)
    assert sum(tokens) == budget - budget % (settings["chunk_size"] + 1)
    assert shares(tokens) == pytest.approx(WEIGHTS, abs=0.005)
    assert [one["tokens"] for one in made.manifest["inputs"]] == tokens
    assert all(max(own.values()) <= one["epochs"] + 1 for own, one in zip(copies, made.manifest["inputs"], strict=True))


def test_shares_are_of_what_is_left_to_train_on(make, inputs, by_input):
    write_jsonl(inputs[2], TEXTS[2] * 3)
    settings = {"dedupe": True, "validation_fraction": 0.2, "minimum_size": 8, "provenance": True}
    made = make(input_dir=inputs, weights=WEIGHTS, packing="none", **settings)
    copies, tokens = by_input(made)
    assert shares(tokens) == pytest.approx(WEIGHTS, abs=0.005)
    assert not any(tuple(text) in own for text in made.texts("validation") for own in copies)


def test_bytes_depend_on_the_seed_and_not_on_sizes_workers_or_spelling(make, inputs):
    settings = {"max_tokens": 60_000, "packing": "none"}
    at_once = make(input_dir=inputs, weights=WEIGHTS, **settings).shards()
    tables = [Input(str(path), weight=weight) for path, weight in zip(inputs, WEIGHTS, strict=True)]
    assert make(input_dir=tables, sizes=SMALL, processes=2, **settings).shards() == at_once
    assert make(input_dir=inputs, weights=WEIGHTS, seed=1, **settings).shards() != at_once


def test_a_document_without_which_the_quota_cannot_be_met_is_drawn(make, tmp_path):
    texts = texts_of("a", 200, (5, 10)) + texts_of("b", 1, (300, 300))
    random.Random(0).shuffle(texts)
    whole = make(texts, packing="none").manifest["tokens"]["written"]
    for seed in range(4):
        made = make(texts, weights=[1], max_tokens=whole - 30, packing="none", seed=seed)
        assert made.manifest["tokens"]["written"] > whole - 60


def test_the_summary_gives_shares_and_epochs_and_warns_above_four(inputs, tokenizers, tmp_path):
    config = tmp_path / "mix.toml"
    config.write_text("".join(f'[[input]]\npath = "{path}"\nweight = 1\n' for path in inputs[1:]))
    flags = ["--encoder_path", tokenizers["bpe"], "--output_dir", tmp_path / "out", "--chunk_size", 16]
    done = create("--config", config, "--max_tokens", "120k", *flags)
    assert done.returncode == 0, done.stderr
    said = " ".join((done.stdout + done.stderr).split())
    assert "b.jsonl: 50.0% of the tokens, " in said
    assert "c.jsonl is repeated for " in said
    assert "b.jsonl is repeated" not in said


def test_other_weights_are_another_dataset(make, inputs, tmp_path):
    def run(weight):
        tables = [Input(str(inputs[1]), weight=weight), Input(str(inputs[2]), weight=1)]
        return make(input_dir=tables, output_dir=tmp_path / "same", overwrite=True).manifest["inputs"][0]["share"]

    assert [run(1), run(3)] == pytest.approx([0.5, 0.75], abs=0.005)


def test_shares_that_whole_documents_cannot_meet_are_a_warning(make, inputs):
    write_jsonl(inputs[1], TEXTS[1][-4:])
    made = make(input_dir=inputs[1:], weights=[1, 1], max_tokens=1000, packing="none")
    assert "b.jsonl has 0.0% of the training tokens, not 50.0%" in made.warnings
    assert "--max_tokens 1,000 was not reached" in made.warnings


def test_impossible_mixtures(make, inputs):
    with pytest.raises(DataError, match="more than 10,000 times"):
        make(input_dir=inputs[2:], weights=[1], max_tokens="1B")
    write_jsonl(inputs[1], TEXTS[2])
    with pytest.raises(DataError, match=r"c\.jsonl cannot have its share"):
        make(input_dir=inputs[1:], weights=[1, 1], dedupe=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": [1, 2], "repeat": 2}, "--weights and --repeat cannot both be set"),
        ({"input_dir": [Input("a", weight=1, repeat=2)]}, "--weights and --repeat cannot both be set"),
        ({"weights": [1]}, "--weights has 1 weight for 2 inputs"),
        ({"weights": [1, 0]}, "a number above 0"),
        ({"input_dir": [Input("a", weight=1), "b"]}, "only 1 of 2 inputs"),
        ({"input_dir": [Input("a", weight=1)], "weights": [1]}, "a weight of its own"),
        ({"validation_input": [Input("c", weight=1)]}, "training data only"),
    ],
)
def test_mistaken_settings(settings, message):
    with pytest.raises(SettingsError, match=message):
        Config(**{"input_dir": ["a", "b"]} | settings)
