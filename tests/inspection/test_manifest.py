"""The typed manifest against what the first release stored."""

import functools
import json
import operator
import shutil

import pytest

import pipeline
from pipeline.datasets.manifest import load_dataset
from tests.support import ROOT, Made

RELEASED = [ROOT / "tests/format_v1/v1.manifest.json", *sorted(ROOT.glob("tests/golden/finished/*/*.manifest.json"))]


def without_later_keys(value, released):
    if isinstance(released, dict):
        return {key: without_later_keys(value[key], released[key]) for key in released}
    if isinstance(released, list):
        return [without_later_keys(*pair) for pair in zip(value, released, strict=True)]
    return value


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.parent.name)
def test_a_released_manifest_keeps_every_key_and_value(path):
    released = json.loads(path.read_text())
    assert without_later_keys(load_dataset(str(path)).manifest.as_dict(), released) == released


def test_unknown_keys_are_passed_over(copy_of):
    dataset = copy_of("lm")
    manifest = dataset.manifest
    for entry in (manifest, manifest["tokens"], manifest["features"]["text"], manifest["splits"]["train"]["shards"][0]):
        entry["from_a_later_release"] = [1]
    (dataset.folder / "dataset.manifest.json").write_text(json.dumps(manifest))
    assert pipeline.open_dataset(dataset.folder)[0]["text"].tolist() == dataset.texts()[0]


def test_the_repr_that_grains_checkpoints_hold_is_stable():
    records = pipeline.open_dataset(ROOT / "tests/format_v1")
    assert repr(records) == "<9 train records of v1 21dd465e8bb7ee2fbf3bc20563d7fe47>"


def test_a_new_dataset_has_the_current_version(each_kind):
    assert each_kind.manifest["format_version"] == (
        3 if each_kind.manifest["output_format"] in ("raw", "parquet") else 2
    )


def stored_copy(tmp_path, kind, keys, value):
    """A stored dataset, with one value of its manifest replaced."""
    made = Made(shutil.copytree(ROOT / "tests/stored/1.1" / kind, tmp_path / kind))
    functools.reduce(operator.getitem, keys[:-1], made.manifest)[keys[-1]] = value
    (made.folder / "dataset.manifest.json").write_text(json.dumps(made.manifest))
    return made.folder


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["format_version"], "1"),
        (["documents", "read"], "many"),
        (["documents", "read"], -1),
        (["splits", "train", "shards", 0, "records"], 10**400),
        (["inputs", 0, "share"], float("nan")),
        (["settings", "keep_fields"], 5),
        (["settings", "objective"], ["lm"]),
        (["settings", "seed"], json.loads("[" * 100 + "]" * 100)),
        (["compression"], "zip"),
        (["splits"], {}),
        (["features", "input_ids", "counted"], False),
        (["features", "input_ids", "dtype"], "bytes"),
        (["features", "input_ids", "length"], 0),
        (["features", "input_ids", "nonzero_unless_padding"], "another"),
        (["label_counts"], {"test": {}}),
        (["labels", 0], "another"),
        (["tokens", "with_loss"], 10**9),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_impossible_value_is_refused_where_the_manifest_is_read(tmp_path, keys, value):
    with pytest.raises(pipeline.DataError, match=r"manifest\.json is damaged"):
        pipeline.open_dataset(stored_copy(tmp_path, "classification", keys, value))


@pytest.mark.parametrize("command", [["show"], ["report"], ["verify"], ["trace", "--record", 0]], ids=str)
def test_deep_nesting_gets_a_message(tmp_path, cli, command):
    (tmp_path / "dataset.manifest.json").write_text("[" * 100_000)
    assert "nested too deeply" in cli(*command, tmp_path).err


@pytest.mark.parametrize(
    ("keys", "value", "command", "message"),
    [
        (["settings", "objective"], "mlm", ["show"], 'the objective "mlm", and other features'),
        (["provenance", 0, "holds"], "another", ["trace", "--record", 0], "lacks record 0 in train"),
    ],
)
def test_a_manifest_that_does_not_fit_its_files_gets_a_message(tmp_path, cli, keys, value, command, message):
    assert message in cli(*command, stored_copy(tmp_path, "curated", keys, value)).err
