"""Extractive question answering, as in SQuAD, with the features of transformers' `run_qa.py`.

input_ids        [CLS] who [SEP] Ada Love ##lace did   [SEP] [PAD]
offset_mapping   0 0   0 0 0 0   0 3 4 8  8 12   13 16 0 0   0 0
start_positions  3
end_positions    5
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Column, Documents, Feature, Features, Schema
from pipeline.common.errors import DatasetWarning, plural, quote
from pipeline.common.hashing import content_digest
from pipeline.common.ragged import Array, Ragged
from pipeline.common.texts import StructuredDocument
from pipeline.common.values import text_of
from pipeline.config import Config
from pipeline.objectives.base import Display, Marks, ShownFeature, Tokenized
from pipeline.objectives.labelled.objective import LabelledTokens
from pipeline.objectives.labelled.spans import AnnotatedText, Annotation, Span, items_in, member, position_of
from pipeline.objectives.labelled.windows import WindowedObjective
from pipeline.objectives.layouts import RecordLayout, Values


class AnswerDisplay(Display):
    """Marks the answer, and names the example."""

    def marks(self, feature: ShownFeature) -> Marks:
        start, end = (int(feature.record[name][0]) for name in ("start_positions", "end_positions"))
        return replace(super().marks(feature), spans=[(start, end + 1, "answer")] if end else [])

    def note(self, record: Mapping[str, Array], labels: Sequence[str]) -> str:
        answer = "" if record["end_positions"][0] else "; no answer in this record"
        return f"example_id: {quote(record['example_id'][0].decode('utf-8', 'replace'))}{answer}"


class QuestionAnswering(WindowedObjective):
    """The objective `question_answering`: the first and the last token of the answer in a context."""

    display = AnswerDisplay("Question answering", "the answer's first and last token")
    setting_names = (*WindowedObjective.setting_names, "question_field", "context_field", "answers_field")
    has_labels = False
    spans_name = "answers"
    text_setting = "context_field"

    @property
    def special_tokens_added(self) -> int:
        return self.info.template.added(2)

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        fields = {"question": settings.question_field, "context": settings.context_field}
        field = settings.answers_field

        def read(values: Values, _record: dict[str, Any]) -> AnnotatedText:
            question, context = (text_of(values[role], f"field {quote(name)}") for role, name in fields.items())
            answers = list(_answers(values["answers"], field))
            return AnnotatedText(context, answers, field, question, values.get("id"))

        flags = "--question_field, --context_field and --answers_field"
        return [RecordLayout(fields | {"answers": field}, flags, read, ("id",), lists=(field,), takes_id=True)]

    def columns(self) -> Schema:
        own = (*super().columns().per_token, Column("offsets", "<i4"), Column("example_id", "u1"))
        return Schema(own, () if self.config.split_key else (Column("split_hash", "<u8"),))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Any:
        assert isinstance(document, AnnotatedText)
        if not all(map(str.strip, document.texts())):
            return None
        document.check()
        counters["contexts"]["rewritten"] += document.is_rewritten
        question = self.tokenizer.encode([document.texts()[0]])[0]
        context = self.aligner.encode(document.text)
        answers = document.annotations[:1]  # run_qa.py, too, trains on the first
        example_id = document.example_id or content_digest(document.first_prompt()).hex()
        example = LabelledTokens(
            input_ids=self.info.template.applied_to([question, context.ids]) if len(context.ids) else context.ids,
            item_lengths=np.array([len(question), len(context.ids)]),
            labels=np.zeros(len(answers)),
            spans=np.array([self.token_ranges(document, answer, context, counters) for answer in answers]).ravel(),
            offsets=np.stack([context.starts, context.stops], axis=1).ravel(),
            example_id=np.frombuffer(example_id.encode("utf-8", "replace"), np.uint8),
        )
        return example, content_digest(document.text.encode())[8:]

    def tokenize(self, prepared: list[Any]) -> Tokenized:
        columns, text_lengths = super().tokenize([example for example, _ in prepared])
        if self.config.split_key:
            return Tokenized(columns, text_lengths)
        # Validation is held out by the context, or the model would be tested on passages that it was trained on.
        hashes = b"".join(context_hash for _, context_hash in prepared)
        return Tokenized({**columns, "split_hash": np.frombuffer(hashes, ">u8")}, text_lengths)

    @property
    def label_features(self) -> dict[str, Feature]:
        return {
            "start_positions": Feature(1),
            "end_positions": Feature(1),
            "offset_mapping": Feature(2 * self.chunk_size, bounds=(0, 2**31 - 1)),
            "example_id": Feature(1, "bytes"),
        }

    def build_labels(self, examples: Documents, counters: Counters) -> Features:
        positions = np.zeros((len(examples), 2), np.int64)
        offset_mapping = np.zeros((len(examples), 2 * self.chunk_size), np.int64)
        example_ids = np.empty(len(examples), object)
        for row, example in enumerate(self.examples_in(examples)):
            if len(example.spans):
                positions[row] = example.spans[0], example.spans[1] - 1
            start = 2 * self.info.template.last_text_start(example.item_lengths.tolist())
            offset_mapping[row, start : start + len(example.offsets)] = example.offsets
            example_ids[row] = example.example_id.tobytes()
        return {
            "start_positions": positions[:, :1],
            "end_positions": positions[:, 1:],
            "offset_mapping": offset_mapping,
            "example_id": Ragged(example_ids, np.arange(len(examples) + 1)),
        }

    def data_warnings(self, counters: Counters) -> Iterator[DatasetWarning]:
        yield from super().data_warnings(counters)
        rewritten = counters["contexts"]["rewritten"]
        if rewritten:
            yield DatasetWarning(
                f"Steps changed the context of {plural(rewritten, 'question')}. The answers have moved with the text, "
                "and offset_mapping counts the characters of the changed context, not of the one in the input."
            )


def _answers(value: object, field: str) -> Iterator[Annotation]:
    for item in items_in(value, field):
        if isinstance(item, dict) and item.get("text") == "":  # some exports write "no answer" so
            continue
        start = position_of(member(item, ["answer_start"], field), field)
        text = text_of(member(item, ["text"], field), f"an answer in field {quote(field)}")
        yield Annotation("answer", (Span(start, start + len(text), text),))
