"""The jobs whose shard bytes are pinned, with a corpus and tokenizers that depend on no other file that may change.

The hashes of `JOBS_OF_1_0` were written by commit 8abea60, and those of `JOBS_OF_1_1` by commit 3311db8. Users'
datasets depend on these bytes, so a hash is written again only for a change of results that `CHANGELOG.md` lists.
"""

import gzip
import hashlib
import json
import random
import re
from pathlib import Path

from tests import tiny_tokenizers as tiny

HERE = Path(__file__).parent
SYLLABLES = ["ka", "lo", "mi", "ne", "the", "ing", "or", "an", "st", "re", "wa", "ter", "é", "東"]
ENGLISH = re.findall(r"\w+", "the river and a bridge of stone that people have to cross with their horses when winter "
                     "comes would be older than any house in town, where children still learn about boats")  # fmt: skip
GERMAN = re.findall(r"\w+", "der Fluss und eine Brücke aus Stein, über die alle Leute mit ihren Pferden gehen müssen, "
                    "wenn es Winter wird, sind älter als jedes Haus in unserer kleinen Stadt")  # fmt: skip

EVERYTHING = {"shuffle": True, "dedupe": True, "repeat": [1.5, 0.6], "validation_fraction": 0.1, "seed": 7}
SMALL = {"input_dir": ["small"]}
SFT = {"objective": "sft", "encoder_path": "bpe", "chunk_size": 96, **SMALL}
PAIRS = {"objective": "sft", "prompt_field": "title", "completion_field": "text", "messages_field": None}
SEQ2SEQ = {"objective": "seq2seq", "inputs_field": "text", "targets_field": "title", "target_length": 12}
SPANS = {"objective": "span_corruption"}
MLM = {"objective": "mlm", "encoder_path": "wordpiece"}
TRUNCATED = {"on_too_long": "truncate"}
BOTH = {"input_dir": ["large", "small"]}

JOBS_OF_1_0 = {
    "lm": {"files_per": 4000},
    "lm, byte-level BPE": {"encoder_path": "bpe", "bos": True, "num_shards": 3, **SMALL},
    "lm, remainder kept": {"remainder": "keep", "minimum_size": 20, **SMALL},
    "lm, remainder padded": {"remainder": "pad", "dedupe": True, "validation_fraction": 0.3, **SMALL},
    "lm, gzip": {"compression": "gzip", **SMALL},
    "lm, shuffled": {"shuffle": True},
    "lm, deduplicated": {"dedupe": True},
    "lm, repeated in order": {"repeat": [0.4, 2.5], "validation_fraction": 0.05},
    "lm, held out by a key": {"validation_fraction": 0.2, "split_key": "site", "shuffle": True},
    "lm, with a validation input": {"input_dir": ["large"], "validation_input": ["small"], "dedupe": True},
    "lm, a budget in order": {"max_tokens": 100_001, "dedupe": True, "remainder": "keep"},
    "lm, everything": {**EVERYTHING, "max_tokens": 400_000, "num_shards": 4},
    "lm, best_fit": {"packing": "best_fit"},
    "lm, best_fit in the smallest groups": {"packing": "best_fit", "chunk_size": 16},
    "lm, best_fit in the largest groups": {"packing": "best_fit", "chunk_size": 4096, "repeat": 28},
    "lm, best_fit, everything": {"packing": "best_fit", **EVERYTHING, "max_tokens": 600_000},
    "lm, whole documents": {"packing": "none", "chunk_size": None, **EVERYTHING, "max_tokens": 300_000},
    "lm, whole documents for MaxText": {"packing": "none", "trainer": "maxtext", **TRUNCATED, "dedupe": True},
    "sft": SFT,
    "sft, unpacked": {**SFT, "packing": "none", **TRUNCATED, "validation_fraction": 0.2},
    "sft, pairs": {**PAIRS, "packing": "none", "bos": True, **SMALL},
    "sft, pairs, everything": {**PAIRS, **EVERYTHING, **TRUNCATED, "max_tokens": 280_000, "chunk_size": 32},
    "sft, everything": {**SFT, **EVERYTHING, "repeat": 2.5, "max_tokens": 20_000},
    "seq2seq": {**SEQ2SEQ, "shuffle": True},
    "seq2seq, truncated": {**SEQ2SEQ, **TRUNCATED, **SMALL},
    "seq2seq, packed, everything": {**SEQ2SEQ, **EVERYTHING, **TRUNCATED, "packing": "best_fit", "max_tokens": 90_000},
    "span_corruption": {**SPANS, "num_shards": 2},
    "span_corruption, everything": {**SPANS, **EVERYTHING, "max_tokens": 200_000, "noise_density": 0.3},
    "mlm": MLM,
    "mlm, SentencePiece": {"objective": "mlm", **SMALL},
    "mlm, everything": {**MLM, **EVERYTHING, "whole_word_mask": True, "max_tokens": 200_000},
}

PAGES = {"input_dir": ["pages"], "packing": "none", "chunk_size": None}
LABELLED = {"input_dir": ["labelled"], "encoder_path": "wordpiece", "chunk_size": 32, **TRUNCATED}
CLASSES = {"objective": "classification", **LABELLED}
TAGS = {"objective": "token_classification", **LABELLED}
PREFERENCE = {"objective": "preference", "input_dir": ["labelled"], "encoder_path": "bpe", "chunk_size": 96}
WEIGHTS = {"weights": [3, 1], "seed": 5}

JOBS_OF_1_1 = {
    "where": {"where": "site < 20 and title|length > 8"},
    "gopher_quality": {**PAGES, "filter": ["gopher_quality"]},
    "gopher_repetition": {**PAGES, "filter": ["gopher_repetition"]},
    "language": {**PAGES, "filter": ["language:de"]},
    "a function": {"filter": [lambda record: record["site"] % 3 == 0], **SMALL},
    "decontaminate": {**PAGES, "decontaminate": ["evaluation"]},
    "near-duplicates": {**PAGES, "near_dedupe": True},
    "near-duplicates, everything": {"near_dedupe": True, "near_dedupe_threshold": 0.6, **EVERYTHING},
    "weights in order": {**WEIGHTS, "shuffle": False},
    "weights with a budget": {**WEIGHTS, "shuffle": True, "max_tokens": 300_000, "validation_fraction": 0.1},
    "shuffled records": {"shuffle_records": True, "num_shards": 2, **SMALL},
    "provenance": {"id_field": "title", "near_dedupe": True, **EVERYTHING, "max_tokens": 400_000},
    "provenance, best_fit": {"provenance": True, "packing": "best_fit", "minimum_size": 10, **SMALL},
    "kept fields": {"packing": "none", "chunk_size": None, "keep_fields": ["site", "title"], **SMALL},
    "classification": {**CLASSES, "validation_fraction": 0.2, "shuffle": True},
    "classification, long ones skipped": {**CLASSES, "on_too_long": "skip"},
    "classification, pairs": {**CLASSES, "text_pair_field": "title", "label_field": "site", "dedupe": True},
    "classification, several classes": {**CLASSES, "label_field": "topics"},
    "regression": {**CLASSES, "label_field": "score"},
    "token_classification": TAGS,
    "token_classification, split": {**TAGS, "on_too_long": "split", "validation_fraction": 0.2},
    "sentence_classification": {**LABELLED, "objective": "sentence_classification", "tags_field": "picked"},
    "preference": {**PREFERENCE, "dedupe": True, "shuffle": True},
    "preference, templated": {**PREFERENCE, "chat_template": "auto", **TRUNCATED, "chunk_size": 40},
    "array_record": {"output_format": "array_record", "num_shards": 2, **SMALL},
    "array_record, sft": {**SFT, "output_format": "array_record"},
    "megatron": {"output_format": "megatron", "chunk_size": None, "validation_fraction": 0.1, **SMALL},
}

FLAT = {"chunk_size": None, "validation_fraction": 0.1, **SMALL}
TRANSFORMERS = {"trainer": "transformers", **SMALL}

JOBS_FOR_TRAINERS = {
    "raw": {"output_format": "raw", "num_shards": 3, **FLAT},
    "nanogpt": {"trainer": "nanogpt", "shuffle": True, **FLAT},
    "llm.c": {"trainer": "llm.c", "num_shards": 2, **FLAT},
    "olmo-core": {"trainer": "olmo-core", "encoder_path": "bpe", "bos": True, **FLAT},
    "parquet": {"output_format": "parquet", "num_shards": 2, **SMALL},
    "transformers": {**TRANSFORMERS, "validation_fraction": 0.1},
    "transformers, packed sft": {**TRANSFORMERS, **SFT, "packing": "best_fit"},
    "transformers, classification": {**TRANSFORMERS, **CLASSES},
}

JOBS = JOBS_OF_1_0 | JOBS_OF_1_1 | JOBS_FOR_TRAINERS
EXTRAS = {"language": "py3langid", "array_record": "array_record", "array_record, sft": "array_record"}  # by job


def make_records(count, seed):
    """About a tenth are copies of an earlier one. Only `random()` is used, as Python promises to keep its results."""
    draw = random.Random(seed).random

    def text(most_words):
        words = ["".join(SYLLABLES[int(draw() ** 2 * 14)] for _ in range(2)) for _ in range(1 + int(most_words))]
        return " ".join(word + "." * (draw() < 0.15) for word in words)

    records = []
    for _ in range(count):
        if records and draw() < 0.1:
            records.append(records[int(draw() * len(records))])
            continue
        roles = ["user", "assistant"] * (1 + int(draw() * 2))
        messages = [{"role": role, "content": text(draw() * 8)} for role in roles]
        site = int(draw() * 50)
        records.append({"text": text(draw() ** 3 * 150), "title": text(draw() * 5), "site": site, "messages": messages})
    return records


def make_pages(count, seed):
    """Prose in English and German. Some pages are short, some repeat themselves, and some are edited copies."""
    draw = random.Random(seed).random

    def sentence(words):
        return " ".join(words[int(draw() * len(words))] for _ in range(8 + int(draw() * 8))) + "."

    pages = []
    for _ in range(count):
        words = GERMAN if draw() < 0.2 else ENGLISH
        lines = [sentence(words) for _ in range(3 + int(draw() * 14))]
        kind = draw()
        if kind < 0.15:
            lines += lines
        elif kind < 0.35 and pages:
            lines = [pages[int(draw() * len(pages))], words[0]]
        pages.append("\n".join(lines))
    return [{"text": page} for page in pages]


def with_labels(record):
    """A record of `make_records` with the fields of every objective that has labels, and of a preference pair."""
    site = record["site"]
    words = record["text"].split()
    sentences = [message["content"] for message in record["messages"]]
    return {
        **{name: record[name] for name in ("text", "title", "site")},
        "label": ["cold", "warm", "hot"][site % 3],
        "topics": sorted({site % 4, site % 7}),
        "score": site / 8,
        "tokens": words,
        "ner_tags": [["O", "B-X", "I-X"][len(word) % 3] for word in words],
        "sentences": sentences,
        "picked": [len(sentence) % 2 for sentence in sentences],
        "prompt": record["title"] + "?",
        "chosen": sentences[0],
        "rejected": sentences[1],
    }


def write_inputs(folder):
    """Makes `folder` the place that the jobs' paths are relative to."""
    large = make_records(5000, seed=1)
    files = {f"large/{part}.jsonl": large[part * 1000 :][:1000] for part in range(5)}
    files["small/all.jsonl"] = make_records(400, seed=2) + large[:20]
    files["pages/all.jsonl"] = make_pages(300, seed=4)
    files["evaluation/all.jsonl"] = [{"question": page["text"][:200]} for page in files["pages/all.jsonl"][::30]]
    files["labelled/all.jsonl"] = list(map(with_labels, make_records(300, seed=5)))
    for name, records in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))
    texts = [record["text"] for record in large[:100]]
    template = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    tiny.save(folder / "bpe", tiny.bpe_spec(texts), chat_template=template)
    tiny.save(folder / "wordpiece", tiny.wordpiece_spec(texts[:3]))
    return folder


def settings_of(name, folder):
    settings = {**BOTH, "chunk_size": 64} | JOBS[name]
    for key in {"input_dir", "validation_input", "decontaminate"} & settings.keys():
        settings[key] = [str(folder / path) for path in settings[key]]
    sentencepiece = HERE.parent / "format_v1/v1.tokenizer"
    return settings | {"encoder_path": str(folder / settings.get("encoder_path", sentencepiece))}


def shard_hashes(output):
    """By path, with any table of documents."""
    hashes = {}
    for path in sorted(Path(output).rglob("*")):
        if content := _content(path):
            hashes[str(path.relative_to(output))] = hashlib.sha256(content).hexdigest()
    return hashes


def _content(path):
    """A file's bytes, or what it holds where a library's build decides the bytes. None if it is not pinned."""
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes())
    if ".array_record" in path.name:
        from array_record.python.array_record_module import ArrayRecordReader

        return b"".join(ArrayRecordReader(str(path)).read_all())
    if path.suffix == ".documents":
        import pyarrow.parquet

        rows = pyarrow.parquet.read_table(path).drop_columns("input").to_pylist()
        return json.dumps([row | {"file": Path(row["file"]).name} for row in rows]).encode()
    if path.suffix == ".parquet" and path.parent.suffix != ".documents":
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(path)
        types = [str(getattr(column, "value_type", column)) for column in table.schema.types]
        return json.dumps([types, table.to_pylist()]).encode()
    return path.read_bytes() if path.suffix in (".tfrecords", ".bin", ".npy", ".idx") else None


def pinned_hashes(name):
    return json.loads((HERE / "hashes.json").read_text())[name]
