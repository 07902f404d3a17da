import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import DataError
from tests.objectives.test_sft import TOOL_TEMPLATE, learned, sft, whole_text  # noqa: F401 (sft is a fixture)
from tests.support import listing

# ruff: noqa: F811
ASKS = {"role": "user", "content": "Time?"}
SCHEMA = {"type": "object", "properties": {"zone": {"type": "string"}}}
WITH_IDS = TOOL_TEMPLATE.replace("{{ m.content }}", "{{ m.tool_call_id }}{{ m.content }}").replace(
    "[", "[{{ call.id }}"
)


def text(words):
    return {"type": "text", "text": words}


def calling(**function):
    return {"messages": [ASKS, {"role": "assistant", "tool_calls": [{"function": {"name": "clock", **function}}]}]}


def test_anthropics_blocks_give_what_openais_layout_gives(sft, tmp_path):
    zones = {"t1": {"zone": "UTC"}, "t2": {}}
    uses = [{"type": "tool_use", "id": key, "name": "clock", "input": zone} for key, zone in zones.items()]
    thoughts = [{"type": "thinking", "thinking": "Ask.", "signature": "x"}, {"type": "redacted_thinking", "data": "x"}]
    results = [
        {"type": "tool_result", "tool_use_id": key, "content": [text(time)], "is_error": False}
        for key, time in [("t1", "noon"), ("t2", "one")]
    ]
    anthropic = {
        "system": [text("Be brief.")],
        "tools": [{"name": "clock", "description": "Tells", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": [text("Time?")]},
            {"role": "assistant", "content": [*thoughts, *uses]},
            {"role": "user", "content": [*results, text("Well?")]},
            {"role": "assistant", "content": [text("Hm.")], "weight": 0},
            {"role": "assistant", "content": [text("Noon.")]},
        ],
    }
    calls = [{"id": key, "function": {"name": "clock", "arguments": json.dumps(zone)}} for key, zone in zones.items()]
    openai = {
        "tools": [{"type": "function", "function": {"name": "clock", "description": "Tells", "parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            ASKS,
            {"role": "assistant", "content": None, "reasoning_content": "Ask.", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "t1", "content": "noon"},
            {"role": "tool", "tool_call_id": "t2", "content": "one"},
            {"role": "user", "content": "Well?"},
            {"role": "assistant", "content": "Hm.", "weight": 0},
            {"role": "assistant", "content": "Noon."},
        ],
    }
    first, second = sft([anthropic, openai], WITH_IDS, chunk_size=900).records()
    assert first == second
    assert learned(first) == ['(Ask.)[t1clock{"zone": "UTC"}][t2clock{}]<|end|>', "Noon.<|end|>"]
    assert "tool:t2one<|end|>" in whole_text(first)
    pq.write_table(pa.Table.from_pylist([anthropic]), tmp_path / "a.parquet")
    assert sft(tmp_path / "a.parquet", WITH_IDS, chunk_size=900).records() == [first]


@pytest.mark.parametrize("template", [TOOL_TEMPLATE, TOOL_TEMPLATE.replace("arguments | tojson", "arguments")])
def test_arguments_are_an_object_however_they_were_encoded(sft, tmp_path, template):
    zone = {"zone": "Køge"}
    spelled = json.dumps(zone, separators=(",", ":"))
    filled = [calling(arguments=form) for form in (zone, spelled, json.dumps(spelled))]
    filled += [calling(parameters=zone), calling(args=zone)]
    empty = [calling(), *(calling(arguments=form) for form in ({}, None, "", " ", "{}", "null", '""'))]
    expected = [['[clock{"zone": "Køge"}]<|end|>']] * len(filled) + [["[clock{}]<|end|>"]] * len(empty)
    assert list(map(learned, sft(filled + empty, template).records())) == expected

    function = pa.struct({"name": pa.string(), "arguments": pa.map_(pa.string(), pa.string())})
    message = {"role": pa.string(), "content": pa.string(), "tool_calls": pa.list_(pa.struct({"function": function}))}
    rows = [calling(arguments=zone), calling(arguments={})]
    for name, schema in {"structs": None, "maps": pa.schema({"messages": pa.list_(pa.struct(message))})}.items():
        pq.write_table(pa.Table.from_pylist(rows, schema), tmp_path / f"{name}.parquet")
        assert list(map(learned, sft(tmp_path / f"{name}.parquet", template).records())) == [expected[0], expected[-1]]


def saying(*blocks, role="user"):
    return {"messages": [{"role": role, "content": list(blocks)}, {"role": "assistant", "content": "Yes."}]}


BAD = [
    *((calling(arguments=form), "not a JSON object") for form in ('{"hush', "hush", '["hush"]', ["hush"], 0, "7")),
    (saying({"type": "hush"}), 'no text, reasoning or tool use; found the type "hush"'),
    (saying({"type": "tool_result", "content": [{"type": "image", "hush": 1}]}), 'found the type "image"'),
    (saying({"type": "tool_result", "content": "hush"}, role="assistant"), "holds a tool's result"),
    (saying({"toolUse": {}, "hush": 1}), 'has no "type".*toolUse.*\n.*OpenAI'),
    ({"messages": [{"role": "model", "parts": [{"text": "hush"}]}]}, "Gemini's parts"),
    ({"messages": [{"role": "hush", "content": "a"}]}, 'found the text "hush"'),
    ({"messages": [{"role": "user", "hush": "a"}]}, 'no "content"; found an object with "role", "hush"'),
    (saying(text("hush"), role="system"), "refuses the conversation.*Not hush"),
]
REFUSING = "{{ raise_exception('Not ' ~ messages[0].content) if messages[0].role == 'system' }}" + TOOL_TEMPLATE


@pytest.mark.parametrize(("record", "message"), BAD)
def test_a_bad_record_is_told_by_its_cause(sft, record, message):
    with pytest.raises(DataError, match=message):
        sft([record], REFUSING)


def test_the_dataset_holds_nothing_of_a_bad_record(sft):
    made = sft([calling(), *(record for record, _ in BAD)], REFUSING, on_bad_record="skip")
    assert made.manifest["documents"]["skipped"]["bad_record"] == len(BAD)
    assert [name for name, content in listing(made.folder).items() if b"hush" in content] == []
