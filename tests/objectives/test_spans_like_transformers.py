"""Questions and answers on real tokenizers, held against transformers in its own environment, and SentencePiece."""

import json
import os
import random
import subprocess

import pytest
import sentencepiece

import pipeline
from tests.support import ROOT, Made

MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "t5": "google-t5/t5-small",
}
LENGTH, STRIDE = 40, 12
WORDS = ["Zürich", "café", "İstanbul", "straße", "東京", "鑫龘", "我们，你们", "한국어", "😀", "👍🏽", "a😀b", "ﬁn"]
WORDS += ["owl", "hunts", "antidisestablishment", "3.14", "(it's)"]


def example(number):
    rng = random.Random(number)
    words = [word + rng.choice([" ", " ", " ", "  ", "\n", ", "]) for word in rng.choices(WORDS, k=rng.randint(2, 40))]
    first = rng.randrange(len(words))
    answer = {"text": "".join(words[first : first + 2]).strip(), "answer_start": len("".join(words[:first]))}
    return {"id": number, "question": rng.choice(WORDS) + "?", "context": "".join(words).strip(), "answers": [answer]}


RECORDS = list(map(example, range(60)))


def windows(folder, encoder_path, length):
    settings = {"objective": "question_answering", "chunk_size": length, "stride": STRIDE, "processes": 1}
    config = pipeline.Config(output_dir=folder, encoder_path=encoder_path, **settings)
    return Made(folder, pipeline.run(config, documents=RECORDS)).records()


@pytest.fixture(scope="module")
def expected(hub):
    python = ROOT / ".venv-transformers/bin/python"
    if not python.exists() and not os.environ.get("CI"):
        pytest.skip("`make test` sets up the environment with transformers")
    texts = {f"{field}s": [record[field] for record in RECORDS] for field in ("question", "context")}
    cases = {
        name: {"folder": hub(model), "length": LENGTH, "stride": STRIDE, **texts} for name, model in MODELS.items()
    }
    line = [python, "-m", "tests.objectives.transformers_spans"]
    return json.loads(subprocess.run(line, input=json.dumps(cases), stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout)


def without_spaces(context, offsets, ours):
    """Libraries differ in what they give to spaces: transformers gives a lone ▁ the next word's first letter."""
    ranges = []
    for position, (start, stop) in enumerate(offsets):
        is_lone_space = ours[position][0] == ours[position][1] and offsets[position + 1 :][:1] != []
        is_lone_space = is_lone_space and offsets[position + 1][0] == start
        text = "" if is_lone_space else context[start:stop].lstrip()
        ranges.append((stop - len(text), stop) if text else None)
    return ranges


def assert_same(context, ours, theirs):
    assert without_spaces(context, ours, ours) == without_spaces(context, theirs, ours)


@pytest.mark.parametrize("name", MODELS)
def test_the_windows_and_their_answers_are_transformers(hub, expected, tmp_path, name):
    records = windows(tmp_path, hub(MODELS[name]), LENGTH)
    theirs = expected[name]
    for ours, key in (("input_ids",) * 2, ("input_mask", "attention_mask")):
        assert [record[ours] for record in records] == theirs[key]
    # After the first window, transformers gives a 1 even to models that have no embedding for it.
    segment_ids = theirs["token_type_ids"] if name == "bert" else [[0] * LENGTH] * len(records)
    assert [record["segment_ids"] for record in records] == segment_ids
    assert [int(record["example_id"][0]) for record in records] == theirs["overflow_to_sample_mapping"]
    answered = 0
    for number, record in enumerate(records):
        given = RECORDS[int(record["example_id"][0])]
        whole = theirs["whole"][given["id"]]
        start = given["answers"][0]["answer_start"]
        stop = start + len(given["answers"][0]["text"])
        own = [at for at, sequence in enumerate(theirs["sequence_ids"][number]) if sequence == 1]
        first = (number - theirs["overflow_to_sample_mapping"].index(given["id"])) * (LENGTH - own[0] - 1 - STRIDE)
        found = theirs["on_old_tokenizers"][given["id"]]
        assert_same(given["context"], found, whole)
        in_window = [end for ends in found[first : first + len(own)] for end in ends]
        assert record["offset_mapping"][2 * own[0] : 2 * own[-1] + 2] == in_window

        ranges = without_spaces(given["context"], whole, found)
        held = [own[0] + at - first for at, ends in enumerate(ranges) if ends and ends[0] < stop and ends[1] > start]
        positions = [held[0], held[-1]] if own[0] <= held[0] and held[-1] <= own[-1] else [0, 0]
        assert record["start_positions"] + record["end_positions"] == positions
        answered += positions != [0, 0]
    assert 50 < answered < len(records) - 50


def test_the_offsets_are_sentencepieces(hub, tmp_path):
    path = f"{hub('google-t5/t5-small')}/spiece.model"
    processor = sentencepiece.SentencePieceProcessor(model_file=path)
    for given, record in zip(RECORDS, windows(tmp_path, path, 400), strict=True):
        theirs = processor.encode(given["context"], out_type="offset_mapping")["offsets"]
        values = record["offset_mapping"][2 * record["input_ids"].index(1) + 2 :][: 2 * len(theirs)]
        assert_same(given["context"], list(zip(values[::2], values[1::2], strict=True)), theirs)
