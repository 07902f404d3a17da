"""Runs on the process pool, and the terminal's promises."""

import contextlib
import json
import os
import pty
import re
import sys
from collections import Counter

import pytest

from pipeline.runtime.local import pool
from pipeline.runtime.local.pool import schedule
from tests.runtime.real_runs import Run, wait_for
from tests.support import CREATE, Made, create, jsonl, random_documents, write_jsonl


@pytest.fixture
def flags(tmp_path, tokenizers):
    for number in range(8):
        write_jsonl(tmp_path / "in" / f"{number}.jsonl", random_documents(30, number))
    return [
        "--input",
        tmp_path / "in",
        "--encoder_path",
        tokenizers["bpe"],
        "--output_dir",
        tmp_path / "out",
        "--chunk_size",
        16,
    ]


def test_workers_give_the_same_bytes_and_no_noise(flags, make, tmp_path):
    done = create(*flags, "--processes", 3)
    opening, *progress = done.stderr.splitlines()
    assert re.fullmatch(r'Reading 8 files .*; tokenizer .*; separator "<\|endoftext\|>" \(0\); cleaning: none', opening)
    assert all(re.match(r"step \d of 2: \w+: \d+% of", line) for line in progress)
    assert [line.split()[0] for line in done.stdout.splitlines()] == [
        "Dataset",
        "documents",
        "tokens",
        "train",
        "speed",
        "output",
    ]
    assert Made(tmp_path / "out").shards() == make(tmp_path / "in").shards()


def test_no_port_is_open_and_workers_load_neither_beam_nor_tensorflow(flags, tmp_path):
    with Run([*flags, "--processes", 2], tmp_path, "hang:staging/") as run:
        run.wait_for_fault()
        family = run.family()
        assert len(family) == 3
        assert not [one for process in family for one in process.net_connections()]
        loaded = {process.pid: " ".join(one.path for one in process.memory_maps()) for process in family}
        assert [pid for pid, paths in loaded.items() if "/apache_beam/" in paths] == [run.process.pid]
        assert not [paths for paths in loaded.values() if "/tensorflow/" in paths]


def test_more_workers_than_the_usual_limit_on_open_files_allows(flags, tmp_path):
    with Run([*flags, "--processes", 12], tmp_path, command=["prlimit", "--nofile=24:", *CREATE]) as run:
        assert run.finish() == 0, run.stderr
    with Run([*flags, "--processes", 12, "--name=b"], tmp_path, command=["prlimit", "--nofile=24", *CREATE]) as run:
        assert run.finish() == 2
    assert "ulimit -n" in run.stderr


def test_a_space_in_pythons_path(flags, tmp_path):
    (tmp_path / "my env's $HOME").symlink_to(sys.prefix)
    python = str(tmp_path / "my env's $HOME" / os.path.relpath(sys.executable, sys.prefix))
    with Run([*flags, "--processes", 2], tmp_path, command=[python, *CREATE[1:]]) as run:
        assert run.finish() == 0


def test_a_worker_that_dies_while_starting(flags, tmp_path):
    with Run([*flags, "--processes", 2], tmp_path, "die_at_start:") as run:
        assert run.finish() == 1
    assert re.search(r"error: worker \d \(process \d+\) ended with status 3", run.stderr)


def test_a_workers_error_reads_like_the_launchers_and_stops_the_others(flags, tmp_path):
    # Past what the launcher samples. The other worker hangs, so the run ends only if it is stopped.
    (tmp_path / "in/7.jsonl").write_bytes(jsonl(random_documents(6000)) + b'{"text": 5}\n')
    with Run([*flags, "--processes", 2, "--quiet"], tmp_path, r"hang:/tokenize/.*checkpoint") as run:
        assert run.finish() == 1
    assert run.stderr == create(*flags, "--processes", 1, "--quiet").stderr
    assert run.stderr == (
        f'error: {tmp_path}/in/7.jsonl, line 6001: field "text" is not text; found the number 5\n'
        "  Fix the record, or pass --on_bad_record skip to list such records and go on.\n"
    )
    assert not list(tmp_path.rglob("*.tfrecords"))


def test_eight_workers_logging_at_once_tear_and_lose_nothing(flags, tmp_path):
    with Run([*flags, "--processes", 8, "--log_file", tmp_path / "log"], tmp_path, "chatter:/tokenize/") as run:
        assert run.finish() == 0
    found = Counter()
    for line in run.stderr.splitlines():
        if whole := re.fullmatch(
            r"\[worker (\d)\] warning: (?:root: (log) \d+ \d+ x{9000}|(native) \d+ \d+ y{9000}) end", line
        ):
            found[whole[1], whole[2] or whole[3]] += 1
        else:
            assert "xxx" not in line and "yyy" not in line
    assert found == {(str(worker), kind): 30 for worker in range(1, 9) for kind in ("log", "native")}
    assert len(re.findall(r"(?m)^\[worker \d\] warning: .*UserWarning: warned \d+$", run.stderr)) == 8
    assert len(re.findall(r"(?m)^\[worker \d\] warning: printed \d+ \\x1b\[2J$", run.stderr)) == 8
    assert (tmp_path / "log").read_text().startswith(run.stderr)


def test_json_logs_name_each_workers_process(flags):
    done = create(*flags, "--processes", 2, "--num_shards", 2, "--log_format", "json", "--log_level", "debug")
    entries = [json.loads(line) for line in done.stderr.splitlines()]
    assert all({"level", "message", "pid"} <= entry.keys() for entry in entries)
    for step in ("tokenize", "write"):
        assert len({entry["pid"] for entry in entries if entry["message"].startswith(f"{step}: task")}) == 2


def test_a_terminal_gets_one_bar_that_moves_within_a_file(flags, tmp_path):
    """With no total while stdin is read. tqdm's own variable takes time out of the test."""
    ours, theirs = pty.openpty()
    write_jsonl(tmp_path / "big.jsonl", random_documents(12_000))
    command = ["env", "TQDM_MININTERVAL=0", *CREATE]
    with (
        open(tmp_path / "big.jsonl") as stdin,
        Run(["--input", "-", *flags[2:]], tmp_path, command=command, stderr=theirs, stdin=stdin) as run,
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while data := os.read(ours, 65536):
                shown += data
        assert run.finish() == 0
    text = shown.decode()
    assert re.search(r"read <stdin>: [\d.]+MB \[", text)
    assert (
        len(set(re.findall(r"step 1 of 2: tokenize: +(\d+)%.*?<[\d:]+, [\d.]+[kM]B/s, [\d.]+[kM] tokens", text))) >= 3
    )
    assert text.count("\n") == 1


def test_the_largest_task_goes_first():
    assert [one.number for one in schedule([1, 9, 5, 9], 2)] == [1, 3, 2, 0]


def test_a_task_that_cannot_be_split_gets_the_idle_cores():
    assert [one.threads for one in schedule([100, 1, 1], 8)] == [8, 1, 1]


def test_the_last_tasks_get_the_cores_that_have_none_left():
    assert [one.threads for one in schedule([5] * 10, 4)] == [1] * 8 + [2, 2]
    assert [one.threads for one in schedule([5] * 8, 4)] == [1] * 8


def test_a_worker_that_is_held_up_leaves_the_other_tasks_to_the_rest(flags, tmp_path):
    with Run([*flags, "--processes", 2], tmp_path, "hang:/tokenize/.*tokens") as run:
        run.wait_for_fault()
        wait_for(lambda: len(list(tmp_path.rglob("*.checkpoint"))) == 7)


def test_container_limits_count(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    (tmp_path / "pod/job").mkdir(parents=True)
    files = {
        "own": "0::/pod/job\n",
        "pod/job/cpu.max": "max 100000",
        "pod/cpu.max": "250000 100000",
        "pod/job/memory.max": "1000",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert (pool.cores(tmp_path, tmp_path / "own"), pool.memory(tmp_path, tmp_path / "own")) == (3, 1000)


def test_beams_import_says_nothing_of_bigquery(flags, tmp_path):
    """Without its gcp extra, Beam 2.79 logs this line. Here an import of Beam's does, whatever its version."""
    (tmp_path / "apitools.py").write_text("import logging; logging.warning('apitools not found'); raise ImportError")
    ran = create(*flags, env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"})
    assert ran.returncode == 0 and "apitools" not in ran.stderr
