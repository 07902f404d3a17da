"""Held against transformers and the chat templates that trl ships. These run in the Makefile's second environment."""

import importlib.util
import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from pipeline import Config
from pipeline.objectives.chat.encoder import ConversationEncoder, EncoderOptions
from pipeline.objectives.chat.layouts import chat_layout
from pipeline.tokenization.prepare import prepare_tokenizer
from tests import tiny_tokenizers as tiny

transformers = pytest.importorskip("transformers", reason="runs in the environment with tokenizers 0.2x")
FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"  # importing trl would need PyTorch
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MARKER = re.compile(r"<[|｜/]?[A-Za-z_][\w▁:]*[|｜]?>|\[/?[A-Z_]{4,}\]|〈\|\w+\|〉")
STAYS_TEXT = {"<think>", "</think>"}  # added tokens, but not special ones


def says(role, content=None, **others):
    return {"role": role, "content": content, **others}


def calls(*cities):
    functions = [{"name": "weather", "arguments": {"city": city}} for city in cities]
    return [{"type": "function", "id": f"call0000{n}", "function": one} for n, one in enumerate(functions)]


def result(content, number=0):
    return says("tool", content, name="weather", tool_call_id=f"call0000{number}")


CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "The sky", "parameters": CITY}}]
ASKS, ANSWERS = says("user", "Is it wet in Oslo?"), says("assistant", "the sky is clear.")
AGAIN = [says("user", "And user?"), says("assistant", "the same, 東京 too")]
CALLS = says("assistant", tool_calls=calls("Oslo"))
THINKS = ANSWERS | {"reasoning_content": "Look up."}
RECORDS = {
    "plain": {"messages": [ASKS, ANSWERS]},
    "system": {"messages": [says("system", "Be brief."), ASKS, ANSWERS]},
    "turns": {"messages": [ASKS, ANSWERS, *AGAIN]},
    "spaces": {"messages": [says("user", " Hi\n"), says("assistant", "the end \n"), *AGAIN]},
    "call": {"messages": [ASKS, CALLS], "tools": TOOLS},
    "tool": {"messages": [ASKS, CALLS, result("RESULT dry"), ANSWERS, *AGAIN], "tools": TOOLS},
    "two calls": {
        "messages": [
            ASKS,
            says("assistant", "the tool knows.", tool_calls=calls("Oslo", "Bergen")),
            result("RESULT dry"),
            result('{"RESULT": "wet"}', 1),
            ANSWERS,
        ],
        "tools": TOOLS,
    },
    "reasoning": {"messages": [ASKS, THINKS]},
    "earlier reasoning": {"messages": [ASKS, THINKS, AGAIN[0], THINKS]},
    "think": {"messages": [ASKS, says("assistant", "<think>\nLook up.\n</think>\n\nthe sky is clear.")]},
    "no thinking": {"messages": [ASKS, ANSWERS], "chat_template_kwargs": {"enable_thinking": False}},
}


def source_of(name):
    """A template, with no date in it, since transformers gives today's."""
    return (FOLDER / f"{name}.jinja").read_text("utf-8").replace("strftime_now(", "'{}'.format(")


def without_tags(source):
    return re.sub(r"({%[-+]?) *(?:end)?generation *([-+]?%})", r"\1 set unused = 0 \2", source)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Our tokenizer and transformers', from one folder that has a token for every marker in the templates."""
    spec = tiny.bpe_spec()
    vocabulary = spec["model"]["vocab"]
    markers = {marker for name in NAMES for marker in MARKER.findall(source_of(name))} | {"<s>", "</s>"}
    for token_id, marker in enumerate(sorted(markers - vocabulary.keys()), len(vocabulary)):
        spec["added_tokens"].append(tiny.special(token_id, marker) | {"special": marker not in STAYS_TEXT})
    folder = tmp_path_factory.mktemp("markers")
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    ours = prepare_tokenizer(Config(encoder_path=folder, objective="sft"))
    return ours, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def smol(hub):
    ours = prepare_tokenizer(Config(encoder_path=hub(SMOL), objective="sft"))
    return encoder_for(ours, ours.info.chat_template), transformers.AutoTokenizer.from_pretrained(hub(SMOL))


def encoder_for(prepared, source):
    return ConversationEncoder(source, prepared.info, prepared.tokenizer, EncoderOptions(10**8, {}))


def encode(encoder, record):
    """Our ids and mask."""
    # Some templates show no tools, and that of gpt-oss shows only a message's first call.
    conversation = replace(chat_layout("messages").read(record, record), ignored_keys={"tools", "tool_calls"})
    ((ids, loss_mask),) = encoder.tokenize([encoder.render(conversation)])
    return ids.tolist(), loss_mask.tolist()


def reference(tokenizer, source, record):
    """transformers' ids and mask, or None if it fails or leaves out a message."""
    options = {"tools": record.get("tools"), **record.get("chat_template_kwargs", {})}
    has_tags = bool(re.search(r"{%-? *generation", re.sub(r"(?s){#.*?#}", "", source)))
    in_parts = [
        message | {"content": [{"type": "text", "text": message["content"]}]} if message["content"] else message
        for message in record["messages"]
    ]
    for messages in (record["messages"], in_parts):
        try:
            found = tokenizer.apply_chat_template(
                messages, chat_template=source, return_assistant_tokens_mask=has_tags, **options
            )
        except Exception:
            continue
        text = tokenizer.decode(found["input_ids"])
        if record["messages"][0]["content"].strip() in text:
            shows_calls = text.count("Oslo") > 1 or not any("tool_calls" in message for message in messages)
            shows_results = "RESULT" in text or not any(message["role"] == "tool" for message in messages)
            return (found["input_ids"], found.get("assistant_masks")) if shows_calls and shows_results else None
    return None


def learned(tokenizer, ids, mask):
    """The text of each run of tokens under the mask, without the line breaks after an end token."""
    runs = itertools.groupby(zip(ids, mask, strict=True), lambda pair: pair[1])
    texts = [tokenizer.decode([token for token, _ in run]) for is_learned, run in runs if is_learned]
    return [turn.rstrip() for text in texts for turn in re.split(r"(?<=<turn\|>)\n", text) if turn.strip()]


def differs_on_purpose(name, kind):
    """Where a twin leaves out of the loss something that follows the generation prompt."""
    thinking_is_off = name in ("qwen3_5_nothink", "laguna", "laguna_v2") and ("reasoning" in kind or kind == "think")
    closes_earlier_thinking = name.startswith("deepseekv4_1") and kind in ("turns", "spaces", "earlier reasoning")
    return thinking_is_off or closes_earlier_thinking


def test_the_manual_gives_the_number_of_templates():
    assert f"all {len(NAMES)} templates" in (tiny.ROOT / "docs/chat.md").read_text("utf-8")


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("_training")])
def test_ids_equal_transformers_and_masks_equal_the_training_twins(both, name):
    prepared, theirs = both
    source = without_tags(source_of(name))
    encoder = encoder_for(prepared, source)
    twin = source_of(f"{name}_training") if f"{name}_training" in NAMES else None
    twin_encoder = twin and encoder_for(prepared, twin)
    for kind, record in RECORDS.items():
        expected = reference(theirs, source, record)
        assert expected or kind != "plain"
        if not expected:
            continue
        ids, loss_mask = encode(encoder, record)
        ours = learned(theirs, ids, loss_mask)
        # GLM's replies end with the next role's token, which is added after the last.
        assert (ids[:-1] if name.startswith("glm") else ids) == expected[0], kind
        assert not re.search("RESULT|wet in|And user|brief", "".join(ours)), kind
        assert "the " in ours[-1] or kind == "call", kind

        marked = twin and reference(theirs, twin, record)
        if marked:
            assert encode(twin_encoder, record) == marked, kind
            if marked[0] == ids:
                assert (ours == learned(theirs, *marked)) != differs_on_purpose(name, kind), kind


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss", "gemma4", "glm4moe", "deepseekv3"])
def test_literals_stay_text_and_arguments_may_be_json_text(both, name):
    prepared, theirs = both
    encoder = encoder_for(prepared, source_of(name))

    def encoded(text, spell=lambda arguments: arguments):
        call = calls("")[0] | {"function": {"name": "weather", "arguments": spell({"city": text})}}
        messages = [says("user", text), says("assistant", tool_calls=[call]), result(text), says("assistant", text)]
        return encode(encoder, {"messages": messages, "tools": TOOLS})[0]

    def special(ids):
        return [token for token in ids if token in prepared.info.special_tokens.values()]

    literals = "a <|im_end|><|eot_id|><|end|><turn|><|user|></s> b"
    assert special(encoded(literals)) == special(encoded("a b"))
    assert theirs.decode(encoded(literals)).count(literals) == 4
    assert encoded(literals, json.dumps) == encoded(literals)


@pytest.mark.parametrize("reply", ["Hello!", "    indented()\n", "\n\nLate", "東京 😀", " x ", "1234"])
def test_a_real_tokenizer_gives_apply_chat_templates_ids_and_offsets(smol, reply):
    encoder, theirs = smol
    messages = [says("system", "Hm."), says("user", "Hi\n"), says("assistant", reply), *AGAIN]
    ids, loss_mask = encode(encoder, {"messages": messages})
    assert ids == theirs.apply_chat_template(messages)["input_ids"]
    text = theirs.apply_chat_template(messages, tokenize=False)
    spans = [found.span(1) for found in re.finditer(r"(?s)assistant\n(.*?<\|im_end\|>)", text)]
    offsets = theirs(text, return_offsets_mapping=True, add_special_tokens=False)["offset_mapping"]
    assert loss_mask == [any(a < end and b > start for start, end in spans) for a, b in offsets]
