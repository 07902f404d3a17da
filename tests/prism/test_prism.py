"""Jobs on a real engine, with their data on an S3 emulator."""

import random
import subprocess
import threading

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

import pipeline
from pipeline.common.sizes import Sizes
from pipeline.transforms.create_dataset import DatasetTransform
from tests.golden import jobs
from tests.support import CREATE, Made

pytestmark = pytest.mark.engines
RECORDS = jobs.make_records(1000, seed=4)


def new_pipeline(engine):
    return beam.Pipeline(options=PipelineOptions(engine.flags))


def wait(result):
    assert result.wait_until_finish(duration=900_000) == "DONE"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return jobs.write_inputs(tmp_path_factory.mktemp("golden"))


def golden_settings(name, inputs, s3):
    """The job with its corpus in the bucket. Its tokenizer stays on the launcher's disk."""
    settings = jobs.settings_of(name, inputs)
    for key in {"input_dir", "validation_input"} & settings.keys():
        settings[key] = [path.replace(str(inputs), f"{s3.url}/in") for path in settings[key]]
    return settings


def start_golden_jobs(engine, names, inputs, s3):
    p = new_pipeline(engine)
    for name in names:
        p | pipeline.CreateDataset(pipeline.Config(**golden_settings(name, inputs, s3), output_dir=f"{s3.url}/{name}"))
    return p.run()


def check_golden_jobs(names, s3, folder):
    for name in names:
        assert jobs.shard_hashes(s3.get_folder(name, folder / name)) == jobs.pinned_hashes(name), name


def test_two_pipelines_at_once_give_every_golden_job_its_hashes(prism, s3, inputs, tmp_path):
    names = list(jobs.JOBS)
    s3.put_folder("in", inputs)
    for result in [start_golden_jobs(prism, half, inputs, s3) for half in (names[::2], names[1::2])]:
        wait(result)
    assert len(prism.installations()) == 2
    check_golden_jobs(names, s3, tmp_path)


def test_two_workers_that_share_the_golden_jobs_give_their_hashes(job_service, s3, inputs, tmp_path):
    names = [name for name in jobs.JOBS if "everything" in name]
    s3.put_folder("in", inputs)
    wait(start_golden_jobs(job_service, names, inputs, s3))
    assert len(job_service.installations()) == 2
    check_golden_jobs(names, s3, tmp_path)


def test_the_command_has_the_pinned_hashes(prism, s3, inputs, tmp_path):
    s3.put_folder("in", inputs)
    settings = golden_settings("lm, shuffled", inputs, s3)
    flags = ["--input_dir", *settings.pop("input_dir"), *(f"--{name}={value}" for name, value in settings.items())]
    command = [*CREATE, *flags, f"--output_dir={s3.url}/out", *prism.flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert jobs.shard_hashes(s3.get_folder("out", tmp_path / "out")) == jobs.pinned_hashes("lm, shuffled")


@pytest.fixture
def settings(inputs, monkeypatch):
    monkeypatch.setattr(DatasetTransform, "sizes", Sizes(sorted_documents_bytes=100_000))
    return {"encoder_path": inputs / "bpe", "chunk_size": 64, "dedupe": True, "num_shards": 4}


@pytest.mark.parametrize(("name", "workers"), [("prism", 1), ("job_service", 2)])
def test_write_and_read_do_as_a_local_run(request, name, workers, s3, settings, make, tmp_path):
    engine = request.getfixturevalue(name)
    with beam.Pipeline("FnApiRunner", PipelineOptions([])) as p:
        p | beam.Create(RECORDS) | pipeline.WriteDataset(pipeline.Config(**settings, output_dir=tmp_path / "local"))
    in_order = make(RECORDS, **settings)

    p = new_pipeline(engine)
    pairs = p | beam.Create(random.Random(0).sample(list(enumerate(RECORDS)), len(RECORDS)))
    pairs | beam.Values() | pipeline.WriteDataset(pipeline.Config(**settings, output_dir=f"{s3.url}/hashed"))
    written = pairs | pipeline.WriteDataset(pipeline.Config(**settings, output_dir=f"{s3.url}/keyed"))
    texts = written | pipeline.ReadDataset(f"{s3.url}/keyed") | beam.Map(lambda record: record["text"].tolist())
    assert_that(texts, equal_to(in_order.texts()))
    wait(p.run())

    assert len(engine.installations()) == workers
    assert Made(s3.get_folder("keyed", tmp_path / "keyed")).shards() == in_order.shards()
    assert Made(s3.get_folder("hashed", tmp_path / "hashed")).shards() == Made(tmp_path / "local").shards()


def test_after_a_worker_is_lost_a_rerun_gives_the_same_bytes(prism, s3, settings, make, tmp_path):
    def run():
        p = new_pipeline(prism)
        config = pipeline.Config(**settings, output_dir=f"{s3.url}/out")
        p | beam.Create(list(enumerate(RECORDS))) | pipeline.WriteDataset(config)
        wait(p.run())

    killed = []
    once = threading.Lock()
    uploads = []

    def kill_the_worker_that_uploads_a_shard(method, path):
        if method == "PUT" and ".staging/" in path and once.acquire(blocking=False):
            killed.extend(prism.workers())
            for worker in killed:
                worker.kill()

    with s3.interfering(kill_the_worker_that_uploads_a_shard), pytest.raises(Exception, match="FAILED"):
        run()
    assert killed
    assert "out/dataset.manifest.json" not in s3.list()

    with s3.interfering(lambda method, path: uploads.append(path) if method == "PUT" else None):
        run()
    assert Made(s3.get_folder("out", tmp_path / "out")).shards() == make(RECORDS, **settings).shards()
    assert uploads and not [path for path in uploads if "/tokenize/" in path]
