"""These run on tokenizers 1.x and again on 0.2x: see the Makefile. None needs Beam or TensorFlow."""

import json
import random
import shutil

import numpy as np
import pytest

from pipeline import Config, SettingsError
from pipeline.common.errors import BadRecord
from pipeline.tokenization import long_text as pieces
from pipeline.tokenization.prepare import prepare_tokenizer
from pipeline.tokenization.tokenizer import TokenizerNeeds
from tests import tiny_tokenizers as tiny
from tests.support import FAMILIES, library_encoder, random_documents

CHAT = TokenizerNeeds(chat_template=True)
TEXTS = [*tiny.sample_texts()[:10], *tiny.sample_texts()[-4:], "  two  spaces\n\n\tand 😀 {x}"]


def prepared(path, needs=None, **settings):
    return prepare_tokenizer(Config(encoder_path=path, **settings), needs)


def ids(tokenizer, text):
    return tokenizer.tokenizer.encode([text])[0].tolist()


def saved_copy(tokenizer, folder):
    folder.mkdir()
    for name, content in tokenizer.saved_files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_are_the_librarys_and_the_saved_copy_gives_them_again(tokenizers, tmp_path, family):
    tokenizer = prepared(tokenizers[family])
    again = prepared(saved_copy(tokenizer, tmp_path / "saved"))
    expected = list(map(library_encoder(tokenizers[family]), TEXTS))
    assert [ids(tokenizer, text) for text in TEXTS] == [ids(again, text) for text in TEXTS] == expected
    assert (again.info.roles, again.info.special_tokens) == (tokenizer.info.roles, tokenizer.info.special_tokens)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_literal_is_text_unless_it_is_to_be_parsed(tokenizers, family):
    plain, parsing = prepared(tokenizers[family]), prepared(tokenizers[family], on_special_token="parse")
    controls = set(plain.info.special_tokens.values()) - {plain.info.unknown}
    for literal, token_id in plain.info.special_tokens.items():
        assert not controls.intersection(ids(plain, f"a {literal} b{literal}") + ids(plain, literal))
        assert ids(parsing, f"a {literal} b").count(token_id) == 1


def test_a_literal_is_text_even_where_merges_or_a_word_list_spell_it(tmp_path):
    spec = tiny.bpe_spec()
    spec["added_tokens"].append(tiny.special(spec["model"]["vocab"]["=="], "=="))
    assert ids(prepared(tiny.save(tmp_path / "bpe", spec)), "==") == [spec["model"]["vocab"]["="]] * 2
    model = {"type": "WordLevel", "vocab": {"</s>": 0, "<unk>": 1, "a": 2}, "unk_token": "<unk>"}
    words = tiny.spec(model, [], pre_tokenizer={"type": "WhitespaceSplit"})
    assert ids(prepared(tiny.save(tmp_path / "words", words)), "a </s>") == [2, 1]
    user_defined = tiny.sentencepiece_model(user_defined_symbols=["<pad>", "<mask>"])
    assert not {3, 4}.intersection(ids(prepared(tiny.save(tmp_path / "sp", user_defined)), "<pad> <mask>"))


def test_saved_truncation_padding_and_dropout_never_apply(tokenizers, tmp_path):
    spec = tiny.bpe_spec()
    spec["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    spec["padding"] = {
        "strategy": {"Fixed": 999},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "x",
    }
    spec["model"]["dropout"] = 0.9
    assert ids(prepared(tiny.save(tmp_path, spec)), TEXTS[0]) == library_encoder(tokenizers["bpe"])(TEXTS[0])


def test_vocabulary_files(tokenizers, tmp_path):
    model = tiny.bpe_spec()["model"]
    (tmp_path / "vocab.json").write_text(json.dumps(model["vocab"]))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in model["merges"]))
    (tmp_path / "vocab.txt").write_text("\r\n".join(tiny.wordpiece_spec()["model"]["vocab"]) + "\r\n")
    for name, family, separator in (("vocab.json", "bpe", 0), ("vocab.txt", "wordpiece", 3)):
        tokenizer = prepared(tmp_path / name)
        assert [ids(tokenizer, text) for text in TEXTS] == list(map(library_encoder(tokenizers[family]), TEXTS))
        assert tokenizer.info.separator == (separator,)
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert ids(prepared(tmp_path / "vocab.txt"), "The") == [1]


def test_the_end_token_comes_from_the_config_then_the_model_then_convention(tmp_path):
    folder = tiny.save(tmp_path, tiny.bpe_spec())
    assert prepared(folder).info.separator == (0,)
    (folder / "config.json").write_text('{"eos_token_id": [1, 2]}')
    assert prepared(folder).info.separator == (1,)
    (folder / "tokenizer_config.json").write_text('{"eos_token": {"content": "<|end|>"}}')
    assert prepared(folder).info.separator == (2,)
    assert prepared(folder, separator=["<|start|>", 7, "\\n"]).info.separator == (1, 7, *ids(prepared(folder), "\n"))


@pytest.mark.parametrize("names", [["<a>"], ["</s>", "<|endoftext|>"]])
def test_with_no_safe_guess_it_asks(tmp_path, names):
    model = {"type": "WordLevel", "vocab": {name: n for n, name in enumerate([*names, "<unk>"])}, "unk_token": "<unk>"}
    with pytest.raises(SettingsError, match="--separator"):
        prepared(tiny.save(tmp_path, tiny.spec(model, [tiny.special(n, name) for n, name in enumerate(names)])))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("config.json", b'{"model_type": "gpt2", "vocab_size": 5}', "configuration, with no vocabulary"),
        ("tokenizer.json", json.dumps(tiny.bpe_spec()).encode()[:500], "corrupt or cut off"),
        ("tokenizer.json", b'{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["x y"]}}', "cannot be loaded"),
        ("tokenizer.json", b'{"model": {"vocab": [1]}}', "corrupt"),
        ("tokenizer.json", b"", "empty"),
        ("tokenizer.model", b"IQ== 0\nIg== 1\n", "tiktoken rank file"),
        ("tokenizer.model", b"\x89PNG", "not a kind of file that we know"),
        ("spiece.model", b"\n\x0e\n\x05<pad>\x15\0\0", "corrupt or cut-off"),
        ("vocab.json", b'{"a": 0}', "no merges.txt"),
        ("notes.txt", b"some words\n", "not BERT's vocab.txt"),
    ],
    ids=range(11),
)
def test_a_file_of_the_wrong_kind(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        prepared(tmp_path / name)


def test_token_settings_are_checked_all_at_once(tokenizers):
    with pytest.raises(SettingsError) as error:
        prepared(tokenizers["unigram"], separator=50256, pad_token="<pda>", bos=True)
    for part in ("--separator 50256 is not in the vocabulary", "Did you mean <pad>?", "has no begin token"):
        assert part in str(error.value)


def test_added_tokens_match_whole_words_or_anywhere(tokenizers, tmp_path):
    (tmp_path / "tokens.txt").write_text("mm³\r\nCT\n\n[MASK]\n", "utf-8")
    tokenizer = prepared(tokenizers["wordpiece"], add_tokens=[tmp_path / "tokens.txt"])
    size, original = len(tiny.wordpiece_spec()["model"]["vocab"]), library_encoder(tokenizers["wordpiece"])
    text = "5mm³ CT effect [MASK]"
    assert ids(tokenizer, text) == [*original("5"), size, size + 1, *original("effect"), 4]
    saved = saved_copy(tokenizer, tmp_path / "saved")
    assert library_encoder(saved)(text) == ids(prepared(saved), text) == ids(tokenizer, text)


def test_added_tokens_must_fit_the_model(tokenizers, tmp_path):
    folder = shutil.copytree(tokenizers["wordpiece"], tmp_path / "model")
    size = prepared(folder).info.vocab_size
    (folder / "config.json").write_text(json.dumps({"vocab_size": size}))
    with pytest.raises(
        SettingsError, match=rf'(?s)"mm³" \({size}\).*--model_vocab_size {size + 1}.*--reuse_unused_tokens'
    ):
        prepared(folder, add_tokens="mm³")
    assert ids(prepared(folder, add_tokens="mm³", model_vocab_size=size + 1), "mm³") == [size]
    reusing = prepared(folder, add_tokens=["mm³", "CT"], reuse_unused_tokens=True)
    assert (ids(reusing, "mm³ CT"), reusing.info.vocab_size) == ([5, 6], size)
    with pytest.raises(SettingsError, match=r"4 \[unusedN\] slots for 5"):
        prepared(folder, add_tokens=[f"t{n}" for n in range(5)], reuse_unused_tokens=True)
    with pytest.raises(SettingsError, match=r"0 \[unusedN\] slots for 1"):
        prepared(tokenizers["sentencepiece"], add_tokens="mm³", reuse_unused_tokens=True)


def test_a_vocabulary_with_gaps(tmp_path):
    spec = tiny.bpe_spec()
    spec["model"]["vocab"]["Ġthe"] = 70_000
    tokenizer = prepared(tiny.save(tmp_path, spec), add_tokens="mm³")
    assert (ids(tokenizer, " themm³"), tokenizer.info.vocab_size) == ([70_000, 70_001], 70_002)


def in_pieces(tokenizer, text, max_bytes=10**9, characters=2500):
    cuts = list(pieces.cut_into_pieces(tokenizer.tokenizer, iter([text]), max_bytes, "", characters))
    return np.concatenate([pieces.encode_piece(tokenizer.tokenizer, *cut, np.uint32) for cut in cuts]).tolist(), len(
        cuts
    )


def long_text(seed):
    rng = random.Random(seed)
    odd = ["\n\n", "   ", "=" * 1501, " 1234567890" * 3, "東京は晴れ、大阪は雨。" * 300, "\t\n ", "a" * 150, "\u200b"]
    return "".join(text + rng.choice(odd) for text in random_documents(60, seed))


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "sentencepiece_unigram"])
@pytest.mark.parametrize("seed", range(3))
def test_pieces_give_the_ids_of_the_whole(tokenizers, family, seed):
    found, count = in_pieces(prepared(tokenizers[family]), long_text(seed), characters=2500 + seed)
    assert found == library_encoder(tokenizers[family])(long_text(seed))
    assert count > 10


def test_sentencepiece_unigram_in_pieces_spells_the_same_text(tokenizers):
    tokenizer = prepared(tokenizers["sentencepiece_unigram"])
    found, whole = in_pieces(tokenizer, long_text(0))[0], ids(tokenizer, long_text(0))
    assert tokenizer.tokenizer.decode(found) == tokenizer.tokenizer.decode(whole)
    assert abs(len(found) - len(whole)) <= 2


def test_a_stretch_with_no_safe_cut_is_refused(tokenizers):
    with pytest.raises(BadRecord, match="no safe place"):
        in_pieces(prepared(tokenizers["bpe"]), "=" * 900_000, max_bytes=100_000)


@pytest.mark.parametrize(
    ("hub_id", "file", "separator"),
    [
        ("openai-community/gpt2", "tokenizer.json", 50256),
        ("openai-community/gpt2", "vocab.json", 50256),
        ("google-bert/bert-base-cased", "vocab.txt", 102),
        ("google-t5/t5-small", "tokenizer.json", 1),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json", 2),
    ],
)
def test_real_tokenizers(hub, hub_id, file, separator):
    tokenizer, encode = prepared(f"{hub(hub_id)}/{file}"), library_encoder(hub(hub_id))
    assert tokenizer.info.separator == (separator,)
    assert [ids(tokenizer, text) for text in TEXTS] == list(map(encode, TEXTS))
    assert in_pieces(tokenizer, long_text(0))[0] == encode(long_text(0))


def test_t5_spells_a_literal_pad_as_sentencepiece_does(hub):
    folder = hub("google-t5/t5-small")
    assert ids(prepared("t5"), "a <pad> b") == library_encoder(f"{folder}/spiece.model")("a <pad> b")
    bare = prepared(f"{folder}/spiece.model", TokenizerNeeds(sentinels=True))
    assert bare.info.sentinels == prepared("t5").info.sentinels == tuple(range(32099, 31999, -1))


def test_cuts_do_not_depend_on_how_the_text_arrives(tokenizers):
    encoder, text = prepared(tokenizers["bpe"]).tokenizer, long_text(0)
    arrivals = ([text[at : at + size] for at in range(0, len(text), size)] for size in (700, 10**6))
    first, second = (list(pieces.cut_into_pieces(encoder, iter(parts), 10**9, "", 2500)) for parts in arrivals)
    assert first == second


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"model_type": "xlm-roberta"}', "numbers its tokens differently"),
        ("added_tokens.json", '{"<ent>": 800}', 'added tokens, such as "<ent>"'),
    ],
)
def test_a_sentencepiece_model_that_is_not_the_whole_tokenizer(tokenizers, tmp_path, name, content, message):
    folder = shutil.copytree(tokenizers["sentencepiece"], tmp_path / "model")
    (folder / name).write_text(content)
    with pytest.raises(SettingsError, match=message):
        prepared(folder)


def test_new_tokens_that_we_place_are_out_of_the_texts_reach(tokenizers, tmp_path):
    (tmp_path / "chat.jinja").write_text("{% for m in messages %}{{ m.content }}<|turn|>{% endfor %}")
    settings = {"objective": "sft", "chat_template": tmp_path / "chat.jinja", "pad_token": "<pad>"}
    tokenizer = prepared(tokenizers["bpe"], CHAT, add_tokens=["<|turn|>", "<pad>"], **settings)
    assert ids(tokenizer, "a <|turn|> <pad>") == library_encoder(tokenizers["bpe"])("a <|turn|> <pad>")
    assert json.loads(tokenizer.saved_files["tokenizer_config.json"])["pad_token"] == "<pad>"
