"""A disk that several hosts share: flock does not reach the others, and their files become visible late."""

import errno
import fcntl
import json
import os
import socket
import subprocess
import sys
import time

import pytest

from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import DataError, PipelineError, SettingsError
from pipeline.stages.commit import stage as commit
from pipeline.storage import lock, visibility
from tests.support import listing, random_documents

# A run on a host whose flock reaches no other. It says whether it got the lock, and then holds it until stdin ends.
OTHER_HOST = """
import fcntl, socket, sys
from pipeline.common.errors import SettingsError
from pipeline.storage import lock
fcntl.flock = lambda *_: None
socket.gethostname = lambda: sys.argv[2]
lock.FILE_RENEWAL_SECONDS = 0.2
try:
    with lock.held(sys.argv[1]):
        print("holds", flush=True)
        sys.stdin.read()
except SettingsError:
    print("refused")
"""


def run_on(host, path):
    command = [sys.executable, "-c", OTHER_HOST, path, host]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def lease(host="elsewhere", pid=1, age=0):
    return json.dumps({"host": host, "pid": pid, "renewed": time.time() - age, "token": "theirs"})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lock"


@pytest.mark.parametrize("host", ["elsewhere", socket.gethostname()], ids=["another name", "the same name"])
def test_a_run_on_another_host_keeps_this_one_out(path, host):
    with run_on(host, path) as other:
        assert other.stdout.readline() == "holds\n"
        with pytest.raises(SettingsError, match=f"another run .process {other.pid}"), lock.held(str(path)):
            pass
    assert not path.exists()


def test_of_hosts_that_start_together_one_gets_the_lock(path):
    with run_on("a", path) as a, run_on("b", path) as b, run_on("c", path) as c:
        assert sorted(run.stdout.readline() for run in (a, b, c)) == ["holds\n", "refused\n", "refused\n"]


def test_a_run_waits_until_a_dead_hosts_lock_has_lapsed(path, monkeypatch):
    path.write_text(lease(age=-1000))  # its clock is ahead
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)
    said = []
    with events.sent_to(said.append), lock.held(str(path)):
        assert json.loads(path.read_text())["pid"] == os.getpid()
    assert [event.message for event in said] == ["Waiting up to 0 s to see if process 1 on elsewhere still runs."]


def test_a_lapsed_lock_is_taken_at_once_and_only_it_is_cleared(path):
    path.write_text(lease())
    lock.clear_if_dead(str(path))
    assert path.exists()
    path.write_text(lease(age=lock.LEASE_SECONDS + 1))
    lock.clear_if_dead(str(path))
    assert not path.exists()


def test_a_file_system_without_locks_keeps_a_second_run_out(path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with lock.held(str(path)), pytest.raises(SettingsError, match="another run"), lock.held(str(path)):
        pass


def test_a_run_whose_lock_another_host_has_taken_leaves_the_dataset_and_that_lock_alone(make, monkeypatch):
    documents = random_documents(8)
    out = make(documents).folder
    old = listing(out)
    build = commit.build_manifest

    def lose_and_build(*arguments):
        storage.write_bytes(str(out / ".dataset.lock"), lease().encode())
        return build(*arguments)

    monkeypatch.setattr(commit, "build_manifest", lose_and_build)
    with pytest.raises(PipelineError, match="lost its lock"):
        make(documents, output_dir=out, shuffle=True, overwrite=True)
    assert old.items() <= listing(out).items()
    assert "elsewhere" in (out / ".dataset.lock").read_text()


def read(path):
    try:
        return path.read_text()
    except OSError:
        raise DataError("it cannot be read") from None


def test_work_starts_again_when_each_file_has_become_visible(tmp_path, monkeypatch):
    late = [tmp_path / "b", tmp_path / "a"]
    monkeypatch.setattr(time, "sleep", lambda _: late.pop().write_text("x"))
    assert visibility.once_visible(lambda: read(tmp_path / "a") + read(tmp_path / "b")) == "xx"


def test_a_file_that_never_appears_gives_the_works_own_error(path):
    with pytest.raises(DataError, match="it cannot be read"):
        visibility.once_visible(lambda: read(path), seconds=0)


def test_a_file_that_was_replaced_while_it_was_read_is_read_again():
    errors = [OSError(errno.ESTALE, os.strerror(errno.ESTALE))]

    def work():
        if errors:
            raise errors.pop()
        return "read"

    assert visibility.once_visible(work) == "read"


def test_an_old_file_of_another_size_is_not_the_one_that_is_awaited(path):
    path.write_text("old")
    assert not visibility.becomes_visible(str(path), 5, seconds=0)
