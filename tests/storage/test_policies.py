"""Buckets that answer as the services' documentation says: folder policies, public and requester-pays buckets, R2."""

import importlib
import os
import pickle

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to
from boto3.s3.transfer import TransferConfig

import pipeline
from pipeline import PipelineError, SettingsError, storage
from pipeline.storage.object_store import store_of
from tests import emulators
from tests.support import ROOT, Made, jsonl, random_documents

bucket, gcs, s3 = emulators.bucket, emulators.gcs, emulators.s3
DOCUMENTS = random_documents(40)
DENIED = (403, "AccessDenied")


def command(name, *arguments):
    """Runs a command in this process, and gives its exit status."""
    try:
        return importlib.import_module(f"pipeline.cli.{name}").main(name, list(map(str, arguments)))
    except SystemExit as stopped:
        return stopped.code


def policy_for(bucket, *folders):
    """Allows all in these folders. S3 does not tell such a caller that a key is missing; GCS does inside them."""

    def rule(request):
        if request.method == "POST" and not request.key:  # GCS has the name of an upload in its body
            return None
        if not (request.key or request.query.get("prefix", "")).startswith(folders):
            return DENIED
        hides_absence = bucket.url.startswith("s3") and request.key and request.method in ("GET", "HEAD")
        return DENIED if hides_absence and request.key not in bucket.list(request.key) else None

    return rule


def test_a_policy_for_some_folders_is_enough(bucket, make, tokenizers, tmp_path):
    bucket.put("corpus/a.jsonl", jsonl(DOCUMENTS))
    tokenizer = bucket.put_folder("tokenizer", tokenizers["bpe"])
    output = f"{bucket.url}/out"
    with bucket.ruled_by(policy_for(bucket, "corpus/", "tokenizer/", "out/")):
        make(f"{bucket.url}/corpus", encoder_path=tokenizer, output_dir=output)
        by_glob = make(f"{bucket.url}/corpus/*.jsonl")
        assert command("verify", output, "--processes=1") == 0
        assert [record["text"].tolist() for record in pipeline.open_dataset(output)] == by_glob.texts()
        with pytest.raises(SettingsError, match=r"corpus/b\.jsonl does not exist"):
            make(f"{bucket.url}/corpus/b.jsonl")
        with pytest.raises(FileNotFoundError):
            storage.move(f"{output}/gone", f"{output}/moved")
    assert Made(bucket.get_folder("out", tmp_path / "copy")).shards() == make(DOCUMENTS).shards()


def test_what_is_forbidden_is_not_taken_for_missing(bucket):
    path = bucket.put("corpus/a", b"a")
    may_only_list = lambda request: DENIED if request.key else None  # noqa: E731
    for rule in (may_only_list, policy_for(bucket, "other/"), policy_for(bucket, "corpus/a/")):
        for request in (storage.stat, storage.read_bytes):
            with bucket.ruled_by(rule), pytest.raises(OSError, match=r"403|AccessDenied"):
                request(path)


def test_an_object_that_appears_just_after_a_403_is_found(s3):
    path, answers = s3.put("a", b"a"), [DENIED]
    with s3.ruled_by(lambda _: answers.pop() if answers else None):
        assert storage.stat(path).size == 1


def test_a_public_bucket_needs_no_account(s3, make, monkeypatch, capsys):
    corpus, local = s3.put("in/a.jsonl", jsonl(DOCUMENTS)), make(DOCUMENTS)
    dataset = s3.put_folder("out", local.folder)
    s3.make_public()
    with s3.ruled_by(lambda request: (403, "InvalidAccessKeyId") if "Authorization" in request.headers else None):
        assert make(f"{s3.url}/in", beam_options=["--no_auth"], processes=2).shards() == local.shards()
        assert command("show", dataset, "--no_auth") == 0
        assert "credentials" not in capsys.readouterr().err
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        assert make(corpus).shards() == local.shards()
        assert "no AWS credentials were found" in capsys.readouterr().err
        assert pipeline.open_dataset(dataset)[0]["text"].tolist() == local.texts()[0]
    with s3.ruled_by(lambda _: DENIED), pytest.raises(SettingsError, match="only public objects"):
        make(corpus, beam_options=["--no_auth"])


def requester_pays(request):
    if "x-goog-api-client" not in request.headers:
        return None if request.headers.get("x-amz-request-payer") == "requester" else DENIED
    if request.query.get("userProject") == "mine" or "upload_id" in request.query:  # an upload's start names it
        return None
    return 400, "Bucket is a requester pays bucket but no user project provided."


def test_a_job_pays_only_when_told_to(bucket, make, tokenizers, tmp_path):
    bucket.put("in/a.jsonl", jsonl(DOCUMENTS))
    remote = {"input_dir": f"{bucket.url}/in", "output_dir": f"{bucket.url}/out"}
    remote["encoder_path"] = bucket.put_folder("tokenizer", tokenizers["bpe"])
    with bucket.ruled_by(requester_pays):
        with pytest.raises(SettingsError) as refused:
            make(**remote)
        assert ["--requester_pays" in str(problem) for problem in refused.value.problems] == [True] * 3
        paid = make(**remote, requester_pays=True, beam_options=["--project=mine"], processes=2)
        with storage.using(["--requester_pays", "--project=mine"]):
            storage.write_bytes(f"{bucket.url}/in-parts", bytes(9 << 20))
    assert Made(bucket.get_folder("out", tmp_path / "copy")).shards() == make(DOCUMENTS).shards()
    assert paid.manifest["fingerprint"] == make(**remote).manifest["fingerprint"]


def test_the_other_commands_and_the_loaders_can_pay(bucket, make, monkeypatch, capsys, tmp_path):
    local = make(DOCUMENTS[:5])
    dataset, corpus = bucket.put_folder("out", local.folder), bucket.put_folder("in", ROOT / "examples/corpus")
    training = ["--input_dir", corpus, "--output_dir", tmp_path / "tokenizer", "--vocab_size=500"]
    with bucket.ruled_by(requester_pays):
        for arguments in (["verify", dataset, "--processes=1"], ["show", dataset], ["train_tokenizer", *training]):
            assert command(*arguments) != 0
            assert "--requester_pays" in capsys.readouterr().err
            assert command(*arguments, "--requester_pays", "--project=mine") == 0
        with pytest.raises(PipelineError, match="requester_pays"):
            pipeline.open_dataset(dataset)
        with beam.Pipeline("FnApiRunner", PipelineOptions(["--project=mine"])) as graph:
            records = graph | pipeline.ReadDataset(dataset, requester_pays=True)
            assert_that(records | beam.Map(lambda record: record["text"].tolist()), equal_to(local.texts()))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
        opened = pickle.loads(pickle.dumps(pipeline.open_dataset(dataset, requester_pays=True)))
        for records in (opened, pipeline.tf_dataset(dataset, requester_pays=True).as_numpy_iterator()):
            assert [record["text"].tolist() for record in records] == local.texts()


def test_paying_on_gcs_needs_a_project(gcs, make):
    with pytest.raises(SettingsError, match="Pass --project"):
        make(gcs.put("a.jsonl", jsonl(DOCUMENTS)), requester_pays=True)


def test_a_store_without_checksums_or_conditional_copies_of_parts(s3, monkeypatch):
    copied_parts = []

    def rule(request):
        names = " ".join(request.headers.keys()).lower()
        if "x-amz-copy-source" in names and "partNumber" in request.query:
            copied_parts.append(request)
            if "x-amz-copy-source-if-" in names:
                return 501, "NotImplemented"
        return (400, "InvalidArgument") if "checksum" in names or "x-amz-trailer" in names else None

    content = os.urandom(9 << 20)
    with s3.ruled_by(rule):
        storage.write_bytes(f"{s3.url}/small", b"a")
        storage.write_bytes(f"{s3.url}/a", content)
        storage.move(f"{s3.url}/a", f"{s3.url}/b")
        monkeypatch.setattr("pipeline.storage.s3._COPY", TransferConfig())  # as for a shard of over 256 MiB
        storage.move(f"{s3.url}/b", f"{s3.url}/c")
        assert storage.read_bytes(f"{s3.url}/c") == content
    assert len(copied_parts) == 2


def test_amazon_itself_still_gets_checksums(s3, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # making a client sends no request
    assert store_of(s3.url)._client.meta.config.request_checksum_calculation == "when_supported"


def test_a_directory_bucket_is_refused_before_any_work(s3, make):
    requests = []
    with s3.interfering(lambda *request: requests.append(request) or 400), pytest.raises(SettingsError) as refused:
        make(DOCUMENTS, output_dir="s3://data--usw2-az1--x-s3/out")
    assert "is a directory bucket" in str(refused.value) and not requests
