"""What is reused, what is refused, and what --overwrite may touch."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from pipeline import DataError, SettingsError, events, storage
from pipeline.runtime import stage as steps
from pipeline.stages.commit.transaction import publish
from pipeline.stages.tokenize import stage as encode
from tests import tiny_tokenizers as tiny
from tests.support import random_documents, write_jsonl


@pytest.fixture
def corpus(tmp_path):
    for number in range(4):
        write_jsonl(tmp_path / "in" / f"{number}.jsonl", random_documents(10, number))
    return tmp_path / "in"


@pytest.fixture
def run(make, corpus, tmp_path, monkeypatch):
    """Runs onto one dataset. `run.encoded` then names the files that were encoded."""
    original = encode._encode_unit

    def noting(worker, unit, *rest):
        run.encoded += [file.name[-7:] for file in unit.files]
        original(worker, unit, *rest)

    def run(**settings):
        run.encoded = []
        return make(corpus, **{"output_dir": tmp_path / "out"} | settings)

    run.encoded = []
    monkeypatch.setattr(encode, "_encode_unit", noting)
    return run


@pytest.fixture
def interrupted(run, monkeypatch):
    """Leaves the work of a run that failed just before publishing."""

    def fail(*_):
        raise DataError("interrupted")

    with monkeypatch.context() as patch, pytest.raises(DataError):
        patch.setattr("pipeline.runtime.stage.close_streams", fail)
        run()


def listing(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_same_command_is_up_to_date(run):
    first = run()
    written = first.shard_paths()[0].stat().st_mtime_ns
    assert run().manifest == run(overwrite=True).manifest == first.manifest
    assert (run.encoded, first.shard_paths()[0].stat().st_mtime_ns) == ([], written)


def test_a_run_with_nothing_to_do_leaves_the_kept_tokens(run):
    before = listing(run(keep_work_dir=True).folder)
    assert listing(run().folder) == before
    run(chunk_size=8, overwrite=True)
    assert run.encoded == []


def test_a_crash_while_the_work_is_cleared_is_finished_by_a_rerun(run, make, corpus, monkeypatch):
    delete_folder = storage.delete_folder

    def failing(folder):
        if folder.endswith("/publish"):
            raise DataError("interrupted")
        delete_folder(folder)

    with monkeypatch.context() as patch, pytest.raises(DataError):
        patch.setattr(storage, "delete_folder", failing)
        run()
    assert listing(run().folder) == listing(make(corpus).folder)


def test_other_settings_or_inputs_need_overwrite(run, corpus):
    before = listing(run().folder)
    with pytest.raises(SettingsError, match=r"(?s)--chunk_size 16, not 8.*--overwrite"):
        run(chunk_size=8)
    with pytest.raises(SettingsError, match="--write_index off, not on"):
        run(write_index=True)
    write_jsonl(corpus / "0.jsonl", ["changed"])
    with pytest.raises(SettingsError, match="modification time of an input file, has changed"):
        run()
    assert listing(corpus.parent / "out") == before


def test_overwrite_mends_a_damaged_shard(run):
    made = run()
    good = made.shards()
    made.shard_paths()[0].write_bytes(made.shard_paths()[0].read_bytes()[::-1])
    assert run(overwrite=True).shards() == good


def test_overwrite_removes_the_old_dataset_and_nothing_else(run, make, corpus):
    old = run(files_per=10, validation_fraction=0.3, write_index=True)
    (old.folder / "notes.txt").write_text("mine")
    before = listing(old.folder)
    with pytest.raises(DataError, match="too small"):
        run(overwrite=True, chunk_size=10**6)
    assert before.items() <= listing(old.folder).items()
    run(overwrite=True)
    assert listing(old.folder) == listing(make(corpus).folder) | {"notes.txt": b"mine"}
    assert not (old.folder / "validation").exists()


@pytest.mark.parametrize("path", ["../precious", "link/precious"])
def test_overwrite_deletes_nothing_outside_the_folder(run, tmp_path, path):
    made = run()
    (tmp_path / "precious").write_text("mine")
    (made.folder / "link").symlink_to(tmp_path)
    (made.folder / "dataset.manifest.json").write_text(json.dumps(made.manifest | {"files": [path]}))
    if path.startswith(".."):
        with pytest.raises(DataError, match="not a path inside its folder"):
            run(overwrite=True, chunk_size=8)
    else:
        run(overwrite=True, chunk_size=8)
    assert (tmp_path / "precious").exists()


def test_datasets_share_a_folder_unless_a_glob_would_mix_them(run):
    folder = run(name="web").folder
    run(name="website")
    with pytest.raises(SettingsError, match=r"the glob web_\*"):
        run(name="web_2")
    (folder / "old_0_12.tfrecords").touch()
    with pytest.raises(SettingsError, match=r"such as old_0_12\.tfrecords"):
        run(name="old", overwrite=True)


def test_mending_one_file_does_not_redo_the_others(run, make, corpus):
    good = (corpus / "3.jsonl").read_bytes()
    # Far enough in for the launcher's sample to miss it.
    (corpus / "3.jsonl").write_bytes(good * 500 + b"{broken")
    with pytest.raises(DataError, match="line 5001"):
        run()
    (corpus / "3.jsonl").write_bytes(good)
    mended = run()
    assert run.encoded == ["3.jsonl"]
    assert mended.shards() == make(corpus).shards()


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize("pattern", ["*.spool", "*.receipt"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data))])
def test_damaged_work_is_made_again(run, make, corpus, tmp_path, pattern, damage):
    path = next((tmp_path / "out/.dataset.work/encode").glob(pattern))
    path.write_bytes(damage(path.read_bytes()))
    resumed = run()
    assert len(run.encoded) == 1
    assert resumed.shards() == make(corpus).shards()


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize("settings", [{"bos": True}, {"minimum_size": 50}, {"add_tokens": "the"}, {"separator": 2}])
def test_stale_work_is_never_reused(run, make, corpus, settings):
    resumed = run(**settings)
    assert len(run.encoded) == 4
    assert resumed.shards() == make(corpus, **settings).shards()


def test_a_tokenizer_changed_in_place_is_noticed(run, make, corpus, tmp_path):
    spec = tiny.bpe_spec()
    run(encoder_path=tiny.save(tmp_path / "tokenizer", spec), keep_work_dir=True)
    spec["model"]["merges"] = spec["model"]["merges"][:50]
    changed = run(encoder_path=tiny.save(tmp_path / "tokenizer", spec), overwrite=True)
    assert changed.shards() == make(corpus, encoder_path=tmp_path / "tokenizer").shards()


@pytest.mark.parametrize(
    "settings", [{"chunk_size": 8}, {"shuffle": True, "seed": 3}, {"packing": "best_fit"}, {"repeat": 2}]
)
def test_kept_tokens_serve_another_layout_and_one_more_file(run, make, corpus, tmp_path, settings):
    run(keep_work_dir=True, work_dir=tmp_path / "work", shuffle=True)
    write_jsonl(corpus / "00.jsonl", random_documents(5, 9))
    again = run(keep_work_dir=True, work_dir=tmp_path / "work", output_dir=tmp_path / "other", **settings)
    assert run.encoded == ["0.jsonl"]
    assert again.shards() == make(corpus, **settings).shards()


def test_spools_are_deleted_once_superseded(run, monkeypatch, tmp_path):
    seen = []

    def looking(worker, state):
        seen.extend({path.parent.name for path in (tmp_path / "out").rglob("*") if path.suffix in (".spool", ".part")})
        publish(worker, state)

    monkeypatch.setattr("pipeline.beam.transforms.publish", looking)
    run(shuffle=True, dedupe=True, packing="best_fit")
    assert seen == ["write"]


def test_every_task_can_run_twice_at_once(run, make, corpus, monkeypatch):
    """As Dataflow does with a straggler."""
    original, both_started = steps.step_named, threading.Barrier(2)

    def at_once(message):
        if message.endswith("starts"):
            both_started.wait(30)

    def doubled(name):
        step = original(name)

        def twice(*arguments):
            with ThreadPoolExecutor(2) as pool:
                first, second = pool.map(lambda _: step.run(*arguments), range(2))
            assert first == second
            return first

        return replace(step, run=twice)

    expected = make(corpus, shuffle=True, packing="best_fit")
    monkeypatch.setattr(steps, "step_named", doubled)
    monkeypatch.setattr(events, "debug", at_once)
    made = run(shuffle=True, packing="best_fit")
    assert len(run.encoded) == 8
    assert (made.shards(), made.manifest["tokens"]) == (expected.shards(), expected.manifest["tokens"])


def test_a_ledger_that_does_not_balance_publishes_nothing(run, monkeypatch, tmp_path):
    def losing(worker, state):
        state.counts["tokens"]["written"] -= 1
        publish(worker, state)

    monkeypatch.setattr("pipeline.beam.transforms.publish", losing)
    with pytest.raises(Exception, match="ledger does not balance"):
        run()
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".dataset.work"]


def test_a_small_disk_is_warned_of(run, monkeypatch, capsys):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    run()
    assert "and 100 B is free" in capsys.readouterr().err


def test_a_dry_run_estimates_and_writes_nothing(make, tmp_path):
    path = write_jsonl(tmp_path / "big.jsonl", random_documents(6000))
    estimate = make(path, dry_run=True, output_dir=tmp_path / "dry/run").manifest
    assert not (tmp_path / "dry").exists()
    real = make(path).manifest
    assert estimate["inputs"][0]["tokens"] == pytest.approx(real["tokens"]["encoded"], rel=0.05)
    assert estimate["records"] == pytest.approx(real["splits"]["train"]["records"], rel=0.05)
    assert estimate["shard_bytes"] == pytest.approx(real["splits"]["train"]["shards"][0]["bytes"], rel=0.5)
