"""In transformers, NAME.tokenizer/ behaves as the original does, and documents begin as the original's texts do."""

import pytest

from pipeline.tokenization import specs
from pipeline.tokenization.tokenizer import TEXT, Slot, Template
from tests import tiny_tokenizers as tiny
from tests.tokenization.test_encoders import prepared, saved_copy
from tests.tokenization.test_folders import auto_tokenizer, vocab_and_merges, write_json  # noqa: F401

SETTINGS = ("model_max_length", "padding_side", "truncation_side", "clean_up_tokenization_spaces", "chat_template")
ENDS = {"bos_token": "<|start|>", "eos_token": "<|end|>", "unk_token": "<|endoftext|>"}
ROBERTA = ENDS | {"cls_token": "<|start|>", "sep_token": "<|end|>", "pad_token": "<|end|>", "mask_token": "<|end|>"}
GENERIC = ENDS | {"tokenizer_class": "PreTrainedTokenizerFast"}
LEFT = {"direction": "Left", "max_length": 99, "strategy": "LongestFirst", "stride": 0}


def beginning_with(*token_ids):
    single = (*map(Slot, token_ids), TEXT)
    step = specs.post_processor(Template(single, single * 2), {1: "<|start|>", 2: "<|end|>"})
    return tiny.bpe_spec() | {"post_processor": step}


@pytest.fixture
def write(tokenizers, tmp_path):
    def write(kind, settings):
        if kind == "vocab.json":
            return vocab_and_merges(tmp_path, tokenizer_config=settings)
        if kind == "vocab.txt":
            (tmp_path / kind).write_text("\n".join(tiny.wordpiece_spec()["model"]["vocab"]))
        elif kind == "tokenizer.model":
            (tmp_path / kind).write_bytes((tokenizers["sentencepiece"] / "spiece.model").read_bytes())
        else:
            tiny.save(tmp_path, kind())
        return write_json(tmp_path, tokenizer_config=settings)

    return write


def behaviour(tokenizer):
    found = {name: getattr(tokenizer, name) for name in SETTINGS}
    found["special"] = sorted(tokenizer.all_special_tokens)
    return found | {"one": dict(tokenizer("The owl")), "pair": dict(tokenizer("the owl", "a wood"))}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (tiny.wordpiece_spec, {"tokenizer_class": "BertTokenizer", "model_max_length": 64}),
        (tiny.wordpiece_spec, {"tokenizer_class": "BertTokenizer", "do_lower_case": False}),
        (tiny.wordpiece_spec, {"tokenizer_class": "BertTokenizer", "model_input_names": ["input_ids"]}),
        (tiny.wordpiece_spec, {"tokenizer_class": "DistilBertTokenizer", "clean_up_tokenization_spaces": True}),
        ("vocab.txt", {"tokenizer_class": "ElectraTokenizer", "truncation_side": "left"}),
        ("vocab.json", ROBERTA | {"tokenizer_class": "RobertaTokenizer"}),
        ("vocab.json", ENDS | {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}),
        (tiny.bpe_spec, ENDS | {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
        (tiny.bpe_spec, GENERIC | {"add_bos_token": True, "padding_side": "left", "chat_template": "{{ messages }}"}),
        (tiny.bpe_spec, GENERIC | {"unk_token": None, "additional_special_tokens": ["<|endoftext|>"]}),
        (lambda: tiny.bpe_spec() | {"truncation": LEFT}, GENERIC),
        (lambda: beginning_with(1), GENERIC | {"add_bos_token": False}),
        (lambda: beginning_with(2, 1), GENERIC),
        ("tokenizer.model", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}),
        ("tokenizer.model", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False, "add_eos_token": True}),
        ("tokenizer.model", {"tokenizer_class": "PreTrainedTokenizerFast", "add_bos_token": True}),
    ],
)
def test_like_the_original(auto_tokenizer, write, tmp_path, kind, settings):  # noqa: F811
    folder = write(kind, settings)
    theirs = auto_tokenizer(folder)
    ours = prepared(folder)
    saved = saved_copy(ours, tmp_path / "saved")
    assert behaviour(auto_tokenizer(saved)) == behaviour(theirs)
    framed = theirs.encode("the")
    start = tuple(framed[: framed.index(theirs.encode("the", add_special_tokens=False)[0])])
    assert ours.info.begin == prepared(saved).info.begin == start
    assert prepared(folder, bos=False).info.begin == ()


@pytest.mark.parametrize(("name", "begin"), [("LlamaTokenizer", (1,)), ("GemmaTokenizer", (1,)), (None, ())])
def test_a_bare_model_begins_as_its_class_is_documented_to(write, tmp_path, name, begin):
    ours = prepared(write("tokenizer.model", {"tokenizer_class": name}))
    assert ours.info.begin == prepared(saved_copy(ours, tmp_path / "saved")).info.begin == begin


def test_mistrals_sentencepiece_file_begins(write, tmp_path):
    path = (write("tokenizer.model", {}) / "tokenizer.model").rename(tmp_path / "tokenizer.model.v3")
    assert prepared(path).info.begin == (1,)
