"""`format_v1/` is a dataset as the first release stored it. Every later release must open it: never make it again."""

import pytest

import pipeline
from tests.support import ROOT, Made, command

FOLDER = ROOT / "tests/format_v1"


@pytest.mark.parametrize("split", ["train", "validation"])
def test_both_loaders_give_what_tensorflow_reads(split):
    expected = Made(FOLDER, name="v1").records(split)
    assert expected
    for records in (pipeline.open_dataset(FOLDER, split), pipeline.tf_dataset(FOLDER, split).as_numpy_iterator()):
        assert [{name: values.tolist() for name, values in record.items()} for record in records] == expected


def test_the_commands_open_it(tmp_path):
    assert command("verify", FOLDER).returncode == 0
    assert " the " in command("show", FOLDER, "--split", "validation").stdout
    assert command("report", FOLDER, "--output", tmp_path / "report.html").returncode == 0
