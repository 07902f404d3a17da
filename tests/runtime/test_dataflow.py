"""The real DataflowRunner, against stand-ins for Dataflow and Cloud Storage."""

import ast
import base64
import bz2
import errno
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import sysconfig
import time
import types
from pathlib import Path
from unittest import mock

import pytest
from apache_beam.options.value_provider import RuntimeValueProvider
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import pipeline
from pipeline.common.errors import DataError, PipelineError, Problems, SettingsError
from pipeline.runtime.beam.graph import on_worker
from pipeline.runtime.beam.options import check_runner
from tests import emulators
from tests.runtime.dataflow_stand_in import JOB_ID, Dataflow, cloud_flags
from tests.support import Made, create, jsonl, random_documents, write_jsonl

gcs, s3 = emulators.gcs, emulators.s3
DOCUMENTS = [*random_documents(90), {"text": 5}, ""]
LINK = f"https://console.cloud.google.com/dataflow/jobs/us-central1/{JOB_ID}?project=my-project"
SECRET = "hunter2-do-not-show"
IMPERSONATION = "--impersonate_service_account=submitter@my-project.example"


@pytest.fixture
def dataflow(monkeypatch):
    from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
    from apache_beam.runners.dataflow import dataflow_runner

    # Or Beam skips its checks of the options, for an endpoint on localhost.
    monkeypatch.setattr(PipelineOptionsValidator, "is_service_runner", lambda validator: True)
    monkeypatch.setattr(PipelineOptionsValidator, "validate_endpoint_url", lambda validator, url: True)
    hurried = types.SimpleNamespace(time=time.time, sleep=lambda seconds: time.sleep(seconds / 500))
    monkeypatch.setattr(dataflow_runner, "time", hurried)  # Beam polls every five seconds
    service = Dataflow()
    yield service
    service.server.shutdown()


@pytest.fixture
def submit(gcs, dataflow):
    def run(*flags, **settings):
        gcs.put("in/a.jsonl", jsonl(DOCUMENTS[:90]))
        usual = {"input_dir": f"{gcs.url}/in", "output_dir": f"{gcs.url}/out", "encoder_path": "sample"}
        usual |= {"chunk_size": 16, "runner": "DataflowRunner", "beam_options": [*dataflow.flags, *flags]}
        return pipeline.run(pipeline.Config(**usual | settings))

    return run


def options_of(job):
    return job["environment"]["sdkPipelineOptions"]["options"]


def staged(bucket, job, name):
    return bucket.get(f"{options_of(job)['staging_location'].removeprefix(bucket.url + '/')}/{name}")


def execute(bucket, job, folder):
    """As a worker: installs the staged wheel and runs the staged graph, where the checkout cannot be imported."""
    folder.mkdir()
    (pool,) = job["environment"]["workerPools"]
    for name in ["pipeline.pb", *(package["name"] for package in pool["packages"])]:
        (folder / name).write_bytes(staged(bucket, job, name))
    wheels = (folder / "extra_packages.txt").read_text().split()
    install = ["install", "-q", "--no-index", "--no-deps", "--no-compile", "--target=installed", *wheels]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=folder, check=True, capture_output=True)
    # -S skips the .pth file through which an editable install finds the checkout.
    command = [sys.executable, "-S", "-P", Path(__file__).with_name("run_submitted.py"), "pipeline.pb"]
    path = os.pathsep.join([str(folder / "installed"), sysconfig.get_path("purelib")])
    options = json.dumps(job["environment"]["sdkPipelineOptions"])
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.run([*command, options], cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def left_running(tmp_path_factory, tokenizers):
    """One job: submitted by the real command with a local tokenizer, and executed after that has ended."""
    folder, service = tmp_path_factory.mktemp("dataflow"), Dataflow()
    with emulators.gcs_bucket() as bucket:
        for part in range(3):
            bucket.put(f"in/part-{part}.jsonl", jsonl(DOCUMENTS[part * 31 :][:31]))
        launcher = create(
            *("--input_dir", f"{bucket.url}/in", "--output_dir", f"{bucket.url}/out", "--on_bad_record=skip"),
            *("--encoder_path", tokenizers["bpe"], "--chunk_size=16", "--files_per=50", "--shuffle"),
            *("--runner", "DataflowRunner", *service.flags, "--no_wait_until_finish"),
            *(f"--s3_secret_access_key={SECRET}", "--log_level=debug", "--log_file", folder / "log"),
            IMPERSONATION,
        )
        assert launcher.returncode == 0, launcher.stderr
        submitted = {key: bucket.get(key) for key in bucket.list("out/")}
        worker = execute(bucket, service.jobs[0], folder / "worker")
        assert worker.returncode == 0, worker.stderr
        made = Made(bucket.get_folder("out", folder / "out"))
    service.server.shutdown()
    seen = json.loads(worker.stdout)
    return types.SimpleNamespace(
        folder=folder, service=service, launcher=launcher, submitted=submitted, made=made, **seen
    )


def test_the_submitted_job_gives_a_local_runs_bytes_from_the_staged_wheel(left_running, make):
    local = make(DOCUMENTS, on_bad_record="skip", files_per=50, shuffle=True)
    assert len(local.shards()) > 2
    assert left_running.made.shards() == local.shards()
    assert {Path(file).is_relative_to(left_running.folder) for file in left_running.files} == {True}


def test_the_launcher_prints_the_link_and_nothing_of_beams_and_does_not_wait(left_running):
    lines = [line for line in left_running.launcher.stderr.splitlines() if not line.startswith("debug: ")]
    assert [line.split()[0] for line in lines] == ["Reading", "Submitted."], lines
    assert lines[1].endswith(LINK)
    assert "out/dataset.manifest.json exists" in left_running.launcher.stdout
    assert left_running.service.polls == 0
    assert "out/dataset.manifest.json" not in left_running.submitted


def test_documents_tokens_and_bad_records_are_beam_counters(left_running):
    tokens = left_running.made.manifest["tokens"]
    documents = {"documents_read": 92, "documents_kept": 90, "bad_records": 1}
    assert left_running.counters == documents | {f"tokens_{key}": tokens[key] for key in ("encoded", "written")}


def test_the_commit_leaves_the_staged_files_for_workers_that_start_late(left_running):
    assert list(left_running.made.folder.glob(".dataset.beam/*/*.whl"))
    assert not (left_running.made.folder / ".dataset.work").exists()


def test_a_credential_goes_to_dataflow_and_nowhere_else(left_running):
    assert options_of(left_running.service.jobs[0])["s3_secret_access_key"] == SECRET
    shown = left_running.launcher.stdout + left_running.launcher.stderr + (left_running.folder / "log").read_text()
    assert SECRET not in shown + json.dumps(left_running.made.manifest)
    assert not [key for key, content in left_running.submitted.items() if SECRET.encode() in content]
    (graph,) = (content for key, content in left_running.submitted.items() if key.endswith("/pipeline.pb"))
    pickles = b"".join(bz2.decompress(base64.b64decode(one)) for one in re.findall(rb"QlpoO[\w+/]+=*", graph))
    assert b"--project=my-project" in pickles and SECRET.encode() not in pickles
    assert b"submitter@" not in pickles  # the workers' own account may not impersonate it


def test_a_users_pipeline_gets_the_wheel_and_keeps_credentials_out_of_its_graph(gcs, request, make, tmp_path):
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    settings = {"encoder_path": "sample", "chunk_size": 16}
    local = make(DOCUMENTS[:90], **settings)
    dataflow = request.getfixturevalue("dataflow")  # only now, since it has Beam take every runner for Dataflow
    flags = [*dataflow.flags, f"--temp_location={gcs.url}/tmp", f"--s3_secret_access_key={SECRET}"]
    flags += ["--no_save_main_session", "--experiments=disable_logging_submission_environment", IMPERSONATION]
    with pytest.raises(SettingsError, match="is a local path"):
        config = pipeline.Config(**settings, input_dir=tmp_path, output_dir=f"{gcs.url}/out")
        beam.Pipeline("DataflowRunner", PipelineOptions(flags)) | pipeline.CreateDataset(config)
    p = beam.Pipeline("DataflowRunner", PipelineOptions(flags))
    pairs = p | beam.Create(list(enumerate(DOCUMENTS[:90])))
    written = pairs | pipeline.WriteDataset(pipeline.Config(**settings, output_dir=f"{gcs.url}/out"))
    written | pipeline.ReadDataset(f"{gcs.url}/out")
    p.run()
    (job,) = dataflow.jobs
    graph = staged(gcs, job, "pipeline.pb")
    pickles = b"".join(bz2.decompress(base64.b64decode(one)) for one in re.findall(rb"QlpoO[\w+/]+=*", graph))
    assert b"--project=my-project" in pickles and SECRET.encode() not in pickles
    assert b"submitter@" not in pickles
    worker = execute(gcs, job, tmp_path / "worker")
    assert worker.returncode == 0, worker.stderr
    assert Made(gcs.get_folder("out", tmp_path / "out")).shards() == local.shards()


def test_workers_find_s3_credentials_among_the_jobs_options(submit, gcs, s3, dataflow, tmp_path, monkeypatch):
    corpus = s3.put("a.jsonl", jsonl(DOCUMENTS[:90]))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    submit("--no_wait_until_finish", "--s3_access_key_id=me", f"--s3_secret_access_key={SECRET}", input_dir=corpus)
    worker = execute(gcs, dataflow.jobs[0], tmp_path / "worker")
    assert worker.returncode == 0, worker.stderr
    assert json.loads(gcs.get("out/dataset.manifest.json"))["documents"]["kept"] == 90


@pytest.mark.parametrize(
    ("failure", "message", "flag"),
    [
        (MemoryError(), "The worker lost contact with the service.", "--worker_machine_type"),
        (OSError(errno.ENOSPC, "full"), "OSError: No space left on device", "--disk_size_gb"),
    ],
)
def test_the_advice_for_memory_and_disk_names_dataflows_flags(submit, dataflow, monkeypatch, failure, message, flag):
    dataflow.run, dataflow.errors = lambda job: "FAILED", [message]
    with pytest.raises(PipelineError) as from_service:
        submit()
    monkeypatch.setattr(RuntimeValueProvider, "runtime_options", options_of(dataflow.jobs[0]))
    with pytest.raises(PipelineError) as from_worker, on_worker(()):
        raise failure
    for advice in (str(from_service.value), str(from_worker.value)):
        assert flag in advice and "--processes" not in advice and "--work_dir" not in advice


def test_the_wheel_and_beam_require_all_that_a_workers_modules_import(left_running):
    (wheel,) = importlib.metadata.distributions(path=[str(left_running.folder / "worker/installed")])
    from_beam = [Requirement(one) for one in importlib.metadata.requires("apache-beam")]
    required = [one for one in from_beam if not one.marker or one.marker.evaluate({"extra": "gcp"})]
    required += map(Requirement, wheel.requires)
    names = {"apache-beam", *(canonicalize_name(one.name) for one in required)}
    names |= {"botocore", "urllib3"}  # boto3 and requests bring them
    imported = set()
    for node in (node for file in left_running.files for node in ast.walk(ast.parse(Path(file).read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            imported |= {module.partition(".")[0] for module in modules}
    libraries = imported - sys.stdlib_module_names - {"pipeline", "compression"}
    providers = importlib.metadata.packages_distributions()
    assert {"numpy", "msgspec"} <= libraries
    assert not [one for one in libraries if not names & set(map(canonicalize_name, providers[one]))]
    assert f"tokenizers=={importlib.metadata.version('tokenizers')}" in wheel.requires


def test_all_that_is_missing_is_said_at_once(gcs, dataflow, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.storage", None)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS[:5])
    flags = [*dataflow.flags[2:], f"--temp_location={tmp_path}"]
    settings = {"encoder_path": "sample", "runner": "DataflowRunner", "beam_options": flags}
    with pytest.raises(SettingsError) as refused:
        pipeline.run(pipeline.Config(input_dir=corpus, output_dir=tmp_path / "out", **settings))
    assert [problem.what.partition(", ")[0] for problem in refused.value.problems] == [
        "Dataflow needs the gcp extra",
        f"input {corpus} is a local path",
        f"--output_dir {tmp_path}/out is a local path",
        "Dataflow needs a project",
        "Dataflow needs a region",
        f"--temp_location {tmp_path} is not a folder on gs://",
    ]
    assert not dataflow.jobs and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "runner", "message"),
    [
        ([], "DatafloRunner", "Beam has no --runner DatafloRunner"),
        (["--num_workers=-1"], "DataflowRunner", "Beam refuses its options: .*num_workers"),
        (["--environment_type=LOOPBACK", "--no_wait_until_finish", "--job_endpoint=embed"], "PortableRunner", "LOOPB"),
        (["--no_wait_until_finish", "--prism_location=/no/prism"], "PrismRunner", "its LOOPBACK worker ends"),
        (["--no_wait_until_finish", "--prism_location=/no/prism", "--environment_type=DOCKER"], "Prism", "job server"),
        (["--no_wait_until_finish", "--flink_job_server_jar=/no/jar"], "FlinkRunner", "its LOOPBACK worker ends"),
        (["--no_wait_until_finish", "--spark_job_server_jar=/no/jar"], "SparkRunner", "its LOOPBACK worker ends"),
    ],
)
def test_bad_settings_submit_nothing(submit, dataflow, flags, runner, message):
    with pytest.raises(SettingsError, match=message):
        submit(*flags, runner=runner)
    assert not dataflow.jobs


def test_a_launcher_that_waits_returns_the_manifest_and_clears_the_staged_files(submit, gcs, dataflow, left_running):
    def run(job):
        if dataflow.polls < 3:
            return "RUNNING"
        gcs.put("out/dataset.manifest.json", json.dumps(left_running.made.manifest).encode())
        return "DONE"

    dataflow.run = run
    gcs.put("out/.dataset.beam/another-job.1/pipeline.pb", b"")
    assert submit() == left_running.made.manifest
    assert gcs.list("out/.dataset.beam") == ["out/.dataset.beam/another-job.1/pipeline.pb"]


def test_a_workers_error_comes_back_as_our_own_message(submit, gcs, dataflow, tmp_path):
    def run(job):
        if not dataflow.errors:
            gcs.put("in/a.jsonl", jsonl(DOCUMENTS[:90]).replace(b'"text": "80 ', b'"txet": "80 '))
            traceback = execute(gcs, job, tmp_path / "worker").stderr
            dataflow.errors += [traceback, "Workflow failed. A work item was attempted 4 times without success."]
        return "FAILED"

    dataflow.run = run
    with pytest.raises(DataError, match=r"^gs://\S+/in/a.jsonl changed during the run") as failed:
        submit()
    assert len(str(failed.value).splitlines()) == 2


@pytest.mark.parametrize(
    ("state", "errors", "ending"),
    [
        ("CANCELLED", [], "State: CANCELLED"),
        ("FAILED", ["Quota CPUS exceeded."], "Quota CPUS exceeded."),
        ("FAILED", ['Traceback (most recent call last):\n  File "a.py"\nMemoryError'], "not finish: MemoryError"),
    ],
)
def test_any_other_end_gets_one_line(submit, dataflow, state, errors, ending):
    dataflow.run, dataflow.errors = lambda job: state, errors
    with pytest.raises(PipelineError) as failed:
        submit()
    ((what, fix),) = failed.value.problems
    assert what.endswith(ending) and "\n" not in what and "same command" in fix


def test_a_refusal_is_shown_once(gcs, dataflow):
    dataflow.refusal = {"code": 403, "message": "Dataflow API has not been used in this project."}
    paths = ["--input_dir", gcs.put("a.jsonl", jsonl(DOCUMENTS[:90])), "--output_dir", f"{gcs.url}/out"]
    done = create(*paths, "--encoder_path=sample", "--chunk_size=16", "--runner=DataflowRunner", *dataflow.flags)
    _, error, _ = done.stderr.splitlines()
    assert done.returncode == 1
    assert error.startswith("error: the job could not be submitted") and "has not been used" in error


def test_jobs_for_one_dataset_share_a_name_which_dataflow_keeps_to_one_at_a_time(submit, dataflow):
    for name in ("dataset", "Other.Data"):
        submit("--no_wait_until_finish", name=name)
    first, other = (job["name"] for job in dataflow.jobs)
    assert first != other
    dataflow.refusal = {"code": 409, "message": "There is already an active job with this name."}
    with pytest.raises(SettingsError, match=f"job named {first} is still running"):
        submit(chunk_size=8)


def test_the_region_may_come_from_gclouds_variable(submit, dataflow, monkeypatch, capsys):
    monkeypatch.setenv("CLOUDSDK_COMPUTE_REGION", "us-central1")
    dataflow.flags.remove("--region=us-central1")
    submit("--no_wait_until_finish")
    assert LINK in capsys.readouterr().err


def test_the_gcp_extra_of_the_installed_beam_is_enough_to_submit(submit, dataflow):
    """`make test-lowest-beam` runs this too: that Beam has another client for Dataflow."""
    submit("--no_wait_until_finish")
    assert len(dataflow.jobs) == 1


@pytest.mark.parametrize(("beam", "client"), [("2.74.0", "apitools"), ("2.75.0", "google.cloud.dataflow")])
def test_only_the_dataflow_client_that_beam_uses_is_demanded(monkeypatch, beam, client):
    config = pipeline.Config(
        input_dir="gs://b/in", output_dir="gs://b/out", runner="DataflowRunner", beam_options=cloud_flags(1)
    )
    check_runner(config, Problems())  # which imports Beam's modules, while none is hidden
    monkeypatch.setattr(importlib.metadata, "version", lambda _: beam)
    for missing in ("apitools", "google.cloud.dataflow"):
        with mock.patch.dict(sys.modules, {missing: None}):
            problems = Problems()
            check_runner(config, problems)
        assert bool(problems) == (missing == client)


def test_a_templates_launch_downloads_no_web_address(submit, gcs):
    requests = []
    with gcs.interfering(lambda _, path: requests.append(path)), pytest.raises(SettingsError) as refused:
        submit(f"--template_location={gcs.url}/job", input_dir=f"{gcs.endpoint}/dump.jsonl?signature={SECRET}")
    assert "12 minutes" in str(refused.value) and SECRET not in str(refused.value)
    assert not [path for path in requests if "dump" in path]


def test_an_image_takes_the_place_of_the_wheel(submit, gcs, dataflow):
    assert submit("--no_wait_until_finish", "--sdk_container_image=images.example/ours:1") == {}
    assert b"images.example/ours:1" in staged(gcs, dataflow.jobs[0], "pipeline.pb")
    assert options_of(dataflow.jobs[0])["sdk_location"] == "container"
    assert not [key for key in gcs.list() if key.endswith(".whl")]


def test_the_graph_does_not_grow_with_the_number_of_files(submit, gcs, dataflow):
    submit("--no_wait_until_finish")
    for number in range(40):
        gcs.put(f"in/more-{number}.jsonl", jsonl(DOCUMENTS[:2]))
    submit("--no_wait_until_finish")
    few, many = (len(staged(gcs, job, "pipeline.pb")) + len(json.dumps(job)) for job in dataflow.jobs)
    assert abs(many - few) < 250  # the pickles are compressed, and hold a random id
