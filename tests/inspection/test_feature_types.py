"""Negative integers, floats and bytes, from the container to everything that reads a dataset."""

import hashlib
import json
from dataclasses import asdict

import numpy as np
import pytest

import pipeline
from pipeline.common.documents import Feature
from pipeline.common.ragged import Ragged
from pipeline.datasets.containers import container_for
from pipeline.datasets.manifest import find_dataset
from pipeline.datasets.trainers import sidecars, trainer_for
from tests.support import Made

FEATURES = {
    "words": Feature(None, max_length=4, token_ids=True, counted=True),
    "tags": Feature(None, max_length=4),
    "key": Feature(1),
    "score": Feature(1, "float32"),
    "id": Feature(1, "bytes"),
    "notes": Feature(None, "bytes"),
}
RECORDS = [
    {"words": [70, 71], "tags": [-100, 3], "key": [-(2**63)], "score": [-0.5], "id": [b"a\0"], "notes": []},
    {"words": [72], "tags": [0], "key": [2**63 - 1], "score": [np.inf], "id": [b"\xff"], "notes": [b"", "é".encode()]},
]
DTYPES = {"int64": np.int64, "float32": np.float32, "bytes": object}


@pytest.fixture
def dataset_of(copy_of):
    """Gives a dataset whose one shard holds these records, with TFDS's sidecars."""

    def write(records):
        made = copy_of("best_fit")
        made.shard_paths()[0].unlink()
        config = pipeline.Config(trainer="tfds")
        container = container_for(config, made.manifest["tokenizer"]["vocab_size"])
        rows = {}
        for name, feature in FEATURES.items():
            dtype = DTYPES[feature.dtype]
            rows[name] = Ragged.of([np.array(record[name], dtype) for record in records], dtype)
        path = made.folder / trainer_for(config).names().path("train", 0, 1, len(records))
        with path.open("wb") as file:
            container.write_shard([container.encode(rows)], file, None, str(made.folder))

        data = path.read_bytes()
        shard = {"path": path.name, "records": len(records), "bytes": len(data)}
        shard["sha256"] = hashlib.sha256(data).hexdigest()
        tokens = len(rows["words"].values)
        made.manifest["tokens"] |= {"encoded": tokens, "added": 0, "written": tokens, "dropped": 0, "padding": 0}
        made.manifest["features"] = {name: asdict(feature) for name, feature in FEATURES.items()}
        made.manifest["splits"] = {"train": {"records": len(records), "shards": [shard]}}
        (made.folder / "dataset.manifest.json").write_text(json.dumps(made.manifest))
        splits = find_dataset(str(made.folder)).manifest.splits
        for name, content in sidecars(config, str(made.folder), splits, FEATURES, None).items():
            (made.folder / name).write_bytes(content)
        return Made(made.folder)

    return write


def plain(records):
    return [{name: values.tolist() for name, values in record.items()} for record in records]


def test_both_loaders_give_what_tensorflow_reads(dataset_of):
    dataset = dataset_of(RECORDS)
    assert dataset.records() == RECORDS
    assert plain(pipeline.open_dataset(dataset.folder)) == RECORDS
    assert plain(pipeline.tf_dataset(dataset.folder).as_numpy_iterator()) == RECORDS


def test_tfds_reads_them(dataset_of):
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(str(dataset_of(RECORDS).folder))
    assert plain(tfds.as_numpy(builder.as_dataset(split="train"))) == RECORDS


def test_the_commands_take_them(cli, dataset_of):
    folder = dataset_of(RECORDS).folder
    assert [cli(name, folder).status for name in ("verify", "show", "report")] == [0, 0, 0]
    first, second = (
        json.loads(line)["features"] for line in cli("show", folder, "--json", "--count", 2).out.splitlines()
    )
    assert first == RECORDS[0] | {"id": ["a\0"]}
    assert second == RECORDS[1] | {"score": ["Infinity"], "id": [{"base64": "/w=="}], "notes": ["", "é"]}


def test_a_feature_with_a_value_for_each_token_must_be_as_long(cli, dataset_of):
    dataset = dataset_of([RECORDS[0] | {"tags": [1]}])
    assert "record 0, byte 0: features words and tags differ in length" in cli("verify", dataset.folder).err
