"""Held against transformers, which needs tokenizers 0.2x: these run in the Makefile's second environment."""

import pytest

from tests.tokenization.test_encoders import TEXTS, ids, prepared, saved_copy

transformers = pytest.importorskip("transformers", reason="runs in the environment with tokenizers 0.2x")


@pytest.mark.parametrize(
    ("hub_id", "file", "settings"),
    [
        ("openai-community/gpt2", "vocab.json", {"add_tokens": ["mm³", "CT"], "model_vocab_size": 50259}),
        ("google-bert/bert-base-uncased", "vocab.txt", {"add_tokens": ["mm³", "CT"], "reuse_unused_tokens": True}),
        ("google-t5/t5-small", "tokenizer.json", {"add_tokens": ["mm³", "{"]}),
        ("google-t5/t5-small", "spiece.model", {}),
    ],
)
def test_the_saved_tokenizer_loads_and_gives_the_same_ids(hub, tmp_path, hub_id, file, settings):
    ours = prepared(f"{hub(hub_id)}/{file}", **settings)
    theirs = transformers.AutoTokenizer.from_pretrained(saved_copy(ours, tmp_path / "saved"))
    for text in [*TEXTS, "A 5mm³ CT effect"]:
        assert theirs.encode(text, add_special_tokens=False) == ids(ours, text)
