"""The jobs whose shard bytes are pinned, with a corpus and tokenizers that depend on no other file that may change.

`hashes.json` was written by the first release, commit 8abea60. A job that is added later gets its hashes from the
release that adds it. No hash is ever written again: users' datasets depend on these bytes.
"""

import gzip
import hashlib
import json
import random
from pathlib import Path

from tests import tiny_tokenizers as tiny

HERE = Path(__file__).parent
SYLLABLES = ["ka", "lo", "mi", "ne", "the", "ing", "or", "an", "st", "re", "wa", "ter", "é", "東"]

EVERYTHING = {"shuffle": True, "dedupe": True, "repeat": [1.5, 0.6], "validation_fraction": 0.1, "seed": 7}
SMALL = {"input_dir": ["small"]}
SFT = {"objective": "sft", "encoder_path": "bpe", "chunk_size": 96, **SMALL}
PAIRS = {"objective": "sft", "prompt_field": "title", "completion_field": "text", "messages_field": None}
SEQ2SEQ = {"objective": "seq2seq", "inputs_field": "text", "targets_field": "title", "target_length": 12}
SPANS = {"objective": "span_corruption"}
MLM = {"objective": "mlm", "encoder_path": "wordpiece"}
TRUNCATED = {"on_too_long": "truncate"}
BOTH = {"input_dir": ["large", "small"]}

JOBS = {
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


def write_inputs(folder):
    """Makes `folder` the place that the jobs' paths are relative to."""
    large = make_records(5000, seed=1)
    files = {f"large/{part}.jsonl": large[part * 1000 :][:1000] for part in range(5)}
    files["small/all.jsonl"] = make_records(400, seed=2) + large[:20]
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
    for key in {"input_dir", "validation_input"} & settings.keys():
        settings[key] = [str(folder / path) for path in settings[key]]
    sentencepiece = HERE.parent / "format_v1/v1.tokenizer"
    return settings | {"encoder_path": str(folder / settings.get("encoder_path", sentencepiece))}


def shard_hashes(output):
    """By path. A gzip shard is hashed uncompressed, since zlib's builds differ."""
    hashes = {}
    for path in sorted(Path(output).rglob("*.tfrecords*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        hashes[str(path.relative_to(output))] = hashlib.sha256(content).hexdigest()
    return hashes


def pinned_hashes(name):
    return json.loads((HERE / "hashes.json").read_text())[name]
