"""`ReadDataset`: a dataset's records as a PCollection."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker

from pipeline import storage
from pipeline.common.errors import SettingsError
from pipeline.datasets import random_access
from pipeline.datasets.manifest import Dataset, Shard, find_dataset
from pipeline.runtime.beam.graph import on_worker
from pipeline.transforms import user_pipeline

MIN_PART_BYTES = 4 << 20
_MAX_PARTS = 8  # of a shard, at first: without an index, each part has to pass over the records before it
_BATCH_RECORDS = 64


class ReadDataset(beam.PTransform):  # type: ignore[misc]
    """Gives a split's records, each a dictionary of NumPy arrays: `p | ReadDataset(path)`.

    `path` is a dataset's folder or manifest. Applied to a PCollection, such as the result of `WriteDataset`, it waits
    for all of that before it opens the dataset.
    """

    def __init__(self, path: str | os.PathLike[str], split: str = "train", *, requester_pays: bool = False) -> None:
        super().__init__()
        self._path = os.fspath(path)
        self._split = split
        self._requester_pays = requester_pays

    def default_label(self) -> str:
        return user_pipeline.label_for(self, self._path, self._split)

    def expand(self, before: Any) -> Any:
        pipeline = before.pipeline
        path = storage.absolute(self._path)
        if user_pipeline.runs_on_dataflow(pipeline) and not storage.is_url(path):
            raise SettingsError(f"{path} is a local path, which Dataflow's workers cannot reach", "Use a gs:// path.")
        if isinstance(before, beam.pvalue.PBegin):
            launcher_flags = user_pipeline.launcher_flags(pipeline, self._requester_pays)
            old = _open(b"", path, self._split, launcher_flags)  # for an early error
            if user_pipeline.dataset_key(old.folder, old.manifest.name) in user_pipeline.datasets_written_by(pipeline):
                raise SettingsError(
                    f"this pipeline also writes the dataset in {old.folder}, so ReadDataset may read the older one",
                    "Apply ReadDataset to the result of the transform that writes it.",
                )
            awaited = []
        else:
            awaited = [beam.pvalue.AsIter(before | "Wait" >> beam.FlatMap(lambda _: ()))]
        user_pipeline.stage_wheel(pipeline)
        flags = user_pipeline.worker_flags(pipeline, self._requester_pays)
        dataset = pipeline | beam.Impulse() | "Open" >> beam.Map(_open, path, self._split, flags, *awaited)
        return (
            dataset
            | "Shards" >> beam.FlatMap(_shards, self._split)
            | "Read" >> beam.ParDo(_ReadShardFn(flags), beam.pvalue.AsSingleton(dataset))
        )


def _open(_: bytes, path: str, split: str, storage_flags: Any, awaited: Any = ()) -> Any:
    list(awaited)  # it is empty, but only once the steps before it are done
    with on_worker(storage_flags), random_access.explained():
        dataset = find_dataset(path)
    random_access.split_of(dataset, split)
    return dataset


def _shards(dataset: Any, split: str) -> Iterator[Any]:
    yield from (shard for shard in random_access.split_of(dataset, split).shards if shard.records)


class RecordRanges(beam.RestrictionProvider):  # type: ignore[misc]
    """Lets a runner cut a shard into ranges of records, before it reads them and while it does."""

    def initial_restriction(self, shard: Shard) -> Any:
        return OffsetRange(0, shard.records)

    def create_tracker(self, records: Any) -> Any:
        return OffsetRestrictionTracker(records)

    def split(self, shard: Shard, records: Any) -> Any:
        parts = min(math.ceil(shard.bytes / MIN_PART_BYTES), _MAX_PARTS)
        return records.split(math.ceil(shard.records / parts))

    def restriction_size(self, shard: Shard, records: Any) -> float:
        return float(records.size() * shard.bytes / shard.records)


class _ReadShardFn(beam.DoFn):  # type: ignore[misc]
    """A splittable DoFn that reads a range of a shard's records."""

    def __init__(self, storage_flags: Sequence[str]) -> None:
        super().__init__()
        self._storage_flags = storage_flags

    def process(
        self,
        shard: Any,
        dataset: Any,
        tracker: Any = beam.DoFn.RestrictionParam(RecordRanges()),  # noqa: B008 (this is how Beam is told)
    ) -> Iterator[dict[str, Any]]:
        claimed = tracker.current_restriction()
        records = self._read(dataset, random_access.ShardRange(shard, claimed.start, claimed.stop))
        for number in itertools.count(claimed.start):
            if not tracker.try_claim(number):
                return
            yield next(records)

    def _read(self, dataset: Dataset, shard_range: random_access.ShardRange) -> Iterator[dict[str, Any]]:
        """Reads in batches, so that the user's next steps do not run with our storage flags."""
        stored = random_access.read_range(dataset, shard_range)
        while True:
            with on_worker(self._storage_flags), random_access.explained():
                batch = [record.features for record in itertools.islice(stored, _BATCH_RECORDS)]
            if not batch:
                return
            yield from batch
