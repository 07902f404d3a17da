import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import DataError
from tests.objectives.test_sft import CALL, TOOL_TEMPLATE, learned, openai, whole_text
from tests.support import command

PROMPT = [("user", "Hi"), ("assistant", "Yes?"), ("user", "Wet?")]
GOOD, BAD = ("assistant", "the water"), ("assistant", "No.")


def messages(*turns):
    return openai(turns)["messages"]


def sharegpt(role, text):
    return {"from": {"user": "human", "assistant": "gpt"}[role], "value": text}


EXPLICIT = {"prompt": messages(*PROMPT), "chosen": messages(GOOD), "rejected": messages(BAD)}
IMPLICIT = {"chosen": messages(*PROMPT, GOOD), "rejected": messages(*PROMPT, BAD)}
LLAMA_FACTORY = {
    "conversations": [sharegpt(*turn) for turn in PROMPT],
    "chosen": sharegpt(*GOOD),
    "rejected": sharegpt(*BAD),
}


@pytest.fixture
def pairs(make):
    return lambda records, **settings: make(records, **{"objective": "preference", "chunk_size": 200} | settings)


def sides(record):
    return [{"text": record[side], "loss_mask": record[f"{side}_loss_mask"]} for side in ("chosen", "rejected")]


def test_every_layout_gives_each_side_as_sft_gives_its_last_reply(pairs, make):
    layouts = [
        EXPLICIT,
        IMPLICIT,
        LLAMA_FACTORY,
        IMPLICIT | {"prompt": "Hi", "messages": IMPLICIT["chosen"]},  # as in UltraFeedback
        EXPLICIT | {"chosen": GOOD[1], "rejected": BAD[1]},
        EXPLICIT | {"chosen": IMPLICIT["chosen"]},
        IMPLICIT | {"messages": IMPLICIT["chosen"]},
        {"messages": IMPLICIT["chosen"], "chosen": GOOD[1], "rejected": BAD[1]},
        {"prompt": messages(*PROMPT[:2]), "chosen": messages(PROMPT[2], GOOD), "rejected": messages(PROMPT[2], BAD)},
        {"instruction": "Wet?", "input": "", "history": [["Hi", "Yes?"]], "chosen": GOOD[1], "rejected": BAD[1]},
        {f"{side}_messages": value for side, value in IMPLICIT.items()},
    ]
    conversations = [{"messages": side} for side in IMPLICIT.values()]
    expected = make(conversations, objective="sft", packing="none", chunk_size=200, train_on="last").records()
    assert [learned(side) for side in expected] == [["the water<|end|>"], ["No.<|end|>"]]
    made = pairs(layouts)
    assert [sides(record) for record in made.records()] == [expected] * len(layouts)
    assert made.manifest["tokens"]["with_loss"] == len(layouts) * sum(sum(side["loss_mask"]) for side in expected)
    assert not made.warnings


def test_text_pairs_with_an_explicit_or_an_implicit_prompt(pairs):
    explicit = {"prompt": "Say:", "chosen": " the water", "rejected": " no"}
    first, second = pairs([explicit, {"chosen": "Say: the water", "rejected": "Say: no"}]).records()
    assert first == second
    assert whole_text(sides(first)[0]) == "Say: the water<|endoftext|>"
    assert [learned(side) for side in sides(first)] == [[" the water<|endoftext|>"], [" no<|endoftext|>"]]

    fields = {"prompt_field": "q", "chosen_field": "a.good", "rejected_field": "a.bad"}
    (named,) = pairs([{"q": "Hi", "a": {"good": "Yes", "bad": None}}], chat_template="auto", **fields).records()
    assert [learned(side) for side in sides(named)] == [["Yes<|end|>"], ["<|end|>"]]


def test_a_reply_includes_its_tool_calls(pairs, tmp_path):
    (tmp_path / "tools.jinja").write_text(TOOL_TEMPLATE)
    with_call = [{"role": "assistant", "tool_calls": [CALL]}, *messages(("tool", "noon"), GOOD)]
    (record,) = pairs([EXPLICIT | {"chosen": with_call}], chat_template=tmp_path / "tools.jinja").records()
    assert learned(sides(record)[0]) == ['[clock{"zone": "UTC"}]<|end|>', "the water<|end|>"]


@pytest.mark.parametrize("record", [EXPLICIT, LLAMA_FACTORY])
def test_tables_give_what_json_gives(pairs, tmp_path, record):
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "pairs.parquet")
    with (tmp_path / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([record, map(json.dumps, record.values())])
    assert pairs(tmp_path / "pairs.parquet").shards() == pairs(tmp_path / "pairs.csv").shards()
    assert pairs(tmp_path / "pairs.csv").shards() == pairs([record]).shards()


def test_a_pair_is_kept_truncated_or_dropped_together(pairs):
    long = "z" * 30
    records = [
        {"prompt": "a", "chosen": "b", "rejected": "c"},
        {"prompt": "a", "chosen": "b", "rejected": long},
        {"prompt": long, "chosen": "b", "rejected": "c"},
        {"prompt": "a", "chosen": f"{long}b", "rejected": f"{long}c"},
    ]
    assert pairs(records, chunk_size=10).manifest["documents"]["skipped"]["too_long"] == 3
    made = pairs(records, chunk_size=10, on_too_long="truncate")
    assert [[len(side["text"]) for side in sides(record)] for record in made.records()] == [[3, 3], [3, 10]]
    assert made.manifest["documents"]["skipped"]["too_long"] == 2
    assert made.manifest["tokens"]["dropped_by_reason"] == {"truncated": 22}


def test_swapped_sides_are_no_duplicate(pairs):
    swapped = {"chosen": IMPLICIT["rejected"], "rejected": IMPLICIT["chosen"]}
    assert pairs([EXPLICIT, IMPLICIT, swapped], dedupe=True).manifest["documents"]["kept"] == 2


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"q": "Hi", "chosen": "a", "rejected": "b"}, "no prompt.*\n.*--prompt_field"),
        (IMPLICIT | {"rejected": messages(*PROMPT)}, "the rejected side does not end with a reply"),
        (EXPLICIT | {"rejected": messages(GOOD)}, "both sides of the pair are the same"),
        (IMPLICIT | {"rejected": messages(("user", "Dry?"), BAD)}, "answer different prompts"),
        (IMPLICIT | {"prompt": "Dry?"}, '"prompt" would be lost.*\n.*--ignore_keys prompt'),
        (openai(), 'no field "chosen" and "rejected"'),
    ],
)
def test_bad_records(pairs, record, message):
    with pytest.raises(DataError, match=f"line 2: .*{message}"):
        pairs([EXPLICIT, record])


def test_the_viewers_and_loaders_know_pairs(pairs):
    made = pairs([EXPLICIT, IMPLICIT], write_index=True)
    assert command("verify", made.folder).returncode == 0
    shown = command("show", made.folder).stdout
    assert all(part in shown for part in ("chosen", "rejected", "⟦loss⟧the water", "⟦loss⟧No."))
    assert command("report", made.folder).returncode == 0
    assert "Preference pairs" in next(made.folder.glob("*.html")).read_text()
    for loaded in (pipeline.open_dataset(made.folder)[0], next(pipeline.tf_dataset(made.folder).as_numpy_iterator())):
        assert {name: values.tolist() for name, values in loaded.items()} == made.records()[0]


def test_a_prompt_field_that_the_sides_lack_may_be_ignored(pairs):
    assert pairs([IMPLICIT | {"prompt": "Dry?"}], ignore_keys=["prompt"]).shards() == pairs([IMPLICIT]).shards()


@pytest.mark.parametrize(
    ("prompt", "chosen", "rejected", "expected"),
    [
        ("Q: Wet?\nA:", "Q: Wet?\nA: Yes.", "Q: Wet?\nA: No.", (" Yes.", " No.")),
        ("Q: Wet?\nA:", "Yes.", "Q: Wet?\nA: No.", ("Yes.", " No.")),
        ("\nIs it wet? ", "Is it wet? Yes.", "Is it wet? No.", ("Yes.", "No.")),
        ("The sky is", "The sky is blue.", " green.", (" blue.", " green.")),
        ("Hello", "Hello there!", "Hello.", ("Hello there!", "Hello.")),
        ("Is it wet?", "Yes.", "Is it wet? Is it wet?", ("Yes.", "Is it wet? Is it wet?")),
        ("a word like cat", "a word like cats", "a word like cattle", ("a word like cats", "a word like cattle")),
    ],
)
def test_a_repeated_prompt_is_there_once(pairs, tmp_path, prompt, chosen, rejected, expected):
    (tmp_path / "t.jinja").write_text(TOOL_TEMPLATE)
    as_text = {"prompt": prompt, "chosen": chosen, "rejected": rejected}
    as_messages = {key: messages(("user" if key == "prompt" else "assistant", text)) for key, text in as_text.items()}
    first, second = pairs([as_text, as_messages], chat_template=tmp_path / "t.jinja").records()
    assert first == second
    for side, reply in zip(sides(first), expected, strict=True):
        assert whole_text(side) == f"<|start|>user:{prompt}<|end|><|start|>assistant:{reply}<|end|>"
        assert learned(side) == [f"{reply}<|end|>"]


def test_a_reply_may_equal_an_earlier_one(pairs):
    history = messages(PROMPT[0], BAD)
    replies = {"chosen": messages(PROMPT[2], GOOD), "rejected": messages(PROMPT[2], BAD)}
    wholes = {side: history + reply for side, reply in replies.items()}
    assert pairs([{"prompt": history, **replies}]).shards() == pairs([wholes]).shards()


def test_a_system_message_that_only_the_prompt_field_has_is_kept(pairs):
    system = messages(("system", "Hush"))
    expected = pairs([IMPLICIT | {"system": "Hush"}]).records()
    assert (
        pairs([IMPLICIT | {"prompt": system + prompt} for prompt in ([], messages(*PROMPT))]).records() == expected * 2
    )


def test_a_transcripts_prompt_ends_where_its_last_reply_starts(pairs):
    prompt = "\n\nHuman: Hi\n\nAssistant: Yes?\n\nHuman: Wet?\n\nAssistant:"
    replies = {"chosen": " I say yes.", "rejected": " I say no."}
    records = [{side: prompt + reply for side, reply in replies.items()}, {"prompt": prompt, **replies}]
    records.append(records[0] | {"prompt": "Wet?"})
    implicit, *others = pairs(records).records()
    assert others == [implicit, implicit]
    assert [learned(side) for side in sides(implicit)] == [[f"{reply}<|endoftext|>"] for reply in replies.values()]
    as_turns = {side: messages(*PROMPT, ("assistant", reply.strip())) for side, reply in replies.items()}
    assert pairs(records, chat_template="auto").records() == pairs([as_turns]).records() * 3


def test_replies_whose_prompt_is_in_an_unknown_field_are_refused(pairs):
    records = [{"query": "Wet?", "chosen": messages(GOOD), "rejected": messages(BAD)}]
    with pytest.raises(DataError, match=r"(?s)has no prompt.*--prompt_field"):
        pairs(records)
    assert len(pairs(records, prompt_field="query").records()) == 1


def test_messages_that_pandas_printed_are_not_read_as_text(pairs, tmp_path):
    with (tmp_path / "a.csv").open("w") as file:
        csv.writer(file).writerows([IMPLICIT.keys(), IMPLICIT.values()])
    with pytest.raises(DataError, match='"chosen" holds messages as Python prints them'):
        pairs(tmp_path / "a.csv")
