"""`WriteDataset`: a dataset from a PCollection of documents.

documents ─▶ SortDocuments ─▶ files ─▶ complete the plan ─▶ the job's stages ─▶ manifest

    documents ─▶ keyed lines ─▶ number each line's range ─▶ GroupByKey ─▶ sort a range, and write it
                      └─▶ the keys at which ranges start ─▶┘ (a side input)

A hash of each line and its key, weighted by the line's size, decides whether a range starts there. So the files are
the same on every runner, and have about `file_bytes` each, however the keys are distributed.
"""

import bisect
import datetime
import decimal
import itertools
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np

from pipeline import storage
from pipeline.common.errors import DataError, SettingsError, quote
from pipeline.common.hashing import ContentHash, content_digest, fingerprint, from_json, name_fraction, to_json
from pipeline.config.in_memory import DOCUMENTS
from pipeline.config.steps import fields_read_by
from pipeline.planning.prepare import prepare_pending_job, save_pending_job, stages_for_any_size
from pipeline.readers.discovery import CorpusFile
from pipeline.readers.fields import Fields
from pipeline.readers.python_documents import document_line, wanted_keys
from pipeline.runtime.beam.graph import on_worker, run_stages
from pipeline.runtime.work_folder import WorkFolder
from pipeline.transforms.create_dataset import DatasetTransform, executor_for, read_manifest
from pipeline.transforms.user_pipeline import worker_flags

Comparable = tuple[Any, ...]  # the rank of a value's type, and then the value
SortKey = tuple[Comparable, bytes]  # the user's key, and the line's digest, which breaks ties

_HOLDING_COST = 300  # a line and its key take this many more bytes while they are sorted


class WriteDataset(DatasetTransform):
    """Makes a dataset from a PCollection: `documents | WriteDataset(config)`.

    A document is a string, or a mapping or a named tuple with the fields that a JSON record would have. Pairs of
    `(key, document)` are put in the order of their keys, and other documents in the order of a hash of their content.
    The result has one element, the manifest, once the dataset is complete.
    """

    def expand(self, documents: Any) -> Any:
        self._check_input(documents)
        pipeline = documents.pipeline
        flags = worker_flags(pipeline, self._config.requester_pays)
        with self._planned(pipeline, replace(self._config, input_dir=[DOCUMENTS])) as plan:
            pending = save_pending_job(plan)
        work = plan.job.work
        source = plan.job.sources[0]
        fields = Fields(plan.job.config, source.settings, step_fields=fields_read_by(source.filters))
        stages = stages_for_any_size(plan)

        files = documents | "Sort" >> SortDocuments(fields, work.streams, self.sizes.sorted_documents_bytes, flags)
        start = (
            pipeline | beam.Impulse() | "Plan" >> beam.Map(_start, beam.pvalue.AsIter(files), pending, stages, flags)
        )
        executor = start | "Executor" >> beam.Map(lambda start: start[0]).with_output_types(Any)
        checkpoint = start | "Checkpoint" >> beam.Map(lambda start: start[1]).with_output_types(str)
        return (
            run_stages(checkpoint, stages, beam.pvalue.AsSingleton(executor))
            | "Clear" >> beam.Map(_clear, pending, work, flags)
            | "Manifest" >> beam.Map(read_manifest, plan.destination.manifest, flags)
        )

    def _check_input(self, documents: Any) -> None:
        if not isinstance(documents, beam.PCollection):
            raise SettingsError(
                "WriteDataset takes one PCollection of documents",
                "Apply it to one, and join several with beam.Flatten; or, for files, use CreateDataset.",
            )
        if self._config.input_dir:
            raise SettingsError(
                "WriteDataset takes its documents from the PCollection, in place of input_dir",
                "Leave input_dir out; or, for files, use CreateDataset.",
            )
        if not documents.is_bounded:
            raise SettingsError(
                "WriteDataset needs all the documents, and this PCollection is unbounded", "Read a bounded source."
            )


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


def _keyed_line(element: Any, wanted: Collection[str], with_all_fields: bool) -> tuple[SortKey, bytes]:
    """An element's sort key and JSON line. The element is a document, or a pair of a key and a document.

    Only the `wanted` fields keep their values, unless `with_all_fields` is set.
    """
    is_pair = isinstance(element, tuple) and len(element) == 2 and not _is_row(element)
    key, document = element if is_pair else (None, element)
    if _is_row(document):
        document = document._asdict()
    if isinstance(document, Mapping):  # the order of a row's fields is not part of its content
        document = {name: document[name] for name in sorted(document, key=str)}
    elif isinstance(document, tuple) or hasattr(document, "__dataclass_fields__"):
        raise DataError(
            f"WriteDataset got {quote(repr(element))}, in which the document is a {type(document).__name__}",
            "Give strings, dictionaries or named tuples; or pairs of a key and one of those.",
        )
    line = document_line(document, wanted, with_all_fields, "an element that WriteDataset got").encode()
    return (comparable(key), content_digest(line)), line


def _is_row(value: object) -> bool:
    """Whether it is a named tuple or a `beam.Row`, as Beam's sources with a schema give."""
    return hasattr(value, "_asdict")


def comparable(key: Any) -> Comparable:
    """A key in a form that compares with any other: None, then numbers, strings, bytes, times and tuples."""
    if isinstance(key, np.generic):
        key = key.item()
    if key is None:
        return (0,)
    if isinstance(key, int | float | decimal.Decimal) and key == key:  # NaN has no place in an order
        return (1, key)
    if isinstance(key, str | uuid.UUID):
        return (2, str(key))
    if isinstance(key, bytes):
        return (3, key)
    if isinstance(key, datetime.datetime) and key.tzinfo:
        return (4, key.astimezone(datetime.UTC).isoformat())
    if isinstance(key, datetime.date):
        return (4, key.isoformat())
    if isinstance(key, tuple | list):
        return (5, tuple(map(comparable, key)))
    raise DataError(
        f"WriteDataset got a pair whose key, {quote(repr(key))}, cannot be sorted",
        "Put the key first, and use a number, a string, bytes, a date, a datetime, or a tuple of those.",
    )


# Beam chooses coders by these functions' annotations, and only `Any` fits every key.


def _encode(element: Any, wanted: Any, with_all_fields: bool) -> tuple[Any, bytes]:
    return _keyed_line(element, wanted, with_all_fields)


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


def _start(_: bytes, numbered_files: Any, pending: str, stages: Any, storage_flags: Any) -> Any:
    """Prepares the job once the documents are in files. Returns its executor and its first checkpoint."""
    files = [from_json(file, CorpusFile) for _, file in sorted(numbered_files)]
    if not files:
        raise SettingsError("the PCollection that WriteDataset got is empty", "Check what feeds it.")
    with on_worker(storage_flags):
        prepared = prepare_pending_job(pending, files, stages, storage_flags)
    return executor_for(prepared), prepared.checkpoint


def _clear(checkpoint: str, pending: str, work: WorkFolder, storage_flags: Sequence[str]) -> str:
    """Deletes the plan and the documents. The commit has done so already, unless the dataset was up to date."""
    with on_worker(storage_flags):
        storage.delete(pending)
        work.clear_streams()
    return checkpoint
