"""--tokenizer_engine gigatoken against the tokenizer's own library. This also runs on tokenizers 0.23."""

import importlib.metadata
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gigatoken
import pytest

from pipeline import Config, SettingsError
from pipeline.common.errors import EngineMismatch
from pipeline.tokenization import engine, specs
from pipeline.tokenization.load import speed_advice
from pipeline.tokenization.prepare import prepare_tokenizer
from tests import tiny_tokenizers as tiny
from tests.support import ROOT, library_encoder, random_documents

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def prepared(folder, engine="gigatoken", **settings):
    return prepare_tokenizer(Config(encoder_path=folder, tokenizer_engine=engine, **settings))


def lists(ragged):
    return [ragged[index].tolist() for index in range(len(ragged))]


def with_merge(spec, left, right):
    spec["model"]["vocab"][left + right] = len(spec["model"]["vocab"])
    spec["model"]["merges"].append([left, right])
    return spec


def like_qwen():
    return tiny.bpe_spec() | {"normalizer": {"type": "NFC"}, "pre_tokenizer": specs.split_then_byte_level(QWEN_PATTERN)}


def like_llama_2():
    names = ["<unk>", "<s>", "</s>"]
    tokens = [*names, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁aehst", "▁t", "he", "▁the", "▁▁"]
    model = {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "byte_fallback": True}
    model |= {"unk_token": "<unk>", "merges": [["▁", "t"], ["h", "e"], ["▁t", "he"], ["▁", "▁"]]}
    steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    added = [tiny.special(n, name) for n, name in enumerate(names)]
    return tiny.spec(model, added, normalizer={"type": "Sequence", "normalizers": steps})


def odd_texts(count=1500):
    rng = random.Random(0)
    parts = [
        "the",
        " the",
        " ",
        "  ",
        "\n",
        "\r\n",
        "'s",
        "12",
        "==",
        "é",
        "e\u0301",
        "東京",
        "🙂",
        "\u088f",
        "CT",
        "mm³",
    ]
    parts += ["<|endoftext|>", "<|end|>", "</s>", "<s>", "<mask>", "\u1dfa", "\u0345", "\0", "\xa0"]
    return ["".join(rng.choices(parts, k=rng.randint(0, 9))) for _ in range(count)]


@pytest.mark.parametrize("spec", [tiny.bpe_spec, like_qwen, like_llama_2])
@pytest.mark.parametrize("settings", [{}, {"on_special_token": "parse"}, {"add_tokens": ["CT", "mm³"]}], ids=str)
def test_the_ids_are_those_of_the_default_engine(tmp_path, spec, settings):
    folder = tiny.save(tmp_path, spec())
    ours, default = (prepared(folder, engine, **settings).tokenizer for engine in ("gigatoken", "default"))
    texts = odd_texts()
    assert lists(ours.encode(texts)) == lists(default.encode(texts))
    assert lists(ours.encode([])) == []
    for text in texts[:200]:
        parts = [1, text, 2, text]
        assert ours.encode_mixed(parts).tolist() == default.encode_mixed(parts).tolist()


@pytest.mark.parametrize("hub_id", ["openai-community/gpt2", "FacebookAI/roberta-base"])
def test_real_tokenizers_give_their_own_ids(hub, hub_id):
    folder = hub(hub_id)
    texts = [*tiny.sample_texts(), *odd_texts()]
    assert lists(prepared(folder).tokenizer.encode(texts)) == list(map(library_encoder(folder), texts))


def test_a_special_literal_stays_text(tokenizers):
    tokenizer = prepared(tokenizers["bpe"]).tokenizer
    ids = tokenizer.encode(["a<|endoftext|>b"])[0].tolist()
    assert 0 not in ids
    assert tokenizer.decode(ids) == "a<|endoftext|>b"


@pytest.mark.parametrize(
    ("spec", "text", "added"),
    [
        (lambda: with_merge(tiny.bpe_spec(), "'", "s"), "a\u088f's", []),
        (like_qwen, "a\u0345\u07fd", []),
        (tiny.bpe_spec, "EFFECT", ["CT"]),
    ],
    ids=["a new letter", "a new mark", "a whole-word token"],
)
def test_known_differences_get_the_right_ids(tmp_path, spec, text, added):
    ours = prepared(tiny.save(tmp_path / "given", spec()), add_tokens=added)
    (tmp_path / "tokenizer.json").write_bytes(ours.saved_files["tokenizer.json"])
    encode = library_encoder(tmp_path)
    if spec is not like_qwen or importlib.metadata.version("tokenizers").startswith("0."):  # 1.x orders marks alike
        assert gigatoken.Tokenizer.from_json(ours.model).encode(text).tolist() != encode(text)
    assert lists(ours.tokenizer.encode(["é", text, "b"])) == [encode("é"), encode(text), encode("b")]


def test_the_sample_is_a_hundredth_and_depends_on_the_text_alone(tokenizers, monkeypatch):
    tokenizer = prepared(tokenizers["bpe"]).tokenizer
    encode = gigatoken.Tokenizer.encode
    monkeypatch.setattr(gigatoken.Tokenizer, "encode", lambda self, text: encode(self, text)[:-1])

    def is_caught(texts):
        try:
            tokenizer.encode(texts)
        except EngineMismatch:
            return True
        return False

    texts = random_documents(3000)
    caught = {text for text in texts if is_caught([text])}
    assert 15 <= len(caught) <= 45
    assert not is_caught([text for text in reversed(texts) if text not in caught])
    assert all(is_caught([texts[0], text]) for text in caught)


def test_threads_share_a_tokenizer_while_it_is_reloaded(tokenizers, monkeypatch):
    monkeypatch.setattr(engine, "MAX_GROWTH_BYTES", -1)
    tokenizer = prepared(tokenizers["bpe"]).tokenizer
    texts = random_documents(300)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: lists(tokenizer.encode(texts)), range(40)))
    assert results == [list(map(library_encoder(tokenizers["bpe"]), texts))] * 40


GROWTH_ON_RANDOM_WORDS = """
import sys, numpy, psutil
from pipeline import Config
from pipeline.tokenization.prepare import prepare_tokenizer
tokenizer = prepare_tokenizer(Config(encoder_path=sys.argv[1], tokenizer_engine="gigatoken")).tokenizer
sizes = []
for seed in range(300):
    letters = numpy.random.default_rng(seed).integers(97, 123, 100_000, numpy.uint8)
    letters[::7] = 32
    tokenizer.encode([letters.tobytes().decode()])
    sizes.append(psutil.Process().memory_info().rss)
print(max(sizes) - sizes[0])
"""


def test_memory_is_bounded_on_random_words(tokenizers):
    """With no bound, these 30 MB would take about 400 MB."""
    growth = subprocess.check_output([sys.executable, "-c", GROWTH_ON_RANDOM_WORDS, tokenizers["bpe"]], cwd=ROOT)
    assert int(growth) < 250e6


@pytest.mark.parametrize(
    ("family", "kind"), [("wordpiece", "WordPiece"), ("unigram", "Unigram"), ("sentencepiece", "a SentencePiece model")]
)
def test_other_kinds_are_refused(tokenizers, family, kind):
    with pytest.raises(SettingsError, match=f"is for BPE .* is {kind}\n  Leave --tokenizer_engine out"):
        prepared(tokenizers[family])


def test_a_tokenizer_that_it_cannot_load_is_refused(tmp_path):
    folder = tiny.save(tmp_path, tiny.bpe_spec() | {"normalizer": {"type": "Lowercase"}})
    with pytest.raises(SettingsError, match=r"gigatoken cannot load tokenizer .*Lowercase\n  Leave"):
        prepared(folder)


def test_a_tokenizer_that_it_misreads_is_refused(tmp_path):
    spec = with_merge(tiny.bpe_spec(), ",", "Ġ") | {"pre_tokenizer": specs.byte_level(use_regex=False)}
    with pytest.raises(SettingsError, match=r"does not run tokenizer .* correctly: on a test text"):
        prepared(tiny.save(tmp_path, spec))


def test_without_the_extra_the_error_says_how_to_get_it(tokenizers, monkeypatch):
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    prepared(tokenizers["bpe"], "default")
    with pytest.raises(SettingsError, match=r'needs gigatoken, which is not installed\n.*pip install ".\[gigatoken\]"'):
        prepared(tokenizers["bpe"])


def test_advice_is_for_large_runs_that_it_would_help(tokenizers, monkeypatch):
    infos = {family: prepared(folder, "default").info for family, folder in tokenizers.items()}
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.23.3")
    assert "--tokenizer_engine gigatoken" in speed_advice(infos["bpe"], 1e9)
    for info in (infos["wordpiece"], replace(infos["bpe"], missing_bytes=(4,))):
        assert "tokenizers>=1" in speed_advice(info, 1e9)
        assert "gigatoken" not in speed_advice(info, 1e9)
    assert not speed_advice(infos["bpe"], 1e6)
    assert not speed_advice(infos["sentencepiece"], 1e9)
    assert not speed_advice(replace(infos["bpe"], engine="gigatoken"), 1e9)
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "1.0.0")
    assert not speed_advice(infos["bpe"], 1e9)
