"""The exported transforms in a user's pipeline, on Beam's in-process runner."""

import collections
import datetime
import decimal
import json
import random
import runpy
import shutil
import sqlite3
import subprocess
import sys

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import pipeline
from pipeline.common.sizes import Sizes
from pipeline.stages.tokenize.stage import Tokenize
from pipeline.stages.write import Write
from pipeline.transforms import read_dataset
from pipeline.transforms.create_dataset import DatasetTransform
from pipeline.transforms.write_dataset import comparable
from tests import emulators
from tests.golden import jobs
from tests.support import ROOT, Made, library_encoder, listing, random_documents, write_jsonl

s3 = emulators.s3
DOCUMENTS = random_documents(120)
Row = collections.namedtuple("Row", ["text", "picture"])
RECORDS = jobs.make_records(150, seed=3)


def new_pipeline(*flags):
    return beam.Pipeline(FnApiRunner(), PipelineOptions(list(flags)))


def mixed_up(elements, seed=0):
    return random.Random(seed).sample(list(elements), len(list(elements)))


def write(elements, config, *flags):
    with new_pipeline(*flags) as p:
        p | beam.Create(elements) | pipeline.WriteDataset(config)


def as_lists(record):
    return {name: values.tolist() for name, values in record.items()}


def hidden_files(folder):
    return [path.name for path in folder.iterdir() if path.name.startswith(".")]


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(DatasetTransform, "sizes", Sizes(sorted_documents_bytes=12_000))


@pytest.fixture
def config(tmp_path, tokenizers):
    usual = {"encoder_path": tokenizers["bpe"], "chunk_size": 16, "output_dir": tmp_path / "out"}
    return lambda **settings: pipeline.Config(**usual | settings)


@pytest.fixture(scope="module")
def golden_inputs(tmp_path_factory):
    return jobs.write_inputs(tmp_path_factory.mktemp("golden"))


def test_importing_the_package_does_not_import_beam():
    script = "import pipeline, sys; pipeline.Config; sys.exit('apache_beam' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_create_gives_the_pinned_bytes_and_the_manifest(golden_inputs, tmp_path):
    name = "sft, everything"
    config = pipeline.Config(**jobs.settings_of(name, golden_inputs), output_dir=tmp_path / "out")
    for _ in ("made", "up to date"):
        with new_pipeline() as p:
            manifests = p | pipeline.CreateDataset(config)
            assert_that(manifests, lambda found: equal_to([Made(tmp_path / "out").manifest])(found))
        assert jobs.shard_hashes(tmp_path / "out") == jobs.pinned_hashes(name)
        assert not hidden_files(tmp_path / "out")


def test_several_in_one_pipeline_need_no_labels_and_may_share_a_work_folder(config, make, tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", DOCUMENTS)
    shared = {"work_dir": tmp_path / "work"}
    with new_pipeline() as p:
        p | pipeline.CreateDataset(config(input_dir=corpus, output_dir=tmp_path / "a", **shared))
        p | pipeline.CreateDataset(config(input_dir=corpus, output_dir=tmp_path / "b", shuffle=True, **shared))
        pairs = p | beam.Create(list(enumerate(DOCUMENTS)))
        pairs | pipeline.WriteDataset(config(output_dir=tmp_path / "c", **shared))
        written = pairs | pipeline.WriteDataset(config(output_dir=tmp_path / "d", shuffle=True, **shared))
        records = written | pipeline.ReadDataset(tmp_path / "d") | beam.Map(as_lists)
        assert_that(records, equal_to(make(DOCUMENTS, shuffle=True).records()))
    assert Made(tmp_path / "a").shards() == Made(tmp_path / "c").shards() == make(DOCUMENTS).shards()
    assert Made(tmp_path / "b").shards() == Made(tmp_path / "d").shards() != Made(tmp_path / "a").shards()
    assert not listing(tmp_path / "work")


@pytest.mark.parametrize("name", ["dataset", "dataset_2"])
def test_two_that_would_clash_are_refused(config, name):
    documents = new_pipeline() | beam.Create(DOCUMENTS)
    documents | pipeline.WriteDataset(config())
    with pytest.raises(pipeline.SettingsError, match='already writes a dataset named "dataset"'):
        documents | "Again" >> pipeline.WriteDataset(config(name=name))


def test_reading_must_wait_for_the_transform_that_replaces_the_dataset(make, config):
    folder = make(DOCUMENTS).folder
    p = new_pipeline()
    written = p | beam.Create(DOCUMENTS) | pipeline.WriteDataset(config(output_dir=folder, overwrite=True))
    with pytest.raises(pipeline.SettingsError, match="may read the older one"):
        p | "Too early" >> pipeline.ReadDataset(folder)
    written | pipeline.ReadDataset(folder)


EVERY_KIND = {
    "curated": {
        "dedupe": True,
        "near_dedupe": True,
        "shuffle": True,
        "shuffle_records": True,
        "provenance": True,
        "where": "site > 5",
        "filter": [lambda record: len(record["title"]) > 6],
        "validation_fraction": 0.2,
    },
    "sft": {"objective": "sft", "encoder_path": "bpe", "chunk_size": 96},
    "seq2seq": {**jobs.SEQ2SEQ, **jobs.TRUNCATED},
    "span_corruption": {**jobs.SPANS, "encoder_path": ROOT / "tokenizers_cfg/sample"},
    "mlm": jobs.MLM,
    "preference": {"objective": "preference", "encoder_path": "bpe", "chunk_size": 96},
    "classification": {"objective": "classification", "label_field": "kind", "keep_fields": ["site"]},
    "tagging": {"objective": "token_classification", "encoder_path": "wordpiece"},
}


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_keyed_rows_give_the_bytes_of_a_file_in_that_order(golden_inputs, make, tmp_path, kind):
    settings = {"chunk_size": 64} | EVERY_KIND[kind]
    settings["encoder_path"] = golden_inputs / settings.get("encoder_path", "bpe")
    rows = [row | {"kind": "abc"[row["site"] % 3]} for row in RECORDS]
    if kind == "preference":
        rows = [{"prompt": row["title"], "chosen": row["text"][:40], "rejected": row["kind"]} for row in rows]
    if kind == "tagging":
        rows = [{"tokens": (words := row["title"].split()), "ner_tags": [row["kind"]] * len(words)} for row in rows]
    write(mixed_up(list(enumerate(rows))), pipeline.Config(**settings, output_dir=tmp_path / "out"))
    made, expected = Made(tmp_path / "out"), make(rows, **settings)
    assert made.manifest["inputs"][0]["files"] > 1
    assert made.shards() == expected.shards()
    assert made.manifest["documents"] == expected.manifest["documents"]
    assert not hidden_files(tmp_path / "out")


def test_workers_need_none_of_the_launchers_other_files(config, make, tokenizers, tmp_path):
    tokenizer = shutil.copytree(tokenizers["bpe"], tmp_path / "tokenizer")
    settings = {"decontaminate": [write_jsonl(tmp_path / "eval.jsonl", DOCUMENTS[:20])]}
    held_out = write_jsonl(tmp_path / "held.jsonl", DOCUMENTS[100:110])
    settings["validation_input"] = [held_out, pipeline.Input(documents=DOCUMENTS[110:])]
    expected = make(DOCUMENTS[:100], **settings)
    with new_pipeline() as p:
        pairs = p | beam.Create(list(enumerate(DOCUMENTS[:100])))
        pairs | pipeline.WriteDataset(config(encoder_path=tokenizer, **settings))
        shutil.rmtree(tokenizer)
        (tmp_path / "eval.jsonl").unlink()
    assert Made(tmp_path / "out").shards() == expected.shards()
    assert Made(tmp_path / "out").manifest["documents"]["skipped"]["contaminated"]


def test_without_keys_the_bytes_depend_on_the_documents_alone(config, tokenizers, tmp_path, monkeypatch):
    texts = DOCUMENTS + DOCUMENTS[:5]
    write([{"picture": b"\xff", "text": text} for text in texts], config(packing="none", chunk_size=None))
    monkeypatch.setattr(DatasetTransform, "sizes", Sizes())
    for name, make_row in {"tuples": Row, "rows": beam.Row}.items():
        with new_pipeline("--direct_num_workers=3") as p:
            rows = p | beam.Create(mixed_up(texts)) | beam.Map(lambda text, kind: kind(text=text, picture=1), make_row)
            rows | pipeline.WriteDataset(config(packing="none", chunk_size=None, output_dir=tmp_path / name))
        assert Made(tmp_path / name).shards() == Made(tmp_path / "out").shards()
    encode = library_encoder(tokenizers["bpe"])
    assert sorted(ids[:-1] for ids in Made(tmp_path / "out").texts()) == sorted(list(encode(text)) for text in texts)


def test_equal_keys_are_ordered_by_content(config, tmp_path):
    pairs = [((number % 3, "x"), text) for number, text in enumerate(DOCUMENTS)]
    write(pairs, config())
    write(mixed_up(pairs), config(output_dir=tmp_path / "again"))
    assert Made(tmp_path / "again").shards() == Made(tmp_path / "out").shards()


def test_keys_of_every_type_have_one_order():
    noon = datetime.datetime(2030, 1, 1, 12, tzinfo=datetime.UTC)
    earlier = datetime.datetime.fromisoformat("2030-01-01T13:00+02:00")
    keys = [None, -3, 2, decimal.Decimal("2.5"), 10.0, 2**70, "10", "2", b"a", earlier, noon, (1, None), (1, "a"), (2,)]
    assert sorted(mixed_up(keys), key=comparable) == keys


def test_a_rerun_is_up_to_date_and_other_documents_need_overwrite(config, tmp_path):
    write(DOCUMENTS, config())
    before = listing(tmp_path / "out")
    write(mixed_up(DOCUMENTS), config())
    assert listing(tmp_path / "out") == before
    with pytest.raises(pipeline.SettingsError, match="Pass --overwrite"):
        write(DOCUMENTS[1:], config())
    write(DOCUMENTS[1:], config(overwrite=True))
    assert Made(tmp_path / "out").manifest["documents"]["read"] == len(DOCUMENTS) - 1
    assert not hidden_files(tmp_path / "out")


def test_a_rerun_goes_on_from_the_finished_stages(config, make, tmp_path, monkeypatch):
    expected = make(DOCUMENTS, shuffle=True).shards()
    pairs = list(enumerate(DOCUMENTS))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Write, "run", lambda *_: 1 / 0)
        write(pairs, config(shuffle=True))
    monkeypatch.setattr(Tokenize, "run", lambda *_: 1 / 0)
    write(mixed_up(pairs), config(shuffle=True))
    assert Made(tmp_path / "out").shards() == expected


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([], "the PCollection that WriteDataset got is empty"),
        ([b"raw"], "an element that WriteDataset got: the document is bytes, not text"),
        ([(1, "title", "body")], "in which the document is a tuple"),
        ([({"a": 1}, "text")], "whose key, .*, cannot be sorted"),
        ([(float("nan"), "text")], "cannot be sorted"),
        ([{"body": "text"}], r"<documents>/\w+\.jsonl, line 1: .*body"),
    ],
)
def test_bad_elements_are_explained(config, elements, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        write(elements, config())


def test_mistakes_are_raised_before_the_pipeline_runs(config, make, tmp_path):
    p = new_pipeline()
    documents = p | beam.Create(DOCUMENTS)
    unbounded = p | "Unbounded" >> beam.Impulse()
    unbounded.is_bounded = False
    mistakes = {
        "takes a Config, not a dict": lambda: pipeline.CreateDataset({}),
        "runner does not apply": lambda: pipeline.CreateDataset(config(runner="FlinkRunner")),
        "dry_run does not apply": lambda: pipeline.WriteDataset(config(dry_run=True)),
        "no input is given": lambda: p | "1" >> pipeline.CreateDataset(config()),
        "takes no PCollection": lambda: documents | "2" >> pipeline.CreateDataset(config()),
        "takes one PCollection": lambda: p | "3" >> pipeline.WriteDataset(config()),
        "in place of input_dir": lambda: documents | "4" >> pipeline.WriteDataset(config(input_dir=tmp_path)),
        "missing.json": lambda: documents | "5" >> pipeline.WriteDataset(config(encoder_path="/missing.json")),
        "unbounded": lambda: unbounded | "6" >> pipeline.WriteDataset(config()),
        "is not a dataset": lambda: p | pipeline.ReadDataset(tmp_path / "nothing"),
        'has no split "test"': lambda: p | pipeline.ReadDataset(make(DOCUMENTS).folder, "test"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(pipeline.SettingsError, match=message):
            mistake()
    assert not (tmp_path / "out").exists()


def test_the_pipelines_options_reach_the_object_store(s3, config, make, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.endpoint}/not-the-store")
    expected = make(DOCUMENTS)
    with new_pipeline(f"--s3_endpoint_url={s3.endpoint}") as p:
        pairs = p | beam.Create(list(enumerate(DOCUMENTS)))
        written = pairs | pipeline.WriteDataset(config(output_dir=f"{s3.url}/out"))
        assert_that(written | pipeline.ReadDataset(f"{s3.url}/out") | beam.Map(as_lists), equal_to(expected.records()))
    assert Made(s3.get_folder("out", tmp_path / "out")).shards() == expected.shards()


@pytest.mark.parametrize(
    "settings",
    [{}, {"compression": "gzip"}, {"write_index": True, "num_shards": 2}, {"output_format": "parquet"}],
    ids=str,
)
def test_read_cuts_shards_and_gives_tensorflows_records(make, monkeypatch, settings):
    made = make(DOCUMENTS, packing="best_fit", validation_fraction=0.3, **settings)
    ranges = []
    read_range = read_dataset.random_access.read_range
    monkeypatch.setattr(read_dataset, "MIN_PART_BYTES", 1000)
    monkeypatch.setattr(
        read_dataset.random_access, "read_range", lambda *given: ranges.append(given[1]) or read_range(*given)
    )
    with new_pipeline() as p:
        for split in ("train", "validation"):
            records = p | pipeline.ReadDataset(made.folder, split=split) | f"{split} lists" >> beam.Map(as_lists)
            assert_that(records, equal_to(made.records(split)), label=split)
    assert sum(one.start > 0 for one in ranges) >= 8


def test_read_names_a_damaged_record(make):
    made = make(DOCUMENTS)
    (path,) = made.shard_paths()
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(pipeline.DataError, match=f"record {made.manifest['splits']['train']['records'] - 1}, "):
        p = new_pipeline()
        p | pipeline.ReadDataset(made.folder)
        p.run()


def test_the_sqlite_example(make, tmp_path):
    script = ROOT / "examples/from_sqlite.py"
    database = runpy.run_path(str(script))["make_sample_database"](tmp_path / "articles.db")
    with sqlite3.connect(database) as connection:
        connection.execute("UPDATE articles SET draft = 1 WHERE id = 1")
    done = subprocess.run([sys.executable, script, tmp_path / "out", database], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    articles = list(map(json.loads, (ROOT / "examples/corpus/articles.jsonl").read_text().splitlines()))
    expected = make(articles[1:], encoder_path="sample", chunk_size=128)
    assert Made(tmp_path / "out").shards() == expected.shards()
    assert done.stdout == f"{len(expected.records())} records in {tmp_path / 'out'}\n"


def test_the_transforms_take_a_split_for_each_input(config, tmp_path):
    held_out = [write_jsonl(tmp_path / f"{name}.jsonl", DOCUMENTS[at : at + 5]) for at, name in ((0, "a"), (5, "b"))]
    write(DOCUMENTS, config(validation_input=held_out, validation_per_input=True, packing="none", chunk_size=None))
    made = Made(tmp_path / "out")
    assert [split["records"] for split in made.manifest["splits"].values()] == [110, 5, 5]
    with new_pipeline() as p:
        read = p | pipeline.ReadDataset(made.folder, "validation_b") | beam.Map(as_lists)
        assert_that(read, equal_to(made.records("validation_b")))


def test_write_excludes_a_dataset_and_a_list(config, make, tmp_path):
    earlier = make(DOCUMENTS[:40], provenance=True, remainder="keep").folder
    (tmp_path / "ids.txt").write_text("40\n")
    records = [{"id": number, "text": text} for number, text in enumerate([*DOCUMENTS, DOCUMENTS[40]])]
    write(list(enumerate(records)), config(id_field="id", exclude_dataset=earlier, exclude_ids=tmp_path / "ids.txt"))
    assert Made(tmp_path / "out").shards() == make(DOCUMENTS[41:]).shards()
    assert not hidden_files(tmp_path / "out")
