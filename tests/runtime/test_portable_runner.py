"""The job as Flink or Spark would get it: over the job API, and run by worker processes that we do not start."""

import http.server
import ipaddress
import json
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import psutil
import pytest

from tests import emulators
from tests.support import CREATE, Made, create, jsonl, random_documents, write_jsonl

pytestmark = pytest.mark.engines
s3 = emulators.s3
DOCUMENTS = random_documents(800)


@pytest.fixture
def cluster(tmp_path, s3):
    """Its workers' own S3 endpoint refuses everything, so they depend on the flags in the graph."""
    (folder := tmp_path / "cluster").mkdir()
    decoy = emulators.LoopbackServer(http.server.BaseHTTPRequestHandler)
    environment = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{decoy.server_port}"}
    command = [sys.executable, "-P", Path(__file__).with_name("portable_cluster.py"), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as service:
        addresses = json.loads(service.stdout.readline())
        flags = ["--runner=PortableRunner", f"--job_endpoint={addresses['jobs']}", "--environment_type=EXTERNAL"]
        listening = [one.laddr.ip for one in psutil.Process(service.pid).net_connections() if one.status == "LISTEN"]
        try:
            assert {ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening} == {True}
            yield types.SimpleNamespace(folder=folder, flags=[*flags, f"--environment_config={addresses['pool']}"])
        finally:
            for worker in psutil.Process(service.pid).children(recursive=True):
                worker.kill()
            service.kill()
    decoy.shutdown()


def workers_that_ran(step, cluster):
    logs = [log.read_text() for log in cluster.folder.glob("worker-*.log")]
    return sum(bool(re.search(rf"^{step}: task \S+ starts$", log, re.MULTILINE)) for log in logs)


def write_parts(folder):
    for part in range(8):
        write_jsonl(folder / f"part-{part}.jsonl", DOCUMENTS[part * 100 :][:100])
    return folder


@pytest.mark.parametrize("settings", [{}, {"shuffle": True, "dedupe": True, "packing": "best_fit"}], ids=str)
def test_two_workers_share_the_job_and_give_a_local_runs_bytes(cluster, make, tokenizers, tmp_path, settings):
    settings = settings | {"encoder_path": tokenizers["bpe"], "chunk_size": 16, "num_shards": 6}
    paths = ["--input_dir", write_parts(tmp_path / "in"), "--output_dir", tmp_path / "out"]
    done = create(*paths, *(f"--{name}={value}" for name, value in settings.items()), *cluster.flags)
    assert done.returncode == 0, done.stderr
    assert Made(tmp_path / "out").shards() == make(DOCUMENTS, **settings).shards()
    assert workers_that_ran("tokenize", cluster) == workers_that_ran("write", cluster) == 2
    assert "apache_beam" not in done.stderr and "root:" not in done.stderr


def test_workers_give_a_local_runs_table_of_documents(cluster, make, tokenizers, tmp_path):
    settings = {"encoder_path": tokenizers["bpe"], "chunk_size": 16, "provenance": True, "shuffle_records": True}
    paths = ["--input_dir", write_parts(tmp_path / "in"), "--output_dir", tmp_path / "out"]
    done = create(*paths, *(f"--{name}={value}" for name, value in settings.items()), *cluster.flags)
    assert done.returncode == 0, done.stderr
    local = make(tmp_path / "in", **settings)
    assert Made(tmp_path / "out").manifest["provenance"] == local.manifest["provenance"]
    assert Made(tmp_path / "out").shards() == local.shards()


def test_workers_filter_and_mix_as_a_local_run_does(cluster, tmp_path):
    flags = ["--config", "examples/curation/mixture.toml"]
    for name, runner in (("local", []), ("remote", cluster.flags)):
        command = [*CREATE, *flags, "--output_dir", tmp_path / name, *runner]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
    local, remote = Made(tmp_path / "local"), Made(tmp_path / "remote")
    assert workers_that_ran("tokenize", cluster)
    assert remote.shards() == local.shards()
    assert remote.manifest["inputs"] == local.manifest["inputs"]
    assert remote.manifest["provenance"] == local.manifest["provenance"]


def test_s3_flags_reach_workers_that_get_no_options(cluster, s3, make, tokenizers, tmp_path):
    paths = ["--input_dir", s3.put("in.jsonl", jsonl(DOCUMENTS)), "--output_dir", f"{s3.url}/out"]
    flags = [f"--s3_endpoint_url={s3.endpoint}", "--s3_access_key_id=me", "--s3_secret_access_key=not-to-show"]
    done = create(
        *paths, "--encoder_path", tokenizers["bpe"], "--chunk_size=16", "--log_level=debug", *flags, *cluster.flags
    )
    assert done.returncode == 0, done.stderr
    assert Made(s3.get_folder("out", tmp_path / "out")).shards() == make(DOCUMENTS).shards()
    assert "not-to-show" not in done.stderr + done.stdout


def test_a_workers_error_is_one_message(cluster, tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", [*DOCUMENTS * 20, {"text": 5}, *DOCUMENTS])  # beyond the sample
    done = create("--input_dir", corpus, "--output_dir", tmp_path / "out", "--encoder_path=sample", *cluster.flags)
    assert done.returncode == 1
    assert workers_that_ran("tokenize", cluster) == 1
    _, error, _ = done.stderr.splitlines()
    assert error.startswith(f"error: {corpus}, line 16001: ")


def test_a_loopback_workers_error_is_one_message(tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", [*DOCUMENTS * 20, {"text": 5}, *DOCUMENTS])
    # Beam's servers listen on every interface, so they get a network that has only loopback.
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    flags = ["--runner=PortableRunner", "--job_endpoint=embed", "--environment_type=LOOPBACK", "--encoder_path=sample"]
    command = [*isolated, *CREATE, "--input_dir", corpus, "--output_dir", tmp_path / "out", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 3, done.stderr
    assert done.stderr.splitlines()[1].startswith(f"error: {corpus}, line 16001: ")
