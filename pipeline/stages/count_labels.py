"""The count labels stage: counts the labels that each split will hold, and so settles the classes and their order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.errors import DatasetWarning, Problems, plural
from pipeline.common.values import listing
from pipeline.config.sources import SPLITS, splits_of
from pipeline.objectives.base import AnyObjective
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
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import Labels, State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice

_USUAL_CLASSES = np.arange(-1, 100)
# So many examples of -1 beside 0 and 1 are more likely a class than unlabelled.
_LEAST_MINUS_ONES = 10
_LEAST_MINUS_ONE_SHARE = 0.1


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


@dataclass(frozen=True)
class CountLabelsTask:
    """One token file."""

    slice: TokenSlice

    @property
    def cost(self) -> int:
        return self.slice.size


class CountLabels(Stage[CountLabelsTask]):
    """Comes after all that selects or truncates, so that it counts exactly what is written."""

    step = "count labels"
    task_type = CountLabelsTask

    def plan(self, context: TaskContext, state: State) -> Iterable[CountLabelsTask]:
        return map(CountLabelsTask, state.slices)

    def run(self, context: TaskContext, task: CountLabelsTask, output: TaskOutput) -> TaskResult:
        labels = context.objective.written_labels(TokenFileReader(context).documents([task.slice]))
        split = SPLITS[task.slice.split]
        counters = output.counters
        is_labelled = replace(labels, values=~np.isnan(labels.values))
        counters["unlabelled"][split] += int(np.count_nonzero((is_labelled.sums() == 0) & (labels.lengths > 0)))
        codes = labels.values[is_labelled.values]
        if context.objective.field_types.label.item == "float":
            counters["minus_one_labels"][split] += int(np.count_nonzero(codes == UNLABELLED))
            counters["float_labels"]["negative"] += int(np.count_nonzero((codes < 0) & (codes != UNLABELLED)))
            is_like_class = np.isin(codes, _USUAL_CLASSES)
            counters["float_labels"]["like_classes"] += int(np.count_nonzero(is_like_class))
            counters["float_labels"]["unlike_classes"] += int(np.count_nonzero(~is_like_class))
        else:
            distinct, counts = np.unique(codes.astype(np.int64), return_counts=True)
            counters[f"{split}_labels"].update(dict(zip(map(str, distinct), counts.tolist(), strict=True)))
        return TaskResult()

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        counters = state.totals()
        splits = [SPLITS[split] for split in splits_of(context.job.config)]
        objective = context.objective
        classes = _classes(objective.field_types, counters, splits)
        is_one_name = objective.field_types.label == FieldType("text") and not objective.label_names
        if is_one_name and "+" not in classes.values():  # beside a plus, a dash is a minus
            dash = str(int(code_of_name(DASH)))
            classes.pop(dash, None)
            counters["unlabelled"].update({split: counters[f"{split}_labels"][dash] for split in splits})
        check_class_count(len(classes))
        counts = {
            split: {name: counters[f"{split}_labels"][code] for code, name in classes.items()} for split in splits
        }
        if not counters["float_labels"]["negative"]:  # beside other negative numbers, -1 is a number too
            counters["unlabelled"].update(counters["minus_one_labels"])
        unlabelled = {split: counters["unlabelled"][split] for split in splits}
        labels = Labels(tuple(classes.values()), counts, unlabelled)
        if not objective.label_names:
            _check_found_classes(objective, labels, counters)
        return replace(state, labels=labels)


def _classes(types: FieldTypes, counters: Counters, splits: list[str]) -> dict[str, str]:
    """The name of each class by its code, in the order of their ids."""
    if types.label_names:
        return {str(position): name for position, name in enumerate(types.label_names)}
    codes_by_split = [counters[f"{split}_labels"] for split in splits]
    if types.label.item != "text":
        highest = max((int(code) for codes in codes_by_split for code in codes), default=-1)
        return {str(number): str(number) for number in range(highest + 1)}
    names = {str(int(code_of_name(name))): name for name in counters["label_names"]}
    # The names that only validation has come last, so that they change no id in training.
    return {code: names[code] for codes in codes_by_split for code in sorted(codes, key=names.__getitem__)}


def _check_found_classes(objective: AnyObjective, labels: Labels, counters: Counters) -> None:
    """Refuses classes that come from the data and are probably not what was meant."""
    problems = Problems()
    label_type = objective.field_types.label
    counts = class_counts(labels)
    if label_type.item == "text" and len(counts) <= MAX_LISTABLE:
        for problem in doubtful_names(counts, objective.has_tags):
            problems.add(*problem)
    floats = counters["float_labels"]
    if floats["like_classes"] and not floats["unlike_classes"] and not getattr(objective.config, "regression", False):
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
    if counters["skipped"]["too_long"] and (lost := lost_classes(labels, counters)):
        problems.add(
            f"examples were skipped as too long, and none is left with these labels: {listing(lost)}",
            "Leave --on_too_long skip out, or raise --chunk_size. To skip them anyway, list the classes with --labels.",
        )
    problems.raise_any()
