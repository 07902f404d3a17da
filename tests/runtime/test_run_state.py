"""A run owns its state: it shares nothing with runs in other threads, and nothing of it outlives an interrupt."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import pipeline
from tests.runtime.real_runs import Run
from tests.support import Made, listing, random_documents, write_jsonl

DOCUMENTS = random_documents(200)


@pytest.mark.parametrize("processes", [1, 2])
def test_runs_in_three_threads_each_make_their_dataset_and_log(make, tokenizers, tmp_path, processes):
    def run(number):
        config = pipeline.Config(
            input_dir=write_jsonl(tmp_path / f"in{number}.jsonl", DOCUMENTS),
            encoder_path=tokenizers["bpe"],
            output_dir=tmp_path / f"thread{number}",
            chunk_size=16,
            shuffle=True,
            seed=number,
            num_shards=number + 2,
            processes=processes,
            log_level="debug",
            log_file=tmp_path / f"log{number}",
        )
        return Made(config.output_dir, pipeline.run(config))

    with ThreadPoolExecutor(3) as threads:
        made = list(threads.map(run, range(3)))
    for number in range(3):
        assert made[number].shards() == make(DOCUMENTS, shuffle=True, seed=number, num_shards=number + 2).shards()
        assert (tmp_path / f"log{number}").read_text().count("write: task") == number + 2


NOTEBOOK = """
import sys, time, pipeline
try:
    corpus, out, processes = sys.argv[1:]
    pipeline.run(pipeline.Config(input_dir=corpus, output_dir=out, encoder_path="sample", processes=int(processes)))
except KeyboardInterrupt:
    print("interrupted", flush=True)
    time.sleep(5)
"""


@pytest.mark.parametrize("processes", [1, 2])
def test_nothing_goes_on_after_ctrl_c_in_a_process_that_lives_on(tmp_path, processes):
    """The task is silent for three seconds, and the process outlasts that."""
    arguments = [write_jsonl(tmp_path / "in.jsonl", DOCUMENTS), tmp_path / "out", processes]
    with Run(arguments, tmp_path, "pause:staging/", command=[sys.executable, "-c", NOTEBOOK]) as run:
        run.wait_for_fault()
        os.kill(run.process.pid, signal.SIGINT)
        assert run.process.stdout.readline() == "interrupted\n"
        at_the_interrupt = listing(tmp_path / "out")
        assert len(run.family()) == 1
        assert run.finish() == 0
    assert listing(tmp_path / "out") == at_the_interrupt
    assert "Traceback" not in run.stderr
