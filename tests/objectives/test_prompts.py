import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import Config, Input, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.readers.fields import Fields
from tests.objectives.test_sft import TOOL_TEMPLATE, learned, openai, sft, whole_text  # noqa: F401 (sft is a fixture)
from tests.support import write_jsonl

# ruff: noqa: F811
DOLLY = {"instruction": "Who?", "context": "Owls hunt.", "response": "Owls."}
ASKED = [("user", "Who?\nOwls hunt."), ("assistant", "Owls.")]


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        (DOLLY, ()),
        (DOLLY | {"output": None}, ()),
        (DOLLY, ("instruction", "response")),
        ({"question": "Who?", "context": ["Owls hunt."], "answer": "Owls."}, ("question", "answer")),
        ({"instruction": "Who?", "input": "Owls hunt.", "output": "Owls."}, ("input", "output")),
        (DOLLY | {"prompt": "Who?\nOwls hunt."}, ("prompt", "response")),
    ],
)
def test_the_prompt_holds_the_fields_that_belong_to_it_once(sft, record, fields):
    settings = dict(zip(("prompt_field", "completion_field"), fields, strict=False))
    made = sft([record | {"system_prompt": "Hush"}], chat_template="auto", **settings)
    assert made.shards() == sft([openai([("system", "Hush"), *ASKED])]).shards()
    assert not made.warnings


def test_an_ignored_field_stays_out_of_the_prompt(sft):
    expected = sft([openai([("user", "Who?"), ("assistant", "Owls.")])]).shards()
    assert sft([DOLLY | {"system_prompt": "Hush"}], ignore_keys=["context", "system_prompt"]).shards() == expected


def test_one_table_may_ignore_a_field_that_another_reads(sft, tmp_path):
    pq.write_table(pa.Table.from_pylist([DOLLY]), tmp_path / "a.parquet")
    (tmp_path / "b.csv").write_text(f"{','.join(DOLLY)}\n{','.join(DOLLY.values())}\n")
    made = sft(None, input_dir=[Input(tmp_path / "a.parquet", ignore_keys=["context"]), tmp_path / "b.csv"])
    assert ["hunt" in whole_text(record) for record in made.records()] == [False, True]


def test_one_prompt_is_held_out_alike_in_every_layout():
    prompt, reply = ASKED[0][1], "Bats."
    turns = openai([ASKED[0], ("assistant", reply)])["messages"]
    records = {
        "sft": [
            DOLLY,
            openai(ASKED),
            {"prompt": prompt, "completion": reply},
            {"prompt": turns[:1], "completion": turns},
        ],
        "preference": [
            {"instruction": "Who?", "input": "Owls hunt.", "chosen": "a", "rejected": "b"},
            {"prompt": prompt, "chosen": f"{prompt} a", "rejected": f"{prompt} b"},
            {"chosen": f"{prompt} Owls", "rejected": f"{prompt} Otters"},
            {"chosen": turns, "rejected": openai(ASKED)["messages"]},
        ],
    }
    configs = {name: Config(objective=name) for name in records}
    documents = [Fields(configs[name], configs[name]).document(record) for name in records for record in records[name]]
    assert {document.first_prompt() for document in documents} == {json.dumps([prompt]).encode()}


def test_a_completion_loses_a_copy_of_its_prompt_only_after_a_cue(sft):
    records = [
        {"prompt": "Q: Who?\nA:", "completion": "Q: Who?\nA: Owls."},
        {"prompt": "the owl sat there", "completion": "the owl sat there."},
        {"prompt": "def add(a, b):", "completion": "def add(a, b): pass"},
    ]
    expected = [" Owls.", "the owl sat there.", "def add(a, b): pass"]
    assert list(map(learned, sft(records, TOOL_TEMPLATE).records())) == [[f"{text}<|end|>"] for text in expected]


def test_templated_and_bare_examples_are_not_mixed(sft, tmp_path):
    bare = {"prompt": "Hi", "completion": "No."}
    files = [write_jsonl(tmp_path / name, [record]) for name, record in {"a.jsonl": DOLLY, "b.jsonl": bare}.items()]
    late = [openai()] * 300 + [bare]
    for records, settings in [
        (None, {"input_dir": files, "dry_run": True}),
        (files[0], {"validation_input": files[1]}),
        (late, {"sizes": Sizes(block_bytes=2000, batch_characters=500)}),  # past the planning sample
    ]:
        with pytest.raises(SettingsError, match="--chat_template auto"):
            sft(records, **settings)
    assert learned(sft(late, chat_template="auto").records()[-1]) == ["No.<|end|>"]


def test_a_text_with_its_own_begin_or_end_token_gets_no_second(sft, tokenizers):
    records = [{"prompt": f"{begin}Say", "completion": f" it{end}"} for begin in ("", "<s>") for end in ("", "</s>")]
    made = sft(records, encoder_path=tokenizers["sentencepiece"], bos=True, on_special_token="parse")
    for record in made.records():
        assert [token for token in record["text"] if token in (1, 2)] == [1, 2]
        assert list(itertools.compress(record["text"], record["loss_mask"])) == made.texts()[0][-2:]


def test_a_separator_that_is_ordinary_text_follows_a_completion_as_it_does_any_text(sft, make):
    settings = {"separator": ["\\n"], "on_special_token": "parse", "packing": "none"}
    completed = sft([{"prompt": "Say", "completion": " it\n"}], **settings).texts()
    assert completed == make([{"text": "Say it\n"}], **settings).texts()


@pytest.mark.parametrize("template", ["{{ raise_exception('No') }}", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"])
def test_a_template_that_fails_on_the_simplest_conversation_is_blamed(sft, template):
    with pytest.raises(SettingsError, match=r"(?s)on one question and one answer.*Fix the template\."):
        sft([{"prompt": "Say", "completion": " it"}], template)
