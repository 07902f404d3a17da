"""Checks a whole dataset against its manifest, and gathers everything that is wrong."""

import fnmatch
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import DataError, PipelineError, Problem, plural, size_text
from pipeline.datasets.containers import container_of
from pipeline.datasets.manifest import Dataset, Shard
from pipeline.datasets.paths import manifest_path
from pipeline.datasets.random_access import RESTORE
from pipeline.datasets.trainers import holds_absolute_paths
from pipeline.inspection.decoding import open_tokenizer, tokenizer_files
from pipeline.inspection.shard_check import Checked, Limits, bundles_of, check_bundle, grouped
from pipeline.inspection.trace import table_damage
from pipeline.runtime.local.pool import ProcessPool

_STEP = "verify"

_TENSORFLOW_STEP = "parse with TensorFlow"


@dataclass(frozen=True)
class Workers:
    """How many processes check the shards, and how they reach object stores."""

    count: int = 1
    storage_flags: tuple[str, ...] = ()


def check_shards(dataset: Dataset, shards: list[Shard], limits: Limits, workers: Workers) -> list[Checked]:
    events.emit(events.Started(_STEP, sum(shard.bytes for shard in shards)))
    bundles = bundles_of(dataset, shards, limits, workers.count)
    count = min(workers.count, len(bundles))
    if count <= 1:
        results = [check_bundle(bundle, _advance) for bundle in bundles]
    else:
        with ProcessPool(count, workers.storage_flags) as pool:
            results = pool.map(check_bundle, [(bundle, _advance) for bundle in bundles])
    return [checked for result in results for checked in result]


def _advance(size: int) -> None:
    events.emit(events.Advanced(_STEP, size))


class Verified(NamedTuple):
    """The summary of a valid dataset."""

    lines: list[str]
    warnings: list[str]


def verify(dataset: Dataset, model_vocab_size: int | None, workers: Workers) -> Verified:
    """Checks a dataset, and raises one `DataError` with every problem."""
    shards = dataset.manifest.all_shards()
    checks = check_shards(dataset, shards, Limits(dataset.manifest.tokenizer.vocab_size, model_vocab_size), workers)
    valid = [shard for shard, check in zip(shards, checks, strict=True) if not check.problems]
    in_manifest = [*_sums(dataset), *(_recount(dataset, checks) if len(valid) == len(shards) else ())]
    damage = [
        *(f"{manifest_path(dataset.folder, dataset.manifest.name)}: {what}" for what in in_manifest),
        *(what for check in checks for what in check.problems),
        *_other_files(dataset),
        *table_damage(dataset),
        *_refused_by_tensorflow(dataset, valid),
    ]
    # One remedy serves for all damage, so it is given once.
    problems = [Problem(what) for what in damage[:-1]]
    problems += [Problem(what, RESTORE) for what in damage[-1:]]
    problems += [*_strays(dataset), *_beyond_model(checks, model_vocab_size)]
    if problems:
        raise DataError.of(problems)
    return Verified(_summary(dataset, checks, model_vocab_size), list(_stale_sidecars(dataset)))


def _sums(dataset: Dataset) -> Iterator[str]:
    """The sums in the manifest that do not hold."""
    for name, split in dataset.manifest.splits.items():
        listed = sum(shard.records for shard in split.shards)
        if split.records != listed:
            yield f"the {name} split has {plural(split.records, 'record')}, and its shards add up to {listed:,}"
    documents = dataset.manifest.documents
    tokens = dataset.manifest.tokens
    if documents.read != documents.kept + sum(documents.skipped.values()):
        yield "the documents read are not those kept plus those skipped"
    if tokens.encoded + tokens.added != tokens.written + tokens.dropped:
        yield "the tokens encoded and added are not those written plus those dropped"


def _recount(dataset: Dataset, checks: list[Checked]) -> Iterator[str]:
    """The token counts in the manifest that are not what the shards hold."""
    for name in ("written", "padding"):
        stated = getattr(dataset.manifest.tokens, name)
        counted = sum(getattr(check, name) for check in checks)
        if stated != counted:
            yield f"tokens.{name} is {stated:,}, and the shards hold {counted:,}"


def _other_files(dataset: Dataset) -> Iterator[str]:
    """What is wrong with the tokenizer and the sidecars."""
    missing = [name for name in dataset.manifest.files if not storage.is_file(dataset.path(name))]
    yield from (f"{dataset.path(name)} is missing" for name in missing)
    if set(missing).isdisjoint(tokenizer_files(dataset)):
        try:
            open_tokenizer(dataset)
        except PipelineError as error:
            yield error.problems[0].what


def _strays(dataset: Dataset) -> Iterator[Problem]:
    """The files that look like shards, and that the manifest does not list."""
    listed = set(map(dataset.path, dataset.manifest.all_files()))
    for pattern in container_of(dataset).shard_globs(dataset.manifest.name):
        folder, _, name_pattern = dataset.path(pattern).rpartition("/")
        for file in storage.list_files(folder, dataset.manifest.name):
            if file.path not in listed and fnmatch.fnmatchcase(file.path.rpartition("/")[2], name_pattern):
                yield Problem(
                    f"{file.path} is not in the manifest, and a trainer's glob {pattern} would pick it up",
                    "Move it out of the folder.",
                )


def _beyond_model(checks: list[Checked], model_vocab_size: int | None) -> Iterator[Problem]:
    """The problem of ids that the model has no row for."""
    if records := sum(check.beyond_model for check in checks):
        first = next(check.first_beyond_model for check in checks if check.beyond_model)
        rows = max(check.highest_id for check in checks) + 1
        yield Problem(
            f"--model_vocab_size {model_vocab_size} is too small for {plural(records, 'record')}; the first is {first}",
            f"Give the model's embedding at least {rows} rows, or make the dataset with the model's own tokenizer.",
        )


def _refused_by_tensorflow(dataset: Dataset, shards: list[Shard]) -> Iterator[str]:
    """The shards whose first records TensorFlow cannot parse."""
    if not shards or dataset.manifest.output_format != "tfrecord":
        return
    events.info("Loading TensorFlow, to try its parser on each shard.")  # which takes seconds
    with _native_stderr_hidden():
        from pipeline.datasets.tf_data import tensorflow_errors

    events.emit(events.Started(_TENSORFLOW_STEP, sum(shard.bytes for shard in shards)))
    for group in grouped(shards):
        with _native_stderr_hidden():  # but not while the progress is written
            errors = tensorflow_errors(dataset, group)
        yield from (f"TensorFlow cannot parse {dataset.path(path)}: {why}" for path, why in errors.items())
        events.emit(events.Advanced(_TENSORFLOW_STEP, sum(shard.bytes for shard in group)))


@contextmanager
def _native_stderr_hidden() -> Iterator[None]:
    """Hides descriptor 2, where TensorFlow writes start-up notes before it reads any setting that would stop them."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)


def _stale_sidecars(dataset: Dataset) -> Iterator[str]:
    """Warnings for the sidecars whose absolute paths a move of the dataset has left behind."""
    folder = dataset.path("")
    spellings = (folder.encode("utf-8", "surrogateescape"), json.dumps(folder)[1:-1].encode())
    for name in dataset.manifest.files:
        if holds_absolute_paths(name):
            content = storage.read_bytes(dataset.path(name))
            if content and not any(spelling in content for spelling in spellings):
                yield f"{dataset.path(name)} names shards in another folder. If the dataset was moved, edit its paths."


def _summary(dataset: Dataset, checks: list[Checked], model_vocab_size: int | None) -> list[str]:
    rows = {
        name: f"{plural(split.records, 'record')} in {plural(len(split.shards), 'shard')}, " + size_text(split.bytes)
        for name, split in dataset.manifest.splits.items()
    }
    rows["tokens"] = (
        f"{dataset.manifest.tokens.written:,} written and {dataset.manifest.tokens.padding:,} padding, counted again"
    )
    highest = max((check.highest_id for check in checks), default=-1)
    rows["ids"] = f"the highest is {highest}; the tokenizer has {dataset.manifest.tokenizer.vocab_size:,}"
    if model_vocab_size:
        rows["ids"] += f"; all fit a model of {model_vocab_size:,}"
    if dataset.manifest.provenance:
        rows["provenance"] = f"a row for each of the {plural(dataset.manifest.documents.read, 'document')} read"
    rows["checked"] = container_of(dataset).reader.checks
    return [f'Dataset "{dataset.manifest.name}" is valid.', *(f"  {label:<12}{text}" for label, text in rows.items())]
