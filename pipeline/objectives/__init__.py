"""The objectives, one file each. An objective turns documents into columns, and columns into features."""

from pipeline.objectives import (
    classification,
    lm,
    mlm,
    preference,
    question_answering,
    relation_extraction,
    sentence_classification,
    seq2seq,
    sft,
    span_corruption,
    text,
    token_classification,
)
from pipeline.objectives.base import Objective

OBJECTIVES: dict[str, type[Objective]] = {
    "lm": lm.LanguageModel,
    "sft": sft.SupervisedFineTuning,
    "preference": preference.Preference,
    "seq2seq": seq2seq.SequenceToSequence,
    "span_corruption": span_corruption.SpanCorruption,
    "mlm": mlm.MaskedLanguageModel,
    "classification": classification.Classification,
    "token_classification": token_classification.TokenClassification,
    "sentence_classification": sentence_classification.SentenceClassification,
    "question_answering": question_answering.QuestionAnswering,
    "relation_extraction": relation_extraction.RelationExtraction,
    "text": text.Text,
}
