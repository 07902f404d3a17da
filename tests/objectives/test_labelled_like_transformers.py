"""Whole runs on four real tokenizers, held against transformers in its own environment."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

import pipeline
from tests.support import ROOT, Made, random_documents

MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "gpt2": "openai-community/gpt2",
}
LENGTH = 24
FIRSTS = [*random_documents(80, seed=1, words=(1, 26)), "Ünïcode 東京 😀", "a " * 30, "no second"]
SECONDS = [*random_documents(80, seed=2, words=(1, 26)), " leading space", "a " * 30, ""]
ODD_WORDS = ["Zürich", "", "\u200b", "東京", "don't", "New York", "😀", "anti-establishmentarianism"]
WORDS = [[*text.split()[:3], ODD_WORDS[number % 8], *text.split()[3:]] for number, text in enumerate(FIRSTS)]
TAGS = [random.Random(number).choices(range(5), k=len(words)) for number, words in enumerate(WORDS)]
RECORDS = [
    {"text": first, "second": second, "label": 1, "tokens": words, "ner_tags": tags}
    for first, second, words, tags in zip(FIRSTS, SECONDS, WORDS, TAGS, strict=True)
]
TASKS = {
    "single": ({"objective": "classification"}, {"texts": [FIRSTS]}),
    "pair": ({"objective": "classification", "text_pair_field": "second"}, {"texts": [FIRSTS, SECONDS]}),
    "words": ({"objective": "token_classification"}, {"words": WORDS}),
}


def made(folder, encoder_path, **settings):
    usual = {"chunk_size": LENGTH, "on_too_long": "truncate", "processes": 1}
    config = pipeline.Config(output_dir=folder, encoder_path=encoder_path, **usual, **settings)
    return Made(folder, pipeline.run(config, documents=RECORDS))


@pytest.fixture(scope="module")
def with_added_tokens(hub, tmp_path_factory):
    settings = {"objective": "token_classification", "add_tokens": ["Zürich", "establishment-", "東"]}
    return {
        name: made(tmp_path_factory.mktemp(name), hub(MODELS[name]), **settings, **more)
        for name, more in {"bert": {"reuse_unused_tokens": True}, "roberta": {"model_vocab_size": 50300}}.items()
    }


@pytest.fixture(scope="module")
def expected(hub, with_added_tokens):
    python = ROOT / ".venv-transformers/bin/python"
    if not python.exists() and not os.environ.get("CI"):
        pytest.skip("`make test` sets up the environment with transformers")
    cases = {
        f"{name} {task}": {"folder": hub(model), "is_byte_level": name in ("roberta", "gpt2"), **inputs}
        for name, model in MODELS.items()
        for task, (_, inputs) in TASKS.items()
    }
    for name, dataset in with_added_tokens.items():
        cases[f"{name} saved"] = {
            "folder": f"{dataset.folder}/dataset.tokenizer",
            "is_byte_level": False,
            "words": WORDS,
        }
    request = json.dumps({name: case | {"length": LENGTH} for name, case in cases.items()})
    script = Path(__file__).with_name("transformers_labelled.py")
    return json.loads(subprocess.run([python, script], input=request, stdout=subprocess.PIPE, text=True).stdout)


def check(records, theirs, is_tagging):
    for ours, name in (("input_ids",) * 2, ("input_mask", "attention_mask"), ("segment_ids", "token_type_ids")):
        assert [record[ours] for record in records] == theirs[name]
    if not is_tagging:
        assert {tuple(record["label_ids"]) for record in records} == {(1,)}
        return
    for record, tags, word_ids in zip(records, TAGS, theirs["word_ids"], strict=True):
        before = [None, *word_ids]
        aligned = [-100 if word in (None, last) else tags[word] for word, last in zip(word_ids, before, strict=False)]
        assert record["label_ids"] == aligned


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", MODELS)
def test_the_features_are_transformers(hub, expected, tmp_path, name, task):
    dataset = made(tmp_path, hub(MODELS[name]), **TASKS[task][0])
    assert dataset.manifest["documents"]["truncated"] > 10
    check(dataset.records(), expected[f"{name} {task}"], task == "words")


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_the_saved_tokenizer_with_added_tokens_gives_the_same_features(expected, with_added_tokens, name):
    dataset = with_added_tokens[name]
    assert dataset.manifest["tokenizer"]["added_token_matches"]["Zürich"] > 5
    check(dataset.records(), expected[f"{name} saved"], is_tagging=True)


@pytest.mark.parametrize(("name", "file"), [("bert", "vocab.txt"), ("roberta", "vocab.json")])
def test_a_bare_vocabulary_has_its_models_template(hub, expected, tmp_path, name, file):
    dataset = made(tmp_path, f"{hub(MODELS[name])}/{file}", **TASKS["pair"][0])
    check(dataset.records(), expected[f"{name} pair"], is_tagging=False)
