"""Runs one step on documents, with no job around it."""

from pipeline.common.texts import Turn, Turns
from pipeline.config.steps import StepSpec
from pipeline.steps import step_class
from pipeline.steps.batch import Places, TextBatch


def load_step(kind, argument="", data=b""):
    return step_class(kind)(StepSpec(kind, argument, kind), data)


def batch_of(items):
    """Each item is a text, a record, or a list of the parts of one document."""
    records = [item if isinstance(item, dict) else {"text": item} for item in items]
    texts = [record.get("text") for record in records]
    documents = [Turns([Turn("text", part) for part in text]) if isinstance(text, list) else text for text in texts]
    return TextBatch(
        list(range(len(items))), records, documents, [Places(0, "a.jsonl", "line", range(1, len(items) + 1))]
    )


def details(step, items):
    """The detail of each item's drop, or None if the step keeps it."""
    batch = batch_of(items)
    step(batch)
    dropped = {entry.record_index: entry.detail for entry in batch.dropped}
    return [dropped.get(index) for index in range(len(items))]
