"""hf:// inputs, through the real client library and a stand-in for the Hub."""

import gzip
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants, hf_api

from pipeline import Config, DataError, PipelineError, SettingsError
from pipeline.common.errors import Problems
from pipeline.common.sizes import Sizes
from pipeline.planning.inputs import find_corpus
from pipeline.storage.hub import pin
from pipeline.tokenization import locate
from tests import emulators
from tests.readers.hub_server import HubServer
from tests.readers.writers import json_lines, parquet, read
from tests.support import create, random_documents

pauses = emulators.pauses
RATE_LIMIT = (429, {"RateLimit": '"api";r=0;t=200', "RateLimit-Policy": '"fixed window";"api";q=1000;w=300'})
ROOT = "hf://datasets/org/name"
TEXTS = random_documents(40)
FILES = {
    ".gitattributes": b"*.parquet filter=lfs",
    "README.md": b"# A dataset",
    "data/de/part-1.jsonl.gz": gzip.compress(json_lines(TEXTS[:10])),
    "data/en/part-10.parquet": parquet(TEXTS[20:30]),
    "data/en/part-2.parquet": parquet(TEXTS[10:20]),
    "more é #1.jsonl": json_lines(TEXTS[30:]),
}


@pytest.fixture
def server(monkeypatch, tmp_path):
    """The stand-in, holding FILES. This process and those that it starts know no other Hub."""
    with HubServer() as server:
        server.commit(FILES)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_TOKEN", "hf_anyone")
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)  # behind the library's plain functions
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "texts"),
    [
        ("", TEXTS),
        ("/", TEXTS),
        ("/data", TEXTS[:30]),
        ("/data/en/", TEXTS[10:30]),
        ("/data/en/part-2.parquet", TEXTS[10:20]),
        ("/more é #1.jsonl", TEXTS[30:]),
        ("/**/*.parquet", TEXTS[10:30]),
        ("/data/e*/part-?.parquet", TEXTS[10:20]),
        ("/m*", TEXTS[30:]),
    ],
)
def test_files_folders_and_globs(server, path, texts):
    assert read(pin(ROOT + path)) == texts


@pytest.mark.parametrize(
    ("branch", "written"), [("v1.0", "v1.0"), ("refs/convert/parquet", "refs/convert/parquet"), ("a/b", "a%2Fb")]
)
def test_a_revision_is_pinned_to_its_commit(server, branch, written):
    commit = server.commit({"a.txt": b"Owls fly."}, branch)
    assert pin(f"{ROOT}@{written}/a.txt") == f"{ROOT}@{commit}/a.txt"
    assert read(f"{ROOT}@{commit}/a.txt") == ["Owls fly."]


def test_a_push_during_the_run_changes_nothing_and_the_manifest_names_the_commit(server, make):
    commit = server.branches["main"]
    server.after_listing = lambda: server.commit(dict.fromkeys(FILES, b"other"))
    made = make(f"{ROOT}/data")
    assert made.shards() == make(TEXTS[:30]).shards()
    (recorded,) = (one["path"] for one in made.manifest["inputs"])
    assert recorded == f"{ROOT}@{commit}/data"
    assert make(recorded).shards() == made.shards()


def test_a_rerun_is_up_to_date_until_a_file_that_it_reads_changes(server, make, tmp_path):
    output = tmp_path / "out"
    first = make(ROOT, output_dir=output)
    server.commit(FILES | {"README.md": b"# A better description"})
    assert make(ROOT, output_dir=output).manifest == first.manifest
    server.commit(FILES | {"more é #1.jsonl": FILES["more é #1.jsonl"].replace(b'"id": 1', b'"id": 2')})
    with pytest.raises(SettingsError, match="--overwrite"):
        make(ROOT, output_dir=output)


def test_tokens_outlive_a_commit_to_other_files(server, make, tmp_path):
    settings = {"output_dir": tmp_path / "out", "keep_work_dir": True, "overwrite": True}
    make(ROOT, **settings)
    token_files = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.tokens")}
    server.commit(FILES | {"README.md": b"# A better description"})
    make(ROOT, chunk_size=8, **settings)
    assert token_files
    assert token_files == {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.tokens")}


def large_parquet(rows=200):
    rng = random.Random(0)
    table = pa.table({"text": TEXTS[:1] * rows, "image": [rng.randbytes(50_000) for _ in range(rows)]})
    sink = io.BytesIO()
    pq.write_table(table, sink, row_group_size=50)
    return sink.getvalue()


def test_parquet_is_planned_from_its_footer_and_read_in_ranges(server):
    content = large_parquet()
    server.commit({"a.parquet": content})
    (found,) = find_corpus(Config(input_dir=ROOT), Sizes(min_range_bytes=1 << 20), Problems()).inputs
    assert len(found.input_splits) == 4
    assert sum(server.downloads) < len(content) / 20
    assert read(pin(ROOT), sizes=Sizes(min_range_bytes=1 << 20)) == TEXTS[:1] * 200
    assert sum(server.downloads) < len(content) / 5


def test_worker_processes_read_it_and_a_failed_request_is_repeated(server, make, tmp_path, tokenizers):
    server.failures = [503]
    flags = ["--encoder_path", tokenizers["bpe"], "--chunk_size", 16, "--processes", 2]
    finished = create("--input", ROOT, "--output_dir", tmp_path / "out", *flags)
    assert finished.returncode == 0, finished.stderr
    assert finished.stderr.count("HTTP Error 503") == 1
    ((name, shard),) = make(TEXTS).shards().items()
    assert (tmp_path / "out" / name).read_bytes() == shard


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("hf://datasets/org/other/data", "(?s)org/other does not exist .* or is private.*hf auth login"),
        (f"{ROOT}@v9/data", 'no branch, tag or commit "v9"'),
        (f"{ROOT}/date", "/date does not exist"),
        (f"{ROOT}/data/*.csv", "matches no file"),
        ("hf://org/name", "Write it as hf://datasets/ORG/NAME"),
        ("hf://datasets/org/*", "Write it as hf://datasets/ORG/NAME"),
    ],
)
def test_a_wrong_path_is_named(server, make, path, message):
    with pytest.raises(SettingsError, match=message):
        make(path)


def test_a_gated_dataset_needs_its_token(server, make, monkeypatch):
    server.gate_token = "hf_accepted"
    with pytest.raises(SettingsError, match=r"(?s)org/name is gated.*Accept its terms.*HF_TOKEN"):
        make(ROOT, on_bad_record="skip")
    monkeypatch.setenv("HF_TOKEN", "hf_accepted")
    assert "hf_accepted" not in str(make(ROOT).manifest)


@pytest.mark.parametrize("status", [400, 403])
def test_a_failed_download_does_not_show_its_signature(server, make, status):
    server.failures = [status] * 100
    with pytest.raises(PipelineError, match="Hugging Face Hub") as raised:
        make(ROOT)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("action", ["revision", "paths-info", "tree", "resolve"])
@pytest.mark.parametrize(("refusal", "least_pause"), [(RATE_LIMIT, 200), ((503, {}), 1)], ids=["429", "503"])
def test_each_kind_of_request_waits_and_is_sent_again(server, pauses, action, refusal, least_pause):
    server.refusals[action] = [refusal] * 2
    assert read(pin(f"{ROOT}/data")) == TEXTS[:30]
    assert len(pauses) == 2 and all(least_pause <= pause < least_pause + 10 for pause in pauses)


@pytest.mark.parametrize("action", ["revision", "resolve"])
def test_a_lasting_rate_limit_is_named(server, make, pauses, action):
    server.refusals[action] = [RATE_LIMIT] * 1000
    with pytest.raises(PipelineError, match=r"(?s)org/name .* rate limit .*HF_TOKEN"):
        make(ROOT)


def test_a_tokenizer_waits_at_the_rate_limit_too(server, pauses, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    server.refusals["tree"] = [RATE_LIMIT] * 2
    with pytest.raises(SettingsError, match="holds no tokenizer file"):  # so it was listed
        locate.download("org/name")
    assert pauses == [201, 201]
    server.refusals["tree"] = [RATE_LIMIT] * 1000
    with pytest.raises(SettingsError, match=r"tokenizer org/name .* rate limit"):
        locate.download("org/name")


def test_a_server_that_ignores_ranges_is_an_error(server):
    server.commit({"a.parquet": large_parquet()})
    server.serves_ranges = False
    with pytest.raises(DataError, match="range requests"):
        read(pin(ROOT))


def test_offline(server, make, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SettingsError, match="Check the network"):
        make(ROOT)


@pytest.mark.parametrize("flag", ["output_dir", "work_dir"])
def test_it_is_no_output(server, make, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingsError, match=f"--{flag} {ROOT}/out cannot be written"):
        make(TEXTS, **{flag: f"{ROOT}/out"})
    assert not (tmp_path / "hf:").exists()
