"""`stored/` has a dataset of each kind that came after the first release. Never make them again: all must still open.

Those in `stored/1.1/` were written by commit 3311db8. The first document of each is "the water is cold", which has the
ids 5 to 8.
"""

import pytest

import pipeline
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.report import render_report
from pipeline.inspection.show import shown
from pipeline.inspection.verify import Workers, verify
from tests.datasets.kinds import plain
from tests.support import ROOT, Made

FOLDER = ROOT / "tests/stored"

# The format version, part of the first record, and part of what `show` prints for it.
STORED = {
    "array_record": (2, {"text": [5, 6, 7, 8, 3]}, "the water is cold"),
    "megatron": (2, {"text": [5, 6, 7, 8, 3]}, "the water is cold"),
    "validation_per_input": (3, {"text": [5, 6, 7, 8, 3]}, "the water is cold"),
    "raw": (3, {"text": [5, 6, 7, 8, 3]}, "the water is cold"),
    "llm.c": (3, {"text": [5, 6, 7, 8, 3]}, "the water is cold"),
    "kept_text": (2, {"title": ["Café".encode()]}, 'title: "Café"'),
    "classification": (1, {"input_ids": [2, 5, 6, 7, 8, 3], "label_ids": [0]}, "label: cold"),
    "regression": (1, {"label_ids": [-1.5]}, "-1.5"),
    "token_classification": (1, {"label_ids": [-100, 0, 1, -100, -100, -100]}, "⟦B:⟧ice"),
    "preference": (1, {"chosen": [5, 1, 8, 3], "chosen_loss_mask": [0, 0, 1, 1]}, "⟦loss⟧"),
    "question_answering": (2, {"start_positions": [6], "end_positions": [6], "example_id": [b"a"]}, "⟦answer⟧cold"),
    "relation_extraction": (3, {"entities": [2, 3, 0], "relations": [2, 3, 4, 5, 0]}, 'is("water", "cold")'),
    "parquet": (3, {"text": [5, 6, 7, 8, 3]}, "the water is cold"),
    "transformers": (3, {"input_ids": [2, 5, 6, 7, 8, 3], "attention_mask": [1] * 6, "labels": [0]}, "label: cold"),
    "1.1/array_record": (2, {"text": [5, 6, 7, 8, 3]}, "the water is cold"),
    "1.1/megatron": (2, {"text": [5, 6, 7, 8, 3]}, "the water is cold"),
    "1.1/curated": (1, {"text": [5, 6, 7, 8, 3]}, "corpus.jsonl"),
    "1.1/classification": (2, {"input_ids": [2, 5, 6, 7, 8, 3], "label_ids": [0], "id": [b"a"]}, "label: cold"),
    "1.1/token_classification": (1, {"label_ids": [-100, 1, 0, 1, 1, -100]}, "⟦B-X:⟧"),
    "1.1/sentence_classification": (1, {"input_ids": [2, 5, 6, 7, 8, 3, 2, 10, 7, 8, 3, 0]}, "⟦1:⟧"),
    "1.1/preference": (1, {"chosen": [5, 6, 7, 8, 3], "chosen_loss_mask": [0, 0, 1, 1, 1]}, "⟦loss⟧"),
}


@pytest.mark.parametrize("kind", STORED)
def test_it_opens(kind):
    version, first, text = STORED[kind]
    made = Made(FOLDER / kind)
    expected = plain(made.records())
    assert made.manifest["format_version"] == version and first.items() <= expected[0].items()
    assert plain(pipeline.open_dataset(made.folder)) == expected
    assert plain(pipeline.tf_dataset(made.folder).as_numpy_iterator()) == expected

    dataset = find_dataset(str(made.folder))
    assert "is valid" in verify(dataset, None, Workers(1, ())).lines[0]
    assert text in next(shown(dataset, "train", 0, 1, as_json=False))
    assert "train record 0" in render_report(dataset, with_samples=True, dropped_texts={})
