"""Tagging words, as in named entity recognition. A word's first token has its tag.

words        Angela        flew
input_ids    [CLS] Ang   ##ela flew [SEP] [PAD]
label_ids    -100  B-PER -100  O    -100  -100

A text with spans of characters has no words, so each of its tokens is one, and has a tag.
"""

from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Column, Documents, Schema
from pipeline.common.errors import BadRecord, DatasetWarning, Problems, plural, quote
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.common.texts import StructuredDocument
from pipeline.config import Config
from pipeline.objectives.labelled.exports import export_layouts
from pipeline.objectives.labelled.labels import OUTSIDE
from pipeline.objectives.labelled.objective import (
    LabelledObjective,
    LabelledTokens,
    TagDisplay,
    TaggedWords,
    starts_within,
    tagged_layout,
)
from pipeline.objectives.labelled.spans import AnnotatedText, Span, check_spanned_field
from pipeline.objectives.layouts import RecordLayout
from pipeline.tokenization.tokenizer import TokenizerNeeds


class TokenClassification(LabelledObjective):
    """The objective `token_classification`: a tag for each word."""

    display = TagDisplay("Token classification", "each word's first token")
    setting_names = (*LabelledObjective.setting_names, "tags_field", "words_field", "text_field", "spans_field")
    has_tags = True
    can_split = True
    usual_on_too_long = "split"

    def set_up(self) -> None:
        super().set_up()
        self.packs = self.on_too_long == "split"
        self.has_length_limit = not self.packs
        self._room = self.chunk_size - self.special_tokens_added

    @property
    def special_tokens_added(self) -> int:
        return self.info.template.added(1)

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return replace(super().tokenizer_needs(config), words=True)

    @classmethod
    def check_settings(cls, config: Config, given: Set[str], problems: Problems) -> None:
        check_spanned_field(config, "text_field", problems)

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        words = tagged_layout(TaggedWords, "word", settings.words_field, settings.tags_field)
        if settings.spans_field:
            return export_layouts(settings.text_field[0], settings.spans_field)
        if settings.words_field != Config.words_field:
            return [words]
        named = settings.tags_field if settings.tags_field != Config.tags_field else None
        return [words, *export_layouts(settings.text_field[0], named)]

    def columns(self) -> Schema:
        return Schema((*super().columns().per_token, Column("spans", "<i4")))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Any:
        if not isinstance(document, AnnotatedText):
            return super().prepare(document, counters)
        document.check()
        if not document.text.strip():
            return None
        tokens = self.aligner.encode(document.text)
        tags = [OUTSIDE] * len(tokens.ids)
        tagged = 0  # the tokens up to the end of the last span
        last = None
        ranges = []
        for start, stop, name in sorted({(*span[:2], name) for name, (span,) in document.annotations}):
            span = Span(start, stop, document.text[start:stop])
            if last and document.text[start : min(stop, last.stop)].strip():
                raise BadRecord(
                    f"two spans in field {quote(document.field)} overlap, and a token can have only one tag",
                    "Keep one of them",
                    f"{quote(str(last.text))} and {quote(str(span.text))}",
                )
            first, end = document.tokens_of(span, tokens, counters)
            first = max(first, tagged)  # of two spans that cut one token, the first has it
            if first < end:
                tags[first:end] = [f"B-{name}", *[f"I-{name}"] * (end - first - 1)]
                ranges += [first, end]
            counters["spans"]["without_a_token"] += first >= end
            tagged = end
            last = span
        codes = self._label_reader.codes(tags, document.field, True, counters["label_names"])
        input_ids = self.info.template.applied_to([tokens.ids]) if tags else tokens.ids
        return LabelledTokens(input_ids, np.ones(len(tags), int), np.array(codes), np.array(ranges))

    def framed(self, items: Ragged) -> Array:
        return self.info.template.applied_to([items.values])

    def truncated(self, example: LabelledTokens) -> LabelledTokens:
        return self._segment(example, offsets_of(example.item_lengths), 0, self._room)

    def _segment(self, example: LabelledTokens, offsets: Array, start: int, stop: int) -> LabelledTokens:
        """The example's tokens from `start` up to `stop`, as an example. `offsets` are where its words start."""
        template = self.info.template
        (tokens,) = template.texts_in(example.input_ids, [offsets[-1]])
        first = np.searchsorted(offsets, start)
        last = len(example.labels) if stop == offsets[-1] else np.searchsorted(offsets, stop)
        lengths = np.diff(np.minimum(offsets[first : last + 1], stop))
        labels = example.labels[first:last]
        if offsets[first] > start:  # the rest of a word that is longer than a record
            lengths = np.append(min(offsets[first], stop) - start, lengths)
            labels = np.append(np.nan, labels)
        return LabelledTokens(template.applied_to([tokens[start:stop]]), lengths, labels)

    def split(self, example: LabelledTokens, counters: Counters) -> list[LabelledTokens]:
        """Cuts an example into as few records as can hold it: between words, and not inside a span that fits one."""
        if len(example.input_ids) <= self.chunk_size:
            return [example]
        offsets = offsets_of(example.item_lengths)
        is_gap = np.ones(len(offsets), bool)
        for first, end in example.spans.reshape(-1, 2).tolist():
            is_gap[first + 1 : end] = end - first > self._room
        gaps = offsets[is_gap]
        segments = []
        start = 0
        while start < offsets[-1]:
            last_gap = int(gaps[np.searchsorted(gaps, start + self._room, "right") - 1])
            stop = last_gap if last_gap > start else start + self._room
            segments.append(self._segment(example, offsets, start, stop))
            start = stop
        return segments

    def estimate_records(self, documents: float, tokens: float) -> float:
        return max(documents, tokens / self.chunk_size) if self.packs else documents

    def segment_ids(self, item_lengths: Ragged) -> Array:
        return np.concatenate([self.info.template.segment_ids([length]) for length in item_lengths.sums().tolist()])

    def label_ids(self, labels: Ragged, item_lengths: Ragged, counters: Counters) -> Array:
        has_tokens = item_lengths.values > 0
        counters["words"]["without_tokens"] += int(np.count_nonzero(~has_tokens))
        return self.tags_at(labels, self.info.template.text_start + starts_within(item_lengths), has_tokens)

    def written_labels(self, documents: Documents) -> Ragged:
        labels = documents.column("labels")
        has_tokens = Ragged(documents.column("item_lengths").values > 0, labels.offsets)
        return Ragged(labels.values[has_tokens.values], offsets_of(has_tokens.sums()))

    def data_warnings(self, counters: Counters) -> Iterator[DatasetWarning]:
        untagged = counters["spans"]["without_a_token"]
        if untagged:
            yield DatasetWarning(
                f"No tag was made for {plural(untagged, 'span')} whose only token also belongs to the span before it."
            )
        count = counters["words"]["without_tokens"]
        if count:
            yield DatasetWarning(
                f"The tokenizer gives no token for {plural(count, 'word')}, such as an empty or invisible one. Such a "
                "word's tag is left out, and the other tags stay with their words."
            )
