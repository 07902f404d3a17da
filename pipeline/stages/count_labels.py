"""The count labels stage: counts the labels that each split will hold, and so settles the classes and their order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents
from pipeline.common.errors import DatasetWarning, Problems, plural
from pipeline.common.values import listing
from pipeline.config.sources import TRAIN, split_names
from pipeline.datasets.trainers import trainer_for
from pipeline.objectives.base import Objective
from pipeline.objectives.labelled.labels import (
    DASH,
    MAX_LISTABLE,
    UNLABELLED,
    check_class_count,
    code_of_name,
    doubtful_names,
)
from pipeline.objectives.layouts import FieldType, FieldTypes
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import SliceTask, StagePerSlice
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader
from pipeline.stages.statistics import add_counts

_USUAL_CLASSES = np.arange(-1, 100)
# This many examples of -1 beside 0 and 1 are more likely a class than unlabelled.
_LEAST_MINUS_ONES = 10
_LEAST_MINUS_ONE_SHARE = 0.1


class Labels(StageOutput, frozen=True):
    """A dataset's classes, in the order of their ids, and how often each occurs."""

    names: tuple[str, ...] = ()
    counts: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)  # by split, then by name
    unlabelled: dict[str, int] = msgspec.field(default_factory=dict)  # examples, by split


@dataclass
class LabelCounts:
    """The labels in some documents of one split."""

    split: int
    unlabelled: int = 0  # examples
    by_code: dict[int, int] = field(default_factory=dict)  # of classes; the fields below are for float labels
    minus_ones: int = 0
    other_negatives: int = 0
    like_classes: int = 0  # small whole numbers
    unlike_classes: int = 0

    def add(self, other: "LabelCounts") -> None:
        self.unlabelled += other.unlabelled
        add_counts(self.by_code, other.by_code)
        self.minus_ones += other.minus_ones
        self.other_negatives += other.other_negatives
        self.like_classes += other.like_classes
        self.unlike_classes += other.unlike_classes


class CountLabels(StagePerSlice[LabelCounts]):
    """Counts the labels after every stage that selects or truncates, so that they are exactly those written."""

    progress_label = "count labels"
    result_type = LabelCounts

    def run(self, context: TaskContext, task: SliceTask, output: TaskOutput) -> LabelCounts:
        labels = context.objective.written_labels(TokenFileReader(context).documents([task.slice]))
        result = LabelCounts(task.slice.split)
        is_labelled = replace(labels, values=~np.isnan(labels.values))
        result.unlabelled = int(np.count_nonzero((is_labelled.sums() == 0) & (labels.lengths > 0)))
        codes = labels.values[is_labelled.values]
        if context.objective.field_types.label.item == "float":
            result.minus_ones = int(np.count_nonzero(codes == UNLABELLED))
            result.other_negatives = int(np.count_nonzero(codes < 0)) - result.minus_ones
            result.like_classes = int(np.count_nonzero(np.isin(codes, _USUAL_CLASSES)))
            result.unlike_classes = len(codes) - result.like_classes
        else:
            distinct, counts = np.unique(codes.astype(np.int64), return_counts=True)
            result.by_code = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
        return result

    def finish(self, context: TaskContext, state: State, results: Sequence[LabelCounts]) -> State:
        objective = context.objective
        counters = state.totals()
        by_split = {name: LabelCounts(split) for split, name in enumerate(split_names(context.job.config))}
        found = list(by_split.values())
        for result in results:
            found[result.split].add(result)

        classes = _classes(objective.field_types, counters["label_names"], found)
        if _is_dash_no_label(objective, classes):
            dash = int(code_of_name(DASH))
            classes.pop(dash, None)
            for counts in found:
                counts.unlabelled += counts.by_code.get(dash, 0)
        check_class_count(len(classes))
        if not any(counts.other_negatives for counts in found):  # beside other negative numbers, -1 is a number too
            for counts in found:
                counts.unlabelled += counts.minus_ones

        labels = Labels(
            names=tuple(classes.values()),
            counts={
                split: {name: counts.by_code.get(code, 0) for code, name in classes.items()}
                for split, counts in by_split.items()
            },
            unlabelled={split: counts.unlabelled for split, counts in by_split.items()},
        )
        if not objective.label_names:
            _check_found_classes(objective, labels, found, counters)
        trainer_for(objective.config).check_labels(
            objective.with_labels(labels.names).features, labels.names, sum(labels.unlabelled.values())
        )
        return state.with_output(labels)


def class_names_in(objective: Objective, documents: Documents, counters: Counters) -> tuple[str, ...]:
    """The classes that a dataset of only these documents would have."""
    codes = objective.written_labels(documents).values
    is_class = ~np.isnan(codes) & (objective.field_types.label.item != "float")
    counts = LabelCounts(TRAIN, by_code=Counter(codes[is_class].astype(np.int64).tolist()))
    classes = _classes(objective.field_types, counters["label_names"], [counts])
    return tuple(name for name in classes.values() if name != DASH or not _is_dash_no_label(objective, classes))


def _is_dash_no_label(objective: Objective, classes: dict[int, str]) -> bool:
    is_one_name = objective.field_types.label == FieldType("text") and not objective.label_names
    return is_one_name and "+" not in classes.values()  # beside a plus, a dash is a minus


def _classes(types: FieldTypes, names_read: Counter[str], found: list[LabelCounts]) -> dict[int, str]:
    """The name of each class by its code, in the order of their ids. `found` has the training split's counts first."""
    if types.label_names:
        return dict(enumerate(types.label_names))
    if types.label.item != "text":
        highest = max((code for counts in found for code in counts.by_code), default=-1)
        return {number: str(number) for number in range(highest + 1)}
    names = {int(code_of_name(name)): name for name in names_read}
    # The names that only validation has come last, so that they change no id in training.
    return {code: names[code] for counts in found for code in sorted(counts.by_code, key=names.__getitem__)}


def _check_found_classes(objective: Objective, labels: Labels, found: list[LabelCounts], counters: Counters) -> None:
    """Refuses classes that come from the data and are probably not what was meant."""
    problems = Problems()
    label_type = objective.field_types.label
    counts = _class_counts(labels)
    if label_type.item == "text" and len(counts) <= MAX_LISTABLE:
        for problem in doubtful_names(counts, objective.has_tags):
            problems.add(*problem)
    are_like_classes = any(own.like_classes for own in found) and not any(own.unlike_classes for own in found)
    if are_like_classes and not getattr(objective.config, "regression", False):
        problems.add(
            "the labels are floats, but all are small whole numbers, as classes are",
            "If they are classes, list them, as in --labels 0 1. If they are scores, pass --regression.",
        )
    minus_ones = min(counters["labels_read"]["minus_one"], labels.unlabelled["train"])
    are_many = minus_ones >= max(_LEAST_MINUS_ONES, _LEAST_MINUS_ONE_SHARE * (minus_ones + counts.total()))
    if minus_ones and labels.names == ("0", "1") and (are_many or not counts["0"]):
        others = " ".join(counts)
        problems.add(
            f"{plural(minus_ones, 'training example')} with the label -1 may be a class, or may be unlabelled",
            f"For a class, pass --labels -1 {others}. For no label, pass --labels 0 1.",
        )
    lost = _lost_classes(labels, counters)
    if lost and counters["skipped"]["too_long"]:
        problems.add(
            f"examples were skipped as too long, and none is left with these labels: {listing(lost)}",
            "Leave --on_too_long skip out, or raise --chunk_size. To skip them anyway, list the classes with --labels.",
        )
    problems.raise_any()


def label_warnings(types: FieldTypes, state: State) -> Iterator[DatasetWarning]:
    labels = state.get(Labels)
    if not labels.counts:
        return
    train = labels.counts["train"]
    for split, counts in labels.counts.items():
        unseen = [name for name, count in counts.items() if count and not train[name]]
        if unseen:
            yield DatasetWarning(
                f"The {split} split has {plural(len(unseen), 'label')} that the training split never has: "
                f"{listing(unseen)}. A model cannot learn such a label."
            )
    unlabelled = labels.unlabelled["train"]
    if unlabelled:
        fix = "" if types.label.item == "float" else " If -1 or a dash is a class, list all the classes with --labels."
        yield DatasetWarning(f"The training split has {plural(unlabelled, 'unlabelled example')}.{fix}")
    lost = _lost_classes(labels, state.totals())
    if lost:
        yield DatasetWarning(
            f"The input has {plural(len(lost), 'label')} of which no example is left in the dataset.", listing(lost)
        )
    if not types.label_names:
        yield from _about_found_classes(types, labels)


def _class_counts(labels: Labels) -> Counter[str]:
    """The number of examples of each class in all splits. Classes without any are left out."""
    return sum(map(Counter, labels.counts.values()), Counter())


def _lost_classes(labels: Labels, counters: Counters) -> list[str]:
    """The classes that were read, and of which no example is written."""
    return sorted(counters["label_names"].keys() - _class_counts(labels).keys() - {DASH})


def _about_found_classes(types: FieldTypes, labels: Labels) -> Iterator[DatasetWarning]:
    counts = _class_counts(labels)
    unused = [name for name in labels.names if not counts[name]]
    if types.label.item == "text" and len(counts) > MAX_LISTABLE:  # with fewer, these have stopped the run
        for what, fix in doubtful_names(counts, False):
            yield DatasetWarning(f"Of {len(counts):,} classes, {what}. {fix}")
    elif unused:
        yield DatasetWarning(
            f"An integer label is its class's id, so there are {len(labels.names):,} classes, and no example has "
            f"{listing(unused)}. To number only the labels that occur, list them with --labels."
        )
