"""Checks bare files, and describes what they hold."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.common import events
from pipeline.common.errors import DataError, Problem, SettingsError, plural, quote, size_text
from pipeline.common.values import listing
from pipeline.inspection.bare_files import GET_AGAIN, BareFiles, holds_token_ids
from pipeline.inspection.file_check import STEP, FeatureSummary, FileSummary, Range, check_file
from pipeline.inspection.verify import Workers
from pipeline.runtime.local.pool import ProcessPool

_NUMBERED_SHARD = re.compile(r"(?P<series>.*)-\d+-of-(?P<total>\d+)\D*", re.DOTALL)
_NAMES_SHOWN = 5


class Vocabulary(NamedTuple):
    """The size that every token id must be below."""

    size: int
    name: str  # of what has that size, for messages
    features: Sequence[str] = ()  # those that hold the ids, if the user named them


def verify_files(bare: BareFiles, vocabulary: Vocabulary | None, workers: Workers) -> tuple[list[str], list[str]]:
    """The summary's lines and the warnings. Raises one `DataError` with every problem."""
    summary = _check_files(bare, vocabulary.size if vocabulary else None, workers)
    token_features = _token_features(summary, vocabulary) if vocabulary else {}
    # One remedy serves for all damage, so it is given once.
    problems = [Problem(what) for what in summary.damage[:-1]]
    problems += [Problem(what, GET_AGAIN) for what in summary.damage[-1:]]
    if summary.not_examples.count and summary.features:
        count = plural(summary.not_examples.count, "record")
        problems.append(Problem(f"{summary.not_examples.first}, though others are ({count} in all)", GET_AGAIN))
    if vocabulary:
        problems += _outside(token_features, vocabulary)
    if problems:
        raise DataError.of(problems)
    if vocabulary:
        _require_token_features(summary, token_features, vocabulary)
    return list(_lines(bare, summary, list(token_features), vocabulary)), list(_warnings(bare, summary))


def _check_files(bare: BareFiles, vocab_size: int | None, workers: Workers) -> FileSummary:
    events.emit(events.Started(STEP, sum(file.size for file in bare.files)))
    calls = [(file, vocab_size) for file in bare.files]
    count = min(workers.count, len(calls))
    if count <= 1:
        summaries = [check_file(*call) for call in calls]
    else:
        with ProcessPool(count, workers.storage_flags) as pool:
            summaries = pool.map(check_file, calls)
    total = FileSummary()
    for summary in summaries:
        total.add(summary)
    return total


def _token_features(summary: FileSummary, vocabulary: Vocabulary) -> dict[str, FeatureSummary]:
    return {
        name: feature
        for (name, dtype), feature in sorted(summary.features.items())
        if dtype == "int64" and holds_token_ids(name, int(feature.lengths.high), vocabulary.features)
    }


def _outside(token_features: dict[str, FeatureSummary], vocabulary: Vocabulary) -> Iterator[Problem]:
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


def _require_token_features(summary: FileSummary, found: dict[str, FeatureSummary], vocabulary: Vocabulary) -> None:
    """Refuses to say that the ids fit when some were never looked at."""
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


def _lines(
    bare: BareFiles, summary: FileSummary, token_features: list[str], vocabulary: Vocabulary | None
) -> Iterator[str]:
    files = bare.files
    yield f"{files[0].path} is valid." if len(files) == 1 else f"{len(files):,} TFRecord files are valid."
    size = size_text(sum(file.size for file in files))
    facts = [f"{summary.records:,} in {plural(len(files), 'file')}", size, *sorted(summary.compressions)]
    yield f"  {'records':<12}{', '.join(facts)}"
    width = max((len(quote(name)) for name, _ in summary.features), default=0)
    for number, ((name, dtype), feature) in enumerate(sorted(summary.features.items())):
        label = "" if number else "features"
        yield f"  {label:<12}{quote(name):<{width}}  {_description(dtype, feature, summary.records)}"
    if vocabulary and token_features:
        yield f"  {'ids':<12}those of {listing(token_features)} all fit {vocabulary.name}"
    if others := bare.passed_over:
        names = ", ".join([*others[:_NAMES_SHOWN], *(["…"] if others[_NAMES_SHOWN:] else [])])
        yield f"  {'passed over':<12}{plural(len(others), 'file')} of another kind: {names}"
    yield f"  {'checked':<12}every checksum"


def _description(dtype: str, feature: FeatureSummary, records: int) -> str:
    parts = [dtype, f"length {_span(feature.lengths)}"]
    if feature.values:
        parts.append(
            f"each of {_span(feature.values)} bytes" if dtype == "bytes" else f"values {_span(feature.values)}"
        )
    if feature.not_finite:
        parts.append(f"{feature.not_finite:,} NaN or infinite")
    if feature.records < records:
        parts.append(f"in {feature.records:,} of the records")
    return ", ".join(parts)


def _span(numbers: Range) -> str:
    low, high = (
        f"{number:.7g}" if isinstance(number, float) else str(number) for number in (numbers.low, numbers.high)
    )
    return low if low == high else f"{low} to {high}"


def _warnings(bare: BareFiles, summary: FileSummary) -> Iterator[str]:
    if summary.not_examples.count:
        yield f"Only checksums were checked, since no features could be read: {summary.not_examples.first}."
    if empty := summary.empty_files.count:
        yield f"There are no records in {plural(empty, 'file')}, such as {summary.empty_files.first}."
    if len(summary.compressions) > 1:
        yield "The files differ in compression, and a TFRecordDataset takes only one kind."
    for name, types in Counter(name for name, _ in summary.features).items():
        if types > 1:
            yield f"The feature {quote(name)} has different types in different records, which a parser will refuse."
    shards = (_NUMBERED_SHARD.fullmatch(file.path) for file in bare.files)
    for (series, total), count in Counter((shard["series"], int(shard["total"])) for shard in shards if shard).items():
        if len(bare.files) > 1 and count < total:
            yield f"Only {count:,} of the {total:,} shards of {series} are among these files."
