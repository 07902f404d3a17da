"""What a tokenize task returns, what the stage leaves for later stages, and the warnings that follow from that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from pipeline.common.counters import Counters
from pipeline.common.errors import DatasetWarning, plural, printable, quote
from pipeline.config.sources import Source
from pipeline.datasets.manifest import DroppedSample
from pipeline.objectives.base import Objective
from pipeline.readers.selection import UnreadFiles
from pipeline.runtime.accounting import REASONS_BEFORE_FILTERS
from pipeline.runtime.state import StageOutput
from pipeline.runtime.token_files import TokenSlice
from pipeline.stages.outcomes import InputSplitNotes
from pipeline.stages.statistics import TextCounts, WrittenTokens
from pipeline.steps import step_class

_MAX_UNKNOWN_SHARE = 0.01
_MAX_FILTER_WARNINGS = 5


@dataclass(frozen=True)
class RejectedRecords:
    """A work file that lists one input split's bad records."""

    path: str
    lines_before: int = 0  # a byte range numbers its lines from 1


@dataclass(slots=True)
class TokenizeResult:
    """One input split's tokens, and what reading it found. Places count from the start of the input split."""

    slices: list[TokenSlice]
    read: int  # records
    text: TextCounts
    skipped: dict[str, int] = field(default_factory=dict)  # by reason
    lines: int = 0
    continues_file: bool = False  # whether the input split starts inside a file
    samples: list[DroppedSample] = field(default_factory=list)
    rejected: list[RejectedRecords] = field(default_factory=list)
    reader_warnings: dict[str, DatasetWarning] = field(default_factory=dict)  # by kind
    unread_files: UnreadFiles = field(default_factory=UnreadFiles)
    hits: dict[str, int] = field(default_factory=dict)  # of --decontaminate, by evaluation file
    provenance: InputSplitNotes | None = None


@dataclass
class InputCounts:
    """What the tokenize stage made of one input."""

    read: int = 0
    skipped: dict[str, int] = field(default_factory=dict)  # by reason
    documents: int = 0
    tokens: int = 0
    text_bytes: int = 0


class TokenizedCorpus(StageOutput, frozen=True):
    """The results of all the tasks together. Of each kind of warning, the first stays."""

    inputs: list[InputCounts] = msgspec.field(default_factory=list)
    text: TextCounts = msgspec.field(default_factory=TextCounts)
    samples: list[DroppedSample] = msgspec.field(default_factory=list)
    rejected: list[RejectedRecords] = msgspec.field(default_factory=list)
    reader_warnings: dict[str, DatasetWarning] = msgspec.field(default_factory=dict)
    unread_files: UnreadFiles = msgspec.field(default_factory=UnreadFiles)
    hits: dict[str, int] = msgspec.field(default_factory=dict)

    def count_tokenized(self, number: int, slices: Sequence[TokenSlice], text: TextCounts) -> None:
        """Adds what one task has tokenized of the input of this number."""
        counts = self.inputs[number]
        counts.documents += sum(token_slice.documents for token_slice in slices)
        counts.tokens += sum(token_slice.tokens for token_slice in slices)
        counts.text_bytes += text.bytes
        self.text.add(text)

    def work_paths(self) -> Iterable[str]:
        return (rejected.path for rejected in self.rejected)


def text_warnings(
    objective: Objective, text: TextCounts, written: WrittenTokens, counters: Counters
) -> Iterator[DatasetWarning]:
    """The warnings that follow from what was counted of the text and its tokens, and the objective's own."""
    if written.unknown > _MAX_UNKNOWN_SHARE * written.total:
        character = text.unknown_character
        example = f" It has none for {quote(character)}, for example." if character else ""
        yield DatasetWarning(
            f"{written.unknown / written.total:.1%} of the tokens are the unknown token: this tokenizer may not suit "
            f"the corpus.{example}"
        )
    if text.bytes_lost:
        yield DatasetWarning(
            f"The tokenizer loses {plural(text.bytes_lost, 'byte')} of this corpus, such as "
            f"{text.lost_byte}: it has no token for them."
        )
    if text.inexact_cuts:
        yield DatasetWarning(
            f"{plural(text.inexact_cuts, 'very long document')} went through SentencePiece's Unigram in pieces. It "
            "rounds differently then, so a few tokens in a million may be other, equally good, spellings."
        )
    yield from _about_literal_separators(objective, text)
    yield from objective.data_warnings(counters)


def _about_literal_separators(objective: Objective, text: TextCounts) -> Iterator[DatasetWarning]:
    info = objective.info
    if objective.config.on_special_token is not None or not objective.takes("document_delimiter"):
        return
    for literal, count in text.literals.items():
        if count and info.special_tokens[literal] in info.separator:
            yield DatasetWarning(
                f"The separator {literal} stands in the text {plural(count, 'time')}, and was encoded as plain text. "
                f"If it divides documents, pass --document_delimiter '{literal}' (for text files) or "
                "--on_special_token parse."
            )


def filter_warnings(sources: Sequence[Source], counts: Sequence[tuple[int, Mapping[str, int]]]) -> list[DatasetWarning]:
    """The warnings about filters that drop too much. `counts` has each input's documents read, and skipped."""
    warnings = [
        warning
        for source, (read, skipped) in zip(sources, counts, strict=True)
        for warning in _about_input(source, read, skipped)
    ]
    return warnings[:_MAX_FILTER_WARNINGS]


def _about_input(source: Source, read: int, skipped: Mapping[str, int]) -> Iterator[DatasetWarning]:
    path = printable(source.name)
    judged = read - sum(skipped.get(reason, 0) for reason in REASONS_BEFORE_FILTERS)
    for spec in source.filters:
        dropped = skipped.get(spec.reason, 0)
        if dropped and dropped > judged / 2 and step_class(spec.kind).made_for_prose:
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
