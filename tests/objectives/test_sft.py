import csv
import itertools
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import DataError, SettingsError
from pipeline.objectives.chat.sandbox import SandboxedTemplate
from tests import tiny_tokenizers as tiny
from tests.objectives.test_packing import segments
from tests.support import create, library_encoder, write_jsonl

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
            [" the water <|endoftext|>", "No. <|endoftext|>"],
        ),
        ("{{ m.role }}:\n\n{{ m.content }}<|end|>", "", ["the water<|end|>", "No.<|end|>"]),
        ("<|start|>{{ m.content }}", "{{ eos_token }}", ["the water", "No.<|endoftext|>"]),
        (
            "<|start|>{{ m.content }}{{ eos_token if loop.last else '<|end|>' }}",
            "",
            ["the water<|end|>", "No.<|endoftext|>"],
        ),
        (
            "{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}> {{ m.content }}<|end|>!"
            "{% endgeneration %}{% endif %}<|start|>",
            "",
            ["> the water<|end|>!", "> No.<|end|>!"],
        ),
        ("<|start|>{{ m.role }}\n\n{{ m.content }}", "", ["the water<|start|>", "No.<|start|>"]),
        (
            "{{ 'Be kind.<|end|>' if loop.first }}<|start|>{{ m.content }}{{ eos_token if loop.last else '<|end|>' }}",
            "",
            ["the water<|end|>", "No.<|endoftext|>"],
        ),
        ("<|start|>{{ m.content }}<|end|>", "{{ eos_token }}", ["the water<|end|>", "No.<|end|><|endoftext|>"]),
        ("<|start|>{{ m.content }}<|end|>", "<|start|>", ["the water<|end|>", "No.<|end|>"]),
        (
            "<|start|>{{ m.role }} {{ loop.index * 3 }}:[final]{{ m.content | upper }}<|end|>",
            "{{ '<|start|>assistant ' ~ (messages | length + 1) * 3 ~ ':' if add_generation_prompt }}",
            ["[final]THE WATER<|end|>", "[final]NO.<|end|>"],
        ),
    ],
)
def test_other_ways_to_end_a_turn(sft, turn, ending, expected):
    (record,) = sft([openai()], "{% for m in messages %}" + turn + "{% endfor %}" + ending).records()
    assert learned(record) == expected


def test_a_template_that_rewrites_earlier_turns_warns_of_what_it_drops(sft):
    template = (
        "{% for m in messages %}{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|end|>{% endfor %}"
    )
    thinking = [("user", "Hi"), ("assistant", "<think>hm</think>Yes")]
    assert learned(sft([openai(thinking)], template).records()[0]) == ["<think>hm</think>Yes<|end|>"]
    made = sft([openai(thinking * 2), openai(thinking)], template)
    assert learned(made.records()[0]) == ["Yes<|end|>", "<think>hm</think>Yes<|end|>"]
    assert '"reasoning" in 1 document.' in made.warnings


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
        (openai([("narrator", "Once"), *CHAT]), 'role of message 1 of "messages" is none of .*"narrator"'),
        ({"messages": [{"role": "assistant", "content": "a", "weight": 0}]}, "nothing to learn"),
        ({"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]}, "holds only 0 or 1"),
        ({"messages": [{"role": "user", "text": "a"}]}, 'has no "content"'),
        (openai() | {"tools": "a hammer"}, "not a tool's JSON schema"),
        (openai() | {"label": False}, "must not be imitated"),
        (openai(CHAT[:3]) | {"chosen": "a", "rejected": "b"}, "preference pair\n.*--objective preference"),
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, "preference pair\n.*--objective preference"),
        ({"conversations": [{"from": "function_call", "value": "{broken"}]}, "a tool call in message 1"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"name": "f"}]}]}, "drops message 1, .* calls a tool"),
        ({"instruction": "a", "output": "b", "history": ["c"]}, r"not a list of \[question, answer\]"),
        (openai([("user", "Hi"), ("assistant", " ")]), "nothing to learn"),
        ({"prompt": "Hi", "completion": ""}, "nothing to learn"),
        (openai([("user", 5), ("assistant", "a")]), "found the number 5"),
        ({"prompt": "a", "completion": "b", "system": "c"}, "system prompt would be lost"),
        (openai() | {"tools": [{"name": "clock"}]}, 'leaves out .* "tools"'),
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


TOOL_TEMPLATE = (
    "{{ tools | tojson if tools }}{{ tone }}{% for m in messages %}<|start|>{{ m.role }}:"
    "{{ '(' + m.reasoning_content + ')' if m.reasoning_content }}{{ m.content }}"
    "{% for call in m.tool_calls %}[{{ call.function.name }}{{ call.function.arguments | tojson }}]{% endfor %}<|end|>"
    "{% endfor %}{{ '<|start|>assistant:' if add_generation_prompt }}"
)
CLOCK = {"name": "clock", "parameters": {"zone": "text"}}
CALL = {"name": "clock", "arguments": {"zone": "UTC"}}
WITH_TOOLS = {
    "messages": [
        {"role": "user", "content": "Time?"},
        {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": CALL}]},
        {"role": "tool", "content": "noon"},
        {"role": "assistant", "content": "Noon.", "reasoning_content": "Easy"},
    ],
    "tools": [{"type": "function", "function": CLOCK}],
}
WITH_OTHER_TOOLS = {
    "messages": [
        {"role": "user", "content": "Add"},
        {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}]},
    ],
    "tools": [{"type": "function", "function": {"name": "add", "parameters": {"a": "number"}}}],
}


def whole_text(record):
    return learned(record | {"loss_mask": [1] * len(record["text"])})[0]


def test_calls_and_reasoning_are_learned_in_every_layout(sft):
    sharegpt = {
        "conversations": [
            {"from": "human", "value": "Time?"},
            {"from": "function_call", "value": json.dumps(CALL)},
            {"from": "observation", "value": "noon"},
            {"from": "gpt", "value": [{"type": "reasoning", "value": "Easy"}, {"type": "text", "value": "Noon."}]},
        ],
        "tools": json.dumps([CLOCK]),
    }
    older_openai = {
        "messages": [
            {"role": "user", "content": "Time?", "tool_calls": []},
            {"role": "assistant", "content": "", "function_call": CALL | {"arguments": '{"zone":"UTC"}'}},
            {"role": "function", "content": "noon"},
            {"role": "assistant", "content": "Noon.", "thinking": "Easy"},
        ],
        "functions": [CLOCK],
    }
    made = sft([WITH_TOOLS, sharegpt, older_openai], TOOL_TEMPLATE)
    first, *others = made.records()
    assert others == [first, first]
    assert whole_text(first).startswith(json.dumps(WITH_TOOLS["tools"]))
    assert learned(first) == ['[clock{"zone": "UTC"}]<|end|>', "(Easy)Noon.<|end|>"]
    assert not made.warnings


def test_tables_give_what_json_gives(sft, tmp_path):
    records = [WITH_TOOLS, WITH_OTHER_TOOLS, openai() | {"tools": []}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "chat.parquet")
    with (tmp_path / "chat.csv").open("w", newline="") as file:
        csv.writer(file).writerows([records[0], *(map(json.dumps, record.values()) for record in records)])
    expected = sft(records, TOOL_TEMPLATE).shards()
    for name in ("chat.parquet", "chat.csv"):
        assert sft(tmp_path / name, TOOL_TEMPLATE).shards() == expected


def test_duplicates_are_the_same_in_all_their_content(sft):
    other_call = json.loads(json.dumps(WITH_TOOLS).replace("UTC", "CET"))
    unweighted = openai()
    unweighted["messages"][1]["weight"] = 0
    different = [WITH_TOOLS, other_call, WITH_TOOLS | {"tools": None}, openai(), unweighted]
    different.append(openai() | {"chat_template_kwargs": {"tone": "dry"}})
    made = sft([*different, WITH_TOOLS, openai() | {"tools": "[]"}], TOOL_TEMPLATE, dedupe=True)
    assert made.manifest["documents"]["kept"] == len(different)


def test_which_tokens_are_learned_and_how_many(sft):
    unweighted = openai()
    unweighted["messages"][1]["weight"] = 0
    split = {"prompt": openai(CHAT[:3])["messages"], "completion": openai(CHAT[3:])["messages"]}
    for record in sft([unweighted, split], TOOL_TEMPLATE).records():
        assert learned(record) == ["No.<|end|>"]
    last, last_with_call = sft([openai(), WITH_TOOLS], TOOL_TEMPLATE, train_on="last").records()
    assert learned(last) == ["No.<|end|>"]
    assert len(learned(last_with_call)) == 2

    made = sft([openai(), unweighted], TOOL_TEMPLATE, train_on="all", packing="best_fit")
    (record,) = made.records()
    assert "".join(learned(record)) == whole_text(last) + whole_text(last).replace("the water<|end|>", "")
    assert made.manifest["tokens"]["with_loss"] == sum(record["loss_mask"])


def test_template_variables_come_from_the_flag_and_then_the_record(sft):
    records = [openai(), openai() | {"chat_template_kwargs": {"tone": "own"}}]
    made = sft(records, TOOL_TEMPLATE, chat_template_kwargs='{"tone": "flag"}')
    assert [whole_text(record).partition("<")[0] for record in made.records()] == ["flag", "own"]
    assert not made.warnings
    with pytest.raises(SettingsError, match='sets "tone", which the chat template does not use'):
        sft(records, chat_template_kwargs={"tone": "flag"})
    with pytest.raises(DataError, match="--ignore_keys chat_template_kwargs"):
        sft(records)
    assert not sft(records, ignore_keys=["chat_template_kwargs"]).warnings
    switched = openai() | {"chat_template_kwargs": {"enable_thinking": False}}
    assert '"chat_template_kwargs" in 1 document' in sft([switched]).warnings
    with pytest.raises(SettingsError, match="--chat_template auto"):
        sft([{"prompt": "a", "completion": "b"}], chat_template_kwargs={"message": 1})
    with pytest.raises(SettingsError, match="must be a JSON object"):
        sft(records, chat_template_kwargs="tone=flag")


def test_content_that_is_left_out_is_named_in_one_warning(sft, tokenizers, tmp_path):
    keyed = openai()
    keyed["messages"][0] |= {"dialect": "en", "note": ""}
    keyed["messages"][1] |= {"reasoning_content": "Hm", "weight": 1}
    (warning,) = sft([keyed, keyed, openai()]).manifest["warnings"]
    assert '"reasoning_content" in 2 documents, 1 other key of messages' in warning["message"]
    assert "dialect" not in warning["message"]
    paths = ["--input", write_jsonl(tmp_path / "a.jsonl", [keyed]), "--output_dir", tmp_path / "shown"]
    assert '"dialect"' in create(*paths, "--dry_run", "--objective", "sft", "--encoder_path", tokenizers["bpe"]).stderr
    assert not sft([keyed], ignore_keys=["dialect", "reasoning_content"]).warnings
    assert sft([keyed], TOOL_TEMPLATE + "{{ messages[0].dialect }}").warnings == ""


@pytest.mark.parametrize(
    ("key", "record"),
    [
        ("tools", openai() | {"tools": [CLOCK]}),
        ("tools", {"prompt": "a", "completion": "b", "tools": [CLOCK]}),
        ("tool_calls", {"messages": [{"role": "assistant", "content": "Wait.", "tool_calls": [CALL]}]}),
        ("function_calls", {"messages": [{"role": "assistant", "content": "Wait.", "function_calls": "clock()"}]}),
        ("context", openai() | {"context": "Owls hunt."}),
        ("input", {"prompt": openai(CHAT[:1])["messages"], "completion": "No.", "input": "Owls hunt."}),
        ("context", {"prompt": "a", "completion": "b", "context": {"title": "Owls"}}),
        ("system_prompt", openai([("system", "Hush"), *CHAT]) | {"system_prompt": "Shout"}),
    ],
)
def test_leaving_out_what_an_example_needs_must_be_confirmed(sft, key, record):
    with pytest.raises(DataError, match=f"--ignore_keys {key}, or"):
        sft([record])
    assert not sft([record], ignore_keys=[key]).warnings


def test_tools_that_the_system_prompt_lists_are_not_missed(sft):
    listed = openai([("system", f"You may call {json.dumps(CLOCK)}"), *CHAT])
    assert sft([listed | {"tools": [CLOCK]}]).shards() == sft([listed]).shards()


def test_the_renderings_do_not_grow_with_the_other_keys(sft, monkeypatch):
    render, renderings = SandboxedTemplate.render, []
    monkeypatch.setattr(SandboxedTemplate, "render", lambda *arguments: renderings.append(1) or render(*arguments))
    counts = []
    for keys in (2, 500):
        record = openai()
        record["messages"][0] |= {f"key{number}": "a" for number in range(keys)}
        renderings.clear()
        assert f"{keys} other keys" in sft([record]).warnings
        counts.append(len(renderings))
    assert 0 < counts[1] <= counts[0]


def test_only_a_message_with_text_must_be_rendered(sft):
    template = "{% for m in messages if m.content and m.role != 'developer' %}{{ m.content }}<|end|>{% endfor %}"
    assert sft([openai([("system", ""), *CHAT])], template).shards() == sft([openai()], template).shards()
    with_developer = openai([*CHAT[:2], ("developer", "Hush"), *CHAT[2:]])
    assert learned(sft([with_developer]).records()[0]) == ["the water<|end|>", "No.<|end|>"]
    with pytest.raises(DataError, match="drops message 3, whose role is developer"):
        sft([with_developer], template)


def test_alpaca(sft, tokenizers):
    alpaca = {"instruction": "Say", "input": "this", "output": "No.", "system": "Hush", "history": [["Hi", "Yes"]]}
    turns = [("system", "Hush"), ("user", "Hi"), ("assistant", "Yes"), ("user", "Say\nthis"), ("assistant", "No.")]
    assert sft([alpaca]).shards() == sft([openai(turns)]).shards()

    (plain,) = sft([alpaca], encoder_path=tokenizers["sentencepiece"], bos=False).texts()
    assert plain[:-1] == library_encoder(tokenizers["sentencepiece"])("Hush\n\nHi\n\nYes\n\nSay\nthis\n\nNo.")
    named = sft([alpaca], prompt_field="instruction", completion_field="output", chat_template="auto")
    assert named.shards() == sft([alpaca]).shards()


def test_a_tokenizers_template_for_tools_is_used_with_tools(sft, tokenizers, tmp_path):
    folder = shutil.copytree(tokenizers["bpe"], tmp_path / "two templates")
    (folder / "chat_template.jinja").write_text(tiny.CHAT_TEMPLATE)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ '' * tools | length }}" + TOOL_TEMPLATE)
    expected = sft([openai()]).records() + sft([WITH_TOOLS], TOOL_TEMPLATE).records()
    assert sft([openai(), WITH_TOOLS], encoder_path=folder).records() == expected


def test_the_size_of_a_rendering_is_limited_by_its_flag(sft):
    template = "{{ 'a ' * 3000 }}" + tiny.CHAT_TEMPLATE
    with pytest.raises(SettingsError, match=r"more than 5.0 kB of text\n.*--max_record_bytes"):
        sft([openai()], template, max_record_bytes=5000)
    assert sft([openai()], template, max_record_bytes=9000, chunk_size=9000).records()


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"instruction": "Hi", "output": ["Hello", "No"]}, "a list of 2 texts, where the model is to write one"),
        ({"messages": str(openai()["messages"])}, "as Python prints them"),
        ({"prompt": "Hi", "completion": "No", "label": " false"}, '"label" is false'),
        (openai() | {"kto_tag": 0}, '"kto_tag" is false'),
    ],
)
def test_rows_that_would_teach_the_wrong_reply_are_refused(sft, record, message):
    with pytest.raises(DataError, match=message):
        sft([record])


def test_the_advice_for_bad_replies_keeps_the_good_ones(sft):
    records = [openai() | {"label": label} for label in (True, False, "false")]
    assert len(sft(records, where="label == true").records()) == 1


def test_all_the_keys_that_a_record_loses_are_named_at_once(sft):
    record = {"messages": [{"role": "assistant", "content": "Wait.", "tool_calls": [CALL]}], "tools": [CLOCK]}
    with pytest.raises(DataError, match="--ignore_keys tool_calls tools, or"):
        sft([record])


def test_a_question_that_runs_into_its_answer_is_pointed_out(sft):
    pair = {"prompt": "Why?", "completion": "Because."}
    assert "--chat_template auto" in sft([pair]).warnings
    assert not sft([pair], chat_template="auto").warnings
    assert not sft([pair | {"prompt": "Why?\n"}]).warnings
