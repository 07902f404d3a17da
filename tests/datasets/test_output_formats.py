"""--output_format array_record, raw and megatron hold what TFRecords would, and their own readers agree."""

import os
import re
import resource
import signal
import sys

import numpy as np
import pytest

import pipeline
from pipeline import Config, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.show import shown
from tests import tiny_tokenizers
from tests.datasets.kinds import KINDS, RECORDS, make_kind, plain
from tests.emulators import bucket  # noqa: F401
from tests.runtime.real_runs import Run
from tests.support import Made, command, create, library_encoder, listing, random_documents, write_jsonl

DOCUMENTS = random_documents(120)
each_format = pytest.mark.parametrize("output_format", ["array_record", "raw", "megatron"])


def whole(output_format):
    """The settings for one document a record."""
    return {"output_format": output_format, "packing": "none"}


@pytest.fixture
def flags(tmp_path, tokenizers, output_format):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    return ["--input_dir", corpus, "--encoder_path", tokenizers["bpe"], "--output_format", output_format]


@pytest.mark.parametrize("kind", KINDS)
def test_array_record_holds_what_tfrecord_holds(make, tokenizers, kind):
    usual = make_kind(make, tokenizers, kind)
    made = make_kind(make, tokenizers, kind, output_format="array_record", num_shards=2)
    expected = plain(usual.records())
    assert plain(made.records()) == expected  # by Grain
    assert plain(pipeline.open_dataset(made.folder)) == expected
    assert plain(pipeline.tf_dataset(made.folder).as_numpy_iterator()) == expected
    for key in ("documents", "tokens", "features"):
        assert made.manifest[key] == usual.manifest[key]
    ours, theirs = (next(shown(find_dataset(str(one.folder)), "train", 1, 1, False)) for one in (made, usual))
    assert ours.splitlines()[1:] == theirs.splitlines()[1:]


@pytest.mark.parametrize("kind", ["best_fit", "preference", "regression", "kept_numbers", "kept_text"])
def test_tfds_reads_array_record(make, tokenizers, kind):
    import tensorflow_datasets as tfds

    settings = {"output_format": "array_record", "trainer": "tfds", "num_shards": 2, "validation_fraction": 0.3}
    made = make_kind(make, tokenizers, kind, **settings)
    builder = tfds.builder_from_directory(str(made.folder))
    for split in ("train", "validation"):
        assert plain(builder.as_data_source(split)) == plain(made.records(split))


def test_array_record_in_a_folder_whose_name_is_not_utf8(make, tmp_path):
    made = make(DOCUMENTS, output_format="array_record", output_dir=tmp_path / os.fsdecode(b"caf\xe9"))
    assert plain(pipeline.open_dataset(made.folder)) == make(DOCUMENTS).records()


def test_maxtext_takes_array_record(make):
    made = make(DOCUMENTS, output_format="array_record", trainer="maxtext")
    assert made.texts() == make(DOCUMENTS, trainer="maxtext").texts()


@pytest.mark.parametrize(("vocab_size", "id_bytes"), [(65_499, 2), (65_500, 4), (70_000, 4)])
def test_megatron_holds_each_document_with_its_separator(make, tmp_path, vocab_size, id_bytes):
    tokenizer = tiny_tokenizers.numbered_words(tmp_path / "tokenizer", vocab_size)
    documents = [f"w{vocab_size - 1} w1", "w40000", "w2 w3 w4"]
    made = make(documents, encoder_path=tokenizer, output_format="megatron")
    encode = library_encoder(tokenizer)
    assert made.texts() == [[*encode(document), 0] for document in documents]
    assert made.shard_paths()[0].stat().st_size == 9 * id_bytes
    assert plain(pipeline.open_dataset(made.folder)) == made.records()


@pytest.mark.parametrize(("vocab_size", "dtype"), [(65_536, "<u2"), (65_537, "<u4")])
def test_raw_is_the_ids_and_nothing_else(make, tmp_path, monkeypatch, vocab_size, dtype):
    monkeypatch.setattr("pipeline.datasets.containers.raw._BLOCK_RECORDS", 2)
    tokenizer = tiny_tokenizers.numbered_words(tmp_path / "tokenizer", vocab_size)
    made = make([f"w{vocab_size - 1} w1", "w40000", "w2 w3 w4"], encoder_path=tokenizer, **whole("raw"))
    assert np.fromfile(made.shard_paths()[0], dtype).tolist() == [vocab_size - 1, 1, 0, 40_000, 0, 2, 3, 4, 0]
    expected = [{"text": ids} for ids in ([vocab_size - 1, 1, 0], [40_000, 0], [2, 3, 4, 0])]
    assert plain(pipeline.open_dataset(made.folder)) == expected
    assert plain(pipeline.tf_dataset(made.folder).as_numpy_iterator()) == expected


def test_a_megatron_index_of_several_blocks(make, monkeypatch):
    monkeypatch.setattr("pipeline.datasets.containers.megatron._BLOCK_SEQUENCES", 8)
    made = make(DOCUMENTS, **whole("megatron"))
    assert made.records() == make(DOCUMENTS, packing="none").records() == plain(pipeline.open_dataset(made.folder))


@pytest.mark.parametrize("output_format", ["raw", "megatron"])
def test_arrays_are_curated_shuffled_and_traced_as_tfrecord_is(make, output_format):
    settings = {"shuffle_records": True, "repeat": 1.5, "max_tokens": 5000, "validation_fraction": 0.2}
    usual, made = (make(DOCUMENTS, provenance=True, **settings, **whole(name)) for name in ("tfrecord", output_format))
    assert (made.records(), made.records("validation")) == (usual.records(), usual.records("validation"))
    assert made.manifest["tokens"] == usual.manifest["tokens"]
    ours, theirs = (command("trace", one.folder, "--record", 7).stdout.split(", line ") for one in (made, usual))
    assert ours[1] == theirs[1]


@each_format
def test_the_bytes_do_not_depend_on_how_the_work_is_cut(make, output_format):
    def files(made):
        return {name: data for name, data in listing(made.folder).items() if "manifest" not in name}

    documents = random_documents(1500)  # several of ArrayRecord's blocks
    cut = make(documents, Sizes(read_tokens=3000, block_tokens=500), processes=2, num_shards=2, **whole(output_format))
    assert files(cut) == files(make(documents, num_shards=2, **whole(output_format)))


@each_format
def test_the_output_can_be_on_an_object_store(make, bucket, tmp_path, tokenizers, output_format):  # noqa: F811
    settings = {"encoder_path": tokenizers["bpe"], "num_shards": 2, "processes": 1} | whole(output_format)
    local = make(DOCUMENTS, **settings)
    pipeline.run(Config(output_dir=f"{bucket.url}/out", **settings), documents=DOCUMENTS)
    remote = Made(bucket.get_folder("out", tmp_path / "copy"))
    assert listing(remote.folder).keys() == listing(local.folder).keys()
    assert remote.shards() == local.shards() and remote.records() == local.records()


@each_format
@pytest.mark.parametrize("place", [r"/\.dataset\.staging/.*part", r"/out/dataset_00001"])
def test_a_killed_run_is_resumed(make, flags, tmp_path, output_format, place):
    flags += ["--packing", "none", "--num_shards", 3, "--output_dir", tmp_path / "out", "--processes", 1]
    with Run(flags, tmp_path, f"kill_launcher:{place}") as run:
        assert run.finish() == -signal.SIGKILL
    rerun = create(*flags, "--log_level", "debug")
    assert rerun.returncode == 0 and not re.search(r"tokenize: task \w+ starts", rerun.stderr)
    undisturbed = make(DOCUMENTS, num_shards=3, **whole(output_format))
    assert Made(tmp_path / "out").shards() == undisturbed.shards()
    assert Made(tmp_path / "out").records() == undisturbed.records()
    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(undisturbed.folder))


@pytest.mark.parametrize("output_format", ["array_record"])
def test_a_write_that_fails_inside_the_library_is_explained(flags, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # a shard has at least 131,072 bytes

    flags += ["--chunk_size", 16, "--output_dir", tmp_path / "out", "--processes", 1, "--quiet"]
    failed = create(*flags, preexec_fn=limit_file_size)
    assert re.fullmatch(r"error: .*/out: File too large\n  Free some space there.*\n", failed.stderr)
    assert create(*flags).returncode == 0


def test_another_format_replaces_a_dataset_only_with_overwrite(make, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    out = make(corpus, **whole("tfrecord")).folder
    for name, extensions in [("megatron", {".bin", ".idx"}), ("array_record", {".array_record"})]:
        with pytest.raises(SettingsError, match=rf"made with --output_format \w+, not {name}"):
            make(corpus, output_dir=out, **whole(name))
        make(corpus, output_dir=out, overwrite=True, **whole(name))
        assert {path.suffix for path in out.glob("dataset_*")} == extensions


def test_overwrite_fixes_a_damaged_megatron_index(make, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    made = make(corpus, **whole("megatron"))
    index = made.shard_paths()[0].with_suffix(".idx")
    intact = index.read_bytes()
    index.write_bytes(intact[:-1] + b"\1")
    make(corpus, output_dir=made.folder, overwrite=True, **whole("megatron"))
    assert index.read_bytes() == intact


@pytest.mark.parametrize(
    ("output_format", "name"),
    [("megatron", "dataset_old.bin"), ("megatron", "dataset_00000_120.idx"), ("array_record", "dataset_.array_record")],
)
def test_a_users_file_is_never_replaced_or_mixed_in(make, tmp_path, output_format, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(pipeline.PipelineError, match=name):
        make(DOCUMENTS, output_dir=tmp_path, overwrite=True, **whole(output_format))
    assert (tmp_path / name).read_text() == "mine"


@each_format
def test_our_shards_in_an_input_folder_are_passed_over(make, tmp_path, output_format):
    folder = write_jsonl(tmp_path / "in/corpus.jsonl", DOCUMENTS).parent
    first = make(folder, output_dir=folder, validation_fraction=0.2, **whole(output_format))
    assert make(folder).manifest["documents"] == first.manifest["documents"]


@each_format
def test_the_estimate_is_near(make, output_format):
    documents = random_documents(3000, words=(3, 20))
    estimate = make(documents, dry_run=True, **whole(output_format)).manifest["shard_bytes"]
    written = sum(path.stat().st_size for path in make(documents, **whole(output_format)).folder.rglob("dataset_*"))
    assert estimate == pytest.approx(written, rel=0.2)


@pytest.mark.parametrize(
    ("output_format", "settings", "why"),
    [
        ("array_record", {"compression": "gzip"}, "--compression gzip"),
        ("array_record", {"write_index": True}, "an index of its own"),
        ("array_record", {"trainer": "gpt-neo"}, "expects another format"),
        ("array_record", {"write_dataset_config": True}, "only TFRecords"),
        ("megatron", {"trainer": "tfds"}, "expects another format"),
        ("megatron", {"objective": "sft"}, "--objective sft"),
        ("megatron", {"packing": "concat"}, "whole documents"),
        ("megatron", {"keep_fields": ["title"]}, "--keep_fields"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(output_format, settings, why):
    with pytest.raises(SettingsError, match=why):
        Config(output_format=output_format, **settings)


def test_a_missing_library_is_named_before_any_work(make, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record.python", None)
    with pytest.raises(SettingsError, match="pip install 'array-record"):
        make(RECORDS, output_format="array_record", output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("output_format", "pattern"), [("array_record", "*.array_record"), ("megatron", "*.bin")])
def test_a_glob_of_other_shards_is_not_called_damaged(make, tmp_path, output_format, pattern):
    make(random_documents(20), output_format=output_format, packing="none", output_dir=tmp_path / "out", num_shards=2)
    done = command("verify", tmp_path / "out" / pattern)
    assert done.returncode == 2 and "no TFRecord file" in done.stderr


def test_the_estimate_knows_that_small_array_record_shards_are_padded(make):
    settings = {"output_format": "array_record", "num_shards": 8}
    shards = make(random_documents(50), **settings).manifest["splits"]["train"]["shards"]
    estimate = make(random_documents(50), dry_run=True, **settings).manifest
    assert estimate["shard_bytes"] == pytest.approx(sum(shard["bytes"] for shard in shards), rel=0.1)
