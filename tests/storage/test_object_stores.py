"""Whole jobs and single requests on gs:// and s3://."""

import collections
import gzip
import http.server
import io
import logging
import os
import random
import re
import sys

import pyarrow
import pyarrow.parquet
import pytest

import pipeline
from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import PipelineError, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.datasets.manifest import find_dataset
from pipeline.datasets.trainers.transformers import Transformers
from pipeline.inspection.verify import Workers, verify
from tests import emulators
from tests.support import Made, create, jsonl, random_documents, run_with_sizes

bucket, gcs, s3, pauses = emulators.bucket, emulators.gcs, emulators.s3, emulators.pauses
DOCUMENTS = random_documents(120, words=(3, 30))
SECRETS = {"access_key_id": "KEYIDNOTTOSHOW", "secret_access_key": "secret-not-to-show", "session_token": "tok-no-show"}


@pytest.fixture
def run(tmp_path, tokenizers):
    """Runs a job in this process, into the bucket's `out`, and returns a local copy of that."""
    copies = (tmp_path / f"copy{number}" for number in range(100))

    def run(bucket, sizes=None, **settings):
        if "input_dir" not in settings:
            settings["input_dir"] = bucket.put("corpus.jsonl", jsonl(DOCUMENTS))
        usual = {"encoder_path": tokenizers["bpe"], "output_dir": f"{bucket.url}/out", "chunk_size": 16}
        run_with_sizes(pipeline.Config(**usual | {"processes": 1} | settings), sizes)
        return Made(bucket.get_folder("out", next(copies)))

    return run


def parquet(documents):
    file = io.BytesIO()
    small_footer = {"row_group_size": 30, "write_statistics": False, "store_schema": False}
    pyarrow.parquet.write_table(pyarrow.table({"text": documents}), file, compression="none", **small_footer)
    return file.getvalue()


def test_a_folder_of_mixed_files_with_the_tokenizer_and_output_all_remote(bucket, run, make, tokenizers):
    bucket.put("in/part-2 [a]#?%20+é.jsonl", jsonl(DOCUMENTS[:40]))
    bucket.put("in/part-10.jsonl.gz", gzip.compress(jsonl(DOCUMENTS[40:80])))
    bucket.put("in/part-11.jsonl", b"")
    bucket.put("in/sub/last.parquet", parquet(DOCUMENTS[80:]))
    bucket.put("input-next-door.jsonl", jsonl(["not part of the folder"]))
    tokenizer = bucket.put_folder("tokenizer", tokenizers["bpe"])
    made = run(bucket, input_dir=f"{bucket.url}/in", encoder_path=tokenizer, files_per=250)
    assert made.shards() == make(DOCUMENTS, files_per=250).shards()
    assert bucket.list("out/.") == []


def test_parquet_for_transformers_is_written_and_read_there(bucket, run, make):
    local = make(DOCUMENTS, trainer="transformers", shuffle_records=True)
    assert run(bucket, trainer="transformers", shuffle_records=True).shards() == local.shards()
    assert pipeline.open_dataset(f"{bucket.url}/out")[-1]["input_ids"].tolist() == local.records()[-1]["input_ids"]
    dataset = find_dataset(f"{bucket.url}/out")
    assert "is valid" in verify(dataset, None, Workers()).lines[0]
    assert f'data_files={{"train": "{bucket.url}/out/data/train-*.parquet"}}' in Transformers.loading_lines(dataset)[1]


@pytest.mark.parametrize("bucket", ["gs"], indirect=True)  # globs are matched on our side
def test_globs_and_a_name_with_brackets(bucket, run, make):
    bucket.put("x[1].jsonl", jsonl(DOCUMENTS[:30]))
    bucket.put("in/a.jsonl", jsonl(DOCUMENTS[30:60]))
    bucket.put("in/deep/b.jsonl", jsonl(DOCUMENTS[60:90]))
    bucket.put("top/c.jsonl", jsonl(DOCUMENTS[90:]))
    for key in ("x1.jsonl", "in/other.ndjson", "top/deep/d.jsonl"):
        bucket.put(key, jsonl(["named by no input"]))
    inputs = [f"{bucket.url}/{path}" for path in ("x[1].jsonl", "in/**/*.jsonl", "top/*.jsonl")]
    assert run(bucket, input_dir=inputs).shards() == make(DOCUMENTS).shards()


def test_large_files_are_read_in_ranges(bucket, run, make, capsys):
    expected = make(DOCUMENTS * 2).shards()
    inputs = [bucket.put("a.jsonl", jsonl(DOCUMENTS)), bucket.put("b.parquet", parquet(DOCUMENTS))]
    assert run(bucket, Sizes(min_range_bytes=3000), input_dir=inputs, log_level="debug").shards() == expected
    assert capsys.readouterr().err.count("tokenize: task") >= 5 + 2  # of JSON Lines, and of Parquet


@pytest.mark.parametrize(("bucket", "remote"), [("gs", "work_dir"), ("s3", "output_dir")], indirect=["bucket"])
def test_a_remote_work_folder_or_output_beside_a_local_one(bucket, make, tmp_path, remote):
    folders = {"work_dir": tmp_path / "work", "output_dir": tmp_path / "out", remote: f"{bucket.url}/out"}
    make(DOCUMENTS, shuffle=True, **folders)
    assert Made(bucket.get_folder("out", tmp_path / "out")).shards() == make(DOCUMENTS, shuffle=True).shards()
    assert not list(tmp_path.rglob(".dataset.*"))


def shuffle_on_two_workers(bucket, tokenizers, *flags, **options):
    for part in range(4):
        bucket.put(f"in/{part}.jsonl", jsonl(DOCUMENTS[part * 30 :][:30]))
    tokenizer = bucket.put_folder("tokenizer", tokenizers["bpe"])
    paths = ["--input_dir", f"{bucket.url}/in", "--output_dir", f"{bucket.url}/out", "--encoder_path", tokenizer]
    usual = ["--chunk_size=16", "--files_per=250", "--shuffle", "--processes=2", "--log_level=debug"]
    done = create(*paths, *usual, *flags, **options)
    assert done.returncode == 0, done.stderr
    assert "[worker 1] debug: write: task" in done.stderr and "[worker 2] debug: write: task" in done.stderr
    return done


def test_worker_processes_on_gcs(gcs, make, tokenizers, tmp_path):
    shuffle_on_two_workers(gcs, tokenizers)
    expected = make(DOCUMENTS, files_per=250, shuffle=True).shards()
    assert Made(gcs.get_folder("out", tmp_path / "copy")).shards() == expected


def test_worker_processes_get_the_s3_flags_and_nothing_shows_or_stores_them(s3, make, tokenizers, tmp_path):
    stored = {}

    def keep_what_is_deleted(method, path):
        key = path.removeprefix(f"/{s3.name}/")
        if method == "DELETE" and ".work/" in key:
            stored[key] = s3.get(key)

    flags = [f"--s3_endpoint_url={s3.endpoint}", *(f"--s3_{name}={value}" for name, value in SECRETS.items())]
    # A process that missed the flags would find no key, and an endpoint that refuses everything.
    with emulators.LoopbackServer(http.server.BaseHTTPRequestHandler) as decoy, s3.interfering(keep_what_is_deleted):
        environment = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
        environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{decoy.server_port}"
        done = shuffle_on_two_workers(s3, tokenizers, *flags, "--log_file", tmp_path / "log", env=environment)
        decoy.shutdown()
    expected = make(DOCUMENTS, files_per=250, shuffle=True).shards()
    assert Made(s3.get_folder("out", tmp_path / "copy")).shards() == expected
    assert any(re.search(r"\.work/[^/]+\.json$", key) for key in stored)
    everything = b"".join([*stored.values(), *map(s3.get, s3.list()), (tmp_path / "log").read_bytes()])
    assert not [secret for secret in SECRETS.values() if secret.encode() in everything]
    assert not [secret for secret in SECRETS.values() if secret in done.stdout + done.stderr]


def test_a_client_error_that_quotes_a_credential_is_censored(s3, run, pauses, capsys):
    flags = [f"--s3_{name}={value}\n" for name, value in SECRETS.items()]  # as when read from a file
    with pytest.raises(PipelineError, match=r"\(hidden\)") as failed:
        run(s3, beam_options=flags, log_level="debug")
    shown = str(failed.getrepr(style="native")) + capsys.readouterr().err
    assert not [secret for secret in SECRETS.values() if secret in shown]


def test_up_to_date_and_overwrite(bucket, run, make):
    bucket.put("out/notes.txt", b"the user's own")
    first, changes = run(bucket, files_per=250), []
    corpus = f"{bucket.url}/corpus.jsonl"
    with bucket.interfering(lambda method, path: changes.append(path) if method not in ("GET", "HEAD") else None):
        assert run(bucket, input_dir=corpus, files_per=250).manifest == first.manifest
    assert not changes
    with pytest.raises(SettingsError, match="--overwrite"):
        run(bucket)
    second = run(bucket, overwrite=True)
    assert second.shards() == make(DOCUMENTS).shards()
    assert sorted(second.folder.glob("*.tfrecords")) == second.shard_paths()
    assert bucket.get("out/notes.txt") == b"the user's own"
    bucket.put("corpus.jsonl", jsonl(DOCUMENTS[::-1]))  # of the same size
    with pytest.raises(SettingsError, match="has changed"):
        run(bucket, input_dir=corpus)


def test_passing_errors_on_every_request_change_no_byte(bucket, run, make, pauses, tmp_path):
    corpus, tries = bucket.put("corpus.jsonl", jsonl(DOCUMENTS)), collections.Counter()

    def refuse_at_first(method, path):
        tries[method, path] += 1
        return {1: 503, 2: 429}.get(tries[method, path])

    with bucket.interfering(refuse_at_first):
        make(input_dir=corpus, output_dir=f"{bucket.url}/out")
    assert len(tries) > 20
    assert Made(bucket.get_folder("out", tmp_path / "copy")).shards() == make(DOCUMENTS).shards()


@pytest.mark.parametrize(("bucket", "status"), [("gs", 503), ("s3", 403)], indirect=["bucket"])
def test_a_lasting_error_gets_one_message_and_the_rerun_resumes(bucket, run, make, pauses, capsys, status):
    refused = []

    def refuse_shards(method, path):
        if method in ("PUT", "POST") and path.endswith(".part"):
            refused.append(path)
            return status
        return None

    with bucket.interfering(refuse_shards), pytest.raises(PipelineError) as failed:
        run(bucket)
    ((what, fix),) = failed.value.problems
    assert what.startswith(f"{bucket.url}/out/.dataset.staging/") and str(status) in what
    assert "\n" not in what and "Run the same command" in fix
    assert len(set(refused)) == 1
    assert bucket.list("out/dataset") == []
    made = run(bucket, log_level="debug")
    log = capsys.readouterr().err
    assert "write: task" in log and "tokenize: task" not in log
    assert made.shards() == make(DOCUMENTS).shards()


def test_a_missing_bucket_is_a_bad_setting(bucket, run):
    missing = f"{bucket.url}-missing"
    with pytest.raises(SettingsError) as refused:
        run(bucket, input_dir=f"{missing}/in", output_dir=f"{missing}/out")
    for problem, name in zip(refused.value.problems, ("in", "out"), strict=True):
        assert f"{missing}/{name}" in problem.what


def test_half_a_key_is_a_bad_setting(s3, run):
    with pytest.raises(SettingsError, match=r"S3 cannot be used: .*secret_access_key"):
        run(s3, beam_options=["--s3_access_key_id=only-this"])


def test_a_missing_extra_is_named(s3, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.delitem(sys.modules, "pipeline.storage.s3", raising=False)
    with pytest.raises(SettingsError, match="s3:// paths need the aws extra"):
        run(s3, input_dir=f"{s3.url}/in", beam_options=["--s3_region_name=for-a-new-client"])


@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_error_is_retried_for_minutes_with_jitter_and_a_warning(bucket, pauses, status):
    path = bucket.put("a", b"a")
    random.seed(0)
    for request in (lambda: storage.read_range(path, 0, 1), lambda: storage.write_bytes(path, b"b")):
        logs, before = [], len(pauses)
        with bucket.interfering(lambda *_: status), events.sent_to(logs.append), pytest.raises(OSError) as failed:
            request()
        assert str(status) in str(failed.value)
        assert 100 < sum(pauses[before:]) < 600
        assert sum(log.level == logging.WARNING and str(status) in log.message for log in logs) == 1
    assert len(set(pauses)) == len(pauses)


def test_a_refusal_is_not_retried(bucket, pauses):
    path = bucket.put("a", b"a")
    for request in (lambda: storage.read_range(path, 0, 1), lambda: storage.write_bytes(path, b"b")):
        with bucket.interfering(lambda *_: 403), pytest.raises(OSError, match="403"):
            request()
    assert not pauses


def test_ranges_end_with_the_file(bucket):
    path = bucket.put("digits", b"0123456789")
    assert [storage.read_range(path, start, 4) for start in (2, 8, 10)] == [b"2345", b"89", b""]
    assert storage.read_range(bucket.put("empty", b""), 0, 4) == b""


def test_a_name_is_never_a_glob(bucket):
    bucket.put("x1.txt", b"stays")
    storage.delete(bucket.put("x[1].txt", b"goes"))
    assert bucket.list() == ["x1.txt"]


def test_a_write_that_fails_leaves_no_object(bucket):
    with pytest.raises(KeyboardInterrupt), storage.create(f"{bucket.url}/half") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert bucket.list() == []


def test_an_object_too_large_for_one_request_is_written_moved_and_read(bucket):
    content = os.urandom(9 << 20)
    storage.write_bytes(f"{bucket.url}/a", content)
    storage.move(f"{bucket.url}/a", f"{bucket.url}/b")
    assert bucket.list() == ["b"]
    assert bucket.get("b") == storage.read_bytes(f"{bucket.url}/b") == content


def test_a_remote_dataset_and_a_remote_list_are_excluded(bucket, run, make):
    records = [{"id": number, "text": text} for number, text in enumerate(DOCUMENTS)]
    earlier = bucket.put_folder("earlier", make(records[:40], provenance=True, remainder="keep").folder)
    corpus = bucket.put("in.jsonl", jsonl([*records, {"text": DOCUMENTS[40]}]))
    made = run(bucket, input_dir=corpus, id_field="id", exclude_dataset=earlier, exclude_ids=bucket.put("ids", b"40\n"))
    assert made.shards() == make(DOCUMENTS[41:]).shards()
