"""The layouts of popular public datasets, in model-written rows. Each runs, or its first message says with what."""

import csv
import json
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.cli.create import parse_config
from tests.support import jsonl

PASSAGE = "The heron waits by the cold river at dawn, and it catches small fish there."
QUESTION = "Where does the heron wait?"
ANSWER = "by the cold river"
CHOICES = ["in a barn", ANSWER, "on a roof"]
TURNS = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]
SPOKEN = [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": ANSWER}]
ANSWERS = {"text": [ANSWER], "answer_start": [PASSAGE.index(ANSWER)]}
WORDS = ["Herons", "visit", "Oslo", "."]
SQUAD = {
    "context": PASSAGE,
    "qas": [{"id": "1", "question": QUESTION, "answers": [{"text": ANSWER, "answer_start": 16}]}],
}

# By file name: a row, the flags that are typed, and those that are to be advised first.
LAYOUTS = {
    "c4.jsonl": ({"text": PASSAGE, "url": "https://example.com"}, "", ""),
    "the_stack.parquet": (
        {"content": "def heron():\n    return 1\n", "path": "a.py", "size": 9},
        "",
        "--text_field content",
    ),
    "alpaca.json": ({"instruction": QUESTION, "input": "", "output": ANSWER}, "", "--objective sft"),
    "dolly.jsonl": (
        {"instruction": QUESTION, "context": PASSAGE, "response": ANSWER, "category": "closed_qa"},
        "",
        "--objective sft",
    ),
    "ultrachat.parquet": ({"prompt": QUESTION, "prompt_id": "a1", "messages": TURNS}, "", "--objective sft"),
    "sharegpt.json": ({"id": "a", "conversations": SPOKEN}, "", "--objective sft"),
    "lmsys.parquet": ({"conversation": TURNS, "model": "a"}, "--objective sft", "--messages_field conversation"),
    "open_orca.parquet": (
        {"id": "a", "system_prompt": "", "question": QUESTION, "response": ANSWER},
        "--objective sft",
        "--prompt_field question --completion_field response",
    ),
    "gsm8k.jsonl": (
        {"question": QUESTION, "answer": ANSWER},
        "",
        "--objective sft --prompt_field question --completion_field answer",
    ),
    "hh_rlhf.jsonl": (
        {side: f"\n\nHuman: {QUESTION}\n\nAssistant: {side} it" for side in ("chosen", "rejected")},
        "",
        "--objective preference",
    ),
    "stack_exchange.parquet": (
        {"question": QUESTION, "response_j": ANSWER, "response_k": "no"},
        "--objective preference",
        "--chosen_field response_j --rejected_field response_k",
    ),
    "wmt.parquet": (
        {"translation": {"de": "Der Reiher wartet.", "en": "The heron waits."}},
        "--objective seq2seq",
        "--inputs_field translation.en --targets_field translation.de",
    ),
    "cnn_dailymail.csv": (
        {"id": "f00", "article": PASSAGE, "highlights": ANSWER},
        "",
        "--objective seq2seq --inputs_field article --targets_field highlights",
    ),
    "samsum.json": (
        {"id": "1", "summary": ANSWER, "dialogue": PASSAGE},
        "--objective seq2seq",
        "--inputs_field dialogue --targets_field summary",
    ),
    "imdb.csv": (
        {"review": PASSAGE, "sentiment": "positive"},
        "--objective classification",
        "--text_field review --label_field sentiment",
    ),
    "mnli.parquet": (
        {"premise": PASSAGE, "hypothesis": ANSWER, "label": 1, "idx": 0},
        "",
        "--objective classification --text_field premise --text_pair_field hypothesis",
    ),
    "amazon_polarity.parquet": (
        {"label": 1, "title": ANSWER, "content": PASSAGE},
        "--objective classification",
        "--text_field title content",
    ),
    "boolq.jsonl": (
        {"question": QUESTION, "answer": True, "passage": PASSAGE},
        "",
        "--objective classification --text_field question --text_pair_field passage --label_field answer",
    ),
    "ag_news.csv": (
        {"Class Index": 1, "Title": ANSWER, "Description": PASSAGE},
        "--objective classification",
        "--text_field Title Description --label_field 'Class Index'",
    ),
    "conll2003.parquet": (
        {"id": "0", "tokens": WORDS, "pos_tags": [1, 2, 1, 3], "ner_tags": [0, 0, 1, 0]},
        "",
        "--objective token_classification",
    ),
    "ontonotes.jsonl": (
        {"tokens": WORDS, "tags": [0, 0, 1, 0]},
        "--objective token_classification",
        "--tags_field tags",
    ),
    "mmlu.parquet": (
        {"question": QUESTION, "subject": "birds", "choices": CHOICES, "answer": 1},
        "",
        "--objective sft --field",
    ),
    "arc.jsonl": (
        {"id": "a", "question": QUESTION, "choices": {"text": CHOICES, "label": list("ABC")}, "answerKey": "B"},
        "--objective seq2seq",
        "--field 'inputs=",
    ),
    "hellaswag.jsonl": (
        {"ctx": "The heron waits", "endings": CHOICES, "label": "1"},
        "--objective sft",
        "--field 'prompt=",
    ),
    "squad_as_text.parquet": (
        {"id": "1", "title": "Herons", "context": PASSAGE, "question": QUESTION, "answers": ANSWERS},
        "--objective seq2seq",
        "--field 'inputs=question: {{ question }} context: {{ context }}' --targets_field answers.text.0",
    ),
    "squad.parquet": (
        {"id": "1", "title": "Herons", "context": PASSAGE, "question": QUESTION, "answers": ANSWERS},
        "",
        "--objective question_answering",
    ),
    "squad.wrapped.json": ({"title": "Herons", "paragraphs": [SQUAD]}, "", "--objective question_answering"),
    "nyt.json": (
        {
            "text": PASSAGE,
            "entity_list": [{"type": "bird", "char_span": [4, 9]}, {"type": "place", "char_span": [28, 33]}],
            "relation_list": [{"predicate": "at", "subj_char_span": [4, 9], "obj_char_span": [28, 33]}],
        },
        "--objective classification",
        "--objective relation_extraction",
    ),
    "qqp.parquet": (
        {"id": 3, "question1": QUESTION, "question2": ANSWER, "is_duplicate": 0},
        "--objective classification",
        "--text_field question1 --text_pair_field question2 --label_field is_duplicate",
    ),
    "jigsaw.csv": (
        {"id": "0a", "comment_text": PASSAGE, "toxic": "no"},
        "--objective classification",
        "--text_field comment_text --label_field toxic",
    ),
    "sciq.json": (
        {"question": QUESTION, "correct_answer": ANSWER, "support": PASSAGE},
        "--objective seq2seq",
        "--field 'inputs=question: {{ question }} context: {{ support }}' --targets_field correct_answer",
    ),
    "code_search_net.parquet": (
        {"func_code_string": PASSAGE, "func_code_tokens": WORDS},
        "",
        "--text_field func_code_string",
    ),
    "mrqa.jsonl": (
        {"context": PASSAGE, "question": QUESTION, "answers": [ANSWER]},
        "--objective question_answering",
        "--objective sft --prompt_field question --completion_field answers.0",
    ),
    "pii_masking.jsonl": (
        {"source_text": PASSAGE, "privacy_mask": [{"value": "heron", "start": 4, "end": 9, "label": "bird"}]},
        "--objective token_classification",
        "--text_field source_text --spans_field privacy_mask",
    ),
    "reviews.wrapped.json": ({"body": PASSAGE}, "", "--records_field data --text_field body"),
    "misspelt.jsonl": ({"content": PASSAGE}, "--text_field contnet", "--text_field content"),
}


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    elif path.suffix == ".json":
        path.write_text(json.dumps({"version": "1.1", "data": rows} if "wrapped" in path.name else rows))
    else:
        path.write_bytes(jsonl(rows))
    return path


@pytest.fixture
def run(tmp_path, tokenizers):
    """`run(path, flags)` makes a dataset, with a tokenizer that has a chat template."""
    folder = tokenizers["bpe"]

    def run(path, flags):
        usual = f"--input {path} --encoder_path {folder} --output_dir {tmp_path}/out --overwrite --processes 1"
        return pipeline.run(parse_config("create", shlex.split(f"{usual} --chunk_size 96 {flags}")))

    return run


def fix_for(run, path, flags):
    with pytest.raises(pipeline.DataError) as raised:
        run(path, flags)
    (problem,) = raised.value.problems
    return problem.fix


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_runs_or_is_given_flags_with_which_it_does(run, tmp_path, name):
    row, typed, expected = LAYOUTS[name]
    path = write(tmp_path / name, [row] * 12)
    advised = [("", "")]
    if expected:
        fix = fix_for(run, path, typed)
        advised = re.findall(r"(?:can be read|Or) (without your \S+ and )?with (.*)", fix)
        assert advised[0][1].startswith(expected) if "--field" in expected else advised[0][1] == expected, fix
    for without, flags in advised:
        manifest = run(path, flags if without else f"{typed} {flags}")
        assert manifest["documents"]["kept"] == 12


def test_one_bad_record_among_good_ones_gets_no_other_flags(run, tmp_path):
    path = write(tmp_path / "a.jsonl", [{"body": PASSAGE}, *[{"text": PASSAGE, "body": PASSAGE}] * 3])
    assert "can be read" not in fix_for(run, path, "")


def test_advice_covers_several_files_and_a_few_bad_records(run, tmp_path):
    rows = [{"document": PASSAGE, "summary": ANSWER}] * 11 + [{"document": PASSAGE, "summary": ""}]
    paths = " ".join(str(write(tmp_path / f"{name}.jsonl", rows)) for name in "ab")
    flags = "--objective seq2seq --inputs_field document --targets_field summary --on_bad_record skip"
    with pytest.raises(pipeline.DataError, match=f"can be read with {flags}\n"):
        run(paths, "")
    assert run(paths, flags)["documents"]["kept"] == 22
    plain = write(tmp_path / "c.jsonl", [PASSAGE])
    assert fix_for(run, f"{plain} {tmp_path}/a.jsonl", "").endswith("read for this input with --text_field document")


@pytest.mark.parametrize(
    ("name", "content", "objective", "expected"),
    [
        ("ag_news.csv", f'"1","Herons","{PASSAGE}"\n"0","Owls","{QUESTION}"\n', "classification",
         "--text_field column_2 column_3 --label_field column_1"),
        ("sms.tsv", "ham\tsee you\nham\tlater, column 2\n", "classification",
         "--text_field column_2 --label_field column_1"),
        ("tatoeba.csv", "Go.;Geh.\nYes, go.;Ja, geh.\n", "seq2seq", "--inputs_field column_1 --targets_field column_2"),
        ("spam.csv", "v1,v2,,\nham,A café for £5,,\nspam,Win,,\n", "classification",
         "--text_field v2 --label_field v1 --input_encoding cp1252"),
    ],
)  # fmt: skip
def test_a_table_without_a_header_or_utf8_is_given_flags_that_read_every_row(
    run, tmp_path, name, content, objective, expected
):
    (tmp_path / name).write_text(content, "cp1252")
    assert fix_for(run, tmp_path / name, f"--objective {objective}").endswith(f"can be read with {expected}")
    assert run(tmp_path / name, f"--objective {objective} {expected}")["documents"]["kept"] == 2


def test_a_header_that_numbers_its_columns_is_no_row(run, tmp_path):
    path = write(tmp_path / "a.csv", [{"column_1": PASSAGE, "column_2": "a"}] * 9)
    assert run(path, "--text_field column_1")["documents"]["read"] == 9


@pytest.mark.parametrize(("text", "encoding"), [("a café", "cp1252"), ("苍鹭在河边等待", "gb18030")])
def test_an_encoding_is_advised_that_suits_the_bytes(run, tmp_path, text, encoding):
    (tmp_path / "a.csv").write_text(f"text,label\n{text},a\n", encoding)
    assert f"--input_encoding {encoding}" in fix_for(run, tmp_path / "a.csv", "")


def test_flags_that_would_fail_are_not_advised(run, tmp_path):
    rows = [{"prompt": QUESTION, "completion": ANSWER, "label": False}] * 3
    fix = fix_for(run, write(tmp_path / "a.jsonl", rows), "--objective sft")
    assert fix.startswith("For KTO")
    assert "can be read" not in fix


def test_a_tokenizer_that_is_in_the_way_is_named(run, tmp_path, tokenizers):
    fix = fix_for(
        run, write(tmp_path / "a.jsonl", [{"messages": TURNS}] * 3), f"--encoder_path {tokenizers['unigram']}"
    )
    assert "with --objective sft, but conversations need a chat template" in fix
    assert "can be read with --field 'text={% for turn in messages %}" in fix


def test_an_answer_that_looks_like_a_list_does_not_hide_its_column(run, tmp_path):
    rows = [{"Question": QUESTION, "Answer": answer, "Topic": "birds"} for answer in (ANSWER, "[1, 2]")]
    fix = fix_for(run, write(tmp_path / "a.csv", rows), "--objective sft")
    assert fix.endswith("with --prompt_field Question --completion_field Answer")


def test_conversations_are_advised_their_objective_though_some_are_bad(run, tmp_path):
    rows = [{"messages": TURNS}] * 3 + [{"messages": TURNS[:1]}]
    fix = fix_for(run, write(tmp_path / "a.jsonl", rows), "")
    assert fix.startswith("The sampled records can be read with --objective sft, except for 25%")


def test_a_spreadsheets_unicode_text_is_advised_its_format(run, tmp_path):
    path = tmp_path / "a.txt"
    path.write_text(f"prompt\tcompletion\r\n{QUESTION}\t{ANSWER}\r\n", "utf-16")
    assert "--input_format tsv" in fix_for(run, path, "--objective sft")
    assert run(path, "--objective sft --input_format tsv")["documents"]["kept"] == 1


def test_a_dry_run_counts_the_bad_records_that_it_would_skip(run, tmp_path, capfd):
    path = write(tmp_path / "a.jsonl", [{"text": PASSAGE}] * 7 + [{"body": PASSAGE}] * 2)
    run(path, "--dry_run --on_bad_record skip")
    assert "2 of the 9 records" in capfd.readouterr().err
