"""Sorts a PCollection of documents into JSON Lines files.

    documents ─▶ keyed lines ─▶ number each line's range ─▶ GroupByKey ─▶ sort a range, and write it
                      └─▶ the keys at which ranges start ─▶┘ (a side input)

A hash of each line and its key, weighted by the line's size, decides whether a range starts there. So the files are
the same on every runner, and have about `file_bytes` each, however the keys are distributed.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from pipeline import storage
from pipeline.beam.elements import SortKey, keyed_line
from pipeline.beam.job_options import on_worker
from pipeline.hashing import ContentHash, fingerprint, name_fraction, to_json
from pipeline.readers.discovery import CorpusFile
from pipeline.readers.fields import Fields
from pipeline.readers.python_documents import wanted_keys

_HOLDING_COST = 300  # a line and its key take this many more bytes while they are sorted


class SortDocuments(beam.PTransform):  # type: ignore[misc]
    """Writes the files into `folder`. The result has each one's position, and its `CorpusFile` as JSON."""

    def __init__(self, fields: Fields, folder: str, file_bytes: int, storage_flags: Sequence[str]) -> None:
        super().__init__()
        self._fields = fields
        self._folder = folder
        self._file_bytes = file_bytes
        self._storage_flags = storage_flags

    def expand(self, documents: Any) -> Any:
        lines = (
            documents
            | beam.WindowInto(beam.window.GlobalWindows())
            | "Encode" >> beam.Map(_encode, wanted_keys(self._fields.names), self._fields.reads_all)
        )
        starts = lines | "Sample" >> beam.FlatMap(_key_if_start, self._file_bytes)
        sorted_starts = documents.pipeline | beam.Impulse() | "Ranges" >> beam.Map(_sorted, beam.pvalue.AsIter(starts))
        return (
            lines
            | "Partition" >> beam.Map(_with_range, beam.pvalue.AsSingleton(sorted_starts))
            | beam.GroupByKey()
            | "Write" >> beam.Map(_write_range, self._folder, self._storage_flags)
        )


# Beam chooses coders by these functions' annotations, and only `Any` fits every key.


def _encode(element: Any, wanted: Any, with_all_fields: bool) -> tuple[Any, bytes]:
    return keyed_line(element, wanted, with_all_fields)


def _key_if_start(keyed: tuple[Any, bytes], file_bytes: int) -> Iterator[Any]:
    key, line = keyed
    if name_fraction(repr(key)) * file_bytes < len(line) + _HOLDING_COST:
        yield key


def _sorted(_: bytes, starts: Any) -> Any:
    return sorted(set(starts))


def _with_range(keyed: tuple[Any, bytes], starts: Any) -> tuple[int, tuple[Any, bytes]]:
    return bisect.bisect_right(starts, keyed[0]), keyed


def _write_range(group: tuple[int, Iterable[tuple[Any, bytes]]], folder: str, storage_flags: Any) -> tuple[int, str]:
    position, keyed_lines = group
    counts: Counter[tuple[SortKey, bytes]] = Counter(iter(keyed_lines))  # copies share a range, however many there are
    in_order = sorted(counts)

    def lines() -> Iterator[bytes]:
        for key, line in in_order:
            yield from itertools.repeat(line, counts[key, line])

    content = ContentHash()
    for line in lines():
        content.update(line)
    digest = content.digest().hex()
    # Named by what it holds, so that no attempt replaces another's file with other documents.
    first_key, _ = in_order[0]
    name = f"{fingerprint(digest, repr(first_key))[:16]}.jsonl"
    path = storage.join(folder, name)
    with on_worker(storage_flags), storage.create(path) as file:
        file.writelines(lines())
    return position, to_json(CorpusFile(path, sum(map(len, lines())), f"content {digest}", f"<documents>/{name}"))
