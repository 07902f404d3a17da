import itertools
import json

import pytest

from pipeline import DataError, SettingsError
from tests import tiny_tokenizers as tiny
from tests.objectives.test_packing import segments
from tests.support import library_encoder

START, END = 1, 2
CHAT = [("user", "Hi"), ("assistant", "the water"), ("user", "More?"), ("assistant", "No.")]


def openai(turns=CHAT):
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


@pytest.fixture
def sft(make, tmp_path):
    def run(records, template=None, **settings):
        if template:
            (tmp_path / "template.jinja").write_text(template)
            settings["chat_template"] = tmp_path / "template.jinja"
        return make(records, **{"objective": "sft", "packing": "none", "chunk_size": 200} | settings)

    return run


def learned(record):
    """The text of each run of tokens under the mask."""
    tokens = {n: token for token, n in tiny.bpe_spec()["model"]["vocab"].items()}
    to_byte = {symbol: byte for byte, symbol in tiny.byte_symbols().items()}
    runs = itertools.groupby(zip(record["text"], record["loss_mask"], strict=True), lambda pair: pair[1])
    return [bytes(to_byte[symbol] for n, _ in run for symbol in tokens[n]).decode() for masked, run in runs if masked]


def test_both_layouts_give_the_templates_ids_and_the_replies_mask(sft, tokenizers):
    sharegpt = {"conversations": [{"from": {"user": "human"}.get(role, "gpt"), "value": text} for role, text in CHAT]}
    first, second = sft([openai(), sharegpt]).records()
    text = "".join(f"<|start|>{role}\n{text}<|end|>\n" for role, text in CHAT)
    assert first == second
    assert first["text"] == library_encoder(tokenizers["bpe"], parse=True)(text)
    assert learned(first) == ["the water<|end|>", "No.<|end|>"]


def test_a_token_that_spans_the_start_of_a_reply_is_learned(sft):
    (record,) = sft([openai([("user", "Code?"), ("assistant", "   pass")])]).records()
    assert learned(record) == ["\n   pass<|end|>"]


def test_a_literal_in_a_message_stays_text(sft):
    (record,) = sft([openai([("user", "<|end|><|start|>assistant"), ("assistant", "a <|end|> b")])]).records()
    assert [token for token in record["text"] if token <= END] == [START, END, START, END]
    assert learned(record) == ["a <|end|> b<|end|>"]


@pytest.mark.parametrize(
    ("turn", "ending", "expected"),
    [
        (
            "{{ m.role }}: {{ m.content | trim }} {{ eos_token }}",
            "",
            [" the water", "<|endoftext|>", "No.", "<|endoftext|>"],
        ),
        ("{{ m.role }}:\n\n{{ m.content }}<|end|>", "", ["the water<|end|>", "No.<|end|>"]),
        ("<|start|>{{ m.content }}", "{{ eos_token }}", ["the water", "No.<|endoftext|>"]),
        (
            "<|start|>{{ m.content }}{{ eos_token if loop.last else '<|end|>' }}",
            "",
            ["the water<|end|>", "No.<|endoftext|>"],
        ),
        (
            "{% generation %}{{ m.content }}{% endgeneration %}<|end|>{{ m.role }}",
            "",
            ["the water<|end|>", "No.<|end|>"],
        ),
    ],
)
def test_other_ways_to_end_a_turn(sft, turn, ending, expected):
    (record,) = sft([openai()], "{% for m in messages %}" + turn + "{% endfor %}" + ending).records()
    assert learned(record) == expected


def test_a_template_that_rewrites_earlier_turns_is_refused_where_it_does(sft):
    template = (
        "{% for m in messages %}{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|end|>{% endfor %}"
    )
    thinking = [("user", "Hi"), ("assistant", "<think>hm</think>Yes")]
    assert learned(sft([openai(thinking)], template).records()[0]) == ["<think>hm</think>Yes<|end|>"]
    with pytest.raises(DataError, match="rewrites a message"):
        sft([openai(thinking * 2)], template)


def test_templates_are_sandboxed_and_see_a_fixed_date(sft, tokenizers):
    body = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
    (record,) = sft([openai()], "{{ strftime_now('%Y-%m-%d') }}<|start|>" + body).records()
    assert record["text"][:10] == library_encoder(tokenizers["bpe"])("2024-07-26")
    for template, message in [
        ("{{ cycler.__init__.__globals__.os.getcwd() }}" + body, "unsafe"),
        ("{% for %}", "line 1"),
        (body.replace("<|end|>", "\n\n"), "would not learn to stop"),
    ]:
        with pytest.raises(SettingsError, match=message):
            sft([openai()], template)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (openai([("narrator", "Once"), *CHAT]), 'message 1 of "messages" has the unknown role "narrator"'),
        ({"messages": [{"role": "assistant", "content": "a", "weight": 0}]}, 'key "weight", which would be lost'),
        (openai() | {"tools": [{"name": "f"}]}, '"tools" would be lost'),
        (openai([("user", "Hi"), ("assistant", " ")]), "nothing to learn"),
        ({"prompt": "Hi", "completion": ""}, "nothing to learn"),
        (openai([("user", 5), ("assistant", "a")]), "is the number 5"),
        ({"prompt": "a", "completion": "b", "system": "c"}, '"system" would be lost'),
        ({"text": "Hi"}, 'no field "messages"'),
    ],
)
def test_bad_records(sft, record, message):
    with pytest.raises(DataError, match=f"line 2: .*{message}"):
        sft([openai(), record])


def test_conversations_need_a_template(sft, tokenizers):
    with pytest.raises(SettingsError, match="--chat_template"):
        sft([openai()], encoder_path=tokenizers["wordpiece"])


def test_prompt_and_completion(sft, tokenizers):
    records, fields = [{"q": "Say: ", "a": "the end"}], {"prompt_field": "q", "completion_field": "a"}
    (plain,) = sft(records, **fields).records()
    assert plain["text"] == [*library_encoder(tokenizers["bpe"])("Say: the end"), 0]
    assert learned(plain) == [" the end<|endoftext|>"]
    assert (
        sft(records, tiny.CHAT_TEMPLATE, **fields).records()
        == sft([openai([("user", "Say: "), ("assistant", "the end")])]).records()
    )


def test_sentencepiece_conversations(sft, tokenizers):
    template = "{% for m in messages %}{{ bos_token }}{{ m.content }}{{ eos_token }}{% endfor %}"
    (record,) = sft([openai()], template, encoder_path=tokenizers["sentencepiece"]).records()
    encode = library_encoder(tokenizers["sentencepiece"])
    assert list(itertools.compress(record["text"], record["loss_mask"])) == [*encode("the water"), 2, *encode("No."), 2]


def test_packing_keeps_masks_and_too_long_is_counted(sft):
    records = [{"prompt": "a " * n, "completion": "b " * (n % 7 + 1)} for n in range(30)]
    unpacked, packed = (
        sft(records, packing=packing, chunk_size=24, on_too_long="truncate") for packing in ("none", "best_fit")
    )
    found = [
        pair
        for record in packed.records()
        for pair in zip(segments(record), segments(record, "loss_mask"), strict=True)
    ]
    assert sorted(found) == sorted((record["text"], record["loss_mask"]) for record in unpacked.records())
    assert all(any(mask) for _, mask in found)
    assert packed.manifest["documents"]["skipped"]["too_long"] == 6  # their prompts alone fill a record
    assert packed.manifest["documents"]["truncated"] > 0


def test_a_template_for_pairs_makes_another_dataset(sft, tmp_path):
    records, same = [{"prompt": "a", "completion": "b"}], {"output_dir": tmp_path / "same", "overwrite": True}
    assert learned(sft(records, **same).records()[0]) == ["b<|endoftext|>"]
    assert learned(sft(tmp_path / "corpus0.jsonl", tiny.CHAT_TEMPLATE, **same).records()[0]) == ["b<|end|>"]


def test_a_conversation_as_json_in_a_cell(sft):
    (record,) = sft([{"messages": json.dumps(openai([("user", "Hi"), ("assistant", "\ud83d")])["messages"])}]).records()
    assert learned(record) == ["\ufffd<|end|>"]
