"""Jobs on a real Ray cluster of three hosts. The head is on host1, and runs no task. The others have a core each."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import pipeline
from pipeline.common import events
from pipeline.common.sizes import Sizes
from pipeline.runtime.ray.executor import driver_process
from pipeline.storage import visibility
from tests import emulators
from tests.golden import jobs
from tests.runtime.real_runs import wait_for
from tests.steps.test_fasttext import TEXTS, model_bytes
from tests.support import CREATE, ROOT, Made, listing, random_documents, run_with_sizes, write_jsonl
from tests.with_ray.hosts import HEAD, Hosts

pytestmark = pytest.mark.engines

ON_RAY = {"runner": "ray", "ray_address": HEAD, "processes": None}
WORKERS = ("host2", "host3")
CRAWL = {"input_dir": ROOT / "examples/crawl", "filter": ["fineweb"], "near_dedupe": True, "encoder_path": "sample"}
EVERY_STAGE = dict.fromkeys(["near_dedupe", "dedupe", "provenance", "shuffle_records"], True) | {"dedupe_lines": 1}
EVERY_STAGE |= {"weights": [2, 1], "packing": "best_fit", "num_shards": 2, "chunk_size": 32, "encoder_path": "sample"}
LARGE = {"many_token_files": 0, "prefix_digits": 0, "files_per_move": 2}  # workers then delete and move files too
PATIENCE = 300  # seconds, on a busy machine

RUN_WITH_SIZES = """
import json, sys, pipeline
from pipeline.common.sizes import Sizes
from tests.support import run_with_sizes
run_with_sizes(pipeline.Config(**json.loads(sys.argv[1])), Sizes(**json.loads(sys.argv[2])))
"""


class Cluster(Hosts):
    def __init__(self, folder):
        super().__init__(folder)
        self.nodes = {}
        self.join("host1", "--head", "--num-cpus=0", "--include-dashboard=false")
        for host in WORKERS:
            self.join(host, waits=False)
        for host in WORKERS:
            self.wait_for(host)

    def join(self, host, *flags, waits=True, **variables):
        """Starts a node, in place of any that the host has."""
        self.kill(host)
        log = self.folder / f"{host}.log"
        log.write_text("")
        flags = flags or [f"--address={HEAD}", "--num-cpus=1"]
        # On a busy machine, a node may give up waiting for its own agent.
        command = ["sh", "-c", 'until "$@"; do sleep 1; done', "sh"]
        command += [sys.executable, "-um", "ray.scripts.scripts", "start", "--block", "--object-store-memory=80000000"]
        self.nodes[host] = self.start(host, *command, f"--node-ip-address=10.77.0.{host[-1]}", *flags, **variables)
        if waits:
            self.wait_for(host)

    def wait_for(self, host):
        log = self.folder / f"{host}.log"
        wait_for(lambda: "Ray runtime started" in log.read_text(), PATIENCE)

    def kill(self, host):
        if host in self.nodes:
            self.nodes[host].kill()
            self.nodes.pop(host).wait()

    def launch(self, *flags, command=(*CREATE, "--runner", "ray", "--ray_address", HEAD), cwd=None, **variables):
        line = list(map(str, [*command, *flags]))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        return subprocess.Popen(line, env=self.environment | variables, cwd=cwd, **pipes)

    def run(self, *flags, **options):
        process = self.launch(*flags, **options)
        process.stdout, process.stderr = process.communicate(timeout=PATIENCE)
        return process

    def wait_until_no_task_hangs(self):
        def is_quiet():
            (self.faults / "alive").unlink(missing_ok=True)
            time.sleep(1)
            return not (self.faults / "alive").exists()

        wait_for(is_quiet, PATIENCE)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("hosts"))) as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    running.clear_faults()
    return running


@pytest.fixture(scope="class")
def one_driver(running):
    """Jobs share a driver, and so their workers, which take longer to start than a small job takes."""
    with driver_process() as driver, mock.patch("pipeline.api.driver_process", lambda: contextlib.nullcontext(driver)):
        yield


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return jobs.write_inputs(tmp_path_factory.mktemp("golden"))


@pytest.fixture
def s3():
    with emulators.s3_bucket(host="10.77.0.1") as bucket:
        bucket.flags = [f"--s3_endpoint_url={bucket.endpoint}", "--s3_region_name=us-east-1"]
        bucket.flags += ["--s3_access_key_id=the-key-id", "--s3_secret_access_key=the-secret-key"]
        yield bucket


@pytest.fixture
def corpus(tmp_path):
    """Two inputs of three files, with some copies."""
    for number in range(6):
        write_jsonl(tmp_path / f"in{number % 2}/{number}.jsonl", random_documents(40, number) + random_documents(3))
    return [str(tmp_path / "in0"), str(tmp_path / "in1")]


@pytest.fixture
def flags(corpus):
    return ["--input_dir", *corpus, "--encoder_path", "sample", "--chunk_size", 32, "--shuffle", "--num_shards", 3]


@pytest.fixture
def local(make, corpus):
    return make(input_dir=corpus, encoder_path="sample", chunk_size=32, shuffle=True, num_shards=3)


@pytest.mark.usefixtures("one_driver")
class TestBytes:
    @pytest.mark.parametrize("name", jobs.JOBS)
    def test_a_golden_job_on_a_shared_folder(self, inputs, tmp_path, name):
        pipeline.run(pipeline.Config(**jobs.settings_of(name, inputs), output_dir=tmp_path, **ON_RAY))
        assert jobs.shard_hashes(tmp_path) == jobs.pinned_hashes(name)

    @pytest.mark.parametrize("name", jobs.JOBS)
    def test_a_golden_job_on_s3(self, inputs, tmp_path, s3, name):
        settings = jobs.settings_of(name, inputs)
        for key in {"input_dir", "validation_input"} & settings.keys():
            settings[key] = [s3.put_folder(Path(path).name, Path(path)) for path in settings[key]]
        pipeline.run(pipeline.Config(**settings, output_dir=f"{s3.url}/out", beam_options=s3.flags, **ON_RAY))
        assert jobs.shard_hashes(s3.get_folder("out", tmp_path)) == jobs.pinned_hashes(name)
        assert s3.list("out/.") == []

    def test_a_crawl(self, make, s3, tmp_path):
        local = make(**CRAWL)
        assert local.manifest["documents"]["kept"] == 9
        assert listing(make(**CRAWL | ON_RAY).folder) == listing(local.folder)
        in_bucket = {"input_dir": s3.put_folder("crawl", CRAWL["input_dir"]), "output_dir": f"{s3.url}/out"}
        make(**CRAWL | ON_RAY | in_bucket, beam_options=s3.flags)
        assert Made(s3.get_folder("out", tmp_path / "copy")).shards() == local.shards()

    def test_more_tasks_than_may_be_in_flight_and_than_a_bundle_holds(self, make):
        settings = {"documents": random_documents(60), "num_shards": 80}
        local = make(**settings)
        assert len(local.shards()) == 80
        assert make(sizes=Sizes(ray_bundle_tasks=70), **settings, **ON_RAY).shards() == local.shards()


def test_a_node_is_killed_in_each_stage_and_the_one_that_joins_is_used(cluster, make, corpus, tmp_path):
    local = make(input_dir=corpus, **EVERY_STAGE)
    config = pipeline.Config(input_dir=corpus, output_dir=tmp_path / "out", **EVERY_STAGE, **ON_RAY)
    seen = []
    killed = {}
    cluster.hang(r"/(\w+(?=/[^/]+\.checkpoint$)|out(?=/dataset_))")
    with (
        ThreadPoolExecutor() as threads,
        mock.patch("pipeline.api.Console._show", lambda _, event: seen.append(event)),
    ):
        job = threads.submit(run_with_sizes, config, Sizes(**LARGE))
        while not job.done():
            wait_for(lambda: job.done() or cluster.hung() != killed, PATIENCE)
            for stage, host in cluster.hung().items() - killed.items():
                cluster.join(host, waits=False)
                killed[stage] = host
        job.result()
    for host in WORKERS:
        cluster.wait_for(host)

    assert Made(tmp_path / "out").shards() == local.shards()
    assert jobs.shard_hashes(tmp_path / "out") == jobs.shard_hashes(local.folder)
    totals = {event.label: event.total for event in seen if isinstance(event, events.Started)}
    writing = [stage for stage in totals if not stage.startswith("clean_up")]
    assert len(killed) == len(writing) > 20
    for stage, total in totals.items():
        assert (
            sum(event.bytes for event in seen if isinstance(event, events.Advanced) and event.label == stage) == total
        )
    log = [event.message for event in seen if isinstance(event, events.Log)]
    for stage in writing:  # only the task that hung starts twice, and its node may die before it has said so
        starts = [line for line in log if re.fullmatch(rf"{stage}: task \w+ starts", line)]
        assert len(starts) <= len(set(starts)) + 1, stage
    assert not [event for event in seen if isinstance(event, events.Log) and event.level > 20]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_tasks_end_with_the_launcher_and_the_same_command_goes_on(cluster, flags, local, tmp_path, number):
    flags += ["--output_dir", tmp_path / "out"]
    cluster.hang(r"\.(part)$")
    first = cluster.launch(*flags, "--quiet")
    wait_for(cluster.hung, PATIENCE)
    (os.kill if number == signal.SIGKILL else os.killpg)(first.pid, number)
    printed = first.communicate(timeout=PATIENCE)
    cluster.wait_until_no_task_hangs()
    if number == signal.SIGINT:
        assert (first.returncode, *printed) == (
            130,
            "",
            "error: interrupted. Run the same command to go on from here.\n",
        )
    second = cluster.run(*flags, "--log_level", "debug")
    assert set(re.findall(r"\[host[23] \(10.77.0.[23]\)\] debug: (\w+): task \w+ starts", second.stderr)) == {"write"}
    assert listing(tmp_path / "out") == listing(local.folder)


def test_files_that_are_not_visible_yet(cluster, make, corpus, tmp_path):
    local = make(input_dir=corpus, **EVERY_STAGE)
    settings = {"input_dir": corpus, "output_dir": str(tmp_path / "nfs/out"), **EVERY_STAGE, **ON_RAY}
    done = cluster.run(json.dumps(settings), json.dumps(LARGE), command=[sys.executable, "-c", RUN_WITH_SIZES])
    assert done.returncode == 0, done.stderr
    assert listing(tmp_path / "nfs/out") == listing(local.folder)
    assert {path.name for path in cluster.faults.iterdir()} > {"hidden-from-host1"}


def test_a_run_on_another_host_is_refused_where_flock_does_not_reach(cluster, flags, tmp_path):
    flags += ["--output_dir", tmp_path / "nfs/out"]
    cluster.hang(r"\.(tokens)$")
    first = cluster.launch(*flags)
    wait_for(cluster.hung, PATIENCE)
    cluster.start("host2", "sh", "-c", f'"$@" 2> {tmp_path}/said', "sh", *CREATE, *flags).wait(PATIENCE)
    first.terminate()
    first.communicate()
    assert f"another run (process {first.pid} on host1) is writing this dataset" in (tmp_path / "said").read_text()


def test_a_function_a_model_and_the_tokenizer_need_only_be_on_the_launchers_host(cluster, make, tmp_path, tokenizers):
    (cluster.private / "tokenizer.json").write_bytes((tokenizers["bpe"] / "tokenizer.json").read_bytes())
    (cluster.private / "model.bin").write_bytes(model_bytes())
    rule = (
        "import os\ndef keep(record):\n    os.write(2, b'%s\\n' % (b'x' * 9000))\n    return len(record['text']) < 99\n"
    )
    (cluster.private / "rules.py").write_text(rule)
    corpus = write_jsonl(tmp_path / "in.jsonl", [*TEXTS, "fine " * 30])
    flags = ["--input_dir", corpus, "--encoder_path", "tokenizer.json", "--output_dir", tmp_path / "out"]
    flags += ["--filter", "rules:keep", "fasttext:model.bin,label=good,min_score=0.5", "--packing", "none"]
    done = cluster.run(*flags, "--separator", 0, cwd=cluster.private)
    assert done.returncode == 0, done.stderr
    assert Made(tmp_path / "out").manifest["documents"]["kept"] == 5
    assert re.search(r"(?m)^\[host[23] \(10.77.0.[23]\)\] warning: x{9000}$", done.stderr)
    assert done.stdout.startswith('Dataset "dataset" is done.')


def test_an_error_in_the_data_reads_as_in_a_local_run(cluster, tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", random_documents(20_000))
    corpus.write_bytes(corpus.read_bytes() + b"{broken\n")
    flags = ["--input_dir", corpus, "--encoder_path", "sample", "--output_dir", tmp_path / "out", "--quiet"]
    here, there = cluster.run(*flags, command=CREATE), cluster.run(*flags)
    assert list(tmp_path.glob("out/.dataset.work/*.json")), "planning found it"
    assert (there.returncode, there.stdout, there.stderr) == (1, "", here.stderr)


def test_a_task_whose_process_always_dies(cluster, make):
    def crash(record):
        return os.uname().nodename == "host1" or os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(pipeline.PipelineError, match=r"node host[23] .* was killed by SIGKILL, in the last of 9"):
        make(random_documents(9), filter=[crash], **ON_RAY)


def test_credentials_are_in_no_file_and_no_log(cluster, flags, corpus, s3, tmp_path):
    flags[1:3] = [s3.put_folder("in", Path(corpus[0]))]
    more = ["--output_dir", f"{s3.url}/out", "--keep_work_dir", "--log_level", "debug"]
    done = cluster.run(*flags, *more, *s3.flags)
    assert done.returncode == 0, done.stderr
    rays_files = [path for folder in (cluster.folder, Path("/run/ray")) for path in folder.rglob("*") if path.is_file()]
    assert any("python-core-driver" in path.name for path in rays_files)
    contents = {path: path.read_bytes() for path in rays_files} | {key: s3.get(key) for key in s3.list()}
    contents["terminal"] = (done.stdout + done.stderr).encode()
    secrets = (b"the-secret-key", os.environ["RAY_AUTH_TOKEN"].encode())
    assert [name for name, content in contents.items() if any(secret in content for secret in secrets)] == []


@pytest.mark.parametrize(
    ("setting", "named"), [("work_dir", "the work folder"), ("output_dir", "the folder"), ("input_dir", "the input")]
)
def test_a_folder_that_is_not_shared(cluster, make, corpus, tmp_path, monkeypatch, setting, named):
    monkeypatch.setattr(visibility, "VISIBLE_WITHIN_SECONDS", 0)
    own = write_jsonl(cluster.private / setting / "in.jsonl", random_documents(9)).parent
    with pytest.raises(pipeline.SettingsError, match=rf"(?s)^the node host[23] .* not see {named} {own}.*1 other node"):
        make(**{"input_dir": corpus, "work_dir": tmp_path / "work", setting: own}, **ON_RAY)
    assert not list(tmp_path.rglob("*.tokens"))


def test_a_wrong_token(cluster, flags, tmp_path):
    done = cluster.run(*flags, "--output_dir", tmp_path / "out", "--quiet", RAY_AUTH_TOKEN="wrong")
    assert done.returncode == 2
    assert re.fullmatch(rf"error: the Ray cluster at {HEAD} did not get the token.*\n.*RAY_AUTH_TOKEN.\n", done.stderr)


def test_an_address_at_which_nothing_listens(cluster, make):
    with pytest.raises(pipeline.SettingsError, match=r"no Ray cluster answers at 10\.77\.0\.1:1: Connection refused"):
        make(random_documents(9), **ON_RAY | {"ray_address": "10.77.0.1:1"})


def test_a_launcher_on_a_host_that_is_no_node(cluster, flags, tmp_path):
    flags += ["--output_dir", tmp_path / "out", "--runner", "ray", "--ray_address", HEAD, "--quiet"]
    cluster.kill("host3")
    cluster.start("host3", "sh", "-c", f'"$@" 2> {tmp_path}/said', "sh", *CREATE, *flags).wait(PATIENCE)
    cluster.join("host3")
    assert re.fullmatch(r"error: .*Ray.*\n  .*one of its nodes.*\n", (tmp_path / "said").read_text())


def test_a_node_with_another_version_or_without_the_package(cluster, make, corpus, tmp_path):
    other = tmp_path / "other"
    (other / "tokenizers-0.1.dist-info").mkdir(parents=True)
    (other / "tokenizers-0.1.dist-info/METADATA").write_text("Name: tokenizers\nVersion: 0.1\n")
    cluster.join("host3", PYTHONPATH=f"{other}:{cluster.environment['PYTHONPATH']}")
    try:
        with contextlib.chdir(tmp_path):
            with pytest.raises(pipeline.SettingsError, match=r"^the node host3 .*: tokenizers 0.1, not \d"):
                make(input_dir=corpus, **ON_RAY)
            (other / "pipeline.py").touch()
            with pytest.raises(pipeline.SettingsError, match=r"^the node host3 .* cannot run .*No module named"):
                make(input_dir=corpus, **ON_RAY)
    finally:
        cluster.join("host3")
    assert not list(tmp_path.rglob("*.tokens"))


def test_the_head_dies(cluster, flags, tmp_path):
    """This ends the cluster, so it comes last."""
    cluster.hang(r"\.(tokens)$")
    sooner = {"RAY_gcs_rpc_server_reconnect_timeout_s": "5"}
    launcher = cluster.launch(*flags, "--output_dir", tmp_path / "out", "--quiet", **sooner)
    wait_for(cluster.hung, PATIENCE)
    cluster.kill("host1")
    stdout, stderr = launcher.communicate(timeout=PATIENCE)
    assert (launcher.returncode, stdout) == (1, "")
    assert re.fullmatch(r"error: .*Ray.*\n  .*Run the same command again.*\n", stderr)
