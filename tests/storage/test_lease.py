"""The lock on an object store."""

import itertools
import json
import os
import socket
import subprocess
import threading
import time

import pytest

import pipeline
from pipeline import storage
from pipeline.common.errors import PipelineError, SettingsError
from pipeline.stages.commit import stage as commit
from pipeline.storage import lock
from tests import emulators
from tests.saved_job import SavedJob
from tests.support import random_documents, write_jsonl

bucket, gcs, s3 = emulators.bucket, emulators.gcs, emulators.s3


def lease(host="elsewhere", pid=1, age=0):
    return json.dumps({"host": host, "pid": pid, "renewed": time.time() - age}).encode()


def ended_process():
    with subprocess.Popen(["true"]) as process:
        return process.pid


def test_a_second_run_is_refused_until_the_first_ends(bucket, make):
    output = f"{bucket.url}/out"
    with lock.held(f"{output}/.dataset.lock"):
        with pytest.raises(SettingsError, match=f"another run .process {os.getpid()} on "):
            make(["some text " * 20], output_dir=output)
        assert bucket.list() == ["out/.dataset.lock"]
    assert bucket.list() == []


def test_another_machines_lease_holds_whatever_its_process_id(gcs):
    path = gcs.put("lock", lease(pid=ended_process()))
    with pytest.raises(SettingsError, match=r"(?s)on elsewhere.*lapses within 120 seconds"), lock.held(path):
        pass


@pytest.mark.parametrize(
    "left",
    [lambda: lease(age=lock.LEASE_SECONDS + 1), lambda: lease(socket.gethostname(), ended_process()), lambda: b"{"],
    ids=["lapsed", "of a dead process here", "damaged"],
)
def test_a_lease_that_was_left_behind_is_taken_over(gcs, left):
    with lock.held(gcs.put("lock", left())):
        assert json.loads(gcs.get("lock"))["pid"] == os.getpid()


def test_it_is_renewed(gcs, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.04)
    writes = threading.Semaphore(0)
    with gcs.interfering(lambda method, _: writes.release() if method == "POST" else None), lock.held(f"{gcs.url}/l"):
        assert all(writes.acquire(timeout=30) for _ in range(3))


def test_a_run_that_lost_its_lease_leaves_the_new_holders(gcs):
    with lock.held(f"{gcs.url}/lock"):
        gcs.put("lock", theirs := lease())
    assert gcs.get("lock") == theirs


@pytest.mark.parametrize("left", [None, lease(age=1000)], ids=["free", "lapsed"])
def test_of_two_runs_that_start_at_once_the_later_write_loses(bucket, left):
    path, theirs, raced = bucket.put("lock", left) if left else f"{bucket.url}/lock", lease(), []

    def write_first(method, _):
        if method in ("PUT", "POST") and not raced:
            raced.append(True)
            bucket.put("lock", theirs)

    with bucket.interfering(write_first), pytest.raises(SettingsError, match="on elsewhere"), lock.held(path):
        pass
    assert bucket.get("lock") == theirs


def test_a_store_without_conditional_requests_still_takes_a_lease(s3):
    changes = itertools.count()

    def refuse_each_first_try(method, _):
        return 501 if method in ("PUT", "DELETE") and next(changes) % 2 == 0 else None

    with s3.interfering(refuse_each_first_try), lock.held(f"{s3.url}/lock"):
        assert s3.list() == ["lock"]
    assert s3.list() == []


@pytest.fixture
def settings(tmp_path, tokenizers):
    corpus = write_jsonl(tmp_path / "in.jsonl", random_documents(8))
    return {"input_dir": corpus, "encoder_path": tokenizers["bpe"], "chunk_size": 16, "processes": 1}


def dataset_in(bucket):
    return {key: bucket.get(key) for key in bucket.list("out/") if not key.startswith("out/.")}


def before_the_commit(monkeypatch, action):
    """Calls `action` when all is staged but the manifest."""
    build = commit.build_manifest

    def act_and_build(*arguments):
        action()
        return build(*arguments)

    monkeypatch.setattr(commit, "build_manifest", act_and_build)


@pytest.mark.parametrize("loss", ["taken", "taken and released", "work cleared"])
def test_a_run_that_loses_its_lease_leaves_the_dataset_alone(bucket, settings, monkeypatch, loss):
    settings["output_dir"] = output = f"{bucket.url}/out"
    pipeline.run(pipeline.Config(**settings))
    old = dataset_in(bucket)

    def lose():
        bucket.put("out/.dataset.lock", lease())
        if loss != "taken":
            storage.delete(f"{output}/.dataset.lock")
        if loss == "work cleared":
            storage.delete_folder(f"{output}/.dataset.staging")

    config = pipeline.Config(**settings, shuffle=True, overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(PipelineError, match="lost its lock"):
        before_the_commit(patch, lose)
        pipeline.run(config)
    assert dataset_in(bucket) == old
    assert bucket.list("out/.dataset.staging/journal") == []
    storage.delete(f"{output}/.dataset.lock")
    assert pipeline.run(config)["settings"]["shuffle"]


def test_a_lapsed_lease_that_nobody_took_is_renewed_before_going_on(bucket):
    with lock.held(f"{bucket.url}/lock"):
        bucket.put("lock", json.dumps(json.loads(bucket.get("lock")) | {"renewed": 1.0}).encode())
        lock.check_still_held()
        assert json.loads(bucket.get("lock"))["renewed"] > 1.0


def test_a_clusters_job_commits_only_if_no_other_run_holds_the_lease(gcs, settings):
    job = SavedJob(pipeline.Config(**settings, output_dir=f"{gcs.url}/out"))
    job.run_until("commit")
    path = gcs.put("out/.dataset.lock", lease())
    with pytest.raises(RuntimeError, match="lost its lock"):
        job.attempt_commit()
    assert dataset_in(gcs) == {}
    storage.delete(path)
    with lock.held(path, job.handle.run_id):
        job.attempt_commit()
    assert "out/dataset.manifest.json" in dataset_in(gcs)


def test_a_rerun_with_nothing_to_do_clears_only_a_dead_runs_lease(bucket, settings):
    config = pipeline.Config(**settings, output_dir=f"{bucket.url}/out", work_dir=f"{bucket.url}/work")
    pipeline.run(config)
    bucket.put("out/.dataset.lock", lease())
    bucket.put("work/.dataset.lock", lease(age=1000))
    pipeline.run(config)
    assert [key for key in bucket.list() if key.endswith(".lock")] == ["out/.dataset.lock"]
    bucket.put("out/.dataset.lock", lease(socket.gethostname(), ended_process()))
    pipeline.run(config)
    assert bucket.list("out/.") == []


def test_a_rerun_with_nothing_to_do_clears_only_a_dead_runs_lock_file(settings, tmp_path):
    config = pipeline.Config(**settings, output_dir=tmp_path / "out")
    pipeline.run(config)
    path = tmp_path / "out/.dataset.lock"
    with lock.held(str(path)):
        pipeline.run(config)
        assert path.exists()
    path.write_text("1")
    pipeline.run(config)
    assert not path.exists()
