"""The tf.data and Grain examples do what docs/training.md says. PyTorch's is tested in with_torch/."""

import itertools
import math
import re
import runpy
import sys

import numpy as np
import pytest

import pipeline
from tests.support import ROOT, Made, random_documents


@pytest.fixture(scope="module", params=["train_keras.py", "train_grain.py"])
def example(request):
    return runpy.run_path(str(ROOT / "examples" / request.param))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Two datasets of 48 records, with none in common."""
    folders = [str(tmp_path_factory.mktemp("dataset")) for _ in range(2)]
    for seed, folder in enumerate(folders):
        settings = {"encoder_path": "sample", "chunk_size": 16, "max_tokens": 48 * 17, "num_shards": 3}
        pipeline.run(pipeline.Config(output_dir=folder, **settings), documents=random_documents(60, seed))
    return folders


def stored(folder):
    return [tuple(record["text"].tolist()) for record in pipeline.open_dataset(folder)]


def first_records(batches, count):
    rows = (tuple(row) for batch in batches for row in np.asarray(batch["text"]).tolist())
    return list(itertools.islice(rows, count))


def test_hosts_share_out_each_epoch_in_a_new_order(example, folders):
    records = stored(folders[0])
    assert len(set(records)) == 48
    hosts = [first_records(example["make_batches"](folders[:1], None, 2, host), 48) for host in range(2)]
    epochs = [hosts[0][:24] + hosts[1][:24], hosts[0][24:] + hosts[1][24:]]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(records)
    assert epochs[0] != epochs[1]
    assert sorted(hosts[0][:24], key=records.index) != hosts[0][:24]


def test_datasets_are_mixed_by_weight(example, folders):
    first, second = (set(stored(folder)) for folder in folders)
    mixed = first_records(example["make_batches"](folders, [3.0, 1.0]), 1600)
    assert set(mixed) == first | second
    assert sum(record in first for record in mixed) == pytest.approx(1200, abs=60)


def test_a_resumed_run_has_the_batches_and_losses_of_an_unbroken_one(example, folders, tmp_path, monkeypatch):
    batches = []
    train_on_batch = example["keras"].Model.train_on_batch

    def noting_the_batch(model, inputs, targets):
        batches.append(np.asarray(inputs).tolist())
        return train_on_batch(model, inputs, targets)

    def train(name, steps):
        return example["train"](folders, tmp_path / name, steps, weights=[3.0, 1.0], num_hosts=2, host_index=1)

    monkeypatch.setattr(example["keras"].Model, "train_on_batch", noting_the_batch)
    unbroken = train("unbroken", 30)
    resumed = train("broken", 2) + train("broken", 13) + train("broken", 30)  # in the first epoch, and in a later one
    assert batches[30:] == batches[:30]
    assert resumed == pytest.approx(unbroken, rel=1e-5)
    manifest = Made(folders[0]).manifest
    assert unbroken[-1] < math.log(manifest["tokenizer"]["vocab_size"]) - 2


def test_it_runs_as_a_script(example, folders, tmp_path, monkeypatch, capsys):
    flags = ["--weights", "3", "1", "--steps", "2", "--checkpoints", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["train", *folders, *flags])
    runpy.run_path(example["__file__"], run_name="__main__")
    assert "step 2: loss" in capsys.readouterr().out


def test_the_manual_quotes_the_examples_as_they_are():
    def lines(text):
        return "\n".join(line.strip() for line in text.splitlines())

    sources = [lines(path.read_text()) for path in (ROOT / "examples").glob("train_*.py")]
    quotes = re.findall(r"(?ms)^```py\n(.*?)^```", (ROOT / "docs/training.md").read_text())
    assert quotes
    for quote in quotes:
        assert any(lines(quote) in source for source in sources), quote
