"""Tokenizes a batch, and finds the document if --tokenizer_engine goes wrong in it."""

from pipeline.common.errors import EngineMismatch
from pipeline.objectives.base import AnyObjective, Tokenized
from pipeline.readers.input_splits import InputSplit
from pipeline.stages.tokenize.batching import TextBatch
from pipeline.stages.tokenize.mismatches import placed
from pipeline.tokenization.engine import CheckedGigatoken


def tokenize_batch(objective: AnyObjective, batch: TextBatch, split: InputSplit) -> Tokenized:
    """The batch's columns."""
    try:
        return objective.tokenize(batch.prepared)
    except EngineMismatch as in_batch:
        # Only the objective knows which texts a document has, so each is tokenized again alone.
        for index, prepared in zip(batch.indices, batch.prepared, strict=True):
            try:
                objective.tokenize([prepared])
            except EngineMismatch as mismatch:
                raise placed(mismatch, split, batch.place(index)) from mismatch
        raise placed(in_batch, split, batch.place(batch.indices[0]), " or soon after") from in_batch


def compare_engines(objective: AnyObjective, batch: TextBatch, split: InputSplit) -> None:
    """With --tokenizer_engine, compares all of a batch's texts, and not just a sample of them."""
    if not isinstance(objective.tokenizer, CheckedGigatoken):
        return
    for index, document in zip(batch.indices, batch.documents, strict=True):
        try:
            objective.tokenizer.compare([document] if isinstance(document, str) else list(document.texts()))
        except EngineMismatch as mismatch:
            raise placed(mismatch, split, batch.place(index)) from mismatch
