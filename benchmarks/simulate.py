"""Plans every stage of a job on 10 TB in a million files: `simulate.py [--shuffle]`.

The planners, and the JSON between them and the tasks, are the real ones. The listing and the results are made up.
"""

import math
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from pipeline import Config
from pipeline.config.sources import sources_of
from pipeline.hashing import from_json, to_json
from pipeline.objectives import OBJECTIVES
from pipeline.planning.destination import Destination
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.planning.plan import plan_from_sample, save_job
from pipeline.planning.sampling import InputEstimate, Sample
from pipeline.readers.discovery import CorpusFile, natural_key
from pipeline.runtime.execution import finish_stage, plan_stage
from pipeline.runtime.external_sort import PARTITION
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import ReadingNotes, SortedFile, TaskResult
from pipeline.runtime.token_files import TokenSlice
from pipeline.runtime.work_files import WorkFile
from pipeline.sizes import Sizes
from pipeline.stages.select import Select
from pipeline.stages.shuffle import Shuffle
from pipeline.stages.tokenize.stage import Tokenize
from pipeline.stages.write.stage import Write
from pipeline.stats.token_statistics import TokenStatistics
from pipeline.tokenization.prepare import prepare_tokenizer

FILES = 10**6
FILE_BYTES = 10**7
TOKENS_PER_BYTE = 0.37
TOKENS_PER_DOCUMENT = 2400
SIZES = Sizes()


def token_slice(path, tokens):
    documents = max(1, tokens // TOKENS_PER_DOCUMENT)
    return TokenSlice(path, documents, tokens, size=tokens * 2, rows_at=tokens * 2, tokens_by_input={0: tokens})


def work_file(path):
    return WorkFile(path, SIZES.token_file_bytes, "0" * 32)


def tokenized(stage, task, prefix):
    tokens = int(task.cost * TOKENS_PER_BYTE)
    count = math.ceil(tokens * 2 / SIZES.token_file_bytes)
    slices = [token_slice(f"{prefix}.{number}.tokens", tokens // count) for number in range(count)]
    counters = {
        "commonest": dict.fromkeys(map(str, range(64)), 1000),
        "lengths": dict.fromkeys(map(str, range(20)), 9),
    }
    return TaskResult(slices, notes=ReadingNotes(), counters=counters, files=[work_file(one.path) for one in slices])


def selected(stage, task, prefix):
    path = f"{prefix}.0.rows"
    return TaskResult([msgspec.structs.replace(task.slice, selection=path)], files=[work_file(path)])


def shuffled(stage, task, prefix):
    """With the keys spread evenly, as a hash spreads them. A made-up partition's `start` is its range."""
    path = f"{prefix}.0.tokens"
    if not stage.is_scatter:
        return TaskResult([token_slice(path, sum(one.tokens for one in task.slices))], files=[work_file(path)])
    fan_out = math.ceil(task.buckets ** (1 / stage.scatters))
    last_range = (task.buckets - 1) // fan_out ** (stage.scatters - 1 - stage.number)
    tokens_by_range = Counter()
    for one in task.slices:
        tokens_by_range[one.start if stage.number else 0] += one.tokens
    partitions = []
    for wide, tokens in sorted(tokens_by_range.items()):
        ranges = range(wide * fan_out, min((wide + 1) * fan_out, last_range + 1))
        share = tokens // len(ranges)
        partitions += [(one, max(1, share // TOKENS_PER_DOCUMENT), share, share * 2, one, 10**7) for one in ranges]
    sorted_file = SortedFile(path, np.array(partitions, PARTITION).tobytes())
    return TaskResult(sorted_files=[sorted_file], files=[work_file(path)])


MADE_UP_RESULTS = {Tokenize: tokenized, Select: selected, Shuffle: shuffled, Write: lambda *_: TaskResult()}


def plan_job(config, objective, tokenizer, names):
    paths = (f"gs://corpus/{name}" for name in sorted(names, key=natural_key))
    files = [CorpusFile(path, FILE_BYTES, "AAAAAA==", path) for path in paths]
    corpus = Corpus([FoundInput.of(sources_of(config)[0], files, SIZES)])
    tokens = FILES * FILE_BYTES * TOKENS_PER_BYTE
    sample = Sample(TokenStatistics(objective), [InputEstimate(tokens / TOKENS_PER_DOCUMENT, tokens)])
    plan = plan_from_sample(corpus, tokenizer, objective, Destination.of(config), sample)
    save_job(plan)
    return plan.job, plan.stages


def simulate_stage(context, stage, checkpoint, results):
    """The next checkpoint, and the seconds that the planner took. Results wait in a file, as they would in a runner."""
    started = time.perf_counter()
    tasks = 0
    reads = 0
    making_up = 0.0
    for planned in plan_stage(context, stage, checkpoint):
        paused = time.perf_counter()
        task = from_json(planned.numbered[1], stage.task_type)
        prefix = f"{context.job.folder}/{stage.name}/{tasks:032x}"
        print(to_json(MADE_UP_RESULTS[type(stage)](stage, task, prefix)), file=results)
        tasks += 1
        reads += len(getattr(task, "slices", [task]))
        making_up += time.perf_counter() - paused
    results.seek(0)
    checkpoint = finish_stage(context, stage, checkpoint, enumerate(results))
    print(f"{stage.name}: {tasks:,} tasks, which read {reads:,} input splits or slices")
    return checkpoint, time.perf_counter() - started - making_up


def main(scratch, shuffle):
    config = Config(
        input_dir="gs://corpus", encoder_path="sample", output_dir=scratch, remainder="keep", shuffle=shuffle
    )
    tokenizer = prepare_tokenizer(config, OBJECTIVES["lm"].tokenizer_needs(config))
    objective = OBJECTIVES["lm"](config, tokenizer.info, tokenizer.tokenizer, SIZES)
    names = [f"{number // 1000}/part-{number}.jsonl.zst" for number in range(FILES)]
    random.Random(0).shuffle(names)

    started = time.perf_counter()
    job, stages = plan_job(config, objective, tokenizer, names)
    seconds = time.perf_counter() - started
    del names
    checkpoint = ""
    for stage in stages[:-1]:  # there is nothing to commit
        with open(Path(scratch, "results"), "w+") as results:
            checkpoint, own_seconds = simulate_stage(TaskContext(job, objective), stage, checkpoint, results)
        seconds += own_seconds
    print(f"planning: {seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder, "--shuffle" in sys.argv)
