"""Finds the types of the label and of the kept fields, from the first records that the filters keep."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from pipeline.common import events
from pipeline.common.errors import PipelineError, SettingsError, plural, quote
from pipeline.config import Config
from pipeline.config.paths import listed
from pipeline.objectives.base import Objective
from pipeline.objectives.kept_fields import infer_exact_type, infer_kept_type
from pipeline.objectives.labelled.labels import check_class_count, infer_label_type, multi_hot_length
from pipeline.objectives.labelled.spans import AnnotatedText
from pipeline.objectives.layouts import FieldType, FieldTypes
from pipeline.planning.inputs import Corpus
from pipeline.readers.records import ReadContext
from pipeline.steps.runner import StepLoader, StepRunner

_RECORDS = 1000  # from which a type is taken
_MAX_ROUNDS = 100  # of so many records, while a field has only nulls or empty lists
_MAX_DROPPED = 1_000_000  # after so many, fewer kept records will do


def with_types(objective: Objective, corpus: Corpus) -> Objective:
    """A copy of the objective that knows the types of the corpus's fields."""
    if not (objective.has_labels or objective.config.keep_fields):
        return objective
    types = _infer_types(objective, corpus)
    return type(objective)(objective.config, objective.info, objective.tokenizer, objective.sizes, types)


def _infer_types(objective: Objective, corpus: Corpus) -> FieldTypes:
    config = objective.config
    names = _given_labels(config)
    label = None if objective.has_labels else FieldType()
    if config.regression:
        label = FieldType("float")
    hot_length = None
    kept: dict[str, FieldType | None] = dict.fromkeys(config.keep_fields)
    infer_type = infer_exact_type if objective.writes_text else infer_kept_type
    records = _kept_records(objective, corpus)
    for _ in range(_MAX_ROUNDS):
        if label and all(kept.values()):
            break
        labels = []
        values = defaultdict(list)
        for context, record, document in itertools.islice(records, _RECORDS):
            names = names or (() if config.regression else context.class_names)
            labels.append(
                document.label_names() if isinstance(document, AnnotatedText) else context.fields.label(record)
            )
            for name in kept:
                values[name].append(context.fields.value(record, name))
        if not label:
            label = infer_label_type(labels, objective.has_tags)
            hot_length = multi_hot_length(labels) if label and label.is_list and not objective.has_tags else None
        kept = {name: known or infer_type(values[name]) for name, known in kept.items()}
    hot_names = _multi_hot_names(hot_length, names) if hot_length else ()
    names = names or hot_names
    is_list = label.is_list if label else objective.has_tags
    return FieldTypes(
        label=FieldType("text", is_list) if names else label or FieldType(is_list=is_list),
        label_names=names,
        kept={name: known or FieldType("text", is_list=[] in values[name]) for name, known in kept.items()},
        is_multi_hot=bool(hot_names),
    )


def _given_labels(config: Config) -> tuple[str, ...]:
    names = listed("labels", "labels", getattr(config, "labels"))  # noqa: B009 (it is an objective's setting)
    check_class_count(len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingsError(f"--labels has {quote(repeated[0])} more than once", "Give each name once.")
    return tuple(names)


def _multi_hot_names(length: int, names: tuple[str, ...]) -> tuple[str, ...]:
    """The classes of labels that are so many zeros and ones; or none, if such labels just list the classes 0 and 1."""
    if len(names) == length:
        return names
    if names and length > 2:
        raise SettingsError(
            f"the labels have a 0 or 1 for each of {length:,} classes, and --labels has {plural(len(names), 'name')}",
            "Give one name for each place in the lists.",
        )
    return () if names or length == 1 else tuple(map(str, range(length)))


def _kept_records(objective: Objective, corpus: Corpus) -> Iterator[tuple[ReadContext, object, object]]:
    """The records that the steps keep, and their documents. After some, a long run of dropped ones ends the search."""
    loader = StepLoader(corpus.data_of)
    kept = 0
    dropped = 0
    for found in corpus.inputs:
        steps = loader.steps_of(found.source)
        for input_split in found.input_splits:
            runner = StepRunner(input_split, found.source, steps, objective.config, objective.sizes)
            with suppress(PipelineError):  # the run itself reports a file that cannot be read
                for _, batch in runner:
                    dropped_indices = sorted(entry.record_index for entry in batch.dropped)
                    for index, record, document in zip(batch.indices, batch.records, batch.documents, strict=True):
                        if kept and dropped + bisect.bisect(dropped_indices, index) >= _MAX_DROPPED:
                            return
                        kept += 1
                        yield runner.context, record, document
                    if not kept and dropped < _MAX_DROPPED <= dropped + len(batch.dropped):
                        events.info(f"The first {_MAX_DROPPED:,} records are dropped. Reading on, to find the types.")
                    dropped += len(batch.dropped)
                    if kept and dropped >= _MAX_DROPPED:
                        return
