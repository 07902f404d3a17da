"""The count labels stage: counts the labels that each split will hold, and so settles the classes and their order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.config.sources import SPLITS, splits_of
from pipeline.counters import Counters
from pipeline.objectives.field_types import FieldTypes
from pipeline.objectives.labelled.labels import UNLABELLED, check_class_count, code_of_name
from pipeline.runtime.job import TaskContext
from pipeline.runtime.stage import Stage
from pipeline.runtime.state import Labels, State, TaskResult
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenFileReader, TokenSlice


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
            counters["float_labels"]["fractional"] += int(np.count_nonzero(codes % 1))
        else:
            distinct, counts = np.unique(codes.astype(np.int64), return_counts=True)
            counters[f"{split}_labels"].update(dict(zip(map(str, distinct), counts.tolist(), strict=True)))
        return TaskResult()

    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State:
        counters = state.totals()
        splits = [SPLITS[split] for split in splits_of(context.job.config)]
        classes = _classes(context.objective.field_types, counters, splits)
        check_class_count(len(classes))
        counts = {
            split: {name: counters[f"{split}_labels"][code] for code, name in classes.items()} for split in splits
        }
        if not counters["float_labels"]["negative"]:  # beside other negative numbers, -1 is a number too
            counters["unlabelled"].update(counters["minus_one_labels"])
        unlabelled = {split: counters["unlabelled"][split] for split in splits}
        return replace(state, labels=Labels(tuple(classes.values()), counts, unlabelled))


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
