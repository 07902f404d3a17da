"""`verify`: checks a dataset against its manifest, or bare files against their checksums, and reports every problem."""

import fnmatch
import functools
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import (
    DataError,
    DatasetWarning,
    PipelineError,
    Problem,
    Problems,
    SettingsError,
    plural,
    quote,
    size_text,
)
from pipeline.common.values import listing
from pipeline.datasets.containers import container_of
from pipeline.datasets.manifest import RESTORE, Dataset, Shard
from pipeline.datasets.paths import manifest_path
from pipeline.datasets.trainers import holds_absolute_paths, shard_globs
from pipeline.inspection.bare_files import GET_AGAIN, BareFiles, holds_token_ids
from pipeline.inspection.file_check import (
    BareFileCheck,
    BareFindings,
    FeatureSummary,
    Occurrences,
    Range,
    ShardCheck,
    ShardFindings,
    check_files,
    grouped,
)
from pipeline.inspection.file_check import Workers as Workers
from pipeline.inspection.model_tokenizer import match_tokenizer, open_tokenizer, tokenizer_files
from pipeline.inspection.summary import row
from pipeline.inspection.trace import table_damage
from pipeline.tokenization.prepare import PreparedTokenizer

_TENSORFLOW_LABEL = "parse with TensorFlow"  # of the progress
_NUMBERED_SHARD = re.compile(r"(?P<series>.*)-\d+-of-(?P<total>\d+)\D*", re.DOTALL)
_NAMES_SHOWN = 5


class Verified(NamedTuple):
    """The summary of a valid dataset, or of valid files."""

    lines: list[str]
    warnings: list[DatasetWarning]


def verify(
    target: Dataset | BareFiles,
    model_vocab_size: int | None,
    workers: Workers,
    model: PreparedTokenizer | None = None,
    token_features: Sequence[str] = (),
) -> Verified:
    """Reads every byte, and raises one `DataError` with every problem.

    Args:
        model_vocab_size: The rows of the model's embedding, which every id must be below.
        model: The model's tokenizer. A dataset must have been made with it, and the ids of bare files must fit it.
        token_features: The features of bare files that hold ids. By default their names and lengths tell.
    """
    if isinstance(target, BareFiles):
        return _verify_files(target, _vocabulary(model_vocab_size, model, token_features), workers)
    problems = Problems()
    with problems.gathering():
        verified = _verify_dataset(target, model_vocab_size, workers)
    with problems.gathering():
        match = match_tokenizer(target, model) if model else None
    problems.raise_any()
    if match:
        verified.lines.append(row("tokenizer", match.line))
        verified.warnings.extend(match.warnings)
    return verified


def _raise_any(damage: list[str], remedy: str, others: Iterable[Problem]) -> None:
    """Raises one `DataError` with all the problems, if there are any. The remedy for damage is given only once."""
    problems = [Problem(what) for what in damage[:-1]]
    problems += [Problem(what, remedy) for what in damage[-1:]]
    problems += others
    if problems:
        raise DataError.of(problems)


def _verify_dataset(dataset: Dataset, model_vocab_size: int | None, workers: Workers) -> Verified:
    shards = dataset.manifest.all_shards()
    without_splits = Dataset(dataset.folder, replace(dataset.manifest, splits={}))  # it is pickled with every task
    findings = check_files(functools.partial(ShardCheck, without_splits, model_vocab_size), shards, workers)
    valid = [shard for shard, found in zip(shards, findings, strict=True) if not found.damage]
    in_manifest = [*_sums(dataset), *(_recount(dataset, findings) if len(valid) == len(shards) else ())]
    damage = [
        *(f"{manifest_path(dataset.folder, dataset.manifest.name)}: {what}" for what in in_manifest),
        *(what for found in findings for what in found.damage),
        *_other_files(dataset),
        *table_damage(dataset),
        *_refused_by_tensorflow(dataset, valid),
    ]
    _raise_any(damage, RESTORE, [*_strays(dataset), *_beyond_model(findings, model_vocab_size)])
    return Verified(list(_dataset_summary(dataset, findings, model_vocab_size)), list(_stale_sidecars(dataset)))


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


def _recount(dataset: Dataset, findings: list[ShardFindings]) -> Iterator[str]:
    """The token counts in the manifest that are not what the shards hold."""
    if dataset.manifest.holds_text and dataset.manifest.tokenizer:
        return  # its tokens were counted, and not written
    for name in ("written", "padding"):
        stated = getattr(dataset.manifest.tokens, name)
        counted = sum(getattr(found, name) for found in findings)
        if stated != counted:
            yield f"tokens.{name} is {stated:,}, and the shards hold {counted:,}"


def _other_files(dataset: Dataset) -> Iterator[str]:
    """What is wrong with the tokenizer and the sidecars."""
    missing = [name for name in dataset.manifest.files if not storage.is_file(dataset.path(name))]
    yield from (f"{dataset.path(name)} is missing" for name in missing)
    if dataset.manifest.tokenizer and set(missing).isdisjoint(tokenizer_files(dataset)):
        try:
            open_tokenizer(dataset)
        except PipelineError as error:
            yield error.what


def _strays(dataset: Dataset) -> Iterator[Problem]:
    """The files that look like shards, and that the manifest does not list."""
    listed = set(map(dataset.path, dataset.manifest.all_files()))
    manifest = dataset.manifest
    for pattern in shard_globs(
        manifest.output_format, manifest.name, manifest.splits, manifest.settings.get("trainer")
    ):
        folder, _, name_pattern = dataset.path(pattern).rpartition("/")
        for file in storage.list_files(folder, name_pattern.partition("*")[0]):
            if file.path not in listed and fnmatch.fnmatchcase(file.path.rpartition("/")[2], name_pattern):
                yield Problem(
                    f"{file.path} is not in the manifest, and a trainer's glob {pattern} would pick it up",
                    "Move it out of the folder.",
                )


def _beyond_model(findings: list[ShardFindings], model_vocab_size: int | None) -> Iterator[Problem]:
    """The problem of ids that the model has no row for."""
    beyond = Occurrences()
    for found in findings:
        beyond.add(found.beyond_model)
    if beyond.count:
        rows = max(found.highest_id for found in findings) + 1
        records = plural(beyond.count, "record")
        yield Problem(
            f"--model_vocab_size {model_vocab_size} is too small for {records}; the first is {beyond.first}",
            f"Give the model's embedding at least {rows} rows, or make the dataset with the model's own tokenizer.",
        )


def _refused_by_tensorflow(dataset: Dataset, shards: list[Shard]) -> Iterator[str]:
    """The shards whose first records TensorFlow cannot parse."""
    if not shards or not container_of(dataset).is_read_by_tensorflow:
        return
    events.info("Loading TensorFlow, to try its parser on each shard.")  # which takes seconds
    with _native_stderr_hidden():
        from pipeline.datasets.tf_data import tensorflow_errors

    events.emit(events.Started(_TENSORFLOW_LABEL, sum(shard.bytes for shard in shards)))
    for group in grouped(shards):
        with _native_stderr_hidden():  # but not while the progress is written
            errors = tensorflow_errors(dataset, group)
        yield from (f"TensorFlow cannot parse {dataset.path(path)}: {why}" for path, why in errors.items())
        events.emit(events.Advanced(_TENSORFLOW_LABEL, sum(shard.bytes for shard in group)))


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


def _stale_sidecars(dataset: Dataset) -> Iterator[DatasetWarning]:
    """Warnings for the sidecars whose absolute paths a move of the dataset has left behind."""
    folder = dataset.path("")
    spellings = (folder.encode("utf-8", "surrogateescape"), json.dumps(folder)[1:-1].encode())
    for name in dataset.manifest.files:
        if holds_absolute_paths(name):
            content = storage.read_bytes(dataset.path(name))
            if content and not any(spelling in content for spelling in spellings):
                yield DatasetWarning(
                    f"{dataset.path(name)} names shards in another folder. If the dataset was moved, edit its paths."
                )


def _dataset_summary(dataset: Dataset, findings: list[ShardFindings], model_vocab_size: int | None) -> Iterator[str]:
    manifest = dataset.manifest
    yield f'Dataset "{manifest.name}" is valid.'
    for name, split in manifest.splits.items():
        shards = plural(len(split.shards), "shard")
        yield row(name, f"{plural(split.records, 'record')} in {shards}, {size_text(split.bytes)}")
    tokens = manifest.tokens
    if manifest.tokenizer is None:
        yield row("text", f"{plural(tokens.written, 'byte')}, counted again")
    elif not manifest.holds_text:
        yield row("tokens", f"{tokens.written:,} written and {tokens.padding:,} padding, counted again")
        highest = max((found.highest_id for found in findings), default=-1)
        fit = f"; all fit a model of {model_vocab_size:,}" if model_vocab_size else ""
        yield row("ids", f"the highest is {highest}; the tokenizer has {manifest.tokenizer.vocab_size:,}{fit}")
    if manifest.provenance:
        yield row("provenance", f"a row for each of the {plural(manifest.documents.read, 'document')} read")
    yield row("checked", container_of(dataset).reader.checks)


class _Vocabulary(NamedTuple):
    """The size that every token id must be below."""

    size: int
    name: str  # of what has that size, for messages
    features: Sequence[str]  # those that hold the ids, if the user named them


def _vocabulary(size: int | None, model: PreparedTokenizer | None, features: Sequence[str]) -> _Vocabulary | None:
    """The smaller of --model_vocab_size and the model's tokenizer, if either is given."""
    if model and (not size or model.info.vocab_size < size):
        return _Vocabulary(model.info.vocab_size, f"tokenizer {model.info.name}", features)
    if size:
        return _Vocabulary(size, f"--model_vocab_size {size}", features)
    if features:
        raise SettingsError("--feature does nothing by itself", "Add --model_vocab_size, or leave --feature out.")
    return None


def _verify_files(bare: BareFiles, vocabulary: _Vocabulary | None, workers: Workers) -> Verified:
    check = functools.partial(BareFileCheck, vocabulary.size if vocabulary else None)
    summary = BareFindings()
    for found in check_files(check, bare.files, workers):
        summary.add(found)
    token_features = _token_features(summary, vocabulary) if vocabulary else {}
    problems = []
    if summary.not_examples.count and summary.features:
        count = plural(summary.not_examples.count, "record")
        problems.append(Problem(f"{summary.not_examples.first}, though others are ({count} in all)", GET_AGAIN))
    if vocabulary:
        problems += _outside(token_features, vocabulary)
    _raise_any(summary.damage, GET_AGAIN, problems)
    if vocabulary:
        _require_token_features(summary, token_features, vocabulary)
    lines = _files_summary(bare, summary, list(token_features), vocabulary)
    return Verified(list(lines), list(_files_warnings(bare, summary)))


def _token_features(summary: BareFindings, vocabulary: _Vocabulary) -> dict[str, FeatureSummary]:
    return {
        name: feature
        for (name, dtype), feature in sorted(summary.features.items())
        if dtype == "int64" and holds_token_ids(name, int(feature.lengths.high), vocabulary.features)
    }


def _outside(token_features: dict[str, FeatureSummary], vocabulary: _Vocabulary) -> Iterator[Problem]:
    """The problems of ids that the model has no row for."""
    for feature in token_features.values():
        if not feature.outside.count:
            continue
        fix = "Write the files again with the model's own tokenizer"
        if feature.values.high >= vocabulary.size:
            fix += f", or give the model's embedding at least {feature.values.high + 1} rows"
        if not vocabulary.features:
            fix += ". If this feature holds no token ids, name those that do with --feature"
        yield Problem(
            f"an id is outside {vocabulary.name} (0 to {vocabulary.size - 1}) in "
            f"{plural(feature.outside.count, 'record')}; the first is {feature.outside.first}",
            f"{fix}.",
        )


def _require_token_features(summary: BareFindings, found: dict[str, FeatureSummary], vocabulary: _Vocabulary) -> None:
    """Raises `SettingsError` if no feature, or not every named one, was checked against the vocabulary."""
    integers = sorted(name for name, dtype in summary.features if dtype == "int64")
    missing = [name for name in vocabulary.features if name not in found]
    if summary.records and (missing or not found):
        what = f"no int64 feature {quote(missing[0])}" if missing else "no feature that looks like token ids"
        raise SettingsError(
            f"the records have {what}; their int64 features are {listing(integers)}",
            "Name the right ones with --feature."
            if integers
            else "Leave out --model_vocab_size, --encoder_path and --feature.",
        )


def _files_summary(
    bare: BareFiles, summary: BareFindings, token_features: list[str], vocabulary: _Vocabulary | None
) -> Iterator[str]:
    files = bare.files
    yield f"{files[0].path} is valid." if len(files) == 1 else f"{len(files):,} TFRecord files are valid."
    size = size_text(sum(file.size for file in files))
    facts = [f"{summary.records:,} in {plural(len(files), 'file')}", size, *sorted(summary.compressions)]
    yield row("records", ", ".join(facts))
    width = max((len(quote(name)) for name, _ in summary.features), default=0)
    for number, ((name, dtype), feature) in enumerate(sorted(summary.features.items())):
        label = "" if number else "features"
        yield row(label, f"{quote(name):<{width}}  {_description(dtype, feature, summary.records)}")
        for trait, where in _places(feature, summary.presence.first_without(name)):
            yield row("", f"{'':<{width}}    {trait}: {where}")
    if vocabulary and token_features:
        yield row("ids", f"those of {listing(token_features)} all fit {vocabulary.name}")
    others = bare.unread
    if others:
        names = ", ".join([*others[:_NAMES_SHOWN], *(["…"] if others[_NAMES_SHOWN:] else [])])
        yield row("passed over", f"{plural(len(others), 'file')} of another kind: {names}")
    yield row("checked", "every checksum")


def _description(dtype: str, feature: FeatureSummary, records: int) -> str:
    facts = [dtype, f"length {_span(feature.lengths)}"]
    if feature.values:
        facts.append(
            f"each of {_span(feature.values)} bytes" if dtype == "bytes" else f"values {_span(feature.values)}"
        )
    if feature.not_finite.count:
        facts.append(f"{feature.not_finite.count:,} NaN or infinite")
    if feature.records < records:
        facts.append(f"in {feature.records:,} of the records")
    return ", ".join(facts)


def _places(feature: FeatureSummary, first_without: str | None) -> Iterator[tuple[str, str]]:
    """Each way in which a feature's records differ, and a record that shows it."""
    if feature.lengths.low < feature.lengths.high:
        yield "shortest", feature.shortest
        yield "longest", feature.longest
    if first_without:
        yield "first missing", first_without
    if feature.not_finite.count:
        yield "first NaN or infinite", feature.not_finite.first


def _span(numbers: Range) -> str:
    low, high = (
        f"{number:.7g}" if isinstance(number, float) else str(number) for number in (numbers.low, numbers.high)
    )
    return low if low == high else f"{low} to {high}"


def _files_warnings(bare: BareFiles, summary: BareFindings) -> Iterator[DatasetWarning]:
    if summary.not_examples.count:
        yield DatasetWarning(
            f"Only checksums were checked, since no features could be read: {summary.not_examples.first}."
        )
    empty = summary.empty_files
    if empty.count:
        yield DatasetWarning(f"There are no records in {plural(empty.count, 'file')}, such as {empty.first}.")
    if len(summary.compressions) > 1:
        yield DatasetWarning("The files differ in compression, and a TFRecordDataset takes only one kind.")
    types: dict[str, list[str]] = {}
    for (name, dtype), feature in summary.features.items():
        types.setdefault(name, []).append(f"{dtype} in {feature.first}")
    for name, firsts in types.items():
        if len(firsts) > 1:
            yield DatasetWarning(
                f"The feature {quote(name)} has different types in different records, which a parser will refuse. "
                f"The first of each: {'; '.join(firsts)}."
            )
    shards = (_NUMBERED_SHARD.fullmatch(file.path) for file in bare.files)
    for (series, total), count in Counter((shard["series"], int(shard["total"])) for shard in shards if shard).items():
        if len(bare.files) > 1 and count < total:
            yield DatasetWarning(f"Only {count:,} of the {total:,} shards of {series} are among these files.")
