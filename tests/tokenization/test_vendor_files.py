"""Files under their vendors' names. The tests against tiktoken and mistral-common run in the second environment."""

import base64
import json
import random
import shutil
import unicodedata
from pathlib import Path

import pytest

from pipeline import SettingsError
from tests import tiny_tokenizers as tiny
from tests.tokenization.test_encoders import TEXTS, ids, prepared, saved_copy

ODD_CHARACTERS = [*" \n\t\r'sStTlL1234/.,_(e\u0301\u00a0\u3000東😀\x00", "  ", "'ll", "<|endoftext|>", "[INST]", "<s>"]
ODD_TEXTS = ["".join(random.Random(seed).choices(ODD_CHARACTERS, k=20)) for seed in range(300)]
BYTES = [bytes([byte]) for byte in range(256)]


def write_ranks(path, tokens):
    path.write_bytes(b"".join(base64.b64encode(token) + b" %d\n" % rank for rank, token in enumerate(tokens)))
    return path


@pytest.fixture(scope="module")
def mistral_files():
    package = pytest.importorskip("mistral_common", reason="runs in the environment with tokenizers 0.2x")
    return Path(package.__file__).parent / "data"


@pytest.fixture(scope="module")
def real_tokens(mistral_files):
    """The first tokens of a real vocabulary, with runs of digits and words that only some patterns keep whole."""
    vocabulary = json.loads((mistral_files / "tekken_240718.json").read_bytes())["vocab"][:8000]
    tokens = [base64.b64decode(entry["token_bytes"]) for entry in vocabulary]
    return list(dict.fromkeys([*tokens, b"12", b"34", b"123", b"1234", b"sS", b"'S", b"s's", b"e\xcc\x81"]))


@pytest.mark.parametrize("preset", ["r50k_base", "p50k_base", "cl100k_base", "o200k_base", "o200k_harmony"])
def test_openais_presets_give_tiktokens_ids(real_tokens, tmp_path, monkeypatch, preset):
    import tiktoken
    from tiktoken_ext import openai_public

    ranks = {token: rank for rank, token in enumerate(real_tokens)}
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)  # or it would download them
    definition = openai_public.ENCODING_CONSTRUCTORS[preset]() | {"explicit_n_vocab": None}
    theirs = tiktoken.Encoding(**definition)
    write_ranks(tmp_path / f"{preset}.tiktoken", real_tokens)
    ours = prepared(tmp_path, tiktoken_preset=preset, model_vocab_size=300_000)
    for text in [*TEXTS, *ODD_TEXTS]:
        assert ids(ours, text) == theirs.encode_ordinary(text)
    assert ours.info.special_tokens.items() <= definition["special_tokens"].items()
    assert set(ours.info.special_tokens.values()) == set(definition["special_tokens"].values())
    assert ours.info.separator == (theirs.eot_token,)


def test_qwens_and_llamas_presets_split_as_transformers_says(real_tokens, tmp_path):
    import tiktoken
    from transformers import AutoTokenizer
    from transformers.convert_slow_tokenizer import TikTokenConverter
    from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

    path = write_ranks(tmp_path / "tokenizer.model", real_tokens)
    ranks = {token: rank for rank, token in enumerate(real_tokens)}
    for preset, pattern in (("qwen", PRETOKENIZE_REGEX), ("llama3", TikTokenConverter().pattern)):
        theirs = tiktoken.Encoding(preset, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        ours = prepared(path, tiktoken_preset=preset, model_vocab_size=300_000)
        saved = AutoTokenizer.from_pretrained(saved_copy(ours, tmp_path / preset), split_special_tokens=True)
        for text in [*TEXTS, *ODD_TEXTS]:
            expected = theirs.encode_ordinary(unicodedata.normalize("NFC", text) if preset == "qwen" else text)
            assert ids(ours, text) == saved.encode(text, add_special_tokens=False) == expected


def test_tekken_gives_the_ids_of_mistral_common(mistral_files, tmp_path):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    theirs = Tekkenizer.from_file(shutil.copy(mistral_files / "tekken_240911.json", tmp_path / "tekken.json"))
    ours = prepared(tmp_path, bos=True)
    for text in [*TEXTS, *ODD_TEXTS]:
        assert [*ours.info.begin, *ids(ours, text), *ours.info.separator] == theirs.encode(text, bos=True, eos=True)
    assert ours.info.special_tokens == {theirs.id_to_piece(token_id): token_id for token_id in theirs.special_ids}
    assert (ours.info.vocab_size, ours.info.pad) == (theirs.n_words, theirs.pad_id)


@pytest.mark.parametrize("name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_241114.model.v7m1"])
def test_mistrals_sentencepiece_models_are_found_in_a_folder(mistral_files, tmp_path, name):
    from mistral_common.tokens.tokenizers.sentencepiece import SentencePieceTokenizer

    theirs = SentencePieceTokenizer(shutil.copy(mistral_files / name, tmp_path))
    ours = prepared(tmp_path, bos=True)
    for text in [*TEXTS, *ODD_TEXTS]:
        assert [*ours.info.begin, *ids(ours, text), *ours.info.separator] == theirs.encode(text, bos=True, eos=True)


def test_a_rank_file_needs_its_preset_and_its_saved_copy_does_not(tmp_path):
    path = write_ranks(tmp_path / "tokenizer.model", [*BYTES, b"bc", b"ab", b"abc", b"12", b"34"])
    with pytest.raises(SettingsError, match=r"(?s)tiktoken rank file.*--tiktoken_preset.*llama3"):
        prepared(path)
    with pytest.raises(SettingsError, match="Did you mean llama3"):
        prepared(path, tiktoken_preset="llama-3")
    with pytest.raises(SettingsError, match=r"(?s)has 261 ranks, .* is for 128,000.*--model_vocab_size 517"):
        prepared(path, tiktoken_preset="llama3")
    ours = prepared(path, tiktoken_preset="llama3", model_vocab_size=517)
    saved = saved_copy(ours, tmp_path / "saved")
    again = prepared(saved)
    assert ids(ours, "abc\nxabc1234") == ids(again, "abc\nxabc1234") == [258, 10, 120, 258, 259, 51, 52]
    assert ours.info.roles == again.info.roles == {"bos": 261, "eos": 262}
    assert (ours.info.special_tokens["<|eot_id|>"], ours.info.vocab_size) == (261 + 9, 261 + 256)
    assert ours.info.begin == again.info.begin == (261,)
    (tmp_path / "tokenizer_config.json").write_text('{"add_bos_token": false}')
    assert prepared(path, tiktoken_preset="llama3", model_vocab_size=517).info.begin == ()
    with pytest.raises(SettingsError, match="not a tiktoken rank file"):
        prepared(saved, tiktoken_preset="llama3")


def test_the_preset_of_another_model_and_a_damaged_line_are_refused(tmp_path):
    path = write_ranks(tmp_path / "a.tiktoken", [*BYTES, *(b"%05d" % number for number in range(50_000))])
    with pytest.raises(SettingsError, match="the size of r50k_base"):
        prepared(path, tiktoken_preset="llama3")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(SettingsError, match="line 50256"):
        prepared(path, tiktoken_preset="r50k_base")


def test_tekken_with_its_own_special_tokens(tmp_path):
    tokens = [*BYTES, b"ab", b"abc"]
    content = {
        "config": {"pattern": r"\S+|\s+", "version": "v13", "default_vocab_size": 261, "default_num_special_tokens": 4},
        "vocab": [{"rank": rank, "token_bytes": base64.b64encode(one).decode()} for rank, one in enumerate(tokens)],
    }
    (tmp_path / "tekken.json").write_text(json.dumps(content))
    with pytest.raises(SettingsError, match="lacks its special_tokens"):
        prepared(tmp_path)
    content["special_tokens"] = [{"rank": n, "token_str": name} for n, name in enumerate(["<s>", "</s>", "[THINK]"])]
    (tmp_path / "tekken.json").write_text(json.dumps(content))
    ours = prepared(tmp_path, on_special_token="parse")
    assert ids(ours, "abc[THINK]<SPECIAL_3>") == [256 + 4, ord("c") + 4, 2, 3]
    assert ours.info.separator == (1,)


@pytest.mark.parametrize(("file", "given"), [("q4.gguf", "q4.gguf"), ("q4.gguf", "."), ("sha256-1f", "sha256-1f")])
def test_gguf_is_refused_by_name(tmp_path, file, given):
    with open(tmp_path / file, "wb") as weights:
        weights.write(b"GGUF\3\0\0\0")
        weights.truncate(1 << 30)
    with pytest.raises(SettingsError, match="is a GGUF file"):
        prepared(tmp_path / given)


def test_a_template_in_json(tmp_path):
    folder = tiny.save(tmp_path, tiny.bpe_spec())
    (folder / "chat_template.json").write_text('{"chat_template": "of the processor"}')
    assert prepared(folder).info.chat_template == "of the processor"
    (folder / "chat_template.jinja").write_text("of the tokenizer")
    assert prepared(folder).info.chat_template == "of the tokenizer"
    chosen = prepared(folder, objective="sft", chat_template=folder / "chat_template.json")
    assert chosen.info.chat_template == "of the processor"
    with pytest.raises(SettingsError, match="holds no template"):
        prepared(folder, objective="sft", chat_template=folder / "tokenizer.json")
