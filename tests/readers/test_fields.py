"""Lists where one text is wanted, cells that hold JSON, and tables of many columns."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import DataError
from pipeline.common.errors import BadRecord
from tests.readers.writers import read, save
from tests.support import Made

ANSWERS = ["France", "in France", "France"]


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"objective": "seq2seq", "inputs_field": "question"}, "targets_field"),
        ({"objective": "sft", "prompt_field": "question"}, "completion_field"),
    ],
)
def test_a_list_of_answers_is_refused_and_the_advice_works(make, settings, flag):
    def shards(answers, field, **more):
        return make(
            [{"question": "Where?", "answers": {"text": answers}}], **settings, **{flag: field}, **more
        ).shards()

    with pytest.raises(DataError, match=r"(?s)a list of 3 texts.*answers\.text\.0"):
        shards(ANSWERS, "answers.text")
    expected = shards("France", "answers.text")
    assert shards(ANSWERS, "answers.text.0") == expected
    assert shards(["France"], "answers.text") == expected
    assert shards(["Fra", "nce"], "answers.text", join_lists_with="") == expected


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"answers": {"text": ANSWERS}}, "answers.text.1"),
        ({"answers.text": ANSWERS}, "answers.text.1"),
        ({"answers": [{"text": text} for text in ANSWERS]}, "answers.1.text"),
        ({"answers": repr(ANSWERS)}, "answers.1"),
    ],
)
def test_a_number_in_a_name_picks_an_item(tmp_path, record, field):
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", save(tmp_path, "a.jsonl", json.dumps(record))):
        assert read(path, text_field=field) == ["in France"]
        assert read(path, text_field=field.replace("1", "3")) == [""]


@pytest.mark.parametrize(
    "settings",
    [{"text_field": "tokens"}, {"objective": "seq2seq", "inputs_field": "tokens", "targets_field": "answer"}],
)
def test_a_list_of_words_is_refused_and_the_advice_works(make, settings):
    words = [{"tokens": ["Owls", "fly", "at", "night", "."], "answer": "Yes."}]
    with pytest.raises(DataError, match=r"(?s)single words.*token_classification.*--join_lists_with ' '"):
        make(words, packing="none", **settings)
    expected = make([{"tokens": "Owls fly at night .", "answer": "Yes."}], packing="none", **settings).shards()
    assert make(words, packing="none", join_lists_with=" ", **settings).shards() == expected


@pytest.mark.parametrize("items", [["Yes.", "No!", "Maybe?"], ["鸟飞了。", "天黑了。", "我走了。"], ["A b", "c", "d"]])
def test_short_paragraphs_are_no_words(tmp_path, items):
    assert read(save(tmp_path, "a.jsonl", json.dumps({"text": items}))) == ["\n\n".join(items)]


def test_joining_leaves_lists_of_words_to_tag_alone(make):
    tagged = [{"tokens": ["Owls", "fly", "far"], "ner_tags": ["B-X", "O", "O"]}]
    expected = make(tagged, objective="token_classification").shards()
    assert make(tagged, objective="token_classification", join_lists_with=" ").shards() == expected


TEXT = 'Line one\nLine "two" é'


def json_cells(*values):
    return pa.array([json.dumps(value) for value in values], pa.json_())


def json_tables():
    """Tables of two rows, each with the field that holds TEXT and then null."""
    cells = json_cells(TEXT, None)
    in_struct = pa.StructArray.from_arrays([cells, pa.array([1, 2])], ["text", "id"])
    return [
        (cells, "a"),
        (json_cells({"b": {"text": TEXT}}, {"b": None}), "a.b.text"),
        (in_struct, "a.text"),
        (pa.ListArray.from_arrays([0, 1, 2], cells), "a.0"),
        (pa.LargeListArray.from_arrays([0, 1, 2], in_struct), "a.0.text"),
    ]


needs_json_type = pytest.mark.skipif(not hasattr(pa, "json_"), reason="this PyArrow cannot write the type")


@needs_json_type
def test_json_cells_are_parsed_at_any_depth(tmp_path):
    for column, field in json_tables():
        table = pa.table({"a": column})
        pq.write_table(table, tmp_path / "a.parquet")
        pq.write_table(table, tmp_path / "bare.parquet", store_schema=False)
        with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
            writer.write_table(table)
        for name in ("a.parquet", "bare.parquet", "a.arrow"):
            assert read(tmp_path / name, text_field=field) == [TEXT, ""], (name, field)


@needs_json_type
def test_json_cells_in_memory(make, tokenizers, tmp_path):
    config = pipeline.Config(encoder_path=tokenizers["bpe"], output_dir=tmp_path / "out", packing="none", processes=1)
    pipeline.run(config, documents=pa.table({"text": json_cells(TEXT)}))
    assert Made(tmp_path / "out").shards() == make([TEXT], packing="none").shards()


@needs_json_type
def test_a_json_cell_may_be_broken_or_spell_a_lone_surrogate(make, tmp_path):
    pq.write_table(pa.table({"text": pa.array(["{broken", r'"half \ud83d"'], pa.json_())}), tmp_path / "a.parquet")
    with pytest.raises(BadRecord, match="not valid JSON"):
        read(tmp_path / "a.parquet")
    made = make(tmp_path / "a.parquet", packing="none", on_bad_record="skip")
    assert made.shards() == make(["half \ufffd"], packing="none").shards()


def test_a_string_column_is_not_parsed(tmp_path):
    pq.write_table(pa.table({"text": ['"quoted"']}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ['"quoted"']


@pytest.mark.parametrize("header", ["text,id,", "text,id, ", "text,id,,"])
def test_a_row_may_lack_the_cells_of_unnamed_columns(make, tmp_path, header):
    path = save(tmp_path, "a.csv", f"{header}\nOwls.,1\n")
    assert (
        make(path, packing="none", filter=[lambda record: record["text"] == "Owls."]).manifest["documents"]["kept"] == 1
    )


def test_the_text_may_be_the_last_of_very_many_columns(tmp_path):
    names = [f"column {number}" for number in range(10_000)]
    assert read(save(tmp_path, "a.csv", ",".join([*names, "text\n" + "0," * len(names) + "Owls."]))) == ["Owls."]
