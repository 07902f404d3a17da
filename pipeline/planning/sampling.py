"""Tries a bounded sample of the corpus in the launcher: to find mistakes early, and to estimate the whole."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from pipeline.config import Input
from pipeline.counters import Counters
from pipeline.errors import Problems
from pipeline.manifest import DatasetWarning
from pipeline.objectives.base import Objective
from pipeline.readers.input_splits import InputSplit
from pipeline.stages.tokenize.batching import Batch, Long, UnitDocuments, text_of
from pipeline.stages.tokenize.kept import kept_documents
from pipeline.stats.token_statistics import Statistics


@dataclass(frozen=True)
class Effort:
    units: int
    read_characters: int  # of each unit
    encoded_characters: int


QUICK, THOROUGH = Effort(8, 1, 1 << 15), Effort(24, 1 << 22, 1 << 19)
_MAX_SKIPPED = 1000


class _Enough(Exception):
    pass


@dataclass
class Sample:
    """Of one input. What was read is scaled up to all its bytes."""

    documents: float = 0
    text_bytes: float = 0
    tokens: float = 0
    seconds: float = 0  # on one core
    texts: list[str] = field(default_factory=list)
    warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # the readers', by kind


def take_sample(
    units: list[InputSplit],
    settings: Input,
    objective: Objective,
    statistics: Statistics,
    effort: Effort,
    problems: Problems,
) -> Sample:
    sample, on_disk, encoded_bytes, encoded_tokens, encoding_seconds = Sample(), 0, 0, 0, 0.0
    for unit in _spread(units, effort.units):
        with problems.gathering():
            started = time.perf_counter()
            documents, texts, read = _read(unit, settings, objective, effort, sample)
            sample.seconds, on_disk = sample.seconds + time.perf_counter() - started, on_disk + read
            if documents.documents:
                counts, started = Counters(), time.perf_counter()
                kept_documents(objective, documents, *objective.encode(documents.prepared), counts, statistics)
                encoding_seconds += time.perf_counter() - started
                statistics.counts.add(counts)
                encoded_tokens += counts["tokens"]["encoded"]
                encoded_bytes += sum(len(text.encode()) for text in texts)
                for one in documents.documents:
                    sample.texts += [one] if isinstance(one, str) else [turn.text for turn in one]
    scale, per_byte = sum(unit.size for unit in units) / max(1, on_disk), sample.text_bytes / max(1, encoded_bytes)
    sample.tokens, sample.seconds = (
        encoded_tokens * per_byte * scale,
        (sample.seconds + encoding_seconds * per_byte) * scale,
    )
    sample.documents, sample.text_bytes = sample.documents * scale, sample.text_bytes * scale
    return sample


def _spread(units: list[InputSplit], count: int) -> Iterator[InputSplit]:
    count = min(count, len(units))
    return (units[index * len(units) // count] for index in range(count))


def _start_of(document: Long) -> str:
    """What has been read of it already."""
    return "".join(itertools.islice(document.text.pieces, document.text.pieces_held))


def _read(
    unit: InputSplit, settings: Input, objective: Objective, effort: Effort, sample: Sample
) -> tuple[Batch, list[str], int]:
    """The documents to encode, their texts, and the bytes of the unit that were read. Adds what it read to `sample`."""
    chosen, texts, counts, read, held = Batch(), [], Counters(), 0, 0

    def skip(*_: object) -> None:
        if counts["skipped"].total() > _MAX_SKIPPED:
            raise _Enough

    documents = UnitDocuments(unit, settings, objective, counts, skip)
    documents.reading.warnings = sample.warnings
    try:
        for item in documents:
            if isinstance(item, Batch):
                own = list(zip(item.documents, item.prepared, strict=True))
                size = sum(len(text_of(document).encode()) for document in item.documents)
            else:
                start = _start_of(item)
                own, size = [(start, start)], len(start.encode())
            sample.documents, sample.text_bytes, read = (
                sample.documents + len(own),
                sample.text_bytes + size,
                read + size,
            )
            for document, prepared in own:
                if held < effort.encoded_characters:
                    if isinstance(document, str) and len(document) > effort.encoded_characters:
                        prepared = objective.prepare(document := document[: effort.encoded_characters])
                    chosen.documents.append(document)
                    chosen.prepared.append(prepared)
                    texts.append(text_of(document))
                    held += len(texts[-1])
            if read >= effort.read_characters or not isinstance(item, Batch):
                return chosen, texts, documents.reader.bytes_read
    except _Enough:
        pass
    return chosen, texts, documents.reader.bytes_read
