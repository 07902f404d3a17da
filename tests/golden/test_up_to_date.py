"""A dataset that the first release finished is up to date in every later one, so its fingerprint never changes.

The folders in `finished/` were written by commit 8abea60: never make them again. A local input's fingerprint holds
its absolute path, so these come from stdin and from buckets.
"""

import shutil

import pytest

from tests import emulators
from tests.golden import jobs
from tests.support import create, jsonl

CORPUS = jsonl(jobs.make_records(12, seed=3))
OBJECTIVES = {
    "lm": "--shuffle --dedupe --repeat 2 --validation_fraction 0.3",
    "sft": "--objective sft --prompt_field title --completion_field text --on_too_long truncate",
    "seq2seq": "--objective seq2seq --inputs_field text --targets_field title --on_too_long truncate",
    "span_corruption": "--objective span_corruption",
    "mlm": "--objective mlm",
}


def run(folder, objective, source):
    """With a small tokenizer that serves every objective."""
    spec = jobs.tiny.wordpiece_spec(["kalo mine"])
    sentinels = " ".join(f"<extra_id_{number}>" for number in range(4))
    tokenizer = jobs.tiny.save(folder / "tokenizer", spec)
    flags = f"--chunk_size 48 --max_tokens 600 --add_tokens {sentinels} {OBJECTIVES[objective]}".split()
    flags += ["--overwrite"] if source == "-" else []  # without it, a stream is not even read
    paths = ["--input", source, "--encoder_path", tokenizer, "--output_dir", folder / "out"]
    return create(*paths, *flags, input=CORPUS.decode())


def check_rerun(folder, stored, objective, source):
    shutil.copytree(jobs.HERE / "finished" / stored, folder / "out")
    done = run(folder, objective, source)
    assert "is up to date" in done.stdout, done.stderr


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_made_from_stdin(tmp_path, objective):
    check_rerun(tmp_path, objective, objective, "-")


@pytest.mark.parametrize(("scheme", "make_bucket"), [("gs", emulators.gcs_bucket), ("s3", emulators.s3_bucket)])
def test_made_from_a_bucket(tmp_path, scheme, make_bucket):
    with make_bucket("golden") as bucket:
        check_rerun(tmp_path, scheme, "lm", bucket.put("corpus.jsonl", CORPUS))
