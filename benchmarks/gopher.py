"""Compares the Gopher filters with datatrove's, in CPU time on one core and in their decisions.

Run it where datatrove and spaCy are installed beside this package:

    python benchmarks/gopher.py CORPUS/part-0.jsonl.zst --documents 600
"""

import argparse
import itertools
import json
import time

import fsspec
from datatrove.data import Document
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter

from pipeline.config.steps import StepSpec
from pipeline.steps import step_class
from pipeline.steps.batch import TextBatch

THEIRS = {"gopher_quality": GopherQualityFilter, "gopher_repetition": GopherRepetitionFilter}
BATCH = 20  # about as many of the reference corpus's documents as a run judges at once


def is_english(record):
    """In the reference corpus, only the handbook's translations are labelled as another language."""
    source = record.get("meta", {}).get("source", "")
    return not source.startswith("handbook") or source.endswith("en-US")


def our_judge(kind):
    step = step_class(kind)(StepSpec(kind, "", kind), b"")

    def judge(records):
        batch = TextBatch(list(range(len(records))), records, [record["text"] for record in records])
        step(batch)
        kept = set(batch.indices)
        return [index in kept for index in range(len(records))]

    return judge


def their_judge(kind):
    theirs = THEIRS[kind]()
    return lambda records: [theirs.filter(Document(one["text"], id="")) is True for one in records]


def timed(judge, records):
    """Whether each record is kept, and the CPU seconds that took after a warm-up."""
    judge(records[:BATCH])
    started = time.process_time()
    kept = [one for start in range(0, len(records), BATCH) for one in judge(records[start : start + BATCH])]
    return kept, time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="JSON Lines, which may be compressed")
    parser.add_argument("--documents", type=int, default=600)
    flags = parser.parse_args()
    with fsspec.open(flags.file, "rt", compression="infer", encoding="utf-8") as file:
        records = list(map(json.loads, itertools.islice(file, flags.documents)))
    megabytes = sum(len(record["text"].encode()) for record in records) / 1e6
    english = [position for position, record in enumerate(records) if is_english(record)]
    print(f"{len(records)} documents, {megabytes:.1f} MB, {len(english)} in English")
    for kind in THEIRS:
        ours, our_seconds = timed(our_judge(kind), records)
        theirs, their_seconds = timed(their_judge(kind), records)
        agreement = sum(ours[position] == theirs[position] for position in english) / len(english)
        print(
            f"{kind}: {megabytes / our_seconds:.1f} MB/s against {megabytes / their_seconds:.2f}, "
            f"{their_seconds / our_seconds:.0f} times; the same decision on {agreement:.1%} of the English documents"
        )


if __name__ == "__main__":
    main()
