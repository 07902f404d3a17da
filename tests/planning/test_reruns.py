"""What is reused, what is refused, and what --overwrite may touch."""

import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pipeline
from pipeline import DataError, SettingsError
from pipeline.common import events
from tests import tiny_tokenizers as tiny
from tests.saved_job import SavedJob
from tests.support import Made, listing, random_documents, write_jsonl


@pytest.fixture
def corpus(tmp_path):
    for number in range(4):
        write_jsonl(tmp_path / "in" / f"{number}.jsonl", random_documents(10, number))
    return tmp_path / "in"


@pytest.fixture
def run(make, corpus, tmp_path, capsys):
    """Runs onto one dataset. `run.tokenized` is then the number of files that were tokenized."""

    def run(**settings):
        capsys.readouterr()
        made = make(corpus, **{"output_dir": tmp_path / "out", "log_level": "debug"} | settings)
        run.tokenized = len(re.findall(r"tokenize: task \w+ starts", capsys.readouterr().err))
        return made

    return run


@pytest.fixture
def saved_job(corpus, tokenizers, tmp_path):
    usual = {"input_dir": corpus, "encoder_path": tokenizers["bpe"], "output_dir": tmp_path / "out", "chunk_size": 16}
    return lambda **settings: SavedJob(pipeline.Config(**usual | settings))


@pytest.fixture
def interrupted(saved_job):
    """Leaves the work of a run that ended after tokenizing."""
    saved_job().run_until("token_budget")


def test_the_same_command_is_up_to_date(run):
    first = run()
    written = first.shard_paths()[0].stat().st_mtime_ns
    assert run().manifest == first.manifest
    assert (run.tokenized, first.shard_paths()[0].stat().st_mtime_ns) == (0, written)


def test_overwrite_reads_an_input_that_changed_with_the_same_size_and_time(run, make, corpus):
    run(keep_work_dir=True)
    file = corpus / "0.jsonl"
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"e", b"a").replace(b'"taxt"', b'"text"'))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(keep_work_dir=True, overwrite=True).shards() == make(corpus).shards()


def test_a_dataset_of_an_earlier_release_is_never_up_to_date(run, monkeypatch, tmp_path):
    with monkeypatch.context() as earlier:
        earlier.setattr(pipeline, "__version__", "1.1.0")
        before = listing(run().folder)
    with pytest.raises(SettingsError, match=r"(?s)release 1\.1 made it.*--overwrite"):
        run()
    assert listing(tmp_path / "out") == before
    assert run(overwrite=True).manifest["versions"]["tfrecord-pipeline"] == pipeline.__version__


def test_a_run_with_nothing_to_do_leaves_the_kept_tokens(run):
    before = listing(run(keep_work_dir=True).folder)
    assert listing(run().folder) == before
    run(chunk_size=8, overwrite=True)
    assert run.tokenized == 0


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


def test_overwrite_fixes_a_damaged_shard(run):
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
    (made.folder / "dataset.manifest.json").write_text(
        json.dumps(made.manifest | {"files": [*made.manifest["files"], path]})
    )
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


def test_fixing_one_file_does_not_redo_the_others(run, make, corpus):
    good = (corpus / "3.jsonl").read_bytes()
    # Far enough in for the launcher's sample to miss it.
    (corpus / "3.jsonl").write_bytes(good * 500 + b"{broken")
    with pytest.raises(DataError, match="line 5001"):
        run()
    (corpus / "3.jsonl").write_bytes(good)
    fixed = run()
    assert run.tokenized == 1
    assert fixed.shards() == make(corpus).shards()


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize("pattern", ["*.tokens", "*.checkpoint"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data))])
def test_damaged_work_is_made_again(run, make, corpus, tmp_path, pattern, damage):
    path = next((tmp_path / "out/.dataset.work/tokenize").glob(pattern))
    path.write_bytes(damage(path.read_bytes()))
    if path.suffix == ".checkpoint":  # a task's is only looked at while its stage is unfinished
        next(tmp_path.rglob("after-tokenize.state")).unlink()
    resumed = run()
    assert run.tokenized == 1
    assert resumed.shards() == make(corpus).shards()


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize("settings", [{"bos": True}, {"minimum_size": 50}, {"add_tokens": "the"}, {"separator": 2}])
def test_stale_work_is_never_reused(run, make, corpus, settings):
    resumed = run(**settings)
    assert run.tokenized == 4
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
    assert run.tokenized == 1
    assert again.shards() == make(corpus, **settings).shards()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"dedupe": True}),
        ({}, {"validation_fraction": 0.2}),
        ({"objective": "sft"}, {"objective": "sft", "on_too_long": "truncate"}),
    ],
    ids=str,
)
def test_kept_tokens_serve_another_selection(run, make, corpus, before, after):
    fields = {"prompt_field": "text", "completion_field": "text", "chunk_size": 128} if before else {}
    run(keep_work_dir=True, **before, **fields)
    again = run(keep_work_dir=True, overwrite=True, **after, **fields)
    assert run.tokenized == 0
    assert again.shards() == make(corpus, **after, **fields).shards()


def test_selecting_copies_no_token(saved_job, tmp_path):
    pairs = {"objective": "seq2seq", "inputs_field": "text", "targets_field": "text", "on_too_long": "truncate"}
    job = saved_job(dedupe=True, validation_fraction=0.2, repeat=2.5, **pairs)
    job.run_until("write")
    slices = job.state().slices
    assert len(slices) > 4
    assert {os.path.dirname(one.path) for one in slices} == {"tokenize"}


def test_token_files_are_deleted_once_superseded(saved_job, tmp_path):
    saved_job(shuffle=True, dedupe=True, packing="best_fit").run_until("commit")
    files = [path for path in (tmp_path / "out").rglob("*") if path.suffix in (".tokens", ".selection")]
    assert {path.parent.name for path in files} == {"pack"}


def test_every_task_can_run_twice_at_once(saved_job, make, corpus, tmp_path):
    """As Dataflow does with a straggler."""
    settings = {"shuffle": True, "dedupe": True, "packing": "best_fit"}
    job = saved_job(**settings)
    both_started = threading.Barrier(2)

    def at_once(event):
        if isinstance(event, events.Log) and event.message.endswith("starts"):
            both_started.wait(30)

    def attempt(stage, bundle):
        with events.sent_to(at_once):
            return job.executor.run(stage, bundle)

    def twice(stage, bundle):
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(attempt, [stage] * 2, [bundle] * 2)
        assert first == second
        return first

    job.run_until(None, twice)
    made, expected = Made(tmp_path / "out"), make(corpus, **settings)
    assert (made.shards(), made.manifest["tokens"]) == (expected.shards(), expected.manifest["tokens"])


def test_accounting_that_does_not_balance_commits_nothing(saved_job, tmp_path):
    job = saved_job()

    def losing_a_token(stage, bundle):
        (stored,) = job.executor.run(stage, bundle)
        if stage.name == "write":
            path = Path(job.handle.work.path(json.loads(stored[1])["path"]))
            result = json.loads(path.read_text())
            result["counters"]["tokens"]["written"] -= 1
            path.write_text(json.dumps(result))
        return [stored]

    with pytest.raises(AssertionError, match="accounting does not balance"):
        job.run_until(None, losing_a_token)
    assert sorted(os.listdir(tmp_path / "out")) == [".dataset.staging", ".dataset.work"]
