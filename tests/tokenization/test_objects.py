"""`Config(encoder_path=OBJECT)`. These run on tokenizers 1.x, and again on 0.2x beside transformers."""

import pytest
import sentencepiece
from tokenizers import Tokenizer

from pipeline import Config, SettingsError
from tests.support import library_encoder, random_documents
from tests.tokenization.test_encoders import CHAT, TEXTS, ids, prepared, saved_copy

IS_VERSION_1 = hasattr(Tokenizer, "compile")


def loaded(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers", reason="runs in the environment with tokenizers 0.2x")


@pytest.mark.parametrize("family", ["bpe", "wordpiece", "unigram"])
def test_an_object_gives_what_its_file_does(tokenizers, tmp_path, family):
    ours = prepared(loaded(tokenizers[family]))
    again = prepared(saved_copy(ours, tmp_path / "saved"))
    expected = list(map(library_encoder(tokenizers[family]), TEXTS))
    assert [ids(ours, text) for text in TEXTS] == [ids(again, text) for text in TEXTS] == expected
    from_file = prepared(tokenizers[family])
    assert (ours.info.roles, ours.info.special_tokens) == (from_file.info.roles, from_file.info.special_tokens)
    literals = " ".join(ours.info.special_tokens)
    assert ids(ours, literals) == ids(from_file, literals)


def test_tokens_added_to_the_object_count_and_it_is_left_alone(tokenizers):
    tokenizer = loaded(tokenizers["bpe"])
    tokenizer.add_tokens(["zebra"])
    before = tokenizer.to_str()
    first_free = prepared(tokenizers["bpe"]).info.vocab_size
    ours = prepared(tokenizer, add_tokens=["okapi"])
    assert (ids(ours, "zebra"), ids(ours, "okapi")) == ([first_free], [first_free + 1])
    assert tokenizer.to_str() == before


@pytest.mark.parametrize("processes", [1, 2])
def test_a_job_runs_with_an_object(make, tokenizers, tmp_path, processes):
    pytest.importorskip("apache_beam")
    documents = random_documents(40)
    made = make(documents, encoder_path=loaded(tokenizers["bpe"]), processes=processes)
    assert made.shards() == make(documents).shards()
    assert made.manifest["settings"]["encoder_path"] == made.manifest["tokenizer"]["name"] == "<Tokenizer>"


def test_a_rerun_knows_the_object_by_its_content(make, tokenizers, tmp_path):
    pytest.importorskip("apache_beam")
    (tmp_path / "a.txt").write_text(" ".join(random_documents(10)))
    tokenizer = loaded(tokenizers["bpe"])
    make(tmp_path / "a.txt", encoder_path=tokenizer, output_dir=tmp_path / "same")
    make(tmp_path / "a.txt", encoder_path=loaded(tokenizers["bpe"]), output_dir=tmp_path / "same")
    tokenizer.add_tokens(["zebra"])
    with pytest.raises(SettingsError, match="its tokenizer"):
        make(tmp_path / "a.txt", encoder_path=tokenizer, output_dir=tmp_path / "same")


def test_another_kind_of_object_is_refused_along_with_other_mistakes():
    with pytest.raises(
        SettingsError, match=r"(?s)of type SentencePieceProcessor.*file, folder or Hub id.*--chunk_size"
    ):
        Config(encoder_path=sentencepiece.SentencePieceProcessor(), chunk_size=-1)


@pytest.mark.skipif(not IS_VERSION_1, reason="tokenizers 0.2x compiles nothing")
def test_a_compiled_tokenizer_is_refused(tokenizers):
    with pytest.raises(SettingsError, match="that it was compiled from"):
        Config(encoder_path=loaded(tokenizers["bpe"]).compile())


@pytest.mark.skipif(IS_VERSION_1, reason="tokenizers 1.x has no parts in Python")
def test_a_part_written_in_python_is_refused(tokenizers):
    from tokenizers.pre_tokenizers import PreTokenizer

    tokenizer = loaded(tokenizers["bpe"])
    tokenizer.pre_tokenizer = PreTokenizer.custom(object())
    with pytest.raises(SettingsError, match="cannot be saved"):
        prepared(tokenizer)


@pytest.mark.parametrize(
    "hub_id", ["openai-community/gpt2", "google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_a_transformers_object_gives_its_own_ids_and_settings(transformers, hub, hub_id):
    theirs = transformers.AutoTokenizer.from_pretrained(hub(hub_id))
    theirs.add_special_tokens({"pad_token": "<|filler|>", "eos_token": "<|stop|>"})
    theirs.add_tokens(["zebraokapi"])
    theirs.chat_template = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
    theirs("This call leaves truncation switched on in the backend.", truncation=True, max_length=4)
    ours = prepared(theirs, CHAT)
    for text in [*TEXTS, "A zebraokapi of 1234 kg"]:
        assert ids(ours, text) == theirs.encode(text, add_special_tokens=False)
    assert (ours.info.separator, ours.info.pad) == ((theirs.eos_token_id,), theirs.pad_token_id)
    assert (ours.info.chat_template, ours.info.vocab_size) == (theirs.chat_template, len(theirs))


def test_a_transformers_tokenizer_that_runs_in_python_is_refused(transformers):
    with pytest.raises(SettingsError, match="of type ByT5Tokenizer"):
        Config(encoder_path=transformers.ByT5Tokenizer())
