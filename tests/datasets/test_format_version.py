"""A dataset has format version 1 exactly if the first release reads it rightly."""

import json
import os
import subprocess
import sys

import pytest

from tests.datasets.kinds import KINDS, RECORDS, make_kind, plain
from tests.support import ROOT

FIRST_RELEASE = "8abea60"
RESERVED = {"loss_mask": [1, 0], "masked_lm_weights": [1.0], "next_sentence_labels": 1}
VERSION_2 = {"kept_text", "array_record", "megatron", *RESERVED}

# Prints, for each folder, the records that the loaders and `show` give and the lines of `show`; or the error.
READ = """
import json, sys, numpy as np, pipeline
from pipeline.inspection.shard_pool import Workers
from pipeline.inspection.show import shown
from pipeline.inspection.verify import verify
from pipeline.manifest import find_dataset
for folder in sys.argv[1:]:
    try:
        dataset = find_dataset(folder)
        verify(dataset, None, Workers(1, ()))
        as_json = [json.loads(line)["features"] for line in shown(dataset, "train", 0, 1000, True)]
        records = [list(pipeline.open_dataset(folder)), list(pipeline.tf_dataset(folder)), as_json]
        found = {"records": records, "lines": next(shown(dataset, "train", 0, 1, False))}
    except Exception as error:
        found = {"error": str(error)}
    print(json.dumps(found, default=lambda values: np.asarray(values).tolist()))
"""


@pytest.fixture
def datasets(make, tokenizers):
    made = {kind: make_kind(make, tokenizers, kind) for kind in KINDS}
    made["provenance"] = make(RECORDS, provenance=True, write_index=True, weights=[1], near_dedupe=True)
    for name in ("array_record", "megatron"):
        made[name] = make(RECORDS, packing="none", output_format=name)
    for name, value in RESERVED.items():
        made[name] = make([record | {name: value} for record in RECORDS], packing="none", keep_fields=[name])
    return made


def test_which_datasets_have_version_2(datasets):
    versions = {kind: made.manifest["format_version"] for kind, made in datasets.items()}
    assert versions == {kind: 2 if kind in VERSION_2 else 1 for kind in datasets}


@pytest.fixture
def read_with_first_release(tmp_path):
    code = tmp_path / "first_release"
    code.mkdir()
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "pipeline", "tokenizers_cfg"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=code, check=True)

    def read(datasets):
        line = [sys.executable, "-c", READ, *(made.folder for made in datasets.values())]
        printed = subprocess.check_output(line, cwd=code, env=os.environ | {"PYTHONPATH": str(code)})
        return dict(zip(datasets, map(json.loads, printed.splitlines()), strict=True))

    return read


def is_right(found, made):
    if "error" in found:
        return False
    has_sentence_pairs = made.manifest["settings"]["objective"] == "mlm"
    same_records = all(plain(records) == plain(made.records()) for records in found["records"])
    return same_records and ("next sentence" in found["lines"]) == has_sentence_pairs


@pytest.mark.engines
def test_the_first_release_reads_version_1_and_refuses_what_it_would_misread(datasets, read_with_first_release):
    for kind, found in read_with_first_release(datasets).items():
        if kind in VERSION_2:
            assert "has format version 2, and this release reads 1" in found["error"]
        else:
            assert is_right(found, datasets[kind]), (kind, found.get("error"))

    relabelled = {kind: datasets[kind] for kind in VERSION_2}
    for made in relabelled.values():
        (made.folder / "dataset.manifest.json").write_text(json.dumps(made.manifest | {"format_version": 1}))
    for kind, found in read_with_first_release(relabelled).items():
        assert not is_right(found, datasets[kind]), kind
