"""Plans and lays out 10 TB in a million files: `simulate.py [--shuffle]`.

The planners, and the JSON between them and the tasks, are the real ones. The listing and the receipts are made up.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pipeline import Config
from pipeline.config.sources import sources_of
from pipeline.hashing import from_json, to_json
from pipeline.local.scheduling import deal
from pipeline.objectives import objective_for
from pipeline.planning.destination import Destination
from pipeline.planning.inputs import Corpus
from pipeline.planning.plan import make_job, save_job
from pipeline.planning.sampling import Sample
from pipeline.readers.discovery import CorpusFile, natural_key
from pipeline.runtime import external_sort as exchange
from pipeline.runtime import stage as steps
from pipeline.runtime.checkpoints import Receipt, WorkFile
from pipeline.runtime.job import Worker
from pipeline.runtime.token_file_writer import SPOOL_BYTES
from pipeline.runtime.token_files import Spool
from pipeline.tokenization.prepare import prepare_tokenizer

FILES, FILE_BYTES, TOKENS_PER_BYTE, TOKENS_PER_DOCUMENT = 10**6, 10**7, 0.37, 2400


def spool(path, tokens, group=0, shares=True):
    return Spool(
        path,
        2,
        max(1, tokens // TOKENS_PER_DOCUMENT),
        tokens,
        tokens * 2,
        0,
        group,
        {"0": tokens} if shares else None,
    )


def encoded(number, task):
    tokens = int(task.cost * TOKENS_PER_BYTE)
    count = -(-tokens * 2 // SPOOL_BYTES)
    spools = [spool(f"encode/{number:032x}.{n}.spool", tokens // count) for n in range(count)]
    counts = {"tokens_by_input": {"0": tokens}, "documents_by_input": {"0": tokens // TOKENS_PER_DOCUMENT}}
    counts |= {"commonest": dict.fromkeys(map(str, range(64)), 1000), "lengths": dict.fromkeys(map(str, range(20)), 9)}
    return Receipt(counts, files=[WorkFile(one.path, one.size, "0" * 32) for one in spools], spools=spools)


def exchanged(worker, step, number, task):
    """With keys spread evenly, as a hash spreads them."""
    _, before, after = exchange.position(worker, step)
    tokens, path = sum(one.tokens for one in task.spools), f"{step}/{number:032x}.0.spool"
    if not after:
        return Receipt(spools=[spool(path, tokens)])
    buckets = exchange.ORDERS["reorder"](worker, task.sizes).bucket_count
    fan_out = exchange.fan_out(buckets, before + after)
    last = (buckets - 1) // fan_out ** (after - 1)
    shares = Counter()
    for source in task.spools:
        shares[source.group if before else 0] += source.tokens
    parts = []
    for group, held in sorted(shares.items()):
        groups = range(group * fan_out, min((group + 1) * fan_out, last + 1))
        parts += [spool(path, held // len(groups), one, shares=False) for one in groups]
    return Receipt(spools=parts)


def main(scratch, shuffle):
    config = Config(
        input_dir="gs://corpus", encoder_path="sample", output_dir=scratch, remainder="keep", shuffle=shuffle
    )
    tokenizer = prepare_tokenizer(config)
    objective = objective_for(config, tokenizer.info, tokenizer.tokenizer)
    names = [f"{number // 1000}/part-{number}.jsonl.zst" for number in range(FILES)]
    random.Random(0).shuffle(names)
    started, tokens = time.perf_counter(), FILES * FILE_BYTES * TOKENS_PER_BYTE
    paths = (f"gs://corpus/{name}" for name in sorted(names, key=natural_key))
    corpus = Corpus(sources_of(config), [[]], [[]], [Sample(tokens / TOKENS_PER_DOCUMENT, 0, tokens)])
    corpus.set_files(0, [CorpusFile(path, FILE_BYTES, "AAAAAA==", path) for path in paths])
    worker = Worker(make_job(corpus, objective, Destination.of(config)), objective)
    save_job(worker.job, corpus, tokenizer)
    del corpus, names
    seconds, state = time.perf_counter() - started, Receipt()
    for index, name in enumerate(worker.job.steps):
        # Receipts wait in a file, as they would in the runner, and making them up is not timed.
        step, tasks, reads, faking = steps.step_named(name), 0, 0, 0.0
        with open(Path(scratch, "receipts"), "w+") as receipts:
            started = time.perf_counter()
            for hand in deal(name, step.plan(worker, state), None, 1):
                to_json(hand)
                paused = time.perf_counter()
                task = from_json(hand.tasks[0][1], step.task_type)
                reads += len(task.unit.files) if name == "encode" else len(task.spools) * (1 if name == "write" else 2)
                if name != "write":
                    receipt = encoded(tasks, task) if name == "encode" else exchanged(worker, name, tasks, task)
                    print(to_json((tasks, receipt)), file=receipts)
                tasks, faking = tasks + 1, faking + time.perf_counter() - paused
            receipts.seek(0)
            if name != "write":
                del state
                state = steps.finish_step(worker, index, (from_json(line, tuple[int, Receipt]) for line in receipts))
            seconds += time.perf_counter() - started - faking
        print(f"{name}: {tasks:,} tasks, {reads:,} {'files or spools' if name in ('encode', 'write') else 'reads'}")
    print(f"planning and laying out: {seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder, "--shuffle" in sys.argv)
