"""Every form of a tokenizer folder gives AutoTokenizer's ids and special tokens, or a refusal that says why."""

import json

import pytest

from pipeline import SettingsError
from tests import tiny_tokenizers as tiny
from tests.tokenization.test_encoders import CHAT, TEXTS, ids, prepared, saved_copy

MORE_TEXTS = [*TEXTS, "f(x).\n", "cafe\u0301 x  12", "q\u0301x", " a", " ", "\nthe"]


@pytest.fixture(scope="module")
def auto_tokenizer():
    transformers = pytest.importorskip("transformers", reason="runs in the environment with tokenizers 0.2x")
    return transformers.AutoTokenizer.from_pretrained


def write_json(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def vocab_and_merges(folder, more_merges=(), **files):
    model = tiny.bpe_spec()["model"]
    for pair in more_merges:
        model["vocab"]["".join(pair)] = len(model["vocab"])
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in [*model["merges"], *more_merges]), "utf-8")
    return write_json(folder, vocab=model["vocab"], **files)


QWEN_MERGES = [("(", "x"), (".", "Ċ"), ("1", "2"), ("q", "Ì")]


@pytest.mark.parametrize(
    ("merges", "files"),
    [
        (QWEN_MERGES, {"tokenizer_config": {"tokenizer_class": "Qwen2Tokenizer"}}),
        (QWEN_MERGES, {"config": {"model_type": "qwen3"}}),
        (QWEN_MERGES, {"config": {"model_type": "qwen2"}, "tokenizer_config": {"tokenizer_class": "GPT2Tokenizer"}}),
        ([], {"tokenizer_config": {"tokenizer_class": "GPTNeoXTokenizerFast"}}),
        ([], {"tokenizer_config": {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}}),
        ([], {"config": {"model_type": "gpt2", "eos_token_id": 2}}),
    ],
)
def test_vocab_and_merges_split_as_their_class_does(auto_tokenizer, tmp_path, merges, files):
    folder = vocab_and_merges(tmp_path, merges, **files)
    ours = prepared(folder)
    theirs = auto_tokenizer(folder)
    for text in MORE_TEXTS:
        assert ids(ours, text) == theirs.encode(text, add_special_tokens=False)
    assert ours.info.separator == (theirs.eos_token_id,)


def test_qwen_3_5_keeps_combining_marks_in_a_word(auto_tokenizer, tmp_path):
    from transformers import Qwen3_5Tokenizer

    folder = vocab_and_merges(tmp_path, QWEN_MERGES, config={"model_type": "qwen3_5"})
    ours = prepared(folder)
    theirs = Qwen3_5Tokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))  # AutoTokenizer finds no files
    for text in MORE_TEXTS:
        assert ids(ours, text) == theirs.encode(text, add_special_tokens=False)


@pytest.mark.parametrize(
    ("merges", "files", "message"),
    [
        ([], {"tokenizer_config": {"tokenizer_class": "CohereTokenizer"}}, 'how its class "CohereTokenizer" splits'),
        ([], {"config": {"model_type": "cohere"}}, 'how a model of type "cohere" splits'),
        (QWEN_MERGES, {}, "does not split text as GPT-2 does"),
    ],
)
def test_vocab_and_merges_with_an_unknown_rule_are_refused(tmp_path, merges, files, message):
    with pytest.raises(SettingsError, match=message):
        prepared(vocab_and_merges(tmp_path, merges, **files))
    assert prepared(write_json(tmp_path, tokenizer_config={"tokenizer_class": "Qwen2Tokenizer"})).info.kind == "BPE"


def test_a_word_list_of_another_class_than_berts_is_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(tiny.wordpiece_spec()["model"]["vocab"]))
    with pytest.raises(SettingsError, match="BertJapaneseTokenizer"):
        prepared(write_json(tmp_path, tokenizer_config={"tokenizer_class": "BertJapaneseTokenizer"}))


def test_a_vocabulary_that_differs_from_the_json_beside_it_is_refused(hub):
    with pytest.raises(SettingsError, match=r"other ids than the tokenizer\.json"):
        prepared(hub("HuggingFaceTB/SmolLM2-135M-Instruct") + "/vocab.json")


@pytest.fixture(scope="module")
def like_llama(tokenizers):
    return (tokenizers["sentencepiece"] / "spiece.model").read_bytes()


@pytest.mark.parametrize("model_type", [None, "llama", "mistral"])
@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer_class": "LlamaTokenizer"},
        {"tokenizer_class": "LlamaTokenizer", "legacy": False},
        {"tokenizer_class": "LlamaTokenizer", "legacy": True},
        {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False},
        {"tokenizer_class": "PreTrainedTokenizerFast", "legacy": False},
        {"tokenizer_class": "PreTrainedTokenizerFast"},
    ],
    ids=str,
)
def test_a_sentencepiece_model_gets_spaces_where_transformers_puts_them(
    auto_tokenizer, like_llama, tmp_path, settings, model_type
):
    (tmp_path / "tokenizer.model").write_bytes(like_llama)
    write_json(tmp_path, tokenizer_config=settings, **({"config": {"model_type": model_type}} if model_type else {}))
    theirs = auto_tokenizer(tmp_path)
    ours = prepared(tmp_path)
    saved = saved_copy(ours, tmp_path / "saved")
    parsing = prepared(saved, on_special_token="parse")
    theirs_saved = auto_tokenizer(saved)
    for parts in (["the owl"], [" the"], [" "], ["a", 2, "the", 2, " the"], ["", 1, "the", 2, "\n", 2, " "]):
        text = "".join(part if isinstance(part, str) else ours.tokens[part] for part in parts)
        expected = theirs.encode(text, add_special_tokens=False)
        assert ours.tokenizer.encode_mixed(parts).tolist() == expected
        assert ids(parsing, text) == theirs_saved.encode(text, add_special_tokens=False) == expected


def test_a_sentencepiece_model_that_is_not_legacy_decodes_to_its_text(like_llama, tmp_path):
    tokenizer = prepared(tiny.save(tmp_path, like_llama, legacy=False)).tokenizer
    assert tokenizer.decode(tokenizer.encode_mixed(["a", 2, "the", 2, " the"]).tolist()) == "a</s>the</s> the"


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>"}
OLD_MAP = {"special_tokens_map": {"eos_token": {"content": "<|start|>"}}}


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": GENERIC | {"eot_token": "<|start|>", "add_bos_token": False}},
        {"tokenizer_config": GENERIC | {"extra_special_tokens": {"image": "<|start|>"}}},
        {"tokenizer_config": GENERIC | {"eos_token": "<|endoftext|>"}},
        {"tokenizer_config": {"tokenizer_class": "GPT2Tokenizer", "bos_token": None}, "config": {"bos_token_id": 0}},
        {"tokenizer_config": {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|end|>"}},
        {"tokenizer_config": GENERIC} | OLD_MAP,
        {"tokenizer_config": GENERIC | {"added_tokens_decoder": {}}} | OLD_MAP,
    ],
    ids=range(7),
)
def test_template_variables_are_those_of_transformers(auto_tokenizer, tmp_path, files):
    folder = write_json(tiny.save(tmp_path, tiny.bpe_spec()), **files)
    (folder / "chat_template.jinja").write_text("{{ bos_token }}{{ eos_token }}{{ eot_token }}{{ image }}")
    theirs = auto_tokenizer(folder)
    ours = prepared(folder, CHAT)
    assert ours.info.template_variables == theirs.special_tokens_map
    assert ours.info.separator == (theirs.eos_token_id,)
    saved = saved_copy(ours, tmp_path / "saved")
    assert prepared(saved).info.template_variables == auto_tokenizer(saved).special_tokens_map
    assert prepared(saved).info.template_variables == theirs.special_tokens_map


def test_a_null_begin_token_means_none(tmp_path):
    folder = write_json(tiny.save(tmp_path, tiny.bpe_spec(), bos_token=None), config={"bos_token_id": 0})
    with pytest.raises(SettingsError, match="has no begin token"):
        prepared(folder, bos=True)


def test_a_template_for_tools_is_kept_and_saved(tmp_path):
    named = [{"name": "rag", "template": "r"}, {"name": "tool_use", "template": "t"}]
    ours = prepared(tiny.save(tmp_path, tiny.bpe_spec(), chat_template=[*named, {"name": "default", "template": "d"}]))
    for info in (ours.info, prepared(saved_copy(ours, tmp_path / "saved")).info):
        assert (info.chat_template, info.tool_chat_template) == ("d", "t")


def test_an_end_token_that_only_the_config_knows_is_refused_until_it_is_added(tmp_path):
    folder = tiny.save(tmp_path, tiny.bpe_spec(), eos_token="<|im_end|>")
    with pytest.raises(SettingsError, match=r'"<\|im_end\|>", which is not in its vocabulary'):
        prepared(folder)
    info = prepared(folder, add_tokens="<|im_end|>").info
    assert info.separator == (info.special_tokens["<|im_end|>"],) == (info.vocab_size - 1,)


def test_of_two_end_tokens_the_user_must_choose(tmp_path):
    folder = tiny.save(tmp_path, tiny.bpe_spec(), eos_token="<|end|>", chat_template="{{ messages }}")
    assert prepared(write_json(folder, config={"eos_token_id": [0, 2]})).warnings == []
    with pytest.raises(SettingsError, match=r'has "<\|end\|>" \(2\); config.json has "<\|endoftext\|>" \(0\)'):
        prepared(write_json(folder, config={"eos_token_id": 0}))
    assert prepared(folder, separator=0).info.separator == (0,)
    assert len(prepared(folder, CHAT).warnings) == 1
    left_over = prepared(write_json(folder, config={"eos_token_id": 50}))
    assert left_over.info.separator == (2,) and len(left_over.warnings) == 1


def test_a_sentencepiece_model_is_refused_if_the_json_beside_it_has_other_numbers(tokenizers, like_llama, tmp_path):
    tiny.save(tmp_path, json.loads((tokenizers["unigram"] / "tokenizer.json").read_text()))
    with pytest.raises(SettingsError, match="numbers its tokens differently"):
        prepared(tiny.save(tmp_path, like_llama) / "spiece.model")


def test_added_runs_of_spaces_that_the_model_also_holds(tmp_path):
    spec = tiny.bpe_spec()
    vocabulary = spec["model"]["vocab"]
    for spaces in (" " * count for count in range(2, 20)):
        vocabulary[spaces] = len(vocabulary)
        spec["added_tokens"].append(tiny.special(vocabulary[spaces], spaces) | {"special": False, "normalized": True})
    ours = prepared(tiny.save(tmp_path, spec))
    assert ours.tokens == {token_id: token for token, token_id in vocabulary.items()}
    assert ids(ours, "x    y") == [vocabulary[token] for token in ("x", "    ", "y")]


@pytest.mark.parametrize("name", ["config", "tokenizer_config", "special_tokens_map", "added_tokens", "tokenizer"])
def test_very_deep_json_gets_a_message(tmp_path, name):
    (tiny.save(tmp_path, tiny.bpe_spec()) / f"{name}.json").write_text('{"a":' * 100_000 + "1" + "}" * 100_000)
    with pytest.raises(SettingsError, match=r"nested too deeply|corrupt"):
        prepared(tmp_path)


@pytest.mark.parametrize("template", [["text"], [{"name": ["default"], "template": "t"}], [{"template": 1}], 5])
def test_a_chat_template_of_another_shape_stops_only_a_job_that_needs_it(tmp_path, template):
    folder = tiny.save(tmp_path, tiny.bpe_spec(), chat_template=template)
    assert prepared(folder).info.chat_template is None
    with pytest.raises(SettingsError, match="holds no template that can be used"):
        prepared(folder, CHAT)


def test_robertas_positions_start_at_two(tmp_path):
    write_json(tiny.save(tmp_path, tiny.bpe_spec()), config={"model_type": "roberta", "max_position_embeddings": 514})
    assert prepared(saved_copy(prepared(tmp_path), tmp_path / "saved")).info.context == 512
