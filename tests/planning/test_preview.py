"""What --dry_run and --show tell, against the tokenizer's library and against the dataset of a real run."""

import gzip
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.api import Launcher
from pipeline.common.sizes import Sizes
from pipeline.common.terminal import Console
from pipeline.datasets.manifest import load_dataset
from pipeline.inspection.show import shown
from pipeline.planning import sampling
from tests.support import jsonl, library_encoder, random_documents, write_jsonl

TEXTS = random_documents(12, words=(2, 14))
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
RELATION = {"predicate": "of", "subj_char_span": [0, 1], "obj_char_span": [3, 4]}
JOBS = {
    "lm": ({}, TEXTS),
    "padded": ({"remainder": "pad", "field": "text=<|endoftext|>{{ text }}!"}, TEXTS),
    "sft": ({"objective": "sft"}, [{"prompt": a, "completion": b} for a, b in PAIRS]),
    "transformers": (
        {"objective": "sft", "trainer": "transformers"},
        [{"prompt": a, "completion": b} for a, b in PAIRS],
    ),
    "seq2seq": (
        {"objective": "seq2seq", "on_too_long": "truncate", "target_length": 9, "keep_fields": "n"},
        [{"inputs": a, "targets": b, "n": 1} for a, b in PAIRS],
    ),
    "mlm": ({"objective": "mlm"}, TEXTS),
    "classification": ({"objective": "classification"}, [{"text": a, "label": "ba"[len(a) % 2]} for a in TEXTS]),
    "token_classification": (
        {"objective": "token_classification"},
        [{"tokens": a.split(), "ner_tags": ["B-X"] + ["O"] * a.count(" ")} for a in TEXTS],
    ),
    "question_answering": (
        {"objective": "question_answering", "chunk_size": 16},
        [{"question": "a", "context": a, "answers": {"text": [a[:1]], "answer_start": [0]}} for a in TEXTS],
    ),
    "relation_extraction": (
        {"objective": "relation_extraction"},
        [{"text": a, "entity_list": [{"type": "N", "char_span": [0, 1]}], "relation_list": [RELATION]} for a in TEXTS],
    ),
    "text": (
        {"objective": "text", "output_format": "jsonl", "keep_fields": "n", "chunk_size": None},
        [{"text": a, "n": 1.5} for a in TEXTS],
    ),
}


def percentile(lengths, share):
    return sorted(lengths)[math.ceil(share * len(lengths)) - 1]


@pytest.mark.parametrize("job", JOBS)
def test_the_records_shown_are_those_of_the_real_run(make, tmp_path, tokenizers, job):
    settings, records = JOBS[job]
    family = "bpe" if job in ("lm", "padded", "sft", "transformers") else "wordpiece"
    settings = {"encoder_path": tokenizers[family], "chunk_size": 40} | settings
    preview = make(records, dry_run=True, show=1000, **settings)
    assert not preview.folder.exists()
    made = make(records, **settings)
    count = made.manifest["splits"]["train"]["records"]
    expected = [
        text.split("\n", 1)[1]
        for text in shown(load_dataset(f"{made.folder}/dataset.manifest.json"), None, 0, count, False)
    ]
    headed = (f"record {number} of {count} in the sample\n{text}" for number, text in enumerate(expected))
    assert preview.manifest["shown"] == "\n".join(headed)


@pytest.mark.parametrize("fate", ["skip", "truncate"])
def test_the_lengths_and_shares_are_the_true_ones(make, tmp_path, tokenizers, fate):
    texts = random_documents(300)
    records = [{"inputs": text, "targets": text[:20]} for text in texts]
    settings = {"objective": "seq2seq", "chunk_size": 100, "target_length": 50, "on_too_long": fate}
    corpus = write_jsonl(tmp_path / "a.jsonl", records)
    config = pipeline.Config(input_dir=corpus, encoder_path=tokenizers["bpe"], dry_run=True, show=2, **settings)
    with Console(config) as console:
        report, lines, _ = Launcher(config, console).run()
    encode = library_encoder(tokenizers["bpe"])
    inputs, targets = ([len(encode(record[side])) + 1 for record in records] for side in ("inputs", "targets"))
    shares = {"median": 0.5, "p90": 0.9, "p99": 0.99, "longest": 1}
    assert report["lengths"]["inputs"] == {name: percentile(inputs, share) for name, share in shares.items()}
    text_bytes = sum(len(record["inputs"]) + len(record["targets"]) for record in records)
    assert report["bytes_per_token"] == pytest.approx(text_bytes / sum(inputs + targets), rel=0.01)
    documents = make(records, **settings).manifest["documents"]
    share = (documents["skipped"].get("too_long", 0) + documents["truncated"]) / len(records)
    holding = f"--chunk_size {percentile(inputs, 0.99)} --target_length {percentile(targets, 0.99)}"
    assert f"{share:.1%} are {'skipped' if fate == 'skip' else 'truncated'}; {holding} would hold 99%" in "\n".join(
        lines
    )
    assert report["records"] == documents["kept"]
    assert sum(line.startswith("record ") for line in lines) == 2


@pytest.mark.parametrize("name", ["a.jsonl", "ranges.jsonl", "a.jsonl.gz", "a.parquet"])
def test_a_sorted_file_is_sampled_all_over(make, tmp_path, tokenizers, monkeypatch, name):
    monkeypatch.setattr(sampling, "_THOROUGH", sampling._Effort(24, 100_000, 10_000, is_spread=True))
    texts = sorted(random_documents(6000, words=(1, 60)), key=len)
    path = tmp_path / name
    path.write_bytes(gzip.compress(jsonl(texts)) if name.endswith(".gz") else jsonl(texts))
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"text": texts}), path)
    sizes = Sizes(block_bytes=4096, batch_characters=4096, min_range_bytes=20_000 if "ranges" in name else 1 << 22)
    report = make(path, sizes, dry_run=True).manifest
    lengths = [len(ids) + 1 for ids in map(library_encoder(tokenizers["bpe"]), texts)]
    assert report["sampled_documents"] < len(texts) / 2
    assert report["lengths"]["text"]["median"] == pytest.approx(percentile(lengths, 0.5), rel=0.12)
    assert report["lengths"]["text"]["p99"] == pytest.approx(percentile(lengths, 0.99), rel=0.05)
    assert report["tokens"] == pytest.approx(sum(lengths), rel=0.12)


def test_a_small_input_counts_for_no_more_than_its_share(make, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_THOROUGH", sampling._Effort(24, 20_000, 5_000, is_spread=True))
    inputs = [write_jsonl(tmp_path / "a.jsonl", ["a"] * 4000), write_jsonl(tmp_path / "b.jsonl", ["b c " * 9] * 100)]
    report = make(sizes=Sizes(block_bytes=1024, batch_characters=1024), input_dir=inputs, dry_run=True).manifest
    assert report["too_long"]["shares"]["split"] == pytest.approx(100 / 4100, rel=0.3)


def test_show_needs_a_dry_run():
    with pytest.raises(pipeline.SettingsError, match="--show does nothing without --dry_run"):
        pipeline.Config(show=1)
