"""Held against transformers, which needs tokenizers 0.2x: these run in the Makefile's second environment."""

import pytest

from pipeline import Config
from pipeline.batches.texts import Turn, Turns
from pipeline.counters import Counters
from pipeline.objectives import OBJECTIVES
from pipeline.sizes import Sizes
from pipeline.tokenization.prepare import prepare_tokenizer
from tests.tokenization.test_encoders import TEXTS, ids, prepared, saved_copy

transformers = pytest.importorskip("transformers", reason="runs in the environment with tokenizers 0.2x")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


@pytest.mark.parametrize("reply", ["Hello!", "    indented()\n", "\n\nLate", "東京 😀", " x ", "1234"])
@pytest.mark.parametrize("system", [[], [Turn("system", "Be brief.")]])
def test_conversations_equal_apply_chat_template_and_its_offsets(hub, reply, system):
    turns = [*system, Turn("user", "Hi\n"), Turn("assistant", reply), Turn("user", " More?"), Turn("assistant", "No.")]
    config = Config(encoder_path=hub(SMOL), objective="sft")
    ours = prepare_tokenizer(config)
    tokens, loss_mask, _ = OBJECTIVES["sft"](config, ours.info, ours.tokenizer, Sizes()).prepare(
        Turns(turns), Counters()
    )
    theirs = transformers.AutoTokenizer.from_pretrained(hub(SMOL))
    messages = [{"role": role, "content": text} for role, text in turns]
    assert tokens.tolist() == theirs.apply_chat_template(messages)["input_ids"]
    text = theirs.apply_chat_template(messages, tokenize=False)
    wanted = [f"{turn.text}<|im_end|>" for turn in turns if turn.role == "assistant"]
    spans = [(start := text.index(f"assistant\n{one}") + len("assistant\n"), start + len(one)) for one in wanted]
    offsets = theirs(text, return_offsets_mapping=True, add_special_tokens=False)["offset_mapping"]
    assert loss_mask.tolist() == [any(a < end and b > start for start, end in spans) for a, b in offsets]
