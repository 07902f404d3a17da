"""Records that would take far more memory than their size are cut, or refused with the flag to raise."""

import json
import random

import numpy as np
import pytest

from pipeline import Config, DataError
from pipeline.common.errors import BadRecord
from pipeline.common.sizes import Sizes
from pipeline.readers.formats import json_checks
from pipeline.tokenization import long_text
from pipeline.tokenization.prepare import prepare_tokenizer
from tests.readers.writers import read, save
from tests.support import library_encoder


def random_value(rng, depth=0):
    def text():
        return "".join(rng.choices('\\"{[,:]}aé', k=rng.randrange(40)))

    if depth and (depth > 3 or rng.random() < 0.3):
        return rng.choice([text(), 1.5, None])
    items = [random_value(rng, depth + 1) for _ in range(rng.randint(1, 5))]
    return items if rng.random() < 0.5 else {text(): item for item in items}


def values_inside(value):
    if isinstance(value, dict):
        return sum(2 + values_inside(item) for item in value.values())
    return sum(1 + values_inside(item) for item in value) if isinstance(value, list) else 0


@pytest.mark.parametrize("seed", range(30))
def test_values_are_counted_outside_strings_and_in_one_record_only(seed):
    value = random_value(random.Random(seed))
    text = f"[{json.dumps(value, ensure_ascii=False)}, [1, 2, 3]]"
    for form in (text, text.encode()):
        assert json_checks.exceeds(form, 1, values_inside(value) - 1)
        assert not json_checks.exceeds(form, 1, values_inside(value))


@pytest.mark.parametrize(("name", "form"), [("a.jsonl", '"first"\n%s\n'), ("a.json", '["first", %s]')])
def test_a_record_of_millions_of_values_is_refused_until_the_flag_is_raised(make, tmp_path, name, form):
    path = save(tmp_path, name, form % ('{"text": "second", "unused": [' + "0," * 8_000_000 + "0]}"))
    with pytest.raises(DataError, match=r"(line|item) 2: .*over 8,000,000 JSON values.*--max_record_bytes"):
        make(path)
    assert read(path, max_record_bytes=32 * 8_000_010) == ["first", "second"]


@pytest.mark.parametrize(("name", "form"), [("a.jsonl", '"%s"'), ("a.json", '["%s"]')])
def test_punctuation_in_a_text_is_no_value(tmp_path, name, form):
    text = "{," * 4_100_000
    assert read(save(tmp_path, name, form % text)) == [text]


def one_long_word(seed):
    rng = random.Random(seed)
    parts = ["".join(rng.choices("acgtheno", k=3000)) for _ in range(12)]
    return "".join(part + rng.choice(["ac", "the", "a", "acgt", "an"]) * rng.randrange(1500) for part in parts)


@pytest.mark.parametrize("name", ["bpe", "sentencepiece", "openai-community/gpt2"])
@pytest.mark.parametrize("seed", range(3))
def test_bpe_cuts_inside_a_word_and_keeps_the_ids_of_the_whole(tokenizers, hub, name, seed):
    folder = tokenizers.get(name) or hub(name)
    tokenizer = prepare_tokenizer(Config(encoder_path=folder)).tokenizer
    text = one_long_word(seed)
    cuts = list(long_text.cut_into_pieces(tokenizer, iter([text]), 10**9, "BPE", 2500 + seed))
    ids = np.concatenate([long_text.encode_piece(tokenizer, *cut, np.uint32) for cut in cuts])
    assert ids.tolist() == list(library_encoder(folder)(text))
    assert len(cuts) > 5


def test_a_job_gets_through_a_word_that_is_over_the_limit(make, tokenizers, tmp_path):
    text = "".join(random.Random(0).choices("acgt", k=700_000))
    made = make(save(tmp_path, "a.txt", text), max_record_bytes="300kB", packing="none")
    assert made.texts()[0][:-1] == list(library_encoder(tokenizers["bpe"])(text))


def test_a_stretch_that_cannot_be_cut_is_refused_long_before_max_record_bytes(tokenizers):
    tokenizer = prepare_tokenizer(Config(encoder_path=tokenizers["unigram"])).tokenizer
    text = "acgt" * 4_200_000
    piece = Sizes().piece_characters
    with pytest.raises(BadRecord, match=r"over 16.0 MB") as raised:
        list(long_text.cut_into_pieces(tokenizer, iter([text]), Config().max_record_bytes, "Unigram", piece))
    assert "--max_record_bytes to 16 times its size" in raised.value.fix
    assert list(long_text.cut_into_pieces(tokenizer, iter([text]), 16 * len(text), "Unigram", piece)) == [("", text)]


@pytest.mark.parametrize(
    ("objective", "fields"), [("sft", ("prompt", "completion")), ("seq2seq", ("inputs", "targets"))]
)
def test_a_document_that_is_encoded_whole_has_the_same_limit(make, objective, fields):
    with pytest.raises(DataError, match=f"(?s)over 16.0 MB, and --objective {objective} .*--max_record_bytes"):
        make([dict.fromkeys(fields, "acgt" * 2_100_000)], objective=objective)
