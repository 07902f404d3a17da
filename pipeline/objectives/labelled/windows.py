"""The base class of the objectives whose labels are spans of tokens, and whose long texts become windows.

Windows overlap as transformers' overflowing tokens do. Each repeats the question, if there is one:

    [CLS] question [SEP] a b c d [SEP]
    [CLS] question [SEP]     c d e f [SEP]      with --stride 2
"""

from collections.abc import Iterator, Set
from typing import ClassVar

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Column, Schema
from pipeline.common.errors import DatasetWarning, Problems, SettingsError
from pipeline.config import Config
from pipeline.objectives.labelled.objective import LabelledObjective, LabelledTokens
from pipeline.objectives.labelled.spans import AnnotatedText, Annotation, check_spanned_field
from pipeline.tokenization.offsets import AlignedTokens

_USUAL_STRIDE = 128  # of 384 tokens, in BERT's run_squad.py
SPAN_VALUES = 4  # in `LabelledTokens.spans` for each label: two ranges of tokens, the second empty but in a relation


class WindowedObjective(LabelledObjective):
    """An objective whose examples are one text, or a question and a text. Only the text is cut, and has spans."""

    setting_names: ClassVar[tuple[str, ...]] = ("pad_token", "on_too_long", "keep_fields", "stride")
    spans_name: ClassVar[str]  # what the manifest calls the labels of one span
    text_setting: ClassVar[str]  # that names the field in which the spans are
    can_split = True
    usual_on_too_long = "split"

    @classmethod
    def check_settings(cls, config: Config, given: Set[str], problems: Problems) -> None:
        check_spanned_field(config, cls.text_setting, problems)
        if config.stride is not None and config.on_too_long not in (None, "split"):
            problems.add(f"--stride does nothing with --on_too_long {config.on_too_long}", "Leave one of them out.")

    def set_up(self) -> None:
        super().set_up()
        self.packs = True  # even where nothing is split, since `split` counts the spans that were cut off
        room = self.chunk_size - self.special_tokens_added
        usual = min(_USUAL_STRIDE, self.chunk_size // 3, room - 1) if self.on_too_long == "split" else 0
        self.stride = usual if self.config.stride is None else self.config.stride
        if self.stride >= room:
            raise SettingsError(
                f"--stride {self.stride} is the overlap of two windows, and a window has only {room} tokens of text",
                "Lower it, or raise --chunk_size.",
            )

    def columns(self) -> Schema:
        return Schema((*super().columns().per_token, Column("spans", "<i4")))

    def token_ranges(
        self, document: AnnotatedText, annotation: Annotation, tokens: AlignedTokens, counters: Counters
    ) -> tuple[int, ...]:
        """An annotation's values in `LabelledTokens.spans`."""
        ends = [end for span in annotation.spans for end in document.tokens_of(span, tokens, counters)]
        return (*ends, *ends[-1:] * (SPAN_VALUES - len(ends)))

    def _room(self, example: LabelledTokens) -> int:
        """The tokens of the example's text that a record can hold."""
        return self.chunk_size - len(example.input_ids) + int(example.item_lengths[-1])

    def truncated(self, example: LabelledTokens) -> LabelledTokens:
        if self._room(example) <= self.stride:  # the question is too long
            return example._replace(input_ids=example.input_ids[:0])
        return example if self.on_too_long == "split" else self._window(example, 0)

    def _window(self, example: LabelledTokens, start: int) -> LabelledTokens:
        """The example with as much of its text as fits, from the token `start` on. Its spans are left as they are."""
        *question, text = self.info.template.texts_in(example.input_ids, example.item_lengths.tolist())
        stop = start + self._room(example)
        items = [*question, text[start:stop]]
        return example._replace(
            input_ids=self.info.template.applied_to(items),
            item_lengths=np.array(list(map(len, items))),
            offsets=example.offsets[2 * start : 2 * stop],
        )

    def split(self, example: LabelledTokens, counters: Counters) -> list[LabelledTokens]:
        """The example's windows. Each has the spans that it holds whole, as positions in its own ids."""
        *question, length = example.item_lengths.tolist()
        room = min(length, self._room(example))
        step = room - self.stride if room < length else length
        starts = range(0, length - room + step, step)
        counters["added"]["overlap"] += (len(starts) - 1) * self.stride
        counters["added"]["question"] += (len(starts) - 1) * sum(question)

        spans = example.spans.reshape(-1, SPAN_VALUES)
        held: list[list[int]] = [[] for _ in starts]
        for number, span in enumerate(spans.tolist()):
            first = max(0, -((room - max(span)) // step))
            holders = held[first : min(span) // step + 1] if max(span) <= length else []
            for numbers in holders:
                numbers.append(number)
            if not holders:
                counters["spans"][f"{'relations' if span[2] < span[3] else self.spans_name}_in_no_window"] += 1

        text_start = self.info.template.last_text_start(example.item_lengths.tolist())
        return [
            self._window(example, start)._replace(
                labels=example.labels[numbers], spans=(spans[numbers] - start + text_start).ravel()
            )
            for start, numbers in zip(starts, held, strict=True)
        ]

    def estimate_records(self, documents: float, tokens: float) -> float:
        return max(documents, (tokens - documents * self.stride) / (self.chunk_size - self.stride))

    @property
    def length_flags(self) -> str:
        return "--chunk_size (or lower --stride)" if self.stride else "--chunk_size"

    def data_warnings(self, counters: Counters) -> Iterator[DatasetWarning]:
        for name in (self.spans_name, "relations"):
            count = counters["spans"][f"{name}_in_no_window"]
            if count:
                fix = "Raise --stride or" if self.on_too_long == "split" else "Leave --on_too_long out, or raise"
                yield DatasetWarning(
                    f"Of the {name}, {count:,} fit in no window, and so are in no record. {fix} --chunk_size."
                )
