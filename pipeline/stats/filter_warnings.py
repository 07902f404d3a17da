"""What the run says about filters that drop much of an input: two warnings, and a refusal."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pipeline.config.sources import Source
from pipeline.errors import Problems, printable
from pipeline.filters import filter_class
from pipeline.manifest import DatasetWarning

_MOST_WARNINGS = 5


def check_stop_words(source: Source, answers: Counter[tuple[str, str | None]], problems: Problems) -> None:
    """Refuses to judge another language by English stop words. `answers` counts the sample by reason and detail."""
    named = " ".join(spec.argument for spec in source.filters if spec.kind == "language")
    languages = set(named.lower().replace(",", " ").split())
    for spec in source.filters:
        if spec.kind != "gopher_quality" or "stop_words" in spec.argument or languages == {"en"}:
            continue
        dropped = answers[spec.reason, "min_stop_words"]
        prose = dropped + answers[spec.reason, None]
        # A few such documents are word lists, unless the job asks for other languages.
        if dropped > (prose / 10 if languages else max(2, prose / 2)):
            problems.add(
                f"--filter gopher_quality would drop {dropped / prose:.0%} of the prose sampled from "
                f"{printable(source.settings.path)} only for having no English stop words",
                "For another language write gopher_quality:min_stop_words=0, or give its own stop_words. "
                "To keep only English, confirm with gopher_quality:min_stop_words=2.",
            )


def about_filters(sources: Sequence[Source], counts: Sequence[tuple[int, Mapping[str, int]]]) -> list[DatasetWarning]:
    """`counts` has each input's documents read, and those skipped by reason."""
    warnings = [
        warning
        for source, (read, skipped) in zip(sources, counts, strict=True)
        for warning in _about_input(source, read, skipped)
    ]
    return warnings[:_MOST_WARNINGS]


def _about_input(source: Source, read: int, skipped: Mapping[str, int]) -> Iterator[DatasetWarning]:
    path = printable(source.settings.path)
    judged = read - skipped.get("empty", 0) - skipped.get("bad_record", 0)
    for spec in source.filters:
        dropped = skipped.get(spec.reason, 0)
        if dropped and dropped > judged / 2 and filter_class(spec.kind).made_for_prose:
            yield DatasetWarning(
                f"{spec.reason} dropped {dropped / max(judged, dropped):.0%} of the documents that it judged in "
                f"{path}. Its rules are made for prose. If this input is code, tables or short texts, give it "
                "an [[input]] table with filters or thresholds of its own."
            )
        elif dropped and dropped >= judged:
            yield DatasetWarning(
                f"The filter {printable(spec.reason)} dropped every document that it judged in {path}. "
                "Check it, or give that input an [[input]] table with filters of its own."
            )
        judged -= dropped
