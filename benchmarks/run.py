"""Times whole processes side by side on two cores, and prints the tables of docs/performance.md.

    python benchmarks/run.py CORPUS [SECTION ...]

CORPUS is a folder of .jsonl.zst files with a "text" field. The rivals get an environment of their own, in the scratch
folder, because datatrove needs the old tokenizers.
"""

import argparse
import compileall
import functools
import itertools
import json
import os
import random
import re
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

HERE = Path(__file__).absolute().parent
CREATE = [sys.executable, "-m", "pipeline.create_tfrecords"]
GIGATOKEN = "--tokenizer_engine gigatoken"
SHUFFLED, SPANS = "--shuffle --packing best_fit", "--objective span_corruption --chunk_size 512"
RIVALS = ["datatrove[io]==0.10.1", "gigatoken==0.10.0", "tokenizers==0.23.3", "orjson", "regex"]
TOKENIZERS = {
    "GPT-2": ("openai-community/gpt2", "tokenizer.json"),
    "BERT": ("google-bert/bert-base-uncased", "tokenizer.json"),
    "T5": ("google-t5/t5-small", "spiece.model"),
}


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process


def warm(folder):
    """So that every run finds its input in the page cache, and none of it still on its way to the disk."""
    for path in folder.rglob("*.*"):
        with open(path, "rb") as file:
            while file.read(1 << 20):
                pass
            os.fsync(file.fileno())


def timed(command):
    shutil.rmtree(OUT, ignore_errors=True)
    for folder in (part for part in command if isinstance(part, Path) and part.is_dir()):
        warm(folder)
    with open(SCRATCH / "log", "w") as log:
        # Through a small process: a child's peak memory starts at its parent's.
        report = subprocess.run(
            [sys.executable, "-c", _MEASURE, *map(str, command)], stdout=subprocess.PIPE, stderr=log
        )
    if report.returncode:
        sys.exit(f"{command} failed:\n{(SCRATCH / 'log').read_text()}")
    return Timing(*map(float, report.stdout.split()))


_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def in_turns(commands):
    """Each one's median time and highest peak. They take turns, so that a slow minute of the machine is shared."""
    rounds = [[timed(command) for command in commands.values()] for _ in range(ROUNDS)]
    results = {}
    for label, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{label}: {', '.join(f'{run.seconds:.1f}' for run in runs)} s", file=sys.stderr, flush=True)
        results[label] = Timing(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs))
    return results


def tokenizer(name):
    return huggingface_hub.hf_hub_download(*TOKENIZERS[name])


def ours(corpus, name="GPT-2", flags="", workers=("--processes", 2)):
    command = [*CREATE, "--input_dir", corpus, "--output_dir", OUT, "--encoder_path", tokenizer(name)]
    return [*command, *workers, *flags.split()]


def rival(which, corpus, name="GPT-2"):
    python = rivals_python() if which in ("datatrove", "gigatoken") else sys.executable
    return [python, HERE / "rivals.py", which, corpus, tokenizer(name), OUT]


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
    old = SCRATCH / "old-tokenizers"
    if not old.exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", old, RIVALS[2]], check=True
        )
    commands = {
        "ours": ours(INPUTS.corpus),
        "ours on tokenizers 0.23": ["env", f"PYTHONPATH={old}", *ours(INPUTS.corpus)],
        "ours on 0.23 with gigatoken": ["env", f"PYTHONPATH={old}", *ours(INPUTS.corpus, flags=GIGATOKEN)],
    }
    commands |= {which: rival(which, INPUTS.corpus) for which in ("datatrove", "textbook", "floor", "gigatoken")}
    timings = in_turns(commands)
    table("Reference corpus", "Seconds", "Times ours", "Peak MB")
    for label, timing in timings.items():
        row(label, timing.seconds, timing.seconds / timings["ours"].seconds, round(timing.megabytes))


def beside_floor():
    """With --baseline, an earlier commit's jobs take their turns too."""
    corpus = INPUTS.shape("times", 10)
    checkouts = [HERE.parent, *filter(None, [BASELINE])]
    variants = ("", SHUFFLED, GIGATOKEN)
    commands = {"floor": rival("floor", corpus)}
    for flags, checkout in itertools.product(variants, checkouts):
        commands[flags, checkout.name] = ["env", f"--chdir={checkout}", *ours(corpus, flags=flags)]
    timings = in_turns(commands)
    table("Ten times the corpus", "Checkout", "Seconds", "Times the floor", "Times the plain job", "Peak MB")
    floor = timings.pop("floor")
    row("The floor", "", floor.seconds, 1, "", round(floor.megabytes))
    for (flags, checkout), (seconds, megabytes) in timings.items():
        ratios = seconds / floor.seconds, seconds / timings["", checkout].seconds
        row(f"GPT-2 {flags}".strip(), checkout, seconds, *ratios, round(megabytes))


def slower_tokenizers():
    corpus = INPUTS.shape("times", 10)
    table("Ten times the corpus", "Seconds", "Times the floor")
    for name, variants in {"BERT": [""], "T5": ["", SPANS]}.items():
        commands = {"floor": rival("floor", corpus, name)} | {flags: ours(corpus, name, flags) for flags in variants}
        timings = in_turns(commands)
        for flags in variants:
            row(f"{name} {flags}".strip(), timings[flags].seconds, timings[flags].seconds / timings["floor"].seconds)


def shapes():
    names = ("times", "one_jsonl", "one_zst", "one_parquet", "one_among_many")
    timings = in_turns({shape: ours(INPUTS.shape(shape, 10)) for shape in names})
    table("Ten times the corpus, as", "Seconds", "Times equal files", "Peak MB")
    for shape, timing in timings.items():
        row(shape, timing.seconds, timing.seconds / timings["times"].seconds, round(timing.megabytes))


def small():
    files, lines = INPUTS.shape("small_files", 100_000), INPUTS.shape("one_liners", 10**7)
    commands = {
        "100,000 .txt files": ours(files),
        "the same as JSON Lines": ours(INPUTS.shape("small_records", 100_000)),
        "only reading the files": rival("read_files", files),
        "ten million lines": ours(lines),
        "their floor": rival("floor", lines),
    }
    timings = in_turns(commands)
    table("Small documents", "Seconds", "Peak MB")
    for label, timing in timings.items():
        row(label, timing.seconds, round(timing.megabytes))


def cleaning():
    import ftfy

    from pipeline.steps.cleaning import detokenize
    from pipeline.steps.repair import repair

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
    pairs = f"--on_too_long truncate {SHUFFLED}"
    for name, flags in (
        ("GPT-2", ""),
        ("GPT-2", SHUFFLED),
        ("GPT-2", f"--objective sft --prompt_field meta.source --completion_field text {pairs}"),
        ("GPT-2", f"--objective seq2seq --inputs_field text --targets_field meta.source {pairs}"),
        ("T5", f"{SPANS} --shuffle"),
        ("BERT", "--objective mlm --chunk_size 512 --shuffle"),
    ):
        ten, thirty = (timed(ours(INPUTS.shape("times", copies), name, flags)).megabytes for copies in (10, 30))
        row(f"{name} {flags}".strip(), round(ten), round(thirty), thirty / ten)


def _stage_timings(flags):
    """From the debug log: each step's seconds, tasks and threads."""
    timing = timed(ours(INPUTS.shape("times", 10), "GPT-2", f"{flags} --log_level debug --log_format json"))
    ended, marks = time.time(), []
    for entry in (json.loads(line) for line in (SCRATCH / "log").read_text().splitlines() if line.startswith("{")):
        if found := re.fullmatch(r"(.+): scheduled ([\d,]+) tasks? on ([\d,]+) threads?", entry["message"]):
            marks.append((entry["time"], *found.groups()))
        elif entry["message"] == "commit: finishing":
            marks.append((entry["time"], "commit", 1, 1))
    marks = [(ended - timing.seconds, "start and plan", 1, 1), *marks, (ended,)]
    return [(end - start, *rest) for (start, *rest), (end, *_) in itertools.pairwise(marks)]


def steps():
    """The run with 64 workers shows only how work is scheduled. It needs 12 GB of memory."""
    for flags in ("", SHUFFLED):
        table(f"Step {flags}", "Seconds", "Share", "Tasks", "Threads with 64 workers")
        two, many = _stage_timings(flags), _stage_timings(f"{flags} --processes 64")
        for (seconds, step, tasks, _), (*_, threads) in zip(two, many, strict=True):
            row(step, seconds, f"{seconds / sum(one[0] for one in two):.0%}", tasks, threads)


def reading():
    import pipeline

    timed(ours(INPUTS.corpus))
    records = pipeline.open_dataset(OUT)
    numbers = random.Random(0).choices(range(len(records)), k=20_000)

    def rate():
        started = time.perf_counter()
        for number in numbers:
            records[number]
        return len(numbers) / (time.perf_counter() - started)

    table("open_dataset, one core", "Random reads a second")
    row("2,049 tokens", round(statistics.median(rate() for _ in range(ROUNDS))))


def sample():
    command = [*CREATE, "--input_dir", HERE.parent / "examples/corpus", "--encoder_path", "sample", "--output_dir", OUT]
    timings = in_turns({"the README's sample": [*command, "--chunk_size", 128], "--help": [*CREATE, "--help"]})
    table("Command", "Seconds")
    for label, timing in timings.items():
        row(label, timing.seconds)


def ray():
    """Needs root and the ray extra. Ray listens on every interface, so this runs again in a network of its own."""
    tokenizer("GPT-2")  # while the Hub can be reached
    if not os.path.exists("/run/netns/host1"):
        again = [sys.executable, __file__, INPUTS.corpus, "ray", "--scratch", SCRATCH, "--rounds", str(ROUNDS)]
        subprocess.run([HERE.parent / "tests/with_ray/hosts.sh", "env", "HF_HUB_OFFLINE=1", *again], check=True)
        return
    start = ["start", "--head", "--num-cpus=2", "--object-store-memory=200000000", "--include-dashboard=false"]
    subprocess.run([sys.executable, "-m", "ray.scripts.scripts", *start], check=True, stdout=subprocess.DEVNULL)
    corpus = INPUTS.shape("times", 10)
    table("Ten times the corpus", "Local, s", "On Ray, s", "Ratio")
    for flags in ("", SHUFFLED):
        local = ours(corpus, flags=flags)
        on_ray = ours(corpus, flags=flags, workers=("--runner", "ray"))
        here, there = in_turns({"local": local, "on Ray": on_ray}).values()
        row(f"GPT-2 {flags}".strip(), here.seconds, there.seconds, there.seconds / here.seconds)


USUAL_SECTIONS = (rivals, beside_floor, slower_tokenizers, shapes, small, cleaning, memory, steps, reading, sample)
SECTIONS = {section.__name__: section for section in (*USUAL_SECTIONS, ray)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all but ray")
    parser.add_argument("--scratch", default=Path(tempfile.gettempdir(), "tfrecord-benchmarks"), help="needs 25 GB")
    parser.add_argument("--rounds", type=int, default=3, help="how often each command is timed")
    parser.add_argument("--baseline", type=lambda path: Path(path).absolute(), help="a checkout of an earlier commit")
    options = parser.parse_intermixed_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    BASELINE = options.baseline
    for checkout in filter(None, [HERE.parent, BASELINE]):
        compileall.compile_dir(checkout / "pipeline", quiet=1)  # as installing does
    os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    SCRATCH, ROUNDS = Path(options.scratch).absolute(), options.rounds
    SCRATCH.mkdir(parents=True, exist_ok=True)
    OUT, INPUTS = SCRATCH / "out", Inputs(Path(options.corpus).absolute(), SCRATCH)
    for section in options.sections or [section.__name__ for section in USUAL_SECTIONS]:
        SECTIONS[section]()
