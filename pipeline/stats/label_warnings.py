"""The warnings about a dataset's labels."""

from collections import Counter
from collections.abc import Iterator

from pipeline.counters import Counters
from pipeline.errors import plural
from pipeline.json_terms import listing
from pipeline.manifest import DatasetWarning
from pipeline.objectives.field_types import FieldTypes
from pipeline.objectives.labelled.doubtful_names import MAX_LISTABLE, doubtful_names
from pipeline.objectives.labelled.labels import DASH
from pipeline.runtime.state import Labels


def about_labels(types: FieldTypes, labels: Labels, counters: Counters) -> Iterator[DatasetWarning]:
    if not labels.counts:
        return
    train = labels.counts["train"]
    validation = labels.counts.get("validation", {})
    if unseen := [name for name, count in validation.items() if count and not train[name]]:
        yield DatasetWarning(
            f"The validation split has {plural(len(unseen), 'label')} that the training split never has: "
            f"{listing(unseen)}. A model cannot learn such a label."
        )
    if unlabelled := labels.unlabelled["train"]:
        fix = "" if types.label.item == "float" else " If -1 or a dash is a class, list all the classes with --labels."
        yield DatasetWarning(f"The training split has {plural(unlabelled, 'unlabelled example')}.{fix}")
    if lost := lost_classes(labels, counters):
        yield DatasetWarning(
            f"The input has {plural(len(lost), 'label')} of which no example is left in the dataset.", listing(lost)
        )
    if not types.label_names:
        yield from map(DatasetWarning, _about_found_classes(types, labels))


def class_counts(labels: Labels) -> Counter[str]:
    """How often each class that occurs does so, in all splits."""
    return sum(map(Counter, labels.counts.values()), Counter())


def lost_classes(labels: Labels, counters: Counters) -> list[str]:
    """The classes of examples that were tokenized, and of none that is written."""
    return sorted(counters["label_names"].keys() - class_counts(labels).keys() - {DASH})


def _about_found_classes(types: FieldTypes, labels: Labels) -> Iterator[str]:
    counts = class_counts(labels)
    if types.label.item == "text" and len(counts) > MAX_LISTABLE:  # with fewer, these have stopped the run
        yield from (f"Of {len(counts):,} classes, {what}. {fix}" for what, fix in doubtful_names(counts, False))
    elif unused := [name for name in labels.names if not counts[name]]:
        yield (
            f"An integer label is its class's id, so there are {len(labels.names):,} classes, and no example has "
            f"{listing(unused)}. To number only the labels that occur, list them with --labels."
        )
