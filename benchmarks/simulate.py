"""Plans every stage of a huge job with --near_dedupe and --shuffle: `simulate.py [TERABYTES]`, by default 100.

The planners, the checkpoints, and the JSON between them and a cluster's workers are the real ones. The listing of the
corpus and the tasks' results are made up: see `made_up.py`. It prints each stage's size, and the requests it implies.
"""

import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import made_up

from pipeline import Config, storage
from pipeline.common.errors import Problems
from pipeline.common.hashing import from_json, json_bytes, to_json
from pipeline.common.sizes import Sizes
from pipeline.objectives import OBJECTIVES
from pipeline.planning.destination import Destination
from pipeline.planning.inputs import find_corpus
from pipeline.planning.plan import plan_from_sample
from pipeline.planning.prepare import save_job
from pipeline.planning.sampling import InputEstimate, Sample
from pipeline.runtime.beam.graph import WorkerExecutor
from pipeline.runtime.execution import store_results
from pipeline.runtime.job import JobHandle
from pipeline.stages.statistics import TextStatistics, TokenFrequencies
from pipeline.tokenization.prepare import prepare_tokenizer

# For 1,000 requests to GCS's Standard class in one region, or to S3 Standard in us-east-1. Deletes are free.
DOLLARS = {"write": 0.005, "read": 0.0004, "S3 upload part": 0.005}


def launch(config, files):
    """What the launcher does. Returns the job's handle and its stages."""
    tokenizer = prepare_tokenizer(config, OBJECTIVES["lm"].tokenizer_needs(config))
    objective = OBJECTIVES["lm"](config, tokenizer.info, tokenizer.tokenizer, Sizes())
    problems = Problems()
    with (
        mock.patch.object(storage, "stat", return_value=None),
        mock.patch.object(storage, "walk_objects", lambda *_: made_up.listing(files)),
    ):
        corpus = find_corpus(config, objective.sizes, problems)
    problems.raise_any()
    tokens = corpus.size * made_up.TOKENS_PER_BYTE
    estimate = InputEstimate(tokens / made_up.TOKENS_PER_DOCUMENT, tokens)
    sample = Sample(TextStatistics(objective), TokenFrequencies(objective), [estimate])
    plan = plan_from_sample(corpus, tokenizer, objective, Destination.of(config), sample)
    save_job(plan)
    return JobHandle(plan.job.work, config.name, plan.job.fingerprint, plan.job.run_key, "", ()), plan.stages


def simulate_stage(executor, stage, checkpoint, requests):
    """Returns the next checkpoint, and prints the stage's row."""
    context = executor.handle.load()
    tasks = 0
    largest_element = 0
    stored = []
    for bundle in executor.plan(stage, checkpoint):
        results = []
        for number, text in bundle:
            task = from_json(text, stage.task_type)
            results.append((number, to_json(made_up.result(context, stage, task, requests))))
        stored.append(store_results(context.job, stage, results))
        requests.update(write=1, read=1)
        tasks += len(bundle)
        largest_element = max(largest_element, len(json_bytes(bundle)))
    checkpoint = executor.finish(stage, checkpoint, stored)
    storage.delete_folder(context.job.work.path(context.job.results_folder(stage.name)))
    side_input = sum(len(text) for _, text in stored)
    report(stage.name, f"{tasks:,}", f"{len(stored):,}", f"{largest_element / 1e6:.1f}", f"{side_input / 1e6:.1f}")
    return checkpoint


def report(*cells):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print("|", " | ".join([*cells, f"{peak:,.0f}", f"{time.process_time():,.0f}"]), "|", flush=True)


def main(scratch, terabytes):
    settings = {"encoder_path": "sample", "remainder": "keep", "shuffle": True, "near_dedupe": True}
    config = Config(input_dir="gs://corpus", output_dir=scratch, **settings)
    print("| Stage | Tasks | Bundles | Largest element, MB | Side input, MB | Peak MB so far | CPU seconds so far |")
    print("|---|---|---|---|---|---|---|")
    handle, stages = launch(config, int(terabytes * 1e12 / made_up.FILE_BYTES))
    report("the launcher", "", "", "", "")
    requests = Counter()
    checkpoint = ""
    for stage in stages[:-1]:  # there are no shards to commit
        before = checkpoint
        checkpoint = simulate_stage(WorkerExecutor(handle), stage, before, requests)
        if before:
            Path(handle.work.path(before)).unlink()
    for kind, price in DOLLARS.items():
        each = requests[kind] / terabytes
        print(f"{each:,.0f} {kind} requests for each TB, at ${each * price / 1000:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder, float(sys.argv[1]) if len(sys.argv) > 1 else 100)
