"""Duplicates and splits of examples that have several parts, or a label."""

import pytest

from pipeline import DataError
from tests.stages.test_order import MANY_PASSES, in_files
from tests.support import library_encoder, random_documents, write_jsonl

TEXTS = random_documents(60, words=(8, 12))
PASSAGE, OTHER_PASSAGE = random_documents(2, seed=1, words=(300, 300))
LAYOUTS = {
    "sft": lambda given, written: {"prompt": given, "completion": written},
    "seq2seq": lambda given, written: {"inputs": given, "targets": written},
    "preference": lambda given, written: {"prompt": given, "chosen": written, "rejected": "no"},
}


def skipped(made):
    return {reason: count for reason, count in made.manifest["documents"]["skipped"].items() if count}


@pytest.mark.parametrize("objective", LAYOUTS)
def test_examples_are_near_duplicates_only_if_each_part_is(make, objective):
    record = LAYOUTS[objective]
    distinct = [record(PASSAGE, text) for text in TEXTS[:10]] + [record(text, PASSAGE) for text in TEXTS[:10]]
    near_copies = [record(PASSAGE + " so", TEXTS[0].upper()), record(TEXTS[1], "so " + PASSAGE)]
    made = make(distinct + near_copies, objective=objective, near_dedupe=True, on_too_long="truncate", chunk_size=2048)
    assert skipped(made) == {"near_duplicate": 2}


def test_a_passage_in_the_prompt_or_another_sign_makes_no_near_duplicate(make):
    records = [{"instruction": text, "context": PASSAGE, "response": "Yes"} for text in TEXTS[:5]]
    records += [{"instruction": PASSAGE, "input": text, "output": "Yes"} for text in TEXTS[:5]]
    records += [{"instruction": f"Is 3 {sign} 5 so?", "output": "Yes"} for sign in "<>-+"]
    assert skipped(make(records, objective="sft", near_dedupe=True, chunk_size=2048)) == {}


def test_a_shared_premise_or_another_label_makes_no_near_duplicate(make, tokenizers):
    records = [{"text": PASSAGE, "second": text, "label": "yes"} for text in TEXTS[:10]]
    records += [records[0] | {"label": "no"}, records[1] | {"text": PASSAGE + " so"}]
    settings = {"objective": "classification", "encoder_path": tokenizers["wordpiece"], "text_pair_field": "second"}
    made = make(records, near_dedupe=True, **settings)
    assert made.manifest["label_counts"]["train"] == {"no": 1, "yes": 10}
    assert "Copies disagree: 1 text" in made.warnings


def test_dedupe_keeps_a_text_once_for_each_label(make, tmp_path):
    records = [{"text": text, "label": [number % 2, 2]} for number, text in enumerate(TEXTS)]
    records += [record | {"label": record["label"][::-1]} for record in records]
    records += [record | {"label": [3]} for record in records[:7]]
    made = make(in_files(tmp_path / "in", records, 20), MANY_PASSES, objective="classification", dedupe=True)
    assert skipped(made) == {"duplicate": 60}
    assert "Copies disagree: 7 texts" in made.warnings
    assert "disagree" not in make(records[:120], objective="classification", dedupe=True).warnings


@pytest.mark.parametrize("objective", LAYOUTS)
def test_no_prompt_is_in_both_splits(make, objective):
    records = [
        LAYOUTS[objective](text, reply) | {"question": number}
        for reply in ("yes", "maybe", "never")
        for number, text in enumerate(TEXTS)
    ]
    settings = {"objective": objective, "chunk_size": 128, "keep_fields": ["question"], "packing": "none"}
    if objective == "preference":
        del settings["packing"]
    made = make(records, validation_fraction=0.3, **settings)
    train, validation = ({record["question"][0] for record in made.records(split)} for split in ("train", "validation"))
    assert 8 < len(validation) < 30
    assert sorted([*train, *validation]) == list(range(60))


@pytest.mark.parametrize("settings", [{}, {"dedupe": True}, {"near_dedupe": True}], ids=str)
def test_the_validation_input_stays_whole_and_its_copies_leave_training(make, tmp_path, tokenizers, settings):
    held_out = TEXTS[50:] + TEXTS[50:52]
    made = make(
        in_files(tmp_path / "in", TEXTS[:55], 9),
        MANY_PASSES,
        validation_input=write_jsonl(tmp_path / "held.jsonl", held_out),
        packing="none",
        **settings,
    )
    encode = library_encoder(tokenizers["bpe"])
    assert made.texts("validation") == [[*encode(text), 0] for text in held_out]
    assert made.texts() == [[*encode(text), 0] for text in TEXTS[:50]]
    assert "Dropped 5 training documents" in made.warnings


def test_near_copies_of_the_validation_input_leave_training(make, tmp_path):
    held_out = write_jsonl(tmp_path / "held.jsonl", [PASSAGE, PASSAGE + " so"])
    made = make(["so " + PASSAGE, OTHER_PASSAGE], validation_input=held_out, near_dedupe=True, packing="none")
    assert [split["records"] for split in made.manifest["splits"].values()] == [1, 2]


def test_a_validation_prompt_leaves_training_whatever_its_reply(make, tmp_path):
    record = LAYOUTS["sft"]
    held_out = write_jsonl(tmp_path / "held.jsonl", [record("why", "so")])
    made = make([record("why", "because"), record("how", "so")], validation_input=held_out, objective="sft")
    assert skipped(made) == {"duplicate": 1}
    with pytest.raises(DataError, match="Give each split its own text"):
        make([record("why", "because")], validation_input=held_out, objective="sft")


def test_a_longer_conversation_with_a_validation_prompt_leaves_training(make, tmp_path):
    def conversation(*texts):
        roles = ["user", "assistant"] * 2
        return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]}

    held_out = write_jsonl(tmp_path / "held.jsonl", [conversation("why", "so")])
    records = [conversation("why", "so", "and", "then"), conversation("how", "so")]
    assert skipped(make(records, validation_input=held_out, objective="sft", chunk_size=64)) == {"duplicate": 1}
