"""The typed manifest against what the first release stored."""

import json
import pickle

import pytest

import pipeline
from pipeline.manifest import load_dataset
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


def test_a_pickle_of_the_first_release_reads_records(monkeypatch):
    """The first release pickled `open_dataset`'s result for tests/format_v1, with the folder made relative."""
    monkeypatch.chdir(ROOT / "tests")
    records = pickle.loads((ROOT / "tests/inspection/open_dataset_v1.pickle").read_bytes())
    read = [{name: values.tolist() for name, values in record.items()} for record in records]
    assert read == Made("format_v1", name="v1").records()
    assert repr(records) == "<9 train records of v1 21dd465e8bb7ee2fbf3bc20563d7fe47>"  # Grain's checkpoints hold it
