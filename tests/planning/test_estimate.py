import shutil

import pytest

import pipeline
from pipeline import storage
from tests.support import random_documents, write_jsonl


@pytest.mark.parametrize(
    "settings",
    [{}, {"repeat": 3}, {"validation_fraction": 0.1}, {"packing": "best_fit"}, {"dedupe": True, "keep_work_dir": True}],
    ids=str,
)
def test_the_peak_on_disk_is_near_the_estimate(make, tokenizers, tmp_path, monkeypatch, settings):
    documents = [f"{number} {text}" for number, text in enumerate(random_documents(8000, words=(1, 4)))]
    corpus, sizes, delete_folder = write_jsonl(tmp_path / "in.jsonl", documents), [], storage.delete_folder

    def measured(folder):
        """A stage's files are deleted when the disk is at its fullest."""
        files = tmp_path.rglob("*")
        sizes.append(
            sum(
                file.stat().st_size for file in files if file.suffix in (".tokens", ".selection", ".part", ".tfrecords")
            )
        )
        delete_folder(folder)

    monkeypatch.setattr(storage, "delete_folder", measured)
    settings = settings | {"encoder_path": tokenizers["bpe"], "chunk_size": 256, "work_dir": tmp_path / "work"}
    estimate = pipeline.run(pipeline.Config(input_dir=corpus, output_dir=tmp_path / "dry", dry_run=True, **settings))
    make(corpus, **settings)
    assert estimate["peak_disk_bytes"] == pytest.approx(max(sizes), rel=0.25)


def test_a_file_that_is_sampled_in_part_is_scaled_by_what_was_read(make):
    documents = random_documents(30_000)
    estimate = make(documents, dry_run=True).manifest
    assert estimate["inputs"][0]["documents"] == pytest.approx(len(documents), rel=0.1)


def test_a_small_disk_is_warned_of(make, monkeypatch, capsys):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    make(random_documents(40))
    assert "and 100 B is free" in capsys.readouterr().err


def test_a_dry_run_estimates_and_writes_nothing(make, tmp_path):
    path = write_jsonl(tmp_path / "big.jsonl", random_documents(6000))
    estimate = make(path, dry_run=True, output_dir=tmp_path / "dry/run").manifest
    assert not (tmp_path / "dry").exists()
    real = make(path).manifest
    assert estimate["inputs"][0]["tokens"] == pytest.approx(real["tokens"]["encoded"], rel=0.05)
    assert estimate["records"] == pytest.approx(real["splits"]["train"]["records"], rel=0.05)
    assert estimate["shard_bytes"] == pytest.approx(real["splits"]["train"]["shards"][0]["bytes"], rel=0.5)
