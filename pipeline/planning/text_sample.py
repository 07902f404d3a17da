"""A seeded, bounded sample of a corpus's text, for training a tokenizer."""

import heapq
from collections.abc import Iterator

import numpy as np

from pipeline import events
from pipeline.batches.texts import LongText
from pipeline.config import Config
from pipeline.errors import BadRecord, plural
from pipeline.hashing import HashRng, content_digest
from pipeline.planning.inputs import Corpus
from pipeline.readers import cleaning
from pipeline.readers.fields import Fields
from pipeline.readers.reading import SplitReader
from pipeline.readers.records import Reading, SkippedRecord
from pipeline.stages.tokenize.batching import check_limit

_PASSAGE_CHARACTERS = 2000
_READ_FACTOR = 50  # of a corpus over this many times the sample, only some units are read, chosen at random
_STEP = "sample"


def sample_passages(corpus: Corpus, config: Config, max_bytes: int) -> list[str]:
    """The distinct passages with the lowest seeded hashes, in the hashes' order."""
    salt, kept, chosen, size, read = config.seed.to_bytes(8), list[tuple[int, bytes]](), set[int](), 0, 0
    for text in _texts(corpus, config):
        for passage in map(str.encode, _passages(text)):
            key, read = -int.from_bytes(content_digest(salt + passage)), read + len(passage)
            if key not in chosen:
                heapq.heappush(kept, (key, passage))
                chosen.add(key)
                size += len(passage)
            while size > max_bytes:
                key, dropped = heapq.heappop(kept)
                chosen.remove(key)
                size -= len(dropped)
        if read > _READ_FACTOR * max_bytes:
            break
    return [passage.decode() for _, passage in sorted(kept, reverse=True)]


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
    units = [(unit, source.settings) for source, own in zip(corpus.sources, corpus.units, strict=True) for unit in own]
    events.emit(events.Started(_STEP, corpus.size))
    skipped = 0
    warned: set[str] = set()
    for index in np.argsort(HashRng(config.seed, "units").bits(np.arange(len(units)))):
        (unit, settings), reported = units[index], 0
        reading = Reading(settings, Fields("lm", settings, None), config.max_record_bytes)
        for records in (reader := SplitReader(unit, reading)):
            for kind in sorted(reading.warnings.keys() - warned):
                events.warn(str(reading.warnings[kind]))
                warned.add(kind)
            for number, value in zip(records.numbers, records.values, strict=True):
                if isinstance(value, SkippedRecord):
                    continue
                try:
                    document, _ = cleaning.without_surrogates(reading.fields.document(value) or "")
                    document = cleaning.cleaned(document, config)
                    yield from document.pieces if isinstance(document, LongText) else [str(document)]
                except BadRecord as bad:
                    skipped += 1
                    check_limit(config, skipped, unit, records, number, bad)
            events.emit(events.Advanced(_STEP, reader.bytes_read - reported))
            reported = reader.bytes_read
    if skipped:
        events.warn(f"Skipped {plural(skipped, 'bad record')}.")
