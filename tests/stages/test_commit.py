"""The commit is one transaction: it is stopped, or overtaken by a second attempt, at each storage operation."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

import pipeline
from pipeline import PipelineError, SettingsError, storage
from tests import emulators
from tests.saved_job import SavedJob
from tests.support import CREATE, Made, command, listing, random_documents, write_jsonl

USERS_FILES = {"notes.txt": b"mine", "dataset.tokenizer/README": b"mine too"}
MANIFEST = "dataset.manifest.json"
DOCUMENTS = random_documents(8)


class Stopped(BaseException):
    """The process has died: this operation and all later ones do not happen."""


class Disk:
    """A local output folder, whose operations an audit hook sees."""

    hook = None

    def __init__(self, folder):
        self.folder, self.output = folder, str(folder)

    def files(self):
        return listing(self.folder)

    def read(self, name):
        return (self.folder / name).read_bytes() if (self.folder / name).exists() else None

    def restore(self, files):
        shutil.rmtree(self.folder, ignore_errors=True)
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)

    @contextmanager
    def watched(self, before):
        """Calls `before(changes_something)` at each operation, which does not happen if that returns True."""

        def hook(event, arguments):
            changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
            is_ours = changes or (event in ("open", "os.scandir") and str(arguments[0]).startswith(self.output))
            if is_ours and before(changes or (event == "open" and "w" in str(arguments[1]))):
                raise Stopped

        Disk.hook = hook
        try:
            yield
        finally:
            Disk.hook = None


sys.addaudithook(lambda event, arguments: Disk.hook and Disk.hook(event, arguments))


class Store:
    """An output folder on an emulator, whose requests the emulator sees."""

    def __init__(self, bucket):
        self.bucket, self.output = bucket, f"{bucket.url}/out"

    def files(self):
        return {key.removeprefix("out/"): self.bucket.get(key) for key in self.bucket.list("out/")}

    def read(self, name):
        return self.bucket.get(f"out/{name}") if self.bucket.list(f"out/{name}") else None

    def restore(self, files):
        present = self.files()
        for name in present.keys() - files.keys():
            storage.delete(f"{self.output}/{name}")
        for name, content in files.items() - present.items():
            self.bucket.put(f"out/{name}", content)

    def watched(self, before):
        return self.bucket.interfering(lambda method, _: 403 if before(method not in ("GET", "HEAD")) else None)


class Commit:
    """A job that is about to replace an old dataset: one shard keeps its name, one goes, and one is new."""

    def __init__(self, place, tmp_path, tokenizer):
        corpus = write_jsonl(tmp_path / "in.jsonl", DOCUMENTS)
        usual = {"input_dir": corpus, "encoder_path": tokenizer, "output_dir": place.output, "log_level": "error"}
        usual |= {"chunk_size": 16, "files_per": 20, "shuffle": True, "overwrite": True}
        self.place, self.config = place, pipeline.Config(**usual, max_tokens=17 * 23)
        pipeline.run(pipeline.Config(**usual, max_tokens=17 * 25, seed=1))
        place.restore(place.files() | USERS_FILES)
        self.old = place.files()
        self.job = SavedJob(self.config)
        self.job.run_until("commit")
        self.ready = place.files()
        self.job.attempt_commit()
        self.new = place.files()
        assert USERS_FILES.items() <= self.new.items() and not [name for name in self.new if name.startswith(".")]
        assert len(self.old.keys() - self.new.keys()) == len(self.new.keys() - self.old.keys()) == 1

    def check_a_dataset_survives(self):
        """The old one or the new one is in place; or there is no manifest, and all of the new one is on this disk."""
        files = self.place.files()
        assert USERS_FILES.items() <= files.items()
        if MANIFEST in files:
            assert self.old.items() <= files.items() or self.new.items() <= files.items()
        else:
            assert set(self.new.values()) <= set(files.values())


@pytest.fixture(params=["disk", *(pytest.param(store, marks=pytest.mark.engines) for store in ("gs", "s3"))])
def commit(request, tmp_path, tokenizers):
    if request.param == "disk":
        yield Commit(Disk(tmp_path / "out"), tmp_path, tokenizers["bpe"])
    else:
        with {"gs": emulators.gcs_bucket, "s3": emulators.s3_bucket}[request.param]() as bucket:
            yield Commit(Store(bucket), tmp_path, tokenizers["bpe"])


def test_stopped_at_every_operation(commit):
    """To stop before a read is to stop before the next change, so only changes are counted."""
    for stop_at in itertools.count():
        commit.place.restore(commit.ready)
        changes, stopped = itertools.count(), threading.Event()

        def before(is_change, changes=changes, stopped=stopped, stop_at=stop_at):
            if is_change and next(changes) >= stop_at:
                stopped.set()
            return stopped.is_set()

        with commit.place.watched(before), suppress(Stopped, RuntimeError):
            commit.job.attempt_commit()
        if not stopped.is_set():
            break
        commit.check_a_dataset_survives()
        pipeline.run(commit.config)
        assert commit.place.files() == commit.new, stop_at
    assert stop_at > 15


def test_overtaken_by_a_second_attempt_at_every_operation(commit):
    """The first attempt then goes on. It might be killed at any time, so the manifest must never be missing again."""
    for overtake_at in itertools.count():
        commit.place.restore(commit.ready)
        race = Race(commit, overtake_at)
        with commit.place.watched(race.before):
            commit.job.attempt_commit()
            if not race.second.ident:
                break
            race.second.join()
        assert race.failures == []
        assert commit.place.files() == commit.new, overtake_at
    assert overtake_at > 30


class Race:
    """Holds up one of the first attempt's operations while a second attempt runs."""

    def __init__(self, commit, overtake_at):
        self.commit, self.overtake_at, self.operations = commit, overtake_at, itertools.count()
        self.second, self.failures = threading.Thread(target=self.attempt), []
        self.is_over = False

    def attempt(self):
        try:
            self.commit.job.attempt_commit()
            self.is_over = True
        except Exception as error:
            self.failures.append(error)

    def before(self, is_change):
        if next(self.operations) == self.overtake_at:
            self.second.start()
            # On a disk, the first attempt may hold a lock for this one operation, for which the second then waits.
            self.second.join(2 if isinstance(self.commit.place, Disk) else None)
        elif self.is_over and is_change and self.commit.place.read(MANIFEST) != self.commit.new[MANIFEST]:
            self.failures.append("the manifest was taken away")
        return False


def stop_with_a_journal(commit):
    commit.place.restore(commit.ready)
    has_journal = threading.Event()

    def stop_after_the_journal(is_change):
        if is_change and not has_journal.is_set() and commit.place.read(".dataset.staging/journal.json"):
            has_journal.set()
        return has_journal.is_set()

    with commit.place.watched(stop_after_the_journal), pytest.raises((Stopped, RuntimeError)):
        commit.job.attempt_commit()


def test_a_staged_file_that_changed_at_the_same_size_is_not_committed(commit):
    stop_with_a_journal(commit)
    files = commit.place.files()
    commit.place.restore(files | {name: bytes(len(files[name])) for name in files if name.endswith(".part")})
    pipeline.run(commit.config)
    assert commit.place.files() == commit.new


def test_a_damaged_journal_is_not_followed(commit):
    stop_with_a_journal(commit)
    files = commit.place.files()
    journal = files[".dataset.staging/journal.json"].replace(b'"keeps_tokens":false', b'"keeps_tokens":true')
    commit.place.restore(files | {".dataset.staging/journal.json": journal})
    pipeline.run(commit.config)
    assert commit.place.files() == commit.new


@pytest.mark.parametrize("path", ["dataset.tokenizer/tokenizer.json", "dataset_00001_5.tfrecords"])
def test_a_stale_journal_gives_no_right_to_a_users_file(commit, path):
    stop_with_a_journal(commit)
    files = commit.place.files()
    assert path in files
    commit.place.restore({name: files[name] for name in files if name.startswith(".")} | {path: b"mine"})
    with pytest.raises(SettingsError, match=f"such as {path}"):
        pipeline.run(commit.config)
    assert commit.place.read(path) == b"mine"


def test_an_abandoned_overwrite_leaves_the_old_dataset_up_to_date(commit):
    stop_with_a_journal(commit)
    pipeline.run(replace(commit.config, max_tokens=17 * 25, seed=1, overwrite=False))
    assert commit.old.items() <= commit.place.files().items()


def test_staged_shards_that_have_gone_cost_no_old_dataset(commit):
    commit.place.restore({name: content for name, content in commit.ready.items() if not name.endswith(".part")})
    with pytest.raises(RuntimeError, match="moved or removed"):
        commit.job.attempt_commit()
    assert commit.old.items() <= commit.place.files().items()


def test_an_abandoned_jobs_shards_make_room_for_the_next(tmp_path, tokenizers):
    commit = Commit(Disk(tmp_path / "out"), tmp_path, tokenizers["bpe"])
    commit.place.restore(commit.ready)
    with pytest.raises(PipelineError, match=r"too (few|small)"):
        pipeline.run(replace(commit.config, chunk_size=100_000, max_tokens=None))
    assert not [name for name in commit.place.files() if name.endswith(".part")]


def test_old_shards_behind_a_link_are_named_and_never_mixed_with_the_new(make, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out/validation").symlink_to(tmp_path / "elsewhere")
    corpus = write_jsonl(tmp_path / "in.jsonl", random_documents(40))
    usual = {"output_dir": tmp_path / "out", "validation_fraction": 0.4, "overwrite": True}
    make(corpus, **usual, num_shards=2)
    with pytest.raises(SettingsError, match="2 shards behind a symbolic link"):
        make(corpus, **usual, num_shards=1)
    for shard in (tmp_path / "elsewhere").iterdir():
        shard.unlink()
    make(corpus, **usual, num_shards=1)
    assert len(listing(tmp_path / "elsewhere")) == 1


def test_tokens_that_are_kept_for_another_job_are_named(make, tmp_path, capsys):
    with pytest.raises(PipelineError):
        make(DOCUMENTS, work_dir=tmp_path / "work", chunk_size=100_000)
    make(DOCUMENTS, work_dir=tmp_path / "work", log_level="warning")
    assert f"The tokens in {tmp_path}/work/.dataset.work are kept" in capsys.readouterr().err


def test_folders_are_synced_between_the_steps(tmp_path, tokenizers, monkeypatch):
    commit = Commit(Disk(tmp_path / "out"), tmp_path, tokenizers["bpe"])
    commit.place.restore(commit.ready)
    log = []

    def noting(name, position):
        real = getattr(os, name)

        def noted(*arguments, **options):
            path = os.readlink(f"/proc/self/fd/{arguments[0]}") if name == "fsync" else arguments[position]
            log.append(f"{name} {os.path.relpath(path, tmp_path)}")
            return real(*arguments, **options)

        monkeypatch.setattr(os, name, noted)

    for name, position in (("fsync", 0), ("replace", 1), ("remove", 0)):
        noting(name, position)
    commit.job.attempt_commit()
    steps = iter(log)
    expected = [
        f"fsync out/.dataset.staging/{commit.job.handle.run_key}",
        "replace out/.dataset.staging/journal.json",
        "fsync out/.dataset.staging",
        f"remove out/{MANIFEST}",
        "fsync out",
        "replace out/dataset.tokenizer/tokenizer.json",
        "fsync out/dataset.tokenizer",
        f"replace out/{MANIFEST}",
        "fsync out",
    ]
    assert [step for step in expected if step not in steps] == []


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "path",
    [
        "dataset.tokenizer/tokenizer.json",
        "dataset.tokenizer/spiece.model",
        "dataset.tokenizer",
        "dataset.index/a",
        "dataset.rejected.jsonl",
    ],
)
def test_a_users_file_in_the_way_stops_the_run(make, tmp_path, path, overwrite):
    Disk(tmp_path / "out").restore({path: b"mine"})
    with pytest.raises(SettingsError, match=f"would replace or be mixed with, such as {path}\n"):
        make(DOCUMENTS, output_dir=tmp_path / "out", write_index=True, overwrite=overwrite)
    assert listing(tmp_path / "out") == {path: b"mine"}


def test_a_users_file_that_appears_during_the_run_stops_the_commit(tmp_path, tokenizers):
    commit = Commit(Disk(tmp_path / "out"), tmp_path, tokenizers["bpe"])
    (new_shard,) = commit.new.keys() - commit.old.keys()
    commit.place.restore(commit.ready | {new_shard: b"mine"})
    with pytest.raises(RuntimeError, match=f"such as {new_shard}"):
        commit.job.attempt_commit()
    assert (commit.old | {new_shard: b"mine"}).items() <= commit.place.files().items()


@pytest.mark.parametrize("keep_work_dir", [False, True])
def test_two_jobs_share_a_work_folder_and_keep_their_own_outputs(make, tmp_path, tokenizers, keep_work_dir):
    corpus = write_jsonl(tmp_path / "in.jsonl", DOCUMENTS)
    usual = {"input_dir": corpus, "encoder_path": tokenizers["bpe"], "chunk_size": 16, "shuffle": True}
    first, second = (
        SavedJob(
            pipeline.Config(
                **usual, output_dir=tmp_path / name, work_dir=tmp_path / "work", keep_work_dir=keep_work_dir
            )
        )
        for name in "ab"
    )
    first.run_until("select")
    second.run_until(None)
    assert not (tmp_path / "a").exists()
    first.run_until(None)
    assert Made(tmp_path / "a").shards() == Made(tmp_path / "b").shards() == make(corpus, shuffle=True).shards()
    assert bool(listing(tmp_path / "work")) == keep_work_dir


def test_overwrite_deletes_a_stale_report_of_ours_and_no_other(make, tmp_path):
    folder = make(DOCUMENTS, output_dir=tmp_path / "out").folder
    assert command("report", folder).returncode == 0
    make(DOCUMENTS[1:], output_dir=folder, overwrite=True)
    assert not (folder / "dataset.report.html").exists()
    (folder / "dataset.report.html").write_text("<html>mine</html>")
    make(DOCUMENTS[2:], output_dir=folder, overwrite=True)
    assert (folder / "dataset.report.html").read_text() == "<html>mine</html>"


def test_a_finished_dataset_on_a_read_only_disk_is_up_to_date(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this system allows no mount namespace")
    flags = ["--input", write_jsonl(tmp_path / "in.jsonl", DOCUMENTS), "--encoder_path=sample", "--output_dir=out"]
    read_only = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro out out && exec "$@"', "sh"]

    def run(*line):
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    assert run(*CREATE, *flags, "--chunk_size=16").returncode == 0
    assert "is up to date" in run(*read_only, *CREATE, *flags, "--chunk_size=16").stdout
    assert "cannot be written: Read-only" in run(*read_only, *CREATE, *flags, "--chunk_size=8", "--overwrite").stderr


def test_a_stored_setting_cannot_forge_a_line(make, tmp_path):
    made = make(DOCUMENTS, exclude="a\nerror: forged")
    with pytest.raises(SettingsError) as refused:
        make(tmp_path / "corpus0.jsonl", output_dir=made.folder)
    assert str(refused.value).splitlines()[0].endswith(r"--exclude a\nerror: forged, not unset")
