"""Megatron's own code reads --output_format megatron. `make test-torch` runs this."""

import json
import os
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import DType, IndexedDataset, IndexedDatasetBuilder
from megatron.core.datasets.utils import get_blend_from_list

import pipeline
from tests import tiny_tokenizers
from tests.support import ROOT, Made, write_jsonl

END = 0
SAMPLE_LENGTH = 16


@pytest.fixture(scope="module", params=[65_499, 65_500, 70_000])
def made(request, tmp_path_factory):
    """A dataset of two shards, and its documents' ids. The sizes lie on both sides of Megatron's limit for uint16."""
    root = tmp_path_factory.mktemp("megatron")
    vocab_size = request.param
    documents = [[vocab_size - 1 - 100 * number - at for at in range(1 + number % 9)] for number in range(60)]
    corpus = write_jsonl(root / "corpus.jsonl", [" ".join(f"w{n}" for n in ids) for ids in documents])
    flags = ["--input_dir", corpus, "--encoder_path", tiny_tokenizers.numbered_words(root / "tokenizer", vocab_size)]
    flags += ["--output_dir", root / "out", "--trainer", "megatron", "--files_per", "30"]
    python = os.environ.get("PIPELINE_PYTHON", sys.executable)
    subprocess.run([python, "-m", "pipeline.create_tfrecords", *flags], cwd=ROOT, check=True)
    prefixes = [str(path.with_suffix("")) for path in Made(root / "out").shard_paths()]
    documents = [[*ids, END] for ids in documents]
    return SimpleNamespace(folder=root / "out", prefixes=prefixes, documents=documents, vocab_size=vocab_size)


@pytest.mark.parametrize("mmap", [True, False])
def test_indexed_dataset_reads_each_document(made, mmap):
    shards = [IndexedDataset(prefix, mmap=mmap) for prefix in made.prefixes]
    assert [shard[number].tolist() for shard in shards for number in range(len(shard))] == made.documents
    assert [record["text"].tolist() for record in pipeline.open_dataset(made.folder)] == made.documents


def test_megatrons_builder_writes_the_same_files(made, tmp_path):
    builder = IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), DType.optimal_dtype(made.vocab_size))
    for ids in made.documents[:30]:
        builder.add_document(torch.tensor(ids), [len(ids)])
    builder.finalize(str(tmp_path / "theirs.idx"))
    for extension in (".bin", ".idx"):
        with open(made.prefixes[0] + extension, "rb") as ours:
            assert ours.read() == (tmp_path / f"theirs{extension}").read_bytes()


def test_the_blend_gives_three_epochs(made):
    blends = json.loads((made.folder / "dataset.blend.json").read_text())
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=SAMPLE_LENGTH,
        blend_per_split=[get_blend_from_list(blends[split]) for split in ("train", "valid", "test")],
        tokenizer=SimpleNamespace(eod=END, vocab_size=made.vocab_size, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    wanted = 3 * sum(map(len, made.documents)) // SAMPLE_LENGTH
    train, _, _ = BlendedMegatronDatasetBuilder(GPTDataset, [wanted, 0, 0], lambda: True, config).build()
    assert len(train) >= wanted
    samples = [train[number] for number in range(wanted)]
    pairs = [pair for one in samples for pair in zip(one["tokens"].tolist(), one["labels"].tolist(), strict=True)]
    following = {ids[at]: ids[at + 1] for ids in made.documents for at in range(len(ids) - 1)}
    assert all(following[token] == label for token, label in pairs if token != END)
    seen = Counter(token for token, _ in pairs if token != END)
    # Megatron prepares a few more samples than it is asked for, so some tokens come once more or less.
    assert seen.keys() == following.keys() and set(seen.values()) <= {2, 3, 4}
    assert list(seen.values()).count(3) > 0.8 * len(following)
