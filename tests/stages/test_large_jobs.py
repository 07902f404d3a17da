"""The ways of a job with millions of files, on a small corpus: chunks, indexes, bundles, and clean-up in tasks."""

from dataclasses import replace

import pytest

import pipeline
from pipeline.common import compressed_list
from pipeline.common.sizes import Sizes
from pipeline.planning import fingerprints
from pipeline.runtime import work_files
from pipeline.runtime.execution import where_to_resume
from pipeline.runtime.external_sort import SortedFiles
from tests import emulators
from tests.golden import jobs
from tests.saved_job import SavedJob
from tests.support import Made, listing, random_documents, run_with_sizes, write_jsonl

LARGE = Sizes(
    block_bytes=30_000,
    batch_characters=30_000,
    token_file_bytes=12_000,
    sort_task_bytes=24_000,
    bucket_bytes=12_000,
    fan_out=4,
    queues_per_level=2,
    many_tasks=2,
    many_token_files=0,
    prefix_digits=0,
    files_per_move=2,
)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(compressed_list.CompressedList, "page_items", 7)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return jobs.write_inputs(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("name", ["lm, everything", "lm, best_fit, everything", "sft, pairs, everything"])
def test_the_shards_have_the_pinned_hashes(inputs, tmp_path, name):
    job = SavedJob(pipeline.Config(**jobs.settings_of(name, inputs), output_dir=tmp_path), LARGE)
    job.run_until("shuffle_2")
    assert 1 < len(job.state().get(SortedFiles).files) <= 2 * LARGE.many_tasks
    assert any(file.is_index for file in job.state().get(SortedFiles).files)
    job.run_until(None)
    assert jobs.shard_hashes(tmp_path) == jobs.pinned_hashes(name)
    assert not list(tmp_path.glob(".*"))


def test_curation_gives_the_same_dataset(inputs, tmp_path):
    settings = jobs.settings_of("lm", inputs) | {"near_dedupe": True, "dedupe": True, "weights": [0.8, 0.2]}
    settings |= {"provenance": True, "shuffle_records": True, "processes": 1}
    pipeline.run(pipeline.Config(**settings, output_dir=tmp_path / "usual"))
    SavedJob(pipeline.Config(**settings, output_dir=tmp_path / "large"), LARGE).run_until(None)
    usual, large = Made(tmp_path / "usual"), Made(tmp_path / "large")
    assert large.shards() == usual.shards()
    assert large.manifest["documents"] == usual.manifest["documents"]
    assert table_of(large) == table_of(usual)


def table_of(dataset):
    import pyarrow.parquet as pq

    return pq.read_table(dataset.folder / "dataset.documents").to_pylist()


@pytest.fixture
def config(tmp_path, tokenizers):
    corpus = write_jsonl(tmp_path / "in.jsonl", random_documents(200))
    settings = {"chunk_size": 16, "shuffle": True, "num_shards": 5, "processes": 1}
    return pipeline.Config(input_dir=corpus, encoder_path=tokenizers["bpe"], output_dir=tmp_path / "out", **settings)


def test_a_local_run_gives_the_same_shards(config, tmp_path):
    run_with_sizes(replace(config, processes=2), replace(LARGE, prefix_digits=1))
    pipeline.run(replace(config, output_dir=tmp_path / "usual"))
    assert Made(config.output_dir).shards() == Made(tmp_path / "usual").shards()


def test_kept_tokens_are_not_cleaned_up(config, tmp_path):
    SavedJob(replace(config, keep_work_dir=True), LARGE).run_until(None)
    assert list(tmp_path.glob("out/.dataset.work/tokenize/*.tokens"))


@pytest.mark.parametrize(("moves", "by_rerun"), [(0, True), (1, True), (99, True), (1, False)])
def test_a_commit_whose_moves_were_stopped_is_finished(config, tmp_path, moves, by_rerun):
    pipeline.run(replace(config, seed=1, num_shards=7))
    job = SavedJob(replace(config, overwrite=True), LARGE)
    job.run_until("commit")
    (commit,) = job.stages
    for bundle in list(job.executor.plan(commit, job.checkpoint))[:moves]:
        job.executor.run(commit, bundle)
    assert not (tmp_path / "out/dataset.manifest.json").exists()
    if by_rerun:
        run_with_sizes(replace(config, overwrite=True), LARGE)
    else:
        job.attempt_commit()
    pipeline.run(replace(config, output_dir=tmp_path / "usual"))
    assert listing(tmp_path / "out").keys() == listing(tmp_path / "usual").keys()
    assert Made(config.output_dir).shards() == Made(tmp_path / "usual").shards()


def test_on_an_object_store_the_workers_delete_the_tokens_and_move_the_shards(config, tmp_path, monkeypatch):
    pipeline.run(config)
    with emulators.gcs_bucket() as bucket:
        job = SavedJob(replace(config, output_dir=f"{bucket.url}/out"), replace(LARGE, bucket_bytes=24_000))
        stages = list(job.stages)
        job.run_until("select")

        monkeypatch.setattr(work_files, "LOOKED_UP_AT_ONCE", 1)
        key = next(key for key in bucket.list("out/") if key.endswith(".tokens"))
        content = bucket.get(key)
        bucket.put(key, content[:-1])
        assert where_to_resume(job.handle.load().job, stages) == (0, "")
        bucket.put(key, content)
        assert where_to_resume(job.handle.load().job, stages) == (1, job.checkpoint)

        job.run_until("commit")
        assert not [key for key in bucket.list("out/") if key.endswith((".tokens", ".selection", ".checkpoint"))]
        (commit,) = job.stages
        results = [
            one for bundle in job.executor.plan(commit, job.checkpoint) for one in job.executor.run(commit, bundle)
        ]
        for _ in range(2):  # a runner may do it again
            job.executor.finish(commit, job.checkpoint, results)
        assert {key.removeprefix("out/") for key in bucket.list("out/")} == listing(tmp_path / "out").keys()
        for path, shard in Made(config.output_dir).shards().items():
            assert bucket.get(f"out/{path}") == shard


@pytest.mark.parametrize("odd_name", ["é.txt", "\udcff.txt"])
def test_a_compressed_listing_is_the_same_corpus(config, tmp_path, monkeypatch, odd_name):
    for name, text in zip([odd_name, *(f"{n % 3}/{n}.txt" for n in range(40))], random_documents(41), strict=True):
        (tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "files" / name).write_text(text)
    (tmp_path / "files/README.md").write_text("About")
    config = replace(config, input_dir=[tmp_path / "files", tmp_path / "files/1"], shuffle=False)
    usual = pipeline.run(config)
    monkeypatch.setattr(compressed_list, "LONG", 5)
    monkeypatch.setattr(fingerprints, "_FILES_HASHED_AT_ONCE", 3)
    assert pipeline.run(replace(config, output_dir=tmp_path / "again")) == usual
    assert usual["passed_over"]["named twice"]["count"] == 13
