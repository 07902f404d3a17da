"""A seeded, bounded sample of a corpus's text, for training a tokenizer."""

import heapq
from collections.abc import Iterator

import numpy as np

from pipeline.common import events
from pipeline.common.counters import Counters
from pipeline.common.errors import BadRecord, plural
from pipeline.common.hashing import HashRng, content_digest
from pipeline.common.sizes import Sizes
from pipeline.common.texts import LongText, joined_text
from pipeline.config import Config
from pipeline.planning.inputs import Corpus
from pipeline.stages.tokenize.skipped import count_dropped
from pipeline.steps.runner import StepLoader, StepRunner

_PASSAGE_CHARACTERS = 2000
_READ_FACTOR = 50  # of a corpus over this many times the sample, only some input splits are read, chosen at random
_TITLE = "sample"


def sample_passages(corpus: Corpus, config: Config, max_bytes: int) -> list[str]:
    """The distinct passages with the lowest seeded hashes, in the hashes' order."""
    salt = config.seed.to_bytes(8)
    heap: list[tuple[int, bytes]] = []  # by negated hash, so that the highest is dropped first
    keys: set[int] = set()
    kept_bytes = 0
    read_bytes = 0
    for text in _texts(corpus, config):
        for passage in map(str.encode, _passages(text)):
            key = -int.from_bytes(content_digest(salt + passage))
            read_bytes += len(passage)
            if key not in keys:
                heapq.heappush(heap, (key, passage))
                keys.add(key)
                kept_bytes += len(passage)
            while kept_bytes > max_bytes:
                key, dropped = heapq.heappop(heap)
                keys.remove(key)
                kept_bytes -= len(dropped)
        if read_bytes > _READ_FACTOR * max_bytes:
            break
    return [passage.decode() for _, passage in sorted(heap, reverse=True)]


def _passages(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PASSAGE_CHARACTERS
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        if not text[start:end].isspace():
            yield text[start:end]
        start = end


def _texts(corpus: Corpus, config: Config) -> Iterator[str]:
    """The texts that the steps make of all input splits, which come in a seeded order."""
    input_splits = [(input_split, found.source) for found in corpus.inputs for input_split in found.input_splits]
    loader = StepLoader(corpus.data_of)
    counters = Counters()
    warned: set[str] = set()
    events.emit(events.Started(_TITLE, corpus.size))
    for index in np.argsort(HashRng(config.seed, "units").bits(np.arange(len(input_splits)))):
        input_split, source = input_splits[index]
        runner = StepRunner(input_split, source, loader.steps_of(source), config, Sizes())
        runner.fields.advises_objectives = False
        runner.counters["skipped"] = counters["skipped"]  # the limit on bad records is for the whole corpus
        reported = 0
        for _, batch in runner:
            for kind in sorted(runner.context.warnings.keys() - warned):
                events.warn(str(runner.context.warnings[kind]))
                warned.add(kind)
            errors = {}
            for position, document in enumerate(batch.documents):
                try:
                    yield from document.pieces if isinstance(document, LongText) else [joined_text(document)]
                except BadRecord as error:
                    errors[position] = error
            batch.reject(errors)
            count_dropped(batch, config)
            events.emit(events.Advanced(_TITLE, runner.reader.bytes_read - reported))
            reported = runner.reader.bytes_read
    if counters["skipped"]["bad_record"]:
        events.warn(f"Skipped {plural(counters['skipped']['bad_record'], 'bad record')}.")
