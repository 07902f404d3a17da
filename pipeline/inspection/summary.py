"""The line that opens a run, and the summary that ends it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from pipeline import storage
from pipeline.common.documents import Feature
from pipeline.common.errors import DatasetWarning, plural, printable, quote, size_text
from pipeline.config import Config
from pipeline.datasets.manifest import Dataset, Manifest, UnreadFileGroup, reason_text
from pipeline.datasets.paths import manifest_path
from pipeline.datasets.trainers import TRAINERS
from pipeline.tokenization.tokenizer import TokenizerInfo

_MAX_TOKENS_LISTED = 10
_MAX_INPUTS_LISTED = 20


class Outcome(NamedTuple):
    """How a run ended: what `pipeline.run` returns, and what the command prints."""

    result: dict[str, Any]
    lines: list[str]
    warnings: list[DatasetWarning]  # those that were not known at the start


def opening(config: Config, files: int, size: int, tokenizer: TokenizerInfo, separator: str) -> str:
    """The line that says what a run is about to read, and how."""
    cleaning = [name for name in ("ftfy", "wikitext_detokenize") if getattr(config, name)]
    ids = " ".join(map(str, tokenizer.separator))
    encoding = (
        f"tokenizer {tokenizer.name} ({tokenizer.kind}, {tokenizer.vocab_size:,} ids); "
        f"separator {f'{quote(separator)} ({ids})' if ids else 'none'}"
    )
    if tokenizer.is_stand_in:
        encoding = "no tokenizer is needed"
    return f"Reading {plural(files, 'file')} ({size_text(size)}); {encoding}; cleaning: {', '.join(cleaning) or 'none'}"


def row(label: str, text: str) -> str:
    """One labelled line of a summary."""
    return f"  {label:<11} {text}"


def _reasons(counts: Mapping[str, int]) -> str:
    named = [f"{count:,} {reason_text(reason)}" for reason, count in counts.items() if count]
    return f" ({', '.join(named)})" if named else ""


def _unread_files(unread: Mapping[str, UnreadFileGroup]) -> Iterator[str]:
    for reason, files in unread.items():
        more = ", …" if files.count > len(files.examples) else ""
        yield row("passed over", f"{files.count:,} {reason}: {', '.join(files.examples)}{more}")


def _length(feature: Feature) -> str:
    if feature.length:
        return f"{feature.length:,}"
    return f"up to {feature.max_length:,}" if feature.max_length else "any number of"


def of_dataset(
    manifest: Manifest, folder: str, seconds: float | None, warnings_shown: int = 0, up_to_date: bool = False
) -> Outcome:
    """The summary of a finished dataset. The manifest's first `warnings_shown` warnings are not repeated."""
    lines = [
        f"Dataset {quote(manifest.name)} is {'up to date: nothing to do' if up_to_date else 'done'}.",
        *_accounting(manifest),
        *_skipped_by_input(manifest),
        *_decontamination(manifest),
        *_exclusions(manifest),
        *_mixture(manifest),
        *_splits(manifest),
        *_labels(manifest),
        *_notes(manifest, folder),
        *_unread_files(manifest.passed_over),
    ]
    if seconds:
        text_rate = f"{manifest.statistics.text_bytes / seconds / 1e6:.1f} MB/s of text"
        token_rate = f", {manifest.statistics.tokenized / seconds:,.0f} tokens/s" if manifest.tokenizer else ""
        lines.append(row("speed", f"{seconds:.1f} s, {text_rate}{token_rate}"))
    lines.append(row("output", manifest_path(folder, manifest.name)))
    lines += _loading(Dataset(storage.absolute(folder), manifest))
    return Outcome(manifest.as_dict(), lines, manifest.warnings[warnings_shown:])


def _loading(dataset: Dataset) -> list[str]:
    """How the trainer loads the dataset. The lines are not indented, so that they can be pasted."""
    trainer = TRAINERS.get(str(dataset.manifest.settings.get("trainer")))
    lines = trainer.loading_lines(dataset) if trainer else []
    return [f"To load it in {trainer.name}:", *lines] if trainer and lines else []


def _accounting(manifest: Manifest) -> Iterator[str]:
    documents = manifest.documents
    among_kept = _reasons({"truncated": documents.truncated, "repeats added": documents.repeats})
    skipped = f"{sum(documents.skipped.values()):,} skipped{_reasons(documents.skipped)}"
    yield row("documents", f"{documents.read:,} read = {documents.kept:,} kept{among_kept} + {skipped}")

    tokens = manifest.tokens
    added = f" + {tokens.added:,} added" if tokens.added else ""
    dropped = f"{tokens.dropped:,} dropped{_reasons(tokens.dropped_by_reason)}"
    padding = f"; {tokens.padding:,} padding" if tokens.padding else ""
    if manifest.tokenizer:
        yield row("tokens", f"{tokens.encoded:,} encoded{added} = {tokens.written:,} written + {dropped}{padding}")
    else:
        yield row("text", f"{plural(tokens.written, 'byte')} written")
    if tokens.with_loss:
        yield row(
            "loss", f"{plural(tokens.with_loss, 'token')}, {tokens.with_loss / tokens.written:.1%} of those written"
        )


def _skipped_by_input(manifest: Manifest) -> Iterator[str]:
    """The skipped documents of each input, if there are several inputs."""
    with_skips = [entry for entry in manifest.inputs if entry.skipped] if len(manifest.inputs) > 1 else []
    for entry in with_skips[:_MAX_INPUTS_LISTED]:
        skipped = sum(entry.skipped.values())
        yield row("skipped", f"{printable(entry.title)}: {skipped:,} of {entry.read:,}{_reasons(entry.skipped)}")
    if len(with_skips) > _MAX_INPUTS_LISTED:
        yield row("skipped", f"and in {len(with_skips) - _MAX_INPUTS_LISTED:,} more inputs, as the manifest lists")


def _decontamination(manifest: Manifest) -> Iterator[str]:
    files = sorted(manifest.decontamination, key=lambda file: -file.hits)
    for file in files[:_MAX_INPUTS_LISTED]:
        texts = f"{plural(file.texts, 'text')}, {file.too_short:,} too short to match"
        yield row("evaluation", f"{file.path}: {plural(file.hits, 'hit')}; {texts}")
    if len(files) > _MAX_INPUTS_LISTED:
        yield row("evaluation", f"and {len(files) - _MAX_INPUTS_LISTED:,} more files, as the manifest lists")


def _input_title(entry: Mapping[str, Any]) -> str:
    """A dry run lists each path by itself."""
    return printable(f"{entry['name']} ({entry['path']})" if "name" in entry else entry["path"])


def _exclusions(manifest: Manifest) -> Iterator[str]:
    for dataset in manifest.excluded_datasets[:_MAX_INPUTS_LISTED]:
        yield row("excluded", f"{printable(dataset.path)}, which holds {plural(dataset.documents, 'document')}")
    ids = manifest.excluded_ids
    if ids:
        yield row("excluded", f"{plural(ids.listed, 'id')}, of which {ids.unmatched:,} matched no document")


def _drop_rates(inputs: list[dict[str, Any]]) -> Iterator[str]:
    for entry in inputs[:_MAX_INPUTS_LISTED]:
        rates = entry.get("drop_rates")
        if rates:
            drops = ", ".join(f"{reason_text(reason)} {rate:.1%}" for reason, rate in rates.items())
            yield row("filters", f"{_input_title(entry)}: of {plural(entry['sampled'], 'record')} they drop: {drops}")


def _percentiles(scores: list[dict[str, Any]]) -> Iterator[str]:
    for score in scores:
        listed = ", ".join(f"{percentile}%: {value:g}" for percentile, value in score["percentiles"].items())
        yield row("score", f"{printable(score['field'])}, percentiles of {plural(score['documents'], 'document')}:")
        yield row("", listed)


def _mixture(manifest: Manifest) -> Iterator[str]:
    weighted = [entry for entry in manifest.inputs if entry.epochs is not None]
    for entry in weighted[:_MAX_INPUTS_LISTED]:
        yield row("mixture", f"{printable(entry.title)}: {entry.share:.1%} of the tokens, {entry.epochs:,.2f} epochs")
    if len(weighted) > _MAX_INPUTS_LISTED:
        yield row("mixture", "and more in the manifest")


def _splits(manifest: Manifest) -> Iterator[str]:
    lengths = " + ".join(_length(feature) for feature in manifest.features.values() if feature.counted)
    for name, split in manifest.splits.items():
        records = plural(split.records, "record")
        shards = plural(len(split.shards), "shard")
        content = "text" if manifest.holds_text else f"{lengths} tokens"
        yield row(name, f"{records} of {content} in {shards}, {size_text(split.bytes)}")


def _labels(manifest: Manifest) -> Iterator[str]:
    """The labels of the training split, and the types of the kept fields."""
    if manifest.label_counts:
        counts = list(manifest.label_counts["train"].items())
        listed = ", ".join(f"{quote(name)} {count:,}" for name, count in counts[:_MAX_TOKENS_LISTED])
        more = f", and {len(counts) - _MAX_TOKENS_LISTED:,} more" if counts[_MAX_TOKENS_LISTED:] else ""
        is_regression = not manifest.holds_relations and manifest.own_features["label_ids"].dtype == "float32"
        text = "floats, for regression" if is_regression else f"{listed}{more} in train" if counts else "none"
        unlabelled = sum(manifest.unlabelled.values())
        yield row("labels", text + (f"; {plural(unlabelled, 'unlabelled example')}" if unlabelled else ""))
    if manifest.spans:
        counts_of_spans = {"read": 0} | manifest.spans
        yield row("spans", ", ".join(f"{count:,} {reason_text(name)}" for name, count in counts_of_spans.items()))
    kept = manifest.kept_fields
    if kept:
        yield row("kept fields", ", ".join(f"{quote(name)} ({manifest.features[name].dtype})" for name in kept))


def _notes(manifest: Manifest, folder: str) -> Iterator[str]:
    statistics = manifest.statistics
    if manifest.documents.skipped.get("bad_record"):
        yield row("bad records", f"listed in {folder.rstrip('/')}/{manifest.name}.rejected.jsonl")
    for step, edits in manifest.edited.items():
        added = f", {edits.characters_added:,} added" if edits.characters_added else ""
        removed = f"{plural(edits.characters_removed, 'character')} removed{added}"
        yield row("edited", f"{plural(edits.documents, 'document')} by {reason_text(step)}: {removed}")
    if statistics.surrogates_replaced:
        yield row("replaced", f"{plural(statistics.surrogates_replaced, 'lone surrogate')}, by U+FFFD")
    if statistics.special_token_literals:
        is_parsed = manifest.settings.get("on_special_token") == "parse"
        how = "parsed as special tokens" if is_parsed else "kept as plain text"
        yield row("literals", f"{_commonest(statistics.special_token_literals)}: {how}")
    if manifest.tokenizer and manifest.tokenizer.added_token_matches:
        yield row("added", f"matched {_commonest(manifest.tokenizer.added_token_matches)}")


def _commonest(counts: Mapping[str, int]) -> str:
    """The commonest of these tokens, each with its count."""
    commonest = sorted(counts.items(), key=lambda item: -item[1])[:_MAX_TOKENS_LISTED]
    others = len(counts) - len(commonest)
    more = f", and {others:,} more in the manifest" if others else ""
    return ", ".join(f"{quote(token)} {plural(count, 'time')}" for token, count in commonest) + more


def of_estimate(estimate: Mapping[str, Any]) -> list[str]:
    """The summary of a dry run."""
    unit = estimate.get("unit", "token")
    inputs = [
        row(
            "input",
            f"{_input_title(entry)}: {plural(entry['files'], 'file')}, {size_text(entry['bytes'])}, "
            f"about {plural(entry['documents'], 'document')} and {plural(entry['tokens'], unit)}",
        )
        for entry in estimate["inputs"][:_MAX_INPUTS_LISTED]
    ]
    others = len(estimate["inputs"]) - len(inputs)
    if others:
        inputs.append(row("input", f"and {others:,} more"))
    shard_size = size_text(estimate["shard_bytes"])
    peak_size = size_text(estimate["peak_disk_bytes"])
    return [
        "Dry run: the checks passed, and nothing was written. Estimates from a sample:",
        *inputs,
        *_drop_rates(estimate["inputs"]),
        *_percentiles(estimate["scores"]),
        *_unread_files(msgspec.convert(estimate["passed_over"], dict[str, UnreadFileGroup])),
        *_lengths(estimate, unit),
        row("records", f"about {estimate['records']:,}, from {plural(estimate['tokens'], unit)}"),
        row("disk", f"about {shard_size} of shards; {peak_size} at the peak"),
        row("time", f"about {_duration(estimate['seconds'])} on {plural(estimate['cores'], 'core')}"),
    ]


def _lengths(estimate: Mapping[str, Any], unit: str) -> Iterator[str]:
    """The lengths of the sampled documents, and what the records' length does to them."""
    lengths = estimate.get("lengths", {})
    for name, own in lengths.items():
        percentiles = f"median {own['median']:,}, 90th percentile {own['p90']:,}, 99th {own['p99']:,}"
        sampled = f"longest {own['longest']:,} {unit}s, of {plural(estimate['sampled_documents'], 'document')}"
        yield row("lengths", f"{f'{name}: ' if len(lengths) > 1 else ''}{percentiles}, {sampled}")
    if "bytes_per_token" in estimate:
        yield row("tokenizer", f"{estimate['bytes_per_token']:.2f} bytes per token")
    if "too_long" in estimate:
        too_long = estimate["too_long"]
        limits, holding = (
            " ".join(f"--{name} {length}" for name, length in too_long[key].items())
            for key in ("limits", "to_hold_99_percent")
        )
        shares = " and ".join(f"{_share(share)} are {fate}" for fate, share in too_long["shares"].items() if share)
        yield row("too long", f"with {limits}, {shares or 'none is skipped or cut'}; {holding} would hold 99%")


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _duration(seconds: int) -> str:
    if seconds > 5400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds > 120 else f"{seconds} s"
