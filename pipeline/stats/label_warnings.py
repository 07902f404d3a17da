"""The warnings about a dataset's labels."""

from collections import defaultdict
from collections.abc import Iterator

from pipeline.counters import Counters
from pipeline.errors import plural
from pipeline.json_terms import listing
from pipeline.manifest import DatasetWarning
from pipeline.objectives.field_types import FieldTypes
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
        fix = "" if types.label.item == "float" else " If -1 is a class, list all the classes with --labels."
        yield DatasetWarning(f"The training split has {plural(unlabelled, 'unlabelled example')} (-1 or null).{fix}")
    if not types.label_names:
        yield from map(DatasetWarning, _about_found_classes(types, labels, counters))


def _about_found_classes(types: FieldTypes, labels: Labels, counters: Counters) -> Iterator[str]:
    if types.label.item == "float" and not counters["float_labels"]["fractional"]:
        yield (
            "The labels are floats, so they are written for regression, but all are whole numbers. "
            "If they are classes, list them with --labels."
        )
    if types.label.item == "integer":
        unused = [name for name in labels.names if not any(counts[name] for counts in labels.counts.values())]
        if unused:
            yield (
                f"An integer label is its class's id, so there are {len(labels.names):,} classes, and no example has "
                f"{listing(unused)}. To number only the labels that occur, list them with --labels."
            )
    by_lower_case = defaultdict(list)
    for name in labels.names:
        by_lower_case[name.casefold()].append(name)
    if alike := [name for names in by_lower_case.values() if len(names) > 1 for name in names]:
        yield f"Some labels differ only in case, and are different classes: {listing(alike)}."
