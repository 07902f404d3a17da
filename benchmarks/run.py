"""Times whole processes side by side on two cores, and prints the tables of docs/performance.md.

    python benchmarks/run.py CORPUS [SECTION ...]

CORPUS is a folder of .jsonl.zst files with a "text" field. The rivals get an environment of their own, in the scratch
folder, because datatrove needs the old tokenizers.
"""

import argparse
import functools
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
from inputs import Inputs

HERE = Path(__file__).parent
RIVALS = ["datatrove[io]==0.10.1", "gigatoken==0.10.0", "tokenizers==0.23.3", "orjson", "regex"]
TOKENIZERS = {
    "GPT-2": ("openai-community/gpt2", "tokenizer.json"),
    "BERT": ("google-bert/bert-base-uncased", "tokenizer.json"),
    "T5": ("google-t5/t5-small", "spiece.model"),
}


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process


def timed(command, repeats=1, environment=None):
    runs = []
    for _ in range(repeats):
        shutil.rmtree(OUT, ignore_errors=True)
        os.sync()
        with open(SCRATCH / "log", "w") as log:
            # Through a small process: a child's peak memory starts at its parent's.
            report = subprocess.run(
                [sys.executable, "-c", _MEASURE, *map(str, command)],
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
            )
        if report.returncode:
            sys.exit(f"{command} failed:\n{(SCRATCH / 'log').read_text()}")
        runs.append(Timing(*map(float, report.stdout.split())))
    return Timing(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs))


_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def tokenizer(name):
    return huggingface_hub.hf_hub_download(*TOKENIZERS[name])


def repeats_for(corpus):
    return 3 if corpus == INPUTS.corpus else 1


@functools.cache
def ours(corpus, name="GPT-2", flags=""):
    command = [sys.executable, "-m", "pipeline.create_tfrecords", "--input_dir", corpus, "--output_dir", OUT]
    return timed([*command, "--encoder_path", tokenizer(name), "--processes", 2, *flags.split()], repeats_for(corpus))


@functools.cache
def rival(which, corpus, name="GPT-2"):
    python = rivals_python() if which in ("datatrove", "gigatoken") else sys.executable
    repeats = 1 if which in ("datatrove", "textbook") else repeats_for(corpus)
    return timed([python, HERE / "rivals.py", which, corpus, tokenizer(name), OUT], repeats)


def rivals_python():
    python = SCRATCH / "rivals/bin/python"
    if not (SCRATCH / "rivals/installed").exists():
        subprocess.run([sys.executable, "-m", "venv", SCRATCH / "rivals"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *RIVALS], check=True)
        (SCRATCH / "rivals/installed").touch()
    return python


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def table(*headings):
    print()
    row(*headings)
    print("|" + "---|" * len(headings))


def rivals():
    table("Reference corpus", "Seconds", "Times ours", "Peak MB")
    own = ours(INPUTS.corpus)
    row("ours", own.seconds, 1.0, round(own.megabytes))
    old = SCRATCH / "old-tokenizers"
    if not old.exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", old, RIVALS[2]], check=True
        )
    command = [sys.executable, "-m", "pipeline.create_tfrecords", "--input_dir", INPUTS.corpus, "--output_dir", OUT]
    flags = ["--encoder_path", tokenizer("GPT-2"), "--processes", 2]
    others = {"ours on tokenizers 0.23": timed([*command, *flags], environment=os.environ | {"PYTHONPATH": str(old)})}
    others |= {which: rival(which, INPUTS.corpus) for which in ("datatrove", "textbook", "floor", "gigatoken")}
    for label, timing in others.items():
        row(label, timing.seconds, timing.seconds / own.seconds, round(timing.megabytes))


def scaling():
    table("Each further GB", "Ours, s", "Floor, s", "Ratio", "Peak MB")
    large, gigabytes = INPUTS.shape("times", 10), 9 * sum(len(text.encode()) for text in INPUTS.texts()) / 1e9
    cases = [(name, "") for name in TOKENIZERS]
    for name, flags in [
        *cases,
        ("GPT-2", "--shuffle --packing best_fit"),
        ("T5", "--objective span_corruption --chunk_size 512"),
    ]:
        own = (ours(large, name, flags).seconds - ours(INPUTS.corpus, name, flags).seconds) / gigabytes
        floor = (rival("floor", large, name).seconds - rival("floor", INPUTS.corpus, name).seconds) / gigabytes
        row(f"{name} {flags}".strip(), own, floor, own / floor, round(ours(large, name, flags).megabytes))


def shapes():
    table("Ten times the corpus, as", "Seconds", "Times equal files", "Peak MB")
    equal = ours(INPUTS.shape("times", 10))
    for shape in ("times", "one_jsonl", "one_zst", "one_parquet", "one_among_many"):
        timing = ours(INPUTS.shape(shape, 10))
        row(shape, timing.seconds, timing.seconds / equal.seconds, round(timing.megabytes))


def small():
    table("Small documents", "Seconds", "Against", "Seconds", "Peak MB")
    files, lines = INPUTS.shape("small_files", 100_000), INPUTS.shape("one_liners", 10**7)
    as_records = ours(INPUTS.shape("small_records", 100_000)).seconds
    timed([sys.executable, HERE / "rivals.py", "read_files", files, "", ""])  # so that both find them in the page cache
    row("100,000 .txt files", ours(files).seconds, "the same as JSON Lines", as_records, round(ours(files).megabytes))
    row("", "", "only reading the files", rival("read_files", files).seconds, "")
    row("ten million lines", ours(lines).seconds, "floor", rival("floor", lines).seconds, round(ours(lines).megabytes))


def cleaning():
    import ftfy

    from pipeline.corpus.repair import repair
    from pipeline.corpus.wikitext import detokenize

    def seconds(function, texts):
        started = time.perf_counter()
        return [function(text) for text in texts], time.perf_counter() - started

    table("Cleaning, one core", "Ours, s", "Against", "Seconds", "Ratio")
    texts = INPUTS.texts()[::8]
    (same, own), (expected, theirs) = (
        seconds(repair, texts),
        seconds(functools.partial(ftfy.fix_text, normalization="NFKC"), texts),
    )
    assert same == expected
    row("ftfy, an eighth of the corpus", own, "ftfy.fix_text", theirs, theirs / own)
    for unit in ("( ", '"' + " " * 999, "[" + " " * 999):
        small, large = (seconds(detokenize, [unit * (size // len(unit))])[1] for size in (10**7, 10**8))
        row(f"wikitext, 10 MB of {unit[:2]!r}", small, "100 MB", large, large / small)


def memory():
    table("Peak MB", "10 times", "30 times", "Ratio")
    for flags in ("", "--shuffle --packing best_fit"):
        ten, thirty = (ours(INPUTS.shape("times", copies), "GPT-2", flags).megabytes for copies in (10, 30))
        row(f"GPT-2 {flags}".strip(), round(ten), round(thirty), thirty / ten)
    table("Peak MB, reference corpus", "Seconds", "Peak MB")
    pairs = "--on_too_long truncate --shuffle --packing best_fit --chunk_size 512"
    for name, flags in (
        ("BERT", "--objective mlm --chunk_size 512 --shuffle --dedupe"),
        ("GPT-2", f"--objective sft --prompt_field meta.source --completion_field text {pairs}"),
        ("GPT-2", f"--objective seq2seq --inputs_field text --targets_field meta.source {pairs}"),
    ):
        timing = ours(INPUTS.shape("times", 1), name, flags)
        row(flags.split()[1], timing.seconds, round(timing.megabytes))


def steps():
    """From the debug log: when each step's tasks were dealt, and how many there were."""
    large = INPUTS.shape("times", 10)
    for flags in ("", "--shuffle --packing best_fit"):
        table(f"Step {flags}", "Seconds", "Share", "Tasks")
        timing, ended = ours(large, "GPT-2", f"{flags} --log_level debug --log_format json"), time.time()
        entries = [json.loads(line) for line in (SCRATCH / "log").read_text().splitlines() if line.startswith("{")]
        marks = [
            (entry["time"], *entry["message"].split(": dealt ")) for entry in entries if ": dealt " in entry["message"]
        ]
        marks = [(ended - timing.seconds, "start and plan", "1"), *marks, (ended, "", "")]
        for (start, step, tasks), (end, *_) in itertools.pairwise(marks):
            row(step, end - start, f"{(end - start) / (marks[-1][0] - marks[0][0]):.0%}", tasks.split()[0])


def planning():
    for flags in ([], ["--shuffle"]):
        timing = timed([sys.executable, HERE / "simulate.py", *flags])
        print(f"\n10 TB {' '.join(flags)}\n{(SCRATCH / 'log').read_text()}peak: {timing.megabytes:.0f} MB", flush=True)


def sample():
    command = [sys.executable, "-m", "pipeline.create_tfrecords", "--input_dir", HERE.parent / "examples/corpus"]
    table("Command", "Seconds")
    row(
        "the README's sample",
        timed([*command, "--encoder_path", "sample", "--output_dir", OUT, "--chunk_size", 128], 5).seconds,
    )
    row("--help", timed([*command, "--help"], 5).seconds)


SECTIONS = {
    section.__name__: section for section in (rivals, scaling, shapes, small, cleaning, memory, steps, planning, sample)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--scratch", default=Path(tempfile.gettempdir(), "tfrecord-benchmarks"), help="needs 25 GB")
    options = parser.parse_intermixed_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    SCRATCH = Path(options.scratch).absolute()
    SCRATCH.mkdir(parents=True, exist_ok=True)
    OUT, INPUTS = SCRATCH / "out", Inputs(Path(options.corpus).absolute(), SCRATCH)
    for section in options.sections or SECTIONS:
        SECTIONS[section]()
