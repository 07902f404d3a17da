"""What a whole job does with its tokenizer: ids outside the model, warnings, and the saved copy."""

import base64
import json

import pytest

from pipeline import SettingsError
from pipeline.common.sizes import Sizes
from tests import tiny_tokenizers as tiny
from tests.support import command, random_documents

CONVERSATION = {"messages": [{"role": "user", "content": "owls <picture>"}, {"role": "assistant", "content": "fly"}]}


def with_picture_past_the_embedding(folder, template=tiny.CHAT_TEMPLATE):
    spec = tiny.bpe_spec()
    size = len(spec["model"]["vocab"])
    spec["added_tokens"].append(tiny.special(size, "<picture>"))
    tiny.save(folder, spec, chat_template=template)
    (folder / "config.json").write_text(json.dumps({"text_config": {"vocab_size": size}}))
    return folder, size


def test_a_special_token_past_the_embedding_stops_a_job_only_when_it_is_written(make, tmp_path):
    template = "{% if messages[0].role == 'system' %}<picture>{% endif %}" + tiny.CHAT_TEMPLATE
    folder, size = with_picture_past_the_embedding(tmp_path / "model", template)
    settings = {"encoder_path": folder, "objective": "sft", "packing": "none", "chunk_size": 64}
    assert max(make([CONVERSATION], **settings).records()[0]["text"]) < size
    with pytest.raises(SettingsError, match=rf'"<picture>" \({size}\)'):
        make([CONVERSATION], on_special_token="parse", **settings)
    looking = {"messages": [{"role": "system", "content": "look"}, *CONVERSATION["messages"]]}
    with pytest.raises(SettingsError, match=f"--model_vocab_size {size + 1}"):
        make([*[CONVERSATION] * 50, looking], **settings)
    assert make([looking], model_vocab_size=size + 1, **settings).records()[0]["text"][0] == size


def test_a_parsed_literal_past_the_embedding_is_found_deep_in_a_long_document(make, tmp_path):
    folder, _ = with_picture_past_the_embedding(tmp_path / "model")
    text = " ".join(random_documents(3000))
    sizes = Sizes(long_text_bytes=10_000, long_document_characters=10_000, piece_characters=5000)
    (tmp_path / "long.txt").write_text(f"{text} <picture> end")
    with pytest.raises(SettingsError, match="<picture>"):
        make(tmp_path / "long.txt", sizes, encoder_path=folder, on_special_token="parse")


def test_a_rank_file_makes_a_dataset_that_the_other_commands_read(make, tmp_path):
    lines = [base64.b64encode(bytes([byte])) + b" %d\n" % byte for byte in range(256)]
    (tmp_path / "tokenizer.model").write_bytes(b"".join(lines))
    settings = {"encoder_path": tmp_path / "tokenizer.model", "tiktoken_preset": "llama3", "packing": "none"}
    settings["model_vocab_size"] = 1000
    made = make(["owls fly"], bos=True, processes=2, **settings)
    assert made.records()[0]["text"] == [256, *b"owls fly", 257]
    assert command("verify", made.folder).returncode == 0
    assert "owls fly" in command("show", made.folder).stdout


def test_the_manifest_records_the_hub_commit(make, hub):
    commit = hub("openai-community/gpt2").rpartition("/")[2]
    made = make(random_documents(5), encoder_path="openai-community/gpt2@main")
    assert made.manifest["tokenizer"]["hub_commit"] == commit
