"""Measures --near_dedupe.

    near_dedupe.py speed CORPUS DATATROVE_PYTHON    the CPU time of the signatures, beside datatrove's
    near_dedupe.py short FOLDER DOCUMENTS [FLAG...] a whole run on so many short documents
    near_dedupe.py copies FOLDER CORPUS TIMES [FLAG...]   a whole run on so many altered copies of the corpus

CORPUS is a folder of .jsonl.zst files, and FOLDER takes the input and the output of a run.
"""

import json
import os
import random
import string
import subprocess
import sys
import time
from pathlib import Path

SAMPLE_BYTES = 2_000_000
BATCH_DOCUMENTS = 64
FILES = 8


def _texts(path):
    import pyarrow

    with pyarrow.input_stream(path, compression="zstd") as stream:
        return [json.loads(line)["text"] for line in stream.read().splitlines()]


def _cpu_seconds(sign, texts):
    sign(texts[:5])  # loads what is loaded lazily
    start = time.process_time()
    for first in range(0, len(texts), BATCH_DOCUMENTS):
        sign(texts[first : first + BATCH_DOCUMENTS])
    return time.process_time() - start


def datatrove():
    """Runs in datatrove's environment, on the texts from standard input. Its defaults are 14 bands of 8."""
    import tempfile

    from datatrove.pipeline.dedup.minhash import MinhashDedupSignature

    def sign(texts):
        return [step.get_signature(shingles) for shingles in map(step.get_shingles, texts) if shingles.size]

    with tempfile.TemporaryDirectory() as folder:
        step = MinhashDedupSignature(folder)
        print(_cpu_seconds(sign, json.load(sys.stdin)))


def speed(corpus, datatrove_python):
    import numpy as np

    from pipeline.stages.tokenize.minhash import MinHash

    texts = _texts(min(Path(corpus).iterdir()))
    texts = texts[:: max(1, sum(map(len, texts)) // SAMPLE_BYTES)]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    ours = _cpu_seconds(lambda batch: MinHash(0.8).bands(batch, np.zeros(len(batch), np.uint64)), texts)
    theirs = float(subprocess.check_output([datatrove_python, __file__, "datatrove"], input=json.dumps(texts).encode()))
    print(f"{len(texts):,} documents, {megabytes:.1f} MB")
    print(f"ours {megabytes / ours:.1f} MB/s, datatrove {megabytes / theirs:.2f} MB/s: {theirs / ours:.0f} times")


def _run(folder, flags):
    """Runs the main command on the folder's input, and prints the peak memory of its largest process."""
    paths = ["--input", f"{folder}/in", "--output_dir", f"{folder}/out"]
    process = subprocess.Popen([sys.executable, "-m", "pipeline.create_tfrecords", *paths, "--near_dedupe", *flags])
    _, status, usage = os.wait4(process.pid, 0)
    print(f"status {status}, {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss * 1024 / 1e6:.0f} MB")


def short(folder, documents, *flags):
    """Documents of 12 words. A tenth repeat one of another file but for case, and a twentieth are all the same."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7))) for _ in range(20_000)]
    Path(folder, "in").mkdir(parents=True)
    shared = [" ".join(rng.choices(words, k=12)) for _ in range(int(documents) // FILES // 10)]
    for number in range(FILES):
        with open(f"{folder}/in/{number}.jsonl", "w") as file:
            for line in range(int(documents) // FILES):
                text = "Accept all cookies" if line % 20 == 1 else " ".join(rng.choices(words, k=12))
                if line % 10 == 9:
                    text = shared[line // 10].title() if number else shared[line // 10]
                file.write(f'{{"text": "{text}"}}\n')
    _run(folder, flags)


def copies(folder, corpus, times, *flags):
    """Each pair of copies has its own letter for "e", so half of the documents are copies and half are not."""
    Path(folder, "in").mkdir(parents=True)
    for number, path in enumerate(sorted(Path(corpus).iterdir())):
        texts = _texts(path)
        for copy in range(int(times)):
            letter = chr(ord("e") + copy // 2 % 22)
            with open(f"{folder}/in/{copy}-{number}.jsonl", "w") as file:
                file.writelines(json.dumps({"text": text.replace("e", letter)}) + "\n" for text in texts)
    _run(folder, flags)


if __name__ == "__main__":
    {"speed": speed, "datatrove": datatrove, "short": short, "copies": copies}[sys.argv[1]](*sys.argv[2:])
