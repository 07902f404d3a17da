"""nanoGPT, llm.c, OLMo-core and Megatron: the files hold what each one's loader expects, where the summary says."""

import glob
import itertools
import json
import pickle
import shlex

import numpy as np
import pytest

import pipeline
from pipeline import Config, SettingsError
from pipeline.cli.create import parse_config
from pipeline.common.sizes import Sizes
from pipeline.datasets.containers.base import Container
from pipeline.datasets.trainers import TRAINERS
from tests import tiny_tokenizers
from tests.support import library_encoder, loading_lines, random_documents, write_jsonl

DOCUMENTS = random_documents(120)
HELD_OUT = random_documents(20, seed=1)


@pytest.fixture
def stream(tokenizers):
    encode = library_encoder(tokenizers["bpe"])
    return lambda documents: [token for document in documents for token in [*encode(document), 0]]


@pytest.fixture
def held_out(tmp_path):
    return write_jsonl(tmp_path / "held_out.jsonl", HELD_OUT)


def ids_in(pattern, dtype="<u2", header=0):
    return [token for path in sorted(glob.glob(pattern)) for token in np.fromfile(path, dtype, offset=header).tolist()]


def flags_of(line):
    words = shlex.split(line)
    return dict(itertools.pairwise(words))


def test_nanogpt_gets_one_file_for_each_split_however_large(make, monkeypatch, stream, held_out):
    monkeypatch.setattr(Container, "shard_bytes", 1000)
    made = make(DOCUMENTS, trainer="nanogpt", validation_input=held_out)
    assert ids_in(f"{made.folder}/train.bin") == stream(DOCUMENTS)
    assert ids_in(f"{made.folder}/val.bin") == stream(HELD_OUT)
    vocab_size = made.manifest["tokenizer"]["vocab_size"]
    assert pickle.loads((made.folder / "meta.pkl").read_bytes()) == {"vocab_size": vocab_size}
    assert loading_lines(made) == [f"python train.py --dataset={made.folder} --block_size=16"]
    assert not made.warnings


def test_nanogpt_holds_documents_out_by_itself(make, stream):
    documents = random_documents(1000, words=(3, 9))
    made = make(documents, trainer="nanogpt")
    train, validation = (ids_in(f"{made.folder}/{name}.bin") for name in ("train", "val"))
    assert 2 < validation.count(0) < 25 and sorted(train + validation) == sorted(stream(documents))
    with pytest.raises(SettingsError, match=r"(?s)without val.bin.*--document_delimiter"):
        make([" ".join(documents)], trainer="nanogpt")
    with pytest.raises(SettingsError, match=r"--validation_fraction 0: .* without val.bin"):
        parse_config("create", ["--trainer", "nanogpt", "--validation_fraction", "0"])


def test_several_validation_splits(make, tmp_path, stream):
    held_out = {"web": HELD_OUT[:10], "old-books": HELD_OUT[10:]}
    inputs = [pipeline.Input(write_jsonl(tmp_path / name, texts), name=name) for name, texts in held_out.items()]

    def run(trainer):
        return make(
            DOCUMENTS, trainer=trainer, validation_input=inputs, validation_per_input=True, input_format="jsonl"
        )

    made = run("nanogpt")
    assert ids_in(f"{made.folder}/val.bin") == stream(held_out["web"]) and "split validation_web" in made.warnings
    assert ids_in(f"{made.folder}/val_old-books.bin") == stream(held_out["old-books"])
    pattern = flags_of(loading_lines(run("llm.c"))[0])["--input_val_bin"]
    assert sorted(ids_in(pattern, header=1024)) == sorted(stream(HELD_OUT))
    assert len(json.loads((run("megatron").folder / "dataset.blend.json").read_text())["valid"]) == 2 * 2
    assert loading_lines(run("olmo-core"))[-1].startswith("validation_old_books = ")


def test_nanogpts_vocabularies(make, tmp_path):
    def run(size):
        tokenizer = tiny_tokenizers.numbered_words(tmp_path / str(size), size)
        documents = [f"w{size - n} " * 20 for n in range(1, 20)]
        return make(documents, trainer="nanogpt", encoder_path=tokenizer, validation_fraction=0.5)

    assert not (run(50_257).folder / "meta.pkl").exists()  # with one, its sample.py would not decode GPT-2's ids
    assert max(ids_in(f"{run(65_536).folder}/*.bin")) == 65_535
    with pytest.raises(SettingsError, match="65,537 ids: it reads them as uint16"):
        run(65_537)


@pytest.mark.parametrize("name", ["train.bin", "val.bin", "meta.pkl"])
def test_nanogpts_own_files_are_never_replaced(make, tmp_path, held_out, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SettingsError, match=name):
        make(DOCUMENTS, trainer="nanogpt", output_dir=tmp_path, overwrite=True, validation_input=held_out, dry_run=True)
    make(DOCUMENTS, trainer="llm.c", output_dir=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_nanogpts_folder_may_hold_the_corpus(make, tmp_path):
    folder = write_jsonl(tmp_path / "data/corpus.jsonl", DOCUMENTS).parent
    settings = {"trainer": "nanogpt", "output_dir": folder, "validation_fraction": 0.2}
    first = make(folder, **settings)
    assert make(folder, **settings).manifest == first.manifest
    other = make(folder)
    assert other.manifest["documents"] == first.manifest["documents"] and not other.warnings


@pytest.mark.parametrize("settings", [{}, {"shuffle_records": True}, {"max_tokens": 5000, "dedupe": True}], ids=str)
def test_llm_cs_header_counts_the_ids_of_each_shard(make, tmp_path, stream, held_out, settings):
    sizes = Sizes(token_file_bytes=900, batch_characters=300, bucket_bytes=4000)
    settings = settings | {"trainer": "llm.c", "num_shards": 3, "validation_input": held_out}
    made = make(DOCUMENTS, sizes, output_dir=tmp_path / "out [1]", **settings)
    for data in made.shards().values():
        assert np.frombuffer(data, "<i4", 256).tolist() == [20240520, 1, (len(data) - 1024) // 2, *[0] * 253]
    python, cuda = map(flags_of, loading_lines(made))
    assert (python["--input_bin"], python["--input_val_bin"]) == (cuda["-i"], cuda["-j"])
    assert ids_in(cuda["-j"], header=1024) == stream(HELD_OUT)
    records = [record["text"].tolist() for record in pipeline.open_dataset(made.folder)]
    assert all(stream([document]) in records for document in DOCUMENTS[:10])
    assert ids_in(cuda["-i"], header=1024) == [token for record in records for token in record]


def test_llm_cs_header_for_a_large_vocabulary(make, tmp_path):
    tokenizer = tiny_tokenizers.numbered_words(tmp_path / "tokenizer", 65_537)
    made = make(["w65536 w1", "w2"], trainer="llm.c", encoder_path=tokenizer, chunk_size=4)
    assert np.fromfile(made.shard_paths()[0], "<i4").tolist() == [20240801, 7, 5, *[0] * 253, 65_536, 1, 0, 2, 0]
    [line] = loading_lines(made)
    assert "train_llama3.py" in line and "--input_val_bin" not in line


def test_llm_c_gets_no_shard_that_it_cannot_seek_in(make, monkeypatch):
    monkeypatch.setattr("pipeline.datasets.trainers.llm_c._MAX_SHARD_BYTES", 9000)
    monkeypatch.setattr(Container, "shard_bytes", 4000)
    with pytest.raises(SettingsError, match=r"(?s)2 GiB.*Leave out --files_per and --num_shards"):
        make(DOCUMENTS, trainer="llm.c", num_shards=1)
    make(DOCUMENTS, trainer="llm.c")


def test_olmo_core_gets_bare_arrays_named_npy(make, stream, held_out):
    made = make(DOCUMENTS, trainer="olmo-core", num_shards=2, validation_input=held_out)
    *_, train, validation = loading_lines(made)
    for line, documents in ((train, DOCUMENTS), (validation, HELD_OUT)):
        pattern = line.split("'")[1]
        assert pattern.endswith("_*.npy") and ids_in(pattern) == stream(documents)


def test_megatrons_blend_weighs_shards_by_their_tokens_and_keeps_to_its_limit(make, monkeypatch, held_out):
    monkeypatch.setattr(Container, "shard_bytes", 1000)
    monkeypatch.setattr(TRAINERS["megatron"], "max_shards", 4)
    made = make(DOCUMENTS, trainer="megatron", validation_input=held_out)
    with open(flags_of(loading_lines(made)[1].removesuffix("\\"))["--per-split-data-args-path"]) as file:
        blends = json.load(file)
    assert len(blends["train"]) == 2 * 4 and blends["test"] is None
    for key, split in (("train", "train"), ("valid", "validation")):
        assert [f"{prefix}.bin" for prefix in blends[key][1::2]] == list(map(str, made.shard_paths(split)))
        assert list(map(int, blends[key][::2])) == [len(ids_in(str(path))) for path in made.shard_paths(split)]
    with pytest.raises(SettingsError, match="at most 4 shards of a split, and --files_per 20 gives 6"):
        make(DOCUMENTS, trainer="megatron", files_per=20)


@pytest.mark.parametrize("trainer", ["megatron", "llm.c", "olmo-core"])
def test_a_shard_must_hold_one_sample(make, trainer):
    documents = [*DOCUMENTS, "a"]
    with pytest.raises(SettingsError, match=r"(?s)_00001_1\.\w+ has 2 tokens.*Leave out --files_per"):
        make(documents, trainer=trainer, files_per=120)
    assert not make(documents, trainer=trainer).warnings
    assert "for one sample" in make(documents[:2], trainer=trainer, chunk_size=None).warnings


@pytest.mark.parametrize("trainer", ["megatron", "olmo-core"])
def test_a_document_must_end_in_one_id(make, trainer):
    with pytest.raises(SettingsError, match="--separator of 2 ids"):
        make(DOCUMENTS, trainer=trainer, separator=[5, 6])


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"trainer": "nanogpt", "num_shards": 2}, "at most 1 shard"),
        ({"trainer": "nanogpt", "files_per": 10}, "one file for each split"),
        ({"trainer": "llm.c", "objective": "sft"}, "--trainer llm.c does not go with --objective sft"),
        ({"trainer": "llm.c", "output_format": "megatron"}, "expects another format"),
        ({"trainer": "olmo-core", "compression": "gzip"}, "at any offset"),
        ({"trainer": "olmo-core", "packing": "best_fit"}, "whole documents"),
        ({"trainer": "megatron", "num_shards": 32_767}, "at most 32,766 shards"),
    ],
)
def test_what_they_would_misread_gets_one_message(settings, why):
    with pytest.raises(SettingsError, match=why) as refused:
        Config(**settings)
    assert len(refused.value.problems) == 1
