"""Tagging words, as in named entity recognition. A word's first token has its tag.

words        Angela        flew
input_ids    [CLS] Ang   ##ela flew [SEP] [PAD]
label_ids    -100  B-PER -100  O    -100  -100
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents, RecordBatch
from pipeline.common.errors import DatasetWarning, plural
from pipeline.common.ragged import Array, Ragged, offsets_of, spans_of
from pipeline.config import Config
from pipeline.objectives.base import RecordKey
from pipeline.objectives.kept_fields import KEPT_COLUMN
from pipeline.objectives.labelled.objective import (
    LabelledObjective,
    LabelledTokens,
    TagDisplay,
    TaggedWords,
    starts_within,
    tagged_layout,
)
from pipeline.objectives.layouts import RecordLayout
from pipeline.tokenization.tokenizer import TokenizerNeeds


class TokenClassification(LabelledObjective):
    """The objective `token_classification`: a tag for each word."""

    display = TagDisplay("Token classification", "each word's first token")
    setting_names = (*LabelledObjective.setting_names, "tags_field", "words_field")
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
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        return [tagged_layout(TaggedWords, "word", settings.words_field, settings.tags_field)]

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

    def _segments(self, example: LabelledTokens) -> Iterator[LabelledTokens]:
        """Cuts an example between words into as few records as can hold it."""
        if len(example.input_ids) <= self.chunk_size:
            yield example
            return
        offsets = offsets_of(example.item_lengths)
        start = 0
        while start < offsets[-1]:
            last_gap = int(offsets[np.searchsorted(offsets, start + self._room, "right") - 1])
            stop = last_gap if last_gap > start else start + self._room
            yield self._segment(example, offsets, start, stop)
            start = stop

    def pack(self, documents: Documents, key: RecordKey, counters: Counters) -> Iterator[RecordBatch]:
        for start, stop in spans_of(offsets_of(documents.tokens), self.sizes.packed_batch_tokens):
            whole = documents.slice(start, stop)
            by_example = [list(self._segments(example)) for example in self.examples_in(whole)]
            owners = np.repeat(np.arange(len(whole)), list(map(len, by_example)))
            columns = self.columns_of([segment for segments in by_example for segment in segments])
            if self.field_types.kept:
                columns[KEPT_COLUMN.name] = whole.column(KEPT_COLUMN.name).take(owners)
            counters["added"]["cls_and_sep"] += (len(owners) - len(whole)) * self.special_tokens_added
            yield RecordBatch(Documents.of(whole.schema, columns, whole.rows[owners]), np.arange(len(owners) + 1))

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
        count = counters["words"]["without_tokens"]
        if count:
            yield DatasetWarning(
                f"The tokenizer gives no token for {plural(count, 'word')}, such as an empty or invisible one. Such a "
                "word's tag is left out, and the other tags stay with their words."
            )
