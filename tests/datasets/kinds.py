"""A small job for each objective, and for each type of feature."""

import math

import numpy as np

from tests.support import random_documents

TEXTS = random_documents(24, words=(3, 12))


def _turn(role, content):
    return [{"role": role, "content": content}]


RECORDS = [
    {
        "text": text,
        "title": text[:9],
        "class": ["yes", "no", None][number % 3],
        "classes": ["a", "b"][: number % 3],
        "score": None if number == 5 else number / 4 - 2,
        "offset": -(2**number),
        "weights": [0.5] * (number % 3),
        "tokens": text.split()[:3],
        "ner_tags": ["B", "I", "O"],
    }
    for number, text in enumerate(TEXTS)
]
PAIRS = [
    {"prompt": _turn("user", text), "chosen": _turn("assistant", "Yes."), "rejected": _turn("assistant", "No.")}
    for text in TEXTS
]
SENTENCES = [{"sentences": [text, "the water"], "ner_tags": [1, 0]} for text in TEXTS]
SPANS = [
    {
        "question": "where",
        "context": text,
        "answers": [{"text": text[:2], "answer_start": 0}][: number % 3],
        "text": text,
        "entity_list": [{"type": "X", "char_span": [0, 2]}][: number % 3],
        "relation_list": [{"predicate": "p", "subj_char_span": [0, 2], "obj_char_span": [2, 8]}][: number % 2],
    }
    for number, text in enumerate(TEXTS)
]
_SFT = {"objective": "sft", "prompt_field": "title", "completion_field": "text"}
_CLASSIFICATION = {"objective": "classification", "label_field": "class"}

# The documents, the tokenizer's family, and the settings.
KINDS = {
    "lm": (RECORDS, "bpe", {}),
    "best_fit": (RECORDS, "bpe", {"packing": "best_fit", "shuffle_records": True}),
    "sft": (RECORDS, "bpe", _SFT),
    "preference": (PAIRS, "bpe", {"objective": "preference"}),
    "seq2seq": (RECORDS, "bpe", {"objective": "seq2seq", "inputs_field": "text", "targets_field": "title"}),
    "span_corruption": (RECORDS, "sentencepiece_unigram", {"objective": "span_corruption"}),
    "mlm": (RECORDS, "wordpiece", {"objective": "mlm"}),
    "classification": (RECORDS, "wordpiece", _CLASSIFICATION),
    "multi_label": (RECORDS, "wordpiece", _CLASSIFICATION | {"label_field": "classes"}),
    "regression": (RECORDS, "wordpiece", _CLASSIFICATION | {"label_field": "score"}),
    "token_classification": (RECORDS, "wordpiece", {"objective": "token_classification"}),
    "sentence_classification": (SENTENCES, "wordpiece", {"objective": "sentence_classification"}),
    "question_answering": (SPANS, "wordpiece", {"objective": "question_answering"}),
    "relation_extraction": (SPANS, "wordpiece", {"objective": "relation_extraction"}),
    "kept_numbers": (RECORDS, "bpe", {"packing": "none", "keep_fields": ["offset", "weights"]}),
    "kept_text": (RECORDS, "wordpiece", _CLASSIFICATION | {"keep_fields": ["title", "classes", "offset", "weights"]}),
}


def make_kind(make, tokenizers, kind, **more):
    documents, family, settings = KINDS[kind]
    return make(documents, encoder_path=tokenizers[family], chunk_size=96, **settings | more)


def plain(records):
    """Records as lists that can be compared: NaN is not equal to itself, so it becomes None."""

    def values_of(feature):
        values = feature if isinstance(feature, list) else np.asarray(feature).tolist()
        return [None if isinstance(value, float) and math.isnan(value) else value for value in values]

    return [{name: values_of(feature) for name, feature in record.items()} for record in records]
