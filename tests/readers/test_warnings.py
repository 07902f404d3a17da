"""What a reader assumes or leaves out reaches the manifest and the terminal, once. A misreading is refused."""

import json

import pandas as pd
import pytest

from pipeline import DataError
from pipeline.common.sizes import Sizes
from tests.readers.writers import read, save
from tests.support import Made, create


def test_the_first_warning_of_a_kind_is_kept_and_shown_once(tokenizers, tmp_path):
    inputs = [save(tmp_path, name, "Owls fly. " * 20) for name in ("a.raw", "b.raw")]
    flags = ["--encoder_path", tokenizers["bpe"], "--shuffle", "--packing", "none"]
    done = create("--input_dir", *inputs, "--output_dir", tmp_path / "out", *flags)
    for shown in (Made(tmp_path / "out").warnings, done.stderr):
        assert shown.count("does not tell its format") == 1
        assert "a.raw does not tell its format" in shown


def test_a_dry_run_shows_it_once_too(make, tmp_path, capsys):
    make(input_dir=[save(tmp_path, name, "Owls fly. " * 20) for name in ("a.raw", "b.raw")], dry_run=True)
    shown = capsys.readouterr().err
    assert shown.count("does not tell its format") == 1
    assert "a.raw does not tell its format" in shown


@pytest.mark.parametrize("start", ["", "plain " * 50_000], ids=["early", "late"])
def test_utf8_is_not_read_as_another_encoding(tmp_path, start):
    with pytest.raises(DataError, match="is valid UTF-8, which --input_encoding cp1252 would garble"):
        read(save(tmp_path, "a.txt", start + "café"), input_encoding="cp1252")


def test_a_repeated_header_is_counted(make, tmp_path):
    made = make(save(tmp_path, "a.csv", "id,text\n1,Owls fly.\nid,text\n2,Elk walk.\n"), packing="none")
    assert made.manifest["documents"]["read"] == 3
    assert made.manifest["documents"]["skipped"] == {"empty": 0, "repeated_header": 1}
    assert made.shards() == make(["Owls fly.", "Elk walk."], packing="none").shards()


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("others", [{}, {"label": [0, 1]}])
@pytest.mark.parametrize("sizes", [Sizes(), Sizes(min_range_bytes=8)], ids=["whole", "ranges"])
def test_one_json_object_of_columns_is_refused_and_the_advice_works(tmp_path, indent, others, sizes):
    path = save(tmp_path, "a.json", json.dumps({"text": ["Owls fly.", "Elk walk."], **others}, indent=indent) + "\n\n")
    with pytest.raises(DataError, match='all the texts in "text" would become a single document'):
        read(path, sizes=sizes)
    assert read(path, records_field="text") == ["Owls fly.", "Elk walk."]
    assert read(path, join_lists_with=r"\n\n") == ["Owls fly.\n\nElk walk."]


def test_columns_inside_an_object_are_refused_too(tmp_path):
    path = save(tmp_path, "a.json", json.dumps({"name": "x", "train": {"text": ["Owls fly.", "Elk walk."]}}))
    with pytest.raises(DataError, match=r"--records_field train\.text"):
        read(path, text_field="train.text")
    assert read(path, records_field="train.text") == ["Owls fly.", "Elk walk."]


def test_a_record_that_is_alone_in_its_byte_range_or_array_is_no_table(tmp_path):
    line = json.dumps({"text": ["Owls fly.", "Elk walk."]})
    document = "Owls fly.\n\nElk walk."
    assert read(save(tmp_path, "a.json", f"{line}\n{line}\n"), sizes=Sizes(min_range_bytes=8)) == [document] * 2
    assert read(save(tmp_path, "b.json", f"[{line}]")) == [document]


@pytest.mark.parametrize(
    "records",
    [
        [{"text": ["Owls fly.", "Elk walk."]}],
        [{"text": ["Owls fly.", "Elk walk."], "meta": {"id": 1}}],
        [{"text": ["Owls fly.", "Elk walk."], "tags": ["a"]}],
        [{"text": ["Owls fly.", "Elk walk."]}, {"text": ["Cod swim.", "Ants dig."]}],
        [{"text": ["Owls fly.", "Elk walk."]}, {"text": "A second record, past the first block. " * 5000}],
    ],
)
def test_a_list_of_paragraphs_is_one_document(make, records):
    made = make(records, packing="none")
    assert made.manifest["documents"]["kept"] == len(records)
    assert not made.warnings


def test_the_default_json_of_pandas_gets_advice_that_works(make, tmp_path):
    frame = pd.DataFrame({"text": ["Owls fly.", "Elk walk."]})
    frame.to_json(tmp_path / "a.json")
    with pytest.raises(DataError, match='orient="records", lines=True'):
        make(tmp_path / "a.json")
    frame.to_json(tmp_path / "a.json", orient="records", lines=True)
    assert read(tmp_path / "a.json") == ["Owls fly.", "Elk walk."]
