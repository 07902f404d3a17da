"""One self-contained HTML page about a dataset. The figures come from the manifest; only the samples are read."""

import json
import math
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import markupsafe

from pipeline.common.errors import plural, printable, size_text
from pipeline.datasets.manifest import Dataset, DroppedSample, Manifest, reason_text
from pipeline.datasets.random_access import ranges_of
from pipeline.inspection.decoding import Decoded, RecordDecoder, display_of

_SAMPLE_TOKENS = 600
_SAMPLES = 3
_LABELS_SHOWN = 100
_SAMPLE_DOCUMENTS = 10  # named for each sample
_DEEPEST_SAMPLE = 1000  # in its shard: without an index, all the records before it must be passed
_REASONS = {"cls_and_sep": "[CLS] and [SEP]", "remainder": "the last partial record"}


class HistogramBin(NamedTuple):
    """The number of documents whose length is from `least` to `most` tokens."""

    least: int
    most: int
    documents: int


class Histogram(NamedTuple):
    """The documents' lengths, with a mark at the record length."""

    columns: list[HistogramBin]
    record_length: int | None
    record_place: float  # from 0 at the left edge to 1 at the right


def render_report(dataset: Dataset, with_samples: bool, dropped_texts: Mapping[DroppedSample, str]) -> str:
    """The page's HTML. `paths.is_report` recognises it by its first lines."""
    decoder = RecordDecoder(dataset) if with_samples else None
    splits = dataset.manifest.splits
    return _template().render(
        manifest=dataset.manifest,
        display=display_of(dataset.manifest),
        records=sum(split.records for split in splits.values()),
        size=sum(split.bytes for split in splits.values()),
        histogram=histogram_of(dataset.manifest.statistics.document_lengths, _record_length(dataset)),
        commonest=[
            (token_id, count, decoder.token_text(token_id) if decoder else None)
            for token_id, count in dataset.manifest.statistics.commonest_tokens
        ],
        bytes_per_token=_bytes_per_token(dataset.manifest),
        dropped_texts=dropped_texts,
        with_samples=with_samples,
        samples=list(_samples(dataset, decoder)) if decoder else [],
        labels_shown=_LABELS_SHOWN,
        sample_tokens=_SAMPLE_TOKENS,
        sample_documents=_SAMPLE_DOCUMENTS,
        settings=_settings(dataset.manifest.settings),
    )


def _template() -> jinja2.Template:
    def read(name: str) -> str:
        return resources.files("pipeline.inspection").joinpath(name).read_text("utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "short": _short, "size": size_text, "plural": plural}
    environment.filters["reason"] = lambda reason: _REASONS.get(reason, reason_text(reason))
    environment.globals |= {"percent": _percent}
    return environment.get_template("report.html.jinja")


def _visible(value: object) -> object:
    """Escapes what HTML's escaping leaves: control characters, and those that turn the direction of text."""
    if isinstance(value, str) and not isinstance(value, markupsafe.Markup):
        return "\n".join(map(printable, value.split("\n")))
    return value


def _percent(part: float, whole: float) -> str:
    """A percentage that never rounds a little to nothing, nor nearly all to all."""
    share = part / whole if whole else 0
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _short(length: int) -> str:
    """A power of two as an axis label, such as 4k."""
    return f"{length >> 20}M" if length >> 20 else f"{length >> 10}k" if length >> 10 else str(length)


def _bytes_per_token(manifest: Manifest) -> float:
    """The mean bytes of text in a token, with each input weighted by its tokens in the dataset."""
    text_bytes = sum(entry.tokens * entry.text_bytes / (entry.tokenized or 1) for entry in manifest.inputs)
    return text_bytes / (sum(entry.tokens for entry in manifest.inputs) or 1)


def _record_length(dataset: Dataset) -> int | None:
    counted = [feature for feature in dataset.manifest.own_features.values() if feature.counted]
    lengths = [feature.length or feature.max_length or 0 for feature in counted]
    return display_of(dataset.manifest).room(lengths) or None


def histogram_of(bins: list[tuple[int, int]], record_length: int | None) -> Histogram:
    """A column for each power of two, with an empty one at each side, and wide enough to hold the record length."""
    counts = {max(1, least).bit_length() - 1: 0 for least, _ in bins}
    for least, documents in bins:
        counts[max(1, least).bit_length() - 1] += documents
    powers = [*counts, *([record_length.bit_length() - 1] if record_length else [])] or [0]
    low = max(0, min(powers) - 1)
    high = max(powers) + 2
    columns = [HistogramBin(1 << power, (2 << power) - 1, counts.get(power, 0)) for power in range(low, high)]
    return Histogram(columns, record_length, (math.log2(record_length or 1) - low) / (high - low))


def _samples(dataset: Dataset, decoder: RecordDecoder) -> Iterator[Decoded]:
    """A few records, spread over each split."""
    for name, split in dataset.manifest.splits.items():
        wanted = _SAMPLES if name == "train" else 1
        numbers = set()
        for number in (split.records * sample // wanted for sample in range(wanted)):
            for shard_range in ranges_of(split, number, number + 1):
                numbers.add(number - shard_range.start + shard_range.start % _DEEPEST_SAMPLE)
        for number in sorted(numbers):
            yield from decoder.records(name, number, 1, _SAMPLE_TOKENS)


def _settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that are set to something, as text."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in settings.items()
        if value is not None and value is not False and value != []
    }
