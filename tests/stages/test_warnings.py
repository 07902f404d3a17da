import pytest

from pipeline import DataError, SettingsError
from pipeline.common.sizes import Sizes
from tests import tiny_tokenizers as tiny
from tests.support import random_documents, write_jsonl

DOCUMENTS = random_documents(20)


def test_a_suitable_tokenizer_gets_no_warning(make):
    assert make([*DOCUMENTS, "two\nlines 東京"]).warnings == ""


def test_unknown_tokens_and_lost_line_breaks(make, tokenizers):
    documents = [*DOCUMENTS, "one\ntwo\u200b " + "Привет " * 40]
    warnings = make(documents, encoder_path=tokenizers["wordpiece"]).warnings
    for part in ("are the unknown token", '"П"', "loses line breaks", "U+200B"):
        assert part in warnings
    assert "Привет" not in warnings and "two" not in warnings


def test_bytes_that_vanish_are_counted_exactly(make, tmp_path):
    spec = tiny.bpe_spec()
    del spec["model"]["vocab"][tiny.byte_symbols()[4]]
    made = make([*DOCUMENTS, "a\x04b\x04"], encoder_path=tiny.save(tmp_path / "lossy", spec))
    assert "loses 2 bytes" in made.warnings
    assert "0x04" in made.warnings


def test_an_ordinary_separator(make):
    assert 'ordinary text, " the"' in make(DOCUMENTS, separator="Ġthe").warnings


def test_literals_are_counted_and_the_separator_suggests_a_delimiter(make):
    documents = [*DOCUMENTS, "a<|endoftext|>b<|endoftext|> <|end|>"]
    made = make(documents, packing="none")
    assert made.manifest["statistics"]["special_token_literals"] == {"<|end|>": 1, "<|endoftext|>": 2}
    assert "--document_delimiter '<|endoftext|>'" in made.warnings
    assert min(made.texts()[-1][:-1]) > 2
    assert make(documents, packing="none", on_special_token="parse").texts()[-1].count(0) == 3
    with pytest.raises(DataError, match=r'line 21: the text holds the special token "<\|endoftext\|>"'):
        make(documents, on_special_token="fail")


@pytest.mark.parametrize("before", ["\n", ""])
def test_a_separator_that_ends_lines_is_refused_until_a_flag_says_what_it_is(make, tmp_path, before):
    stories = tmp_path / "stories.txt"
    stories.write_text(f"{before}<|endoftext|>\n".join(DOCUMENTS))
    with pytest.raises(SettingsError, match=r"--document_delimiter '<\|endoftext\|>'"):
        make(stories)
    assert make(stories, document_delimiter="<|endoftext|>").manifest["documents"]["kept"] == 20
    assert make(stories, on_special_token="text").warnings == ""


def test_gpt2s_separator_is_refused_where_it_is_ordinary_text(make, tmp_path):
    spec = tiny.bpe_spec()
    vocabulary = spec["model"]["vocab"]
    vocabulary |= {f"word{number}": number for number in range(len(vocabulary), 50_300)}
    folder = tiny.save(tmp_path / "large", spec)
    with pytest.raises(SettingsError, match="50256 is GPT-2's end-of-text token"):
        make(DOCUMENTS, encoder_path=folder, separator=50256)
    assert make(DOCUMENTS, encoder_path=folder, separator="word50256").manifest["tokenizer"]["separator"] == [50256]


def test_each_added_token_has_its_count(make):
    made = make([*DOCUMENTS, "5mm³ and 6mm³"], add_tokens=["mm³", "MRI"])
    assert made.manifest["tokenizer"]["added_token_matches"] == {"mm³": 2, "MRI": 0}


def test_an_empty_split(make):
    made = make(DOCUMENTS, validation_fraction=1e-9)
    assert made.manifest["splits"]["validation"] == {"records": 0, "shards": []}
    assert "validation split is empty" in made.warnings


def test_mlm_on_single_sentences_and_past_the_models_context(make, tmp_path):
    folder = tiny.save(tmp_path / "bert", tiny.wordpiece_spec(), model_max_length=64)
    warnings = make(["the water is cold"] * 9, objective="mlm", encoder_path=folder, chunk_size=128).warnings
    assert "Nearly all sentence pairs are random" in warnings
    assert "more than the model's 64 positions" in warnings


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
def test_a_budget_that_is_not_reached(make, packing):
    tokens = make(DOCUMENTS, packing=packing).manifest["tokens"]["encoded"]
    assert "--max_tokens 1,000,000 was not reached" in make(DOCUMENTS, packing=packing, max_tokens="1M").warnings
    assert [make(DOCUMENTS, packing=packing, max_tokens=budget).warnings for budget in (tokens, tokens - 1)] == [
        "",
        "",
    ]


def test_a_budget_that_ends_early_or_leaves_an_input_out(make, tmp_path):
    long = " ".join(DOCUMENTS)
    assert "does not fit whole" in make(["short", long], packing="best_fit", max_tokens=200).warnings
    with pytest.raises(DataError, match="first training document is longer than --max_tokens 200"):
        make([long], packing="best_fit", max_tokens=200)
    with pytest.raises(SettingsError, match="too small for one record, which takes 17"):
        make([long], max_tokens=16, dry_run=True)
    inputs = [write_jsonl(tmp_path / name, DOCUMENTS) for name in ("first.jsonl", "second.jsonl")]
    assert "second.jsonl. Pass --shuffle" in make(input_dir=inputs, max_tokens=900).warnings
    assert make(input_dir=inputs, max_tokens=900, shuffle=True).warnings == ""


@pytest.mark.parametrize(("long_ones", "warning"), [(1, ""), (5, "25% of the documents were skipped as too long")])
def test_many_examples_that_are_too_long(make, long_ones, warning):
    records = [{"prompt": "a", "completion": " b" * (99 if number < long_ones else 1)} for number in range(20)]
    assert make(records, objective="sft").warnings.partition(".")[0] == warning


def test_nearly_all_examples_are_skipped_as_too_long_only_on_request(make):
    records = [{"prompt": "a", "completion": " b" * (99 if number else 1)} for number in range(10)]
    with pytest.raises(DataError, match=r"(?s)9 of the 10 examples are too long.*--on_too_long skip"):
        make(records, objective="sft")
    assert make(records, objective="sft", on_too_long="skip").manifest["documents"]["kept"] == 1


@pytest.mark.parametrize("sizes", [None, Sizes(long_document_characters=3)], ids=["short", "long"])
def test_a_text_with_its_own_begin_or_end_token_gets_no_second_one(make, tokenizers, sizes):
    settings = {"encoder_path": tokenizers["sentencepiece"], "on_special_token": "parse", "packing": "none"}
    made = make(["<s>Owls fly.</s>", "<s>Elk walk.", "Elk run.</s>", "a <s> b </s> c"], sizes, bos=True, **settings)
    (begin,), (end,) = made.manifest["tokenizer"]["begin"], made.manifest["tokenizer"]["separator"]
    assert {(text[0], text[-1]) for text in made.texts()} == {(begin, end)}
    assert [(text.count(begin), text.count(end)) for text in made.texts()] == [(1, 1), (1, 1), (1, 1), (2, 2)]
    assert made.warnings == ""


def test_records_longer_than_the_models_context(make, tmp_path):
    folder = tiny.save(tmp_path / "model", tiny.bpe_spec())
    (folder / "config.json").write_text('{"n_positions": 64}')
    assert (
        "2048 is more than the model's 64 positions"
        in make(DOCUMENTS * 3, encoder_path=folder, chunk_size=None).warnings
    )
    assert make(DOCUMENTS, encoder_path=folder, chunk_size=64).warnings == ""
    whole = make(DOCUMENTS, encoder_path=folder, packing="none")
    assert f"too few for {sum(len(text) > 65 for text in whole.texts())} records" in whole.warnings
