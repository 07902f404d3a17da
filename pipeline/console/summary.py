"""The line that opens a run, and the summary that ends it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pipeline.config import Config
from pipeline.errors import plural, quote, size_text
from pipeline.manifest import DatasetWarning, Manifest, manifest_path
from pipeline.tokenizer import TokenizerInfo


class Outcome(NamedTuple):
    result: dict[str, Any]
    lines: list[str]
    warnings: list[str]  # those that were not known at the start


def opening(config: Config, files: int, size: int, tokenizer: TokenizerInfo, separator: str) -> str:
    cleaning = [name for name in ("ftfy", "wikitext_detokenize") if getattr(config, name)]
    ids = " ".join(map(str, tokenizer.separator))
    return (
        f"Reading {plural(files, 'file')} ({size_text(size)}); "
        f"tokenizer {tokenizer.name} ({tokenizer.kind}, {tokenizer.vocab_size:,} ids); "
        f"separator {f'{quote(separator)} ({ids})' if ids else 'none'}; cleaning: {', '.join(cleaning) or 'none'}"
    )


def _row(label: str, text: str) -> str:
    return f"  {label:<12}{text}"


def _reasons(counts: Mapping[str, int]) -> str:
    named = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts.items() if count]
    return f" ({', '.join(named)})" if named else ""


def _passed_over(passed_over: Mapping[str, Any]) -> Iterator[str]:
    for reason, found in passed_over.items():
        more = ", …" if found["count"] > len(found["examples"]) else ""
        yield _row("passed over", f"{found['count']:,} {reason}: {', '.join(found['examples'])}{more}")


def _length(features: Mapping[str, Any]) -> str:
    def one(feature: Mapping[str, Any]) -> str:
        longest = f"up to {feature['max_length']:,}" if feature["max_length"] else "any number of"
        return f"{feature['length']:,}" if feature["length"] else longest

    return " + ".join(one(feature) for feature in features.values() if feature["counted"]) + " tokens"


def of_dataset(
    manifest: Manifest, folder: str, seconds: float | None, warnings_shown: int = 0, up_to_date: bool = False
) -> Outcome:
    name, documents, tokens, statistics = (manifest[key] for key in ("name", "documents", "tokens", "statistics"))
    skipped = documents["skipped"]
    also = {"truncated": documents["truncated"], "repeats added": documents["repeats"]}
    added = f" + {tokens['added']:,} added" if tokens["added"] else ""
    lines = [
        f"Dataset {quote(name)} is {'up to date: nothing to do' if up_to_date else 'done'}.",
        _row(
            "documents",
            f"{documents['read']:,} read = {documents['kept']:,} kept{_reasons(also)} + "
            f"{sum(skipped.values()):,} skipped{_reasons(skipped)}",
        ),
        _row(
            "tokens",
            f"{tokens['encoded']:,} encoded{added} = {tokens['written']:,} written + {tokens['dropped']:,} dropped"
            + _reasons(tokens["dropped_by_reason"])
            + (f"; {tokens['padding']:,} padding" if tokens["padding"] else ""),
        ),
    ]
    for split_name, split in manifest["splits"].items():
        size = size_text(sum(shard["bytes"] for shard in split["shards"]))
        shards = plural(len(split["shards"]), "shard")
        lines.append(
            _row(
                split_name,
                f"{plural(split['records'], 'record')} of {_length(manifest['features'])} in {shards}, {size}",
            )
        )
    lines += [*_notes(manifest, folder), *_passed_over(manifest["passed_over"])]
    if seconds:
        rates = f"{statistics['text_bytes'] / seconds / 1e6:.1f} MB/s of text, "
        rates += f"{statistics['tokenized'] / seconds:,.0f} tokens/s"
        lines.append(_row("speed", f"{seconds:.1f} s, {rates}"))
    lines.append(_row("output", manifest_path(folder, name)))
    warnings = [str(DatasetWarning(**warning)) for warning in manifest["warnings"][warnings_shown:]]
    return Outcome(manifest, lines, warnings)


def _notes(manifest: Manifest, folder: str) -> Iterator[str]:
    def listed(counts: Mapping[str, int]) -> str:
        commonest = sorted(counts.items(), key=lambda item: -item[1])
        more = f", and {len(counts) - 10:,} more in the manifest" if len(counts) > 10 else ""
        return ", ".join(f"{quote(token)} {plural(count, 'time')}" for token, count in commonest[:10]) + more

    statistics = manifest["statistics"]
    if manifest["documents"]["skipped"].get("bad_record"):
        yield _row("bad records", f"listed in {folder.rstrip('/')}/{manifest['name']}.rejected.jsonl")
    if statistics["surrogates_replaced"]:
        yield _row("replaced", f"{plural(statistics['surrogates_replaced'], 'lone surrogate')}, by U+FFFD")
    if literals := statistics["special_token_literals"]:
        how = (
            "parsed as special tokens" if manifest["settings"]["on_special_token"] == "parse" else "kept as plain text"
        )
        yield _row("literals", f"{listed(literals)}: {how}")
    if matches := manifest["tokenizer"]["added_token_matches"]:
        yield _row("added", f"matched {listed(matches)}")


def of_estimate(estimate: Mapping[str, Any]) -> list[str]:
    inputs = [
        _row(
            "input",
            f"{one['path']}: {plural(one['files'], 'file')}, {size_text(one['bytes'])}, "
            f"about {plural(one['documents'], 'document')} and {plural(one['tokens'], 'token')}",
        )
        for one in estimate["inputs"]
    ]
    seconds, shards, peak = (
        estimate["seconds"],
        size_text(estimate["shard_bytes"]),
        size_text(estimate["peak_disk_bytes"]),
    )
    duration = (
        f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{seconds / 60:.0f} min" if seconds > 120 else f"{seconds} s"
    )
    return [
        "Dry run: the checks passed, and nothing was written. Estimates from a sample:",
        *inputs[:20],
        *([_row("input", f"and {len(inputs) - 20:,} more")] if inputs[20:] else []),
        *_passed_over(estimate["passed_over"]),
        _row("records", f"about {estimate['records']:,}, from {plural(estimate['tokens'], 'token')}"),
        _row("disk", f"about {shards} of shards; {peak} at the peak"),
        _row("time", f"about {duration} on {plural(estimate['cores'], 'core')}"),
    ]
