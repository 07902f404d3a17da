"""Finds the types of the label and of the kept fields, from the corpus's first records, whichever files hold them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from pipeline.config import Config
from pipeline.errors import PipelineError, SettingsError, quote
from pipeline.objectives import OBJECTIVES
from pipeline.objectives.field_types import FieldType, FieldTypes
from pipeline.objectives.kept_fields import infer_kept_type
from pipeline.objectives.labelled.labels import check_class_count, infer_label_type
from pipeline.planning.inputs import Corpus
from pipeline.readers.fields import Fields
from pipeline.readers.reading import SplitReader
from pipeline.readers.records import Reading
from pipeline.settings.list_files import listed
from pipeline.sizes import Sizes

_RECORDS = 1000  # from which a type is taken
_MAX_ROUNDS = 100  # of so many records, while a field has only nulls or empty lists


def infer_types(config: Config, corpus: Corpus, sizes: Sizes) -> FieldTypes:
    objective = OBJECTIVES[config.objective]
    names = _given_labels(config)
    label = None if objective.has_labels else FieldType()
    kept: dict[str, FieldType | None] = dict.fromkeys(config.keep_fields)
    records = _records(config, corpus, sizes)
    for _ in range(_MAX_ROUNDS):
        if label and all(kept.values()):
            break
        labels = []
        values = defaultdict(list)
        for reading, record in itertools.islice(records, _RECORDS):
            names = names or reading.class_names
            labels.append(reading.fields.label(record))
            for name in kept:
                values[name].append(reading.fields.value(record, name))
        label = label or infer_label_type(labels, objective.has_tags)
        kept = {name: known or infer_kept_type(values[name]) for name, known in kept.items()}
    is_list = label.is_list if label else objective.has_tags
    return FieldTypes(
        label=FieldType("text", is_list) if names else label or FieldType(is_list=is_list),
        label_names=names,
        kept={name: known or FieldType("text", is_list=[] in values[name]) for name, known in kept.items()},
    )


def _given_labels(config: Config) -> tuple[str, ...]:
    names = listed("labels", "labels", getattr(config, "labels"))  # noqa: B009 (it is an objective's setting)
    check_class_count(len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingsError(f"--labels has {quote(repeated[0])} more than once", "Give each name once.")
    return tuple(names)


def _records(config: Config, corpus: Corpus, sizes: Sizes) -> Iterator[tuple[Reading, object]]:
    for found in corpus.inputs:
        settings = found.source.settings
        reading = Reading(settings, Fields.of(config, settings), config.max_record_bytes, sizes)
        for split in found.splits:
            with suppress(PipelineError):  # the run itself reports a file that cannot be read
                for records in SplitReader(split, reading):
                    yield from ((reading, record) for record in records.values)
