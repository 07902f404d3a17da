"""The lock on an object store."""

import itertools
import json
import os
import socket
import subprocess
import threading
import time

import pytest

from pipeline.errors import SettingsError
from pipeline.storage import lock
from tests import emulators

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
