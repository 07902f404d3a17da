"""What a reader assumes or leaves out reaches the manifest and the terminal, once."""

import json

import pandas as pd
import pytest

from pipeline import DataError
from tests.readers.writers import read, save
from tests.support import Made, create


def test_the_first_warning_of_a_kind_is_kept_and_shown_once(tokenizers, tmp_path):
    inputs = [save(tmp_path, name, "café " * 20) for name in ("a.txt", "b.txt")]
    flags = ["--encoder_path", tokenizers["bpe"], "--input_encoding", "cp1252", "--shuffle", "--packing", "none"]
    done = create("--input_dir", *inputs, "--output_dir", tmp_path / "out", *flags)
    for shown in (Made(tmp_path / "out").warnings, done.stderr):
        assert shown.count("looks like UTF-8") == 1
        assert "a.txt looks like UTF-8" in shown


def test_a_dry_run_shows_it_once_too(make, tmp_path, capsys):
    inputs = [save(tmp_path, name, "café " * 20) for name in ("a.txt", "b.txt")]
    make(input_dir=inputs, input_encoding="cp1252", dry_run=True)
    shown = capsys.readouterr().err
    assert shown.count("looks like UTF-8") == 1
    assert "a.txt looks like UTF-8" in shown


def test_a_repeated_header_is_counted(make, tmp_path):
    made = make(save(tmp_path, "a.csv", "id,text\n1,Owls fly.\nid,text\n2,Elk walk.\n"), packing="none")
    assert made.manifest["documents"]["read"] == 3
    assert made.manifest["documents"]["skipped"] == {"empty": 0, "repeated_header": 1}
    assert made.shards() == make(["Owls fly.", "Elk walk."], packing="none").shards()


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("others", [{}, {"label": [0, 1]}])
def test_one_json_object_of_columns_warns(make, tmp_path, indent, others):
    content = json.dumps({"text": ["Owls fly.", "Elk walk."], **others}, indent=indent)
    made = make(save(tmp_path, "a.json", content + "\n\n"), packing="none")
    assert 'all the texts in "text" become a single document' in made.warnings


@pytest.mark.parametrize(
    "records",
    [
        [{"text": ["Owls fly.", "Elk walk."], "meta": {"id": 1}}],
        [{"text": ["Owls fly.", "Elk walk."], "tags": ["a"]}],
        [{"text": ["Owls fly.", "Elk walk."]}, {"text": ["Cod swim.", "Ants dig."]}],
        [{"text": ["Owls fly.", "Elk walk."]}, {"text": "A second record, past the first block. " * 5000}],
    ],
)
def test_a_list_of_paragraphs_does_not(make, records):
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
