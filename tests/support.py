"""Ways to run the product, and independent ways to check it: the tokenizer libraries, and TensorFlow's reader."""

import contextlib
import json
import random
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

from tests.tiny_tokenizers import sample_texts

ROOT = Path(__file__).parents[1]
FAMILIES = ["bpe", "wordpiece", "unigram", "sentencepiece", "sentencepiece_unigram"]
CREATE = [sys.executable, "-m", "pipeline.create_tfrecords"]


def random_documents(count, seed=0, words=(3, 60)):
    """Distinct texts of plain words and sentences."""
    rng = random.Random(seed)
    pool = [word for word in " ".join(sample_texts()).split() if word.isascii()]
    return [f"{n} " + " ".join(rng.choices(pool, k=rng.randint(*words))) for n in range(count)]


def jsonl(documents):
    records = ({"text": document} if isinstance(document, str) else document for document in documents)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write_jsonl(path, documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jsonl(documents))
    return path


def listing(folder):
    """The content of every file in a folder, by its relative path."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def library_encoder(path, parse=False):
    """Text to ids by the library alone, with no template."""
    path = Path(path)
    if path.is_dir():
        path = path / "tokenizer.json" if (path / "tokenizer.json").exists() else next(path.glob("*.model"))
    if path.suffix == ".model":
        import sentencepiece

        return sentencepiece.SentencePieceProcessor(model_file=str(path)).encode
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):
        compiled = tokenizer.compile()
        return lambda text: compiled.encode(text, add_special_tokens=False, encode_special_tokens=not parse).ids
    tokenizer.encode_special_tokens = not parse
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def reference_records(documents, encode, separator, n):
    """The definition of the default output."""
    stream = [t for doc in documents if doc.strip() for t in [*encode(doc), separator]]
    return [stream[i : i + n] for i in range(0, len(stream) - n + 1, n)]


def read_with_tensorflow(path, compression=""):
    import tensorflow as tf

    return parse_with_tensorflow(tf.compat.v1.io.tf_record_iterator(str(path), tf.io.TFRecordOptions(compression)))


def read_with_grain(path):
    import grain

    source = grain.sources.ArrayRecordDataSource(str(path))
    return parse_with_tensorflow(source[number] for number in range(len(source)))


def read_as_megatron_does(path):
    """By the layout in Megatron's indexed_dataset.py. tests/with_torch has the real reader."""
    index = path.with_suffix(".idx").read_bytes()
    _, _, code, count, _ = struct.unpack_from("<9sQBQQ", index)
    numbers = struct.unpack_from(f"<{count}i{count}q", index, 34)
    data, letter = path.read_bytes(), {8: "H", 4: "i"}[code]
    places = zip(numbers[:count], numbers[count:], strict=True)
    return [{"text": list(struct.unpack_from(f"<{length}{letter}", data, start))} for length, start in places]


def read_raw(path, index, vocab_size):
    import numpy as np

    offsets = np.fromfile(index, "<i8")
    ids = np.fromfile(path, "<u2" if vocab_size <= 65_536 else "<u4")[-offsets[-1] :]  # after any header
    return [{"text": document.tolist()} for document in np.split(ids, offsets[1:-1])]


def read_json_lines(path):
    import pyarrow as pa

    with pa.input_stream(path) as file:  # which decompresses by the extension
        return [json.loads(line) for line in file.read().splitlines()]


def read_with_arrow(path):
    import pyarrow.parquet as pq

    return pq.read_table(path).to_pylist()


def read_tokens_with_arrow(path):
    """The rows as a `tf.train.Example` would hold them: every value in a list, and text as bytes."""

    def as_list(value):
        return [
            item.encode() if isinstance(item, str) else item for item in (value if isinstance(value, list) else [value])
        ]

    return [{name: as_list(value) for name, value in row.items()} for row in read_with_arrow(path)]


def parse_with_tensorflow(payloads):
    import tensorflow as tf

    records = []
    for raw in payloads:
        features = tf.train.Example.FromString(raw).features.feature
        records.append({name: list(getattr(one, one.WhichOneof("kind")).value) for name, one in features.items()})
    return records


class Made:
    """A finished dataset."""

    def __init__(self, folder, manifest=None, name="dataset"):
        self.folder = Path(folder)
        self.manifest = manifest or json.loads((self.folder / f"{name}.manifest.json").read_text())

    def shard_paths(self, split="train"):
        return [self.folder / shard["path"] for shard in self.manifest["splits"][split]["shards"]]

    def records(self, split="train"):
        compression = "GZIP" if self.manifest["compression"] == "gzip" else ""
        read = {
            "tfrecord": lambda path: read_with_tensorflow(path, compression),
            "array_record": read_with_grain,
            "raw": lambda path: read_raw(
                path,
                self.folder / f"dataset.index/{path.relative_to(self.folder)}.idx",
                self.manifest["tokenizer"]["vocab_size"],
            ),
            "megatron": read_as_megatron_does,
            "jsonl": read_json_lines,
            "parquet": read_with_arrow
            if self.manifest["settings"].get("objective") == "text"
            else read_tokens_with_arrow,
        }[self.manifest.get("output_format", "tfrecord")]
        return [record for path in self.shard_paths(split) for record in read(path)]

    def texts(self, split="train"):
        return [record["text"] for record in self.records(split)]

    def shards(self):
        """The bytes of every shard, by its path in the dataset."""
        paths = (path for split in self.manifest["splits"] for path in self.shard_paths(split))
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}

    @property
    def warnings(self):
        return "\n".join(warning["message"] for warning in self.manifest["warnings"])


def loading_lines(made):
    """The lines with which the summary ends."""
    from pipeline.datasets.manifest import find_dataset
    from pipeline.inspection.summary import of_dataset

    lines = of_dataset(find_dataset(str(made.folder)).manifest, str(made.folder), None).lines
    [heading] = [number for number, line in enumerate(lines) if line.startswith("To load it in")]
    return lines[heading + 1 :]


def without_beam():
    """Makes a local run call its stages in a plain loop. Building Beam's graph is nine tenths of a small job's time."""
    return mock.patch("pipeline.api.InProcessRun", _PlainLoop)


class _PlainLoop(contextlib.nullcontext):
    def __init__(self, run_id, stages, checkpoint, *_):
        super().__init__(self)
        self._stages = stages
        self._checkpoint = checkpoint

    def serve(self, executor):
        checkpoint = self._checkpoint
        for stage in self._stages:
            results = [result for bundle in executor.plan(stage, checkpoint) for result in executor.run(stage, bundle)]
            checkpoint = executor.finish(stage, checkpoint, results)


def run_with_sizes(config, sizes):
    """As `pipeline.run`, with the work cut into other sizes."""
    from pipeline.api import Launcher
    from pipeline.common.terminal import Console

    with Console(config) as console:
        return Launcher(config, console, sizes=sizes).run().result


def create(*flags, **options):
    """Runs the main command in a real process."""
    return subprocess.run([*CREATE, *map(str, flags)], capture_output=True, text=True, timeout=120, **options)


def command(*arguments, **options):
    """Runs `python -m pipeline ...` in a real process."""
    line = [sys.executable, "-m", "pipeline", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, **options)
