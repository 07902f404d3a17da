"""Named inputs, and a validation split for each."""

import itertools
import json

import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import Config, Input, SettingsError
from pipeline.cli.create import parse_config
from pipeline.config.sources import split_names
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.report import render_report
from pipeline.inspection.summary import of_dataset
from pipeline.inspection.trace import Provenance
from pipeline.inspection.verify import Workers, verify
from pipeline.planning.dropped_texts import dropped_texts
from tests.datasets.kinds import plain
from tests.support import library_encoder, listing, random_documents, reference_records, write_jsonl

TEXT = {"objective": "text", "output_format": "jsonl", "chunk_size": None}


@pytest.fixture
def corpus(tmp_path):
    """The texts and the paths of three files."""
    documents = random_documents(300)
    texts = {name: documents[start::3] for start, name in enumerate(("web_a", "code", "web_b"))}
    return texts, {name: write_jsonl(tmp_path / "corpus" / f"{name}.jsonl", own) for name, own in texts.items()}


def named(paths, **settings):
    return [Input(path, name=name.partition("_")[0], **settings) for name, path in paths.items()]


def test_held_out_documents_go_to_the_split_of_their_input(make, corpus):
    texts, paths = corpus
    together = make(input_dir=named(paths), validation_fraction=0.2, shuffle=True, **TEXT)
    apart = make(input_dir=named(paths), validation_fraction=0.2, shuffle=True, validation_per_input=True, **TEXT)
    held_out = set(together.texts("validation"))
    assert list(apart.manifest["splits"]) == ["train", "validation_web", "validation_code"]
    assert apart.texts() == together.texts()
    assert apart.texts("validation_web") == [text for text in texts["web_a"] + texts["web_b"] if text in held_out]
    assert apart.texts("validation_code") == [text for text in texts["code"] if text in held_out]
    # Read as an input, its held-out shards stay out.
    assert make(apart.folder, **TEXT).texts() == apart.texts()


def test_no_prompt_of_any_validation_input_is_trained_on(make, tmp_path):
    def examples(name, numbers):
        records = [{"prompt": f"question {number}", "completion": f" from {name}"} for number in numbers]
        return write_jsonl(tmp_path / name / "data.jsonl", records)

    held_out = [examples("maths", [1, 2]), examples("law", [2, 3, 4])]
    settings = {"objective": "sft", "packing": "none", "chunk_size": 64, "provenance": True}
    made = make(examples("all", range(8)), validation_input=held_out, validation_per_input=True, **settings)
    records = {name: split["records"] for name, split in made.manifest["splits"].items()}
    assert records == {"train": 4, "validation_maths_data": 2, "validation_law_data": 3}
    rows = pq.read_table(made.folder / "dataset.documents").to_pylist()
    assert [row["line"] - 1 for row in rows if row["status"] == "duplicate"] == [1, 2, 3, 4]
    assert [entry["split"] for entry in made.manifest["inputs"]] == list(records)


@pytest.mark.parametrize(
    "settings",
    [
        {"write_index": True, "shuffle_records": True},
        {"output_format": "array_record"},
        {"output_format": "megatron"},
        {"output_format": "raw"},
        {"trainer": "tfds"},
    ],
    ids=str,
)
def test_every_reader_takes_the_splits(make, corpus, tokenizers, settings):
    texts, paths = corpus
    first, *others = named(paths)
    made = make(input_dir=first, validation_input=others, validation_per_input=True, provenance=True, **settings)
    dataset = find_dataset(str(made.folder))
    assert made.manifest["format_version"] == 3
    assert "is valid" in verify(dataset, None, Workers(1, ())).lines[0]
    encode = library_encoder(tokenizers["bpe"])
    for split, file in (("validation_code", "code"), ("validation_web", "web_b")):
        expected = reference_records(texts[file], encode, *made.manifest["tokenizer"]["separator"], 17)
        written, expected = (list(itertools.chain(*records)) for records in (made.texts(split), expected))
        assert written[: len(expected)] == expected  # whole documents leave no remainder
        assert plain(pipeline.open_dataset(made.folder, split)) == plain(made.records(split))
        assert Provenance(dataset).in_record(split, 0)[0].document.file == str(paths[file])
    # None of its files is taken for input.
    with pytest.raises(SettingsError, match=r"Passed over: \d+ our own output [^;]*(; 2 README[^;]*)?$"):
        make(made.folder)


def test_trainers_find_every_split(make, corpus):
    import tensorflow as tf
    import tensorflow_datasets as tfds

    settings = {"input_dir": named(corpus[1]), "validation_fraction": 0.2, "validation_per_input": True}
    made = make(trainer="mesh-transformer-jax", write_dataset_config=True, **settings)
    shards = {name: list(map(str, made.shard_paths(f"validation_{name}"))) for name in ("code", "web")}
    for name, expected in shards.items():
        assert (made.folder / f"dataset.{name}.val.index").read_text().splitlines() == expected
    pattern = json.loads((made.folder / "dataset.dataset_config.json").read_text())["eval_path"]
    assert sorted(tf.io.gfile.glob(pattern)) == shards["code"] + shards["web"]

    made = make(trainer="tfds", **settings)
    read = tfds.builder_from_directory(made.folder).as_dataset(split="validation_code")
    assert plain(read.as_numpy_iterator()) == plain(made.records("validation_code"))


def test_more_splits_than_a_byte_can_number(make, tmp_path):
    held_out = [write_jsonl(tmp_path / f"v{number}.jsonl", [f"text {number}"]) for number in range(257)]
    made = make(["text 255", "kept"], validation_input=held_out, validation_per_input=True, provenance=True, **TEXT)
    assert made.texts() == ["kept"]
    assert made.texts("validation_v256") == ["text 256"]
    rows = pq.read_table(made.folder / "dataset.documents").to_pylist()
    assert [row["places"][0]["split"] for row in rows[1:]] == list(made.manifest["splits"])


def test_old_splits_go_and_other_files_stay(make, corpus, tmp_path):
    settings = {"input_dir": named(corpus[1]), "validation_fraction": 0.2, "output_dir": tmp_path / "out"}
    make(validation_per_input=True, **settings)
    made = make(overwrite=True, **settings)
    assert not list(made.folder.glob("validation_*"))
    (made.folder / "validation_web").mkdir()
    (made.folder / "validation_web/dataset_mine.tfrecords").touch()
    before = listing(made.folder)
    with pytest.raises(SettingsError, match="be mixed with, such as validation_web/dataset_mine"):
        make(validation_per_input=True, overwrite=True, **settings)
    assert listing(made.folder) == before


def test_paths_that_share_a_name_are_mixed_as_one_input(make, corpus, tmp_path):
    texts, paths = corpus
    joined = write_jsonl(tmp_path / "web.jsonl", texts["web_a"] + texts["web_b"])
    expected = make(input_dir=[joined, paths["code"]], weights=[3, 1], max_tokens=9000)
    web = [paths["web_a"], paths["web_b"]]
    code = Input(paths["code"], name="code", weight=1)
    for settings in (
        {"input_dir": [Input(web, name="web", weight=3), code]},
        {"input_dir": [Input(web[0], name="web"), Input(web[1], name="web", weight=3), code]},
        {"input_dir": [Input([*web, web[0]], name="web"), paths["code"]], "weights": [3, 1]},
    ):
        made = make(max_tokens=9000, **settings)
        assert made.shards() == expected.shards()
        for key in ("tokens", "share", "weight", "epochs", "read", "skipped"):
            assert [own[key] for own in made.manifest["inputs"]] == [own[key] for own in expected.manifest["inputs"]]
    apart = make(input_dir=named(paths), weights=[3, 1], max_tokens=9000).manifest["inputs"]
    assert [(own["name"], round(own["share"], 2)) for own in apart] == [("web", 0.75), ("code", 0.25)]


def test_the_name_stands_for_the_paths(make, tmp_path):
    files = {"a": ["one", "two"], "b": ["three"], "c": ["four", "one"]}
    a, b, c = (write_jsonl(tmp_path / f"{name}.jsonl", texts) for name, texts in files.items())
    (tmp_path / "job.toml").write_text(
        f'[[input]]\nname = "web"\npath = ["{a}", "{c}"]\n[[input]]\nname = "books"\npath = "{b}"\n'
    )
    inputs = parse_config("create", ["--config", str(tmp_path / "job.toml")]).input_dir
    made = make(input_dir=inputs, dedupe=True, provenance=True, **TEXT)
    dataset = find_dataset(str(made.folder))
    assert [(own["name"], own["path"], own["read"]) for own in made.manifest["inputs"]] == [
        ("web", f"{a}, {c}", 4),
        ("books", str(b), 1),
    ]
    assert pq.read_table(made.folder / "dataset.documents")["input"].to_pylist() == ["web"] * 4 + ["books"]
    assert "web: 1 of 4 (1 duplicate)" in "\n".join(of_dataset(dataset.manifest, "", None).lines)
    texts = dropped_texts(dataset.manifest)
    assert [(sample.input, sample.record, text) for sample, text in texts.items()] == [(0, 3, "text: one")]
    assert "<b>web</b>" in render_report(dataset, with_samples=True, dropped_texts=texts)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["data/web/", "data/the-stack/**/*.jsonl.zst", "wiki.en.txt"], ["web", "the_stack", "wiki_en"]),
        (["clean/validation_web", "clean/validation_code/"], ["web", "code"]),
        (["a/x/dev.csv", "b/x/dev.csv", "b/y/dev.csv", "b/test.csv"], ["a_x_dev", "b_x_dev", "y_dev", "test"]),
        (["-", "hf://datasets/org/c4@main", "https://me:secret@host/news.json?key=secret"], ["stdin", "c4", "news"]),
    ],
)
def test_an_input_without_a_name_takes_one_from_its_path(paths, names):
    config = Config(input_dir=paths, validation_fraction=0.1, validation_per_input=True)
    assert split_names(config)[1:] == [f"validation_{name}" for name in names]


@pytest.mark.parametrize("name", ["", "../up", "a b", "web*", "web\n", "c4.en", "-x", "é", "x" * 65, 7])
def test_a_name_must_suit_a_file(name):
    with pytest.raises(SettingsError, match="an input cannot have the name"):
        Input("corpus", name=name)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"validation_fraction": None}, "does nothing without --validation_fraction or --validation_input"),
        ({"input_dir": [Input("a", name="Web"), "web"]}, "would give both a and web the split validation_web"),
        ({"input_dir": ["."]}, "cannot name a split after the path ."),
        ({"input_dir": [Input("a", name="x", weight=1), Input("b", name="x", weight=2)]}, "different weights"),
        ({"input_dir": [Input(["a", "b"], name="x")], "weights": [1, 2]}, "2 weights for 1 input .paths that share"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(SettingsError, match=message):
        Config(**{"input_dir": "a", "validation_fraction": 0.1, "validation_per_input": True} | settings)
