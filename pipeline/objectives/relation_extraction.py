"""Extracting entities and the relations between them, from data in TPLinker's layout (Wang et al. 2020).

input_ids  [CLS] Ada Love ##lace of London [SEP]
entities   1 4 PERSON   5 6 CITY
relations  1 4 5 6 born_in

Entity types and predicates share the run's list of labels, in which a prefix tells them apart. In the records, each
kind is numbered from 0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents, Feature, Features
from pipeline.common.errors import SettingsError, quote
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.common.texts import StructuredDocument
from pipeline.common.values import text_of
from pipeline.config import Config
from pipeline.datasets.manifest import ENTITY, RELATION, names_under
from pipeline.objectives.base import Display, Marks, ShownFeature
from pipeline.objectives.labelled.labels import class_ids
from pipeline.objectives.labelled.objective import LabelledTokens, name_of
from pipeline.objectives.labelled.spans import AnnotatedText, Annotation, items_in, member, name_in, span_of
from pipeline.objectives.labelled.windows import SPAN_VALUES, WindowedObjective
from pipeline.objectives.layouts import RecordLayout, Values

_ENTITIES = "entity_list"
_RELATIONS = "relation_list"


class RelationDisplay(Display):
    """Marks the entities, and lists the relations."""

    def marks(self, feature: ShownFeature) -> Marks:
        types = names_under(ENTITY, feature.labels)
        spans = [(start, stop, name_of(label, types)) for start, stop, label in _rows(feature.record["entities"], 3)]
        return replace(super().marks(feature), spans=spans)

    def relations(self, record: Mapping[str, Array], labels: Sequence[str]) -> list[tuple[Array, str, Array]]:
        ids = record["input_ids"]
        predicates = names_under(RELATION, labels)
        rows = _rows(record["relations"], 5)
        return [(ids[slice(*row[:2])], name_of(row[4], predicates), ids[slice(*row[2:4])]) for row in rows]


def _rows(values: Array, width: int) -> list[list[int]]:
    return [values[stop - width : stop].tolist() for stop in range(width, len(values) + 1, width)]


class RelationExtraction(WindowedObjective):
    """The objective `relation_extraction`: typed spans, and typed pairs of spans."""

    display = RelationDisplay("Relation extraction", "the entities and the relations")
    setting_names = (*WindowedObjective.setting_names, "labels", "text_field")
    spans_name = "entities"
    text_setting = "text_field"
    is_new = True

    @property
    def special_tokens_added(self) -> int:
        return self.info.template.added(1)

    def set_up(self) -> None:
        super().set_up()
        for name in self.label_names:
            if not name.startswith((ENTITY, RELATION)):
                raise SettingsError(
                    f"--labels has {quote(name)}, which may be an entity type or a predicate",
                    f"Start each name with its kind, as in --labels {ENTITY}PERSON {RELATION}born_in.",
                )

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        text_field = settings.text_field[0]

        def read(values: Values, _record: dict[str, Any]) -> AnnotatedText:
            annotations = [
                *map(_entity, items_in(values["entities"], _ENTITIES)),
                *map(_relation, items_in(values["relations"], _RELATIONS)),
            ]
            text = text_of(values["text"], f"field {quote(text_field)}")
            return AnnotatedText(text, annotations, f"{_ENTITIES} or {_RELATIONS}")

        fields = {"text": text_field, "entities": _ENTITIES, "relations": _RELATIONS}
        return [RecordLayout(fields, "--text_field", read, lists=(_ENTITIES, _RELATIONS))]

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Any:
        assert isinstance(document, AnnotatedText)
        document.check()
        if not document.text.strip():
            return None
        tokens = self.aligner.encode(document.text)
        spans = dict.fromkeys(  # TPLinker's files repeat an entity for each of its relations
            (annotation.name, self.token_ranges(document, annotation, tokens, counters))
            for annotation in document.annotations
        )
        names = [name for name, _ in spans]
        return LabelledTokens(
            input_ids=self.info.template.applied_to([tokens.ids]) if len(tokens.ids) else tokens.ids,
            item_lengths=np.array([len(tokens.ids)]),
            labels=np.array(self._label_reader.codes(names, document.field, True, counters["label_names"])),
            spans=np.array([ranges for _, ranges in spans]).ravel(),
        )

    def written_labels(self, documents: Documents) -> Ragged:
        by_example = [self.split(example, Counters()) for example in self.examples_in(documents)]
        return Ragged.of([np.concatenate([window.labels for window in windows]) for windows in by_example], float)

    @property
    def label_features(self) -> dict[str, Feature]:
        return {"entities": Feature(None), "relations": Feature(None)}

    def build_labels(self, examples: Documents, counters: Counters) -> Features:
        labels = examples.column("labels")
        spans = examples.column("spans").values.reshape(-1, SPAN_VALUES)
        ids = class_ids(labels.values, self.field_types, self.label_names)
        features = {}
        for name, prefix, width in (("entities", ENTITY, 2), ("relations", RELATION, SPAN_VALUES)):
            has_prefix = np.array([label.startswith(prefix) for label in self.label_names], bool)
            is_own = has_prefix[ids]
            rows = np.column_stack([spans[is_own, :width], (np.cumsum(has_prefix) - 1)[ids[is_own]]])
            features[name] = Ragged(rows.ravel(), offsets_of(Ragged(is_own, labels.offsets).sums()) * (width + 1))
        return features


def _entity(item: Any) -> Annotation:
    span = span_of(member(item, ["char_span"], _ENTITIES), item.get("text"), _ENTITIES)
    return Annotation(ENTITY + name_in(member(item, ["type"], _ENTITIES), _ENTITIES), (span,))


def _relation(item: Any) -> Annotation:
    spans = tuple(
        span_of(member(item, [span_key], _RELATIONS), item.get(text_key), _RELATIONS)
        for span_key, text_key in (("subj_char_span", "subject"), ("obj_char_span", "object"))
    )
    return Annotation(RELATION + name_in(member(item, ["predicate"], _RELATIONS), _RELATIONS), spans)
