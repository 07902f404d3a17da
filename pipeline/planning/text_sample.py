"""A seeded, bounded sample of a corpus's text, for training a tokenizer."""

import heapq
from collections.abc import Iterator

import numpy as np

from pipeline.common import events
from pipeline.common.errors import BadRecord, plural
from pipeline.common.hashing import HashRng, content_digest
from pipeline.common.texts import LongText, joined_text
from pipeline.config import Config
from pipeline.planning.inputs import Corpus
from pipeline.readers.fields import Fields
from pipeline.readers.records import ReadContext, SkippedRecord
from pipeline.readers.split_reader import SplitReader
from pipeline.stages.tokenize.rejected import check_limit
from pipeline.steps import cleaning

_PASSAGE_CHARACTERS = 2000
_READ_FACTOR = 50  # of a corpus over this many times the sample, only some input splits are read, chosen at random
_STEP = "sample"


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
    """The cleaned texts of all input splits, which come in a seeded order."""
    splits = [(split, one.source.settings) for one in corpus.inputs for split in one.splits]
    events.emit(events.Started(_STEP, corpus.size))
    skipped = 0
    warned: set[str] = set()
    for index in np.argsort(HashRng(config.seed, "units").bits(np.arange(len(splits)))):
        split, settings = splits[index]
        reading = ReadContext(settings, Fields.of(config, settings), config.max_record_bytes)
        reader = SplitReader(split, reading)
        reported = 0
        for records in reader:
            for kind in sorted(reading.warnings.keys() - warned):
                events.warn(str(reading.warnings[kind]))
                warned.add(kind)
            for number, value in zip(records.numbers, records.values, strict=True):
                if isinstance(value, SkippedRecord):
                    continue
                try:
                    document, _ = cleaning.without_surrogates(reading.fields.document(value) or "")
                    document = cleaning.cleaned(document, config)
                    yield from document.pieces if isinstance(document, LongText) else [joined_text(document)]
                except BadRecord as bad:
                    skipped += 1
                    check_limit(config, skipped, split, records, number, bad)
            events.emit(events.Advanced(_STEP, reader.bytes_read - reported))
            reported = reader.bytes_read
    if skipped:
        events.warn(f"Skipped {plural(skipped, 'bad record')}.")
