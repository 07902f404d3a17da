"""`Input(documents=...)`: documents from memory among files."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest

import pipeline
from pipeline import Input
from pipeline.common.errors import Problems
from pipeline.config.toml_file import read_settings
from tests.support import library_encoder, random_documents, reference_records, write_jsonl

TEXTS = random_documents(120, words=(3, 12))
FIRST, SECOND, THIRD, HELD_OUT = (TEXTS[start : start + 30] for start in range(0, 120, 30))


@pytest.mark.parametrize("processes", [1, 2])
def test_inputs_are_read_in_order_each_with_its_own_settings(make, tmp_path, tokenizers, processes):
    inputs = [
        Input(documents=(text for text in FIRST)),
        write_jsonl(tmp_path / "second.jsonl", SECOND),
        Input(documents=pd.DataFrame({"body": [*THIRD, "no"], "year": [2020] * 30 + [1990]}), text_field="body"),
    ]
    inputs[2] = replace(inputs[2], where="year > 2000")
    made = make(input_dir=inputs, validation_input=Input(documents=HELD_OUT), processes=processes)
    encode = library_encoder(tokenizers["bpe"])
    assert made.texts() == reference_records(FIRST + SECOND + THIRD, encode, 0, 17)
    assert made.texts("validation") == reference_records(HELD_OUT, encode, 0, 17)
    names = [one["path"] for one in made.manifest["inputs"]]
    assert names == ["<documents>", str(inputs[1]), "<documents 2>", "<documents 3>"]
    assert HELD_OUT[0] not in str(made.manifest["settings"])


@pytest.mark.parametrize(("own", "other"), [({"weight": 3}, {"weight": 1}), ({"repeat": 2}, {})])
def test_a_mixture_is_the_one_that_files_give(make, tmp_path, own, other):
    file = Input(write_jsonl(tmp_path / "second.jsonl", SECOND), **other)
    from_memory = make(input_dir=[Input(documents=FIRST, **own), file], shuffle=True)
    from_files = make(input_dir=[Input(write_jsonl(tmp_path / "first.jsonl", FIRST), **own), file], shuffle=True)
    assert from_memory.shards() == from_files.shards()


def test_settings_for_the_files_leave_the_documents_alone(make, tmp_path):
    (tmp_path / "second.txt").write_text("\n=====\n".join(SECOND), "utf-16")
    for_files = {"input_format": "text", "input_encoding": "utf-16", "document_delimiter": "\n=====\n"}
    made = make(input_dir=[Input(documents=FIRST), tmp_path / "second.txt"], include="*.txt", **for_files)
    assert made.shards() == make(FIRST + SECOND).shards()


@pytest.mark.parametrize("once", [iter, lambda texts: pa.table({"text": texts}).to_reader()])
def test_an_iterator_is_not_read_twice(make, once):
    source = Input(documents=once(FIRST))
    make(input_dir=source, dry_run=True)
    with pytest.raises(pipeline.SettingsError, match="read from already"):
        make(input_dir=source)


def test_a_list_is_read_again_and_a_change_is_seen(make, tmp_path):
    texts = list(FIRST)
    settings = {"input_dir": Input(documents=texts), "output_dir": tmp_path / "same", "overwrite": True}
    assert make(**settings).manifest == make(**settings).manifest
    texts += SECOND
    assert make(**settings).manifest["documents"]["kept"] == 60


@pytest.mark.parametrize(("bad", "place"), [(7, "line 2"), (b"Elk", "item 2")])
def test_an_error_names_the_input(make, bad, place):
    with pytest.raises(pipeline.DataError, match=f"<documents 2>, {place}"):
        make(input_dir=[Input(documents=FIRST), Input(documents=["Owls fly.", bad])])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "neither a path nor documents"),
        ({"path": "a.jsonl", "documents": []}, "both a path and documents"),
        ({"documents": "one text"}, "not a str"),
        ({"documents": {"text": FIRST}}, "not a dict"),
        ({"documents": lambda: FIRST}, "not a function"),
        ({"documents": FIRST, "document_delimiter": "\n"}, "document_delimiter applies to files"),
    ],
)
def test_mistakes_are_refused_at_once(settings, message):
    with pytest.raises(pipeline.SettingsError, match=message):
        Input(**settings)


def test_a_toml_file_has_no_documents(tmp_path):
    (tmp_path / "job.toml").write_text('[[input]]\npath = "a.jsonl"\ndocuments = ["Owls fly."]\n')
    problems = Problems()
    read_settings(str(tmp_path / "job.toml"), problems)
    with pytest.raises(pipeline.SettingsError, match='unknown key "documents"'):
        problems.raise_any()
