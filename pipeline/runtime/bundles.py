"""How a cluster's runner carries a stage's tasks and results, so that neither grows large with the job."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from pipeline import storage
from pipeline.compressed_list import batched
from pipeline.counters import Counters, PlainCounters
from pipeline.hashing import fingerprint, from_json, to_json
from pipeline.runtime.execution import Numbered, in_order
from pipeline.runtime.executor import Bundle
from pipeline.runtime.job import Job
from pipeline.runtime.stage import AnyStage
from pipeline.storage.parallel import in_parallel

_GROUPS_IN_METRICS = ("documents", "tokens", "skipped")
_FILES_READ_AT_ONCE = 64


@dataclass(frozen=True)
class StoredResults:
    """What Beam carries in place of a bundle's results."""

    path: str  # of a work file with one result on each line
    counters: PlainCounters  # only for the runner's metrics


class Counted(msgspec.Struct):
    """The part of a task result, or of stored results, that the metrics need."""

    counters: PlainCounters


def bundles_of(tasks: Iterable[Numbered], single_tasks: int) -> Iterator[Bundle]:
    """So many tasks go one by one, as many bundles take two, and so on. No bundle is then a large share of the work."""
    remaining = iter(tasks)
    bundled = 0
    while bundle := list(itertools.islice(remaining, 1 + bundled // single_tasks)):
        yield bundle
        bundled += len(bundle)


def store_results(job: Job, stage: AnyStage, results: list[Numbered]) -> Numbered:
    """Writes a bundle's results to a work file. What stands for them has the number of the first."""
    first, _ = results[0]
    path = f"{job.results_folder(stage.name)}/{fingerprint(results)}.jsonl"
    storage.write_bytes(job.work.path(path), "\n".join(text for _, text in results).encode())
    counters = Counters(*(from_json(text, Counted).counters for _, text in results))
    return first, to_json(StoredResults(path, {group: dict(counters[group]) for group in _GROUPS_IN_METRICS}))


def load_results(job: Job, stored: Iterable[Numbered]) -> Iterator[bytes]:
    """The results of all of a stage's tasks, in their order."""
    paths = (job.work.path(from_json(text, StoredResults).path) for text in in_order(stored))
    for batch in batched(paths, _FILES_READ_AT_ONCE):
        for content in in_parallel(storage.read_bytes, batch):
            yield from content.split(b"\n")
