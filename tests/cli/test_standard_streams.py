"""Commands whose stdout or stderr is closed, full, or a pipe that nobody reads."""

import os
import subprocess
import sys

import pytest

from tests.support import CREATE, ROOT, Made, random_documents, write_jsonl

COMMAND = [sys.executable, "-m", "pipeline"]
DATASET = ROOT / "tests/format_v1"
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")


def run(redirection, *line):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *map(str, line)]
    return subprocess.run(shell, capture_output=True, text=True, timeout=120)


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus.jsonl", random_documents(30))


@pytest.mark.parametrize(
    ("redirection", "processes", "stream"),
    [
        ("2>&-", 2, "stdout"),
        ("<&- >&- 2>&-", 1, None),
        pytest.param(">/dev/full", 1, "stderr", marks=needs_full_device),
        pytest.param("2>/dev/full", 1, "stdout", marks=needs_full_device),
    ],
)
def test_a_dataset_is_made_all_the_same(make, corpus, tokenizers, tmp_path, redirection, processes, stream):
    flags = ["--input_dir", corpus, "--encoder_path", tokenizers["bpe"], "--output_dir", tmp_path / "made"]
    result = run(redirection, *CREATE, *flags, "--chunk_size", 16, "--processes", processes)
    assert result.returncode == 0 and "Traceback" not in result.stderr
    assert Made(tmp_path / "made").shards() == make(corpus).shards()
    assert stream is None or 'Dataset "dataset" is done' in getattr(result, stream)


def test_no_file_of_a_run_takes_the_place_of_a_closed_stderr(make, tokenizers, tmp_path):
    script = """
import os, sys, pipeline
def documents():
    for number in range(50):
        os.write(2, b"a native library's note")
        yield f"document {number}"
config = pipeline.Config(encoder_path=sys.argv[1], output_dir=sys.argv[2], chunk_size=16, log_file=sys.argv[3])
pipeline.run(config, documents=documents())
"""
    result = run("2>&-", sys.executable, "-c", script, tokenizers["bpe"], tmp_path / "made", tmp_path / "log")
    assert (result.returncode, result.stdout) == (0, "")
    assert "note" not in (tmp_path / "log").read_text()
    assert Made(tmp_path / "made").shards() == make([f"document {number}" for number in range(50)]).shards()


def test_an_error_keeps_its_status_and_stays_off_stdout():
    result = run("2>&-", *CREATE, "--no_such_flag")
    assert (result.returncode, result.stdout) == (2, "")


@needs_full_device
@pytest.mark.parametrize("arguments", [["show", DATASET], ["--version"]])
def test_output_that_is_the_commands_purpose_must_arrive(arguments):
    result = run(">/dev/full", *COMMAND, *arguments)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "error: stdout cannot be written: No space left on device",
        "  Send it somewhere else.",
    ]


def test_a_reader_that_has_gone_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        result = subprocess.run([*COMMAND, "show", DATASET], stdout=pipe, stderr=subprocess.PIPE, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")
