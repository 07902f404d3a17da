"""Sequence to sequence: an encoder's inputs and a decoder's targets, under seqio's names."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents, Feature, Features, RecordBatch, Rows, Schema
from pipeline.common.errors import BadRecord, DatasetWarning
from pipeline.common.ragged import Array, Ragged
from pipeline.common.texts import StructuredDocument, Turns
from pipeline.config import Config
from pipeline.objectives import packing
from pipeline.objectives.base import Display, Objective, RecordKey, Tokenized
from pipeline.objectives.layouts import RecordLayout, read_turns


class SequenceToSequence(Objective):
    """The objective `seq2seq`: writing one text in answer to another."""

    display = Display("Sequence to sequence", "the targets")
    setting_names = (
        *("separator", "bos", "pad_token", "packing", "on_too_long", "keep_fields"),
        *("inputs_field", "targets_field", "target_length"),
    )
    packings = ("none", "best_fit")
    has_length_limit = True
    is_plain_text = False
    length_flags = "--chunk_size or --target_length"

    def set_up(self) -> None:
        self._lengths = {"inputs": self.chunk_size, "targets": self.config.target_length or self.chunk_size}

    @classmethod
    def layouts(cls, settings: Config) -> list[RecordLayout]:
        fields = {"inputs": settings.inputs_field, "targets": settings.targets_field}
        return [RecordLayout(fields, "--inputs_field and --targets_field", lambda found, _: read_turns(fields, found))]

    def columns(self) -> Schema:
        return Schema((self.token_column("inputs"), self.token_column("targets")))

    def prepare(self, document: str | StructuredDocument, counters: Counters) -> Any:
        assert isinstance(document, Turns)
        blank = [turn.role for turn in document.turns if not turn.text.strip()]
        if len(blank) == 1:
            raise BadRecord(f"the record's {blank[0]} are empty")
        return None if blank else document.texts()

    def tokenize(self, prepared: list[Any]) -> Tokenized:
        inputs, targets = (self.tokenizer.encode(texts, self.token_dtype) for texts in zip(*prepared, strict=True))
        columns = {"inputs": self.with_begin_and_end(inputs), "targets": self.with_begin_and_end(targets)}
        return Tokenized(columns, inputs.lengths + targets.lengths)

    def lengths_needed(self, documents: Documents) -> dict[str, tuple[int, Array]]:
        if not self.config.target_length:
            return super().lengths_needed(documents)
        sides = {"chunk_size": "inputs", "target_length": "targets"}
        return {setting: (self._lengths[name], documents.column(name).lengths) for setting, name in sides.items()}

    def truncate(self, documents: Documents) -> Documents:
        """Each side keeps its separator, as in seqio, so that the model still learns to stop."""
        separator = self.info.separator
        has_room = min(self._lengths.values()) > len(separator) + len(self.info.begin)
        columns: dict[str, Ragged] = {}
        for name, limit in self._lengths.items():
            side = documents.column(name)
            if has_room:
                columns[name] = side.heads(np.minimum(side.lengths, limit) - len(separator)).wrapped((), separator)
            else:
                columns[name] = side.heads(np.zeros(len(side), np.int64))
        return documents.with_columns(columns)

    def pack(self, documents: Documents, key: RecordKey, counters: Counters) -> Iterator[RecordBatch]:
        inputs, targets = documents.rows["lengths"].T
        capacities = (self._lengths["inputs"], self._lengths["targets"])
        return packing.gather(documents, packing.best_fit_pairs(inputs, targets, capacities), self.sizes)

    @property
    def features(self) -> dict[str, Feature]:
        features = {}
        for name, length in self._lengths.items():
            if self.packing == "none":
                features[name] = Feature(None, max_length=length, token_ids=True, counted=True)
            else:
                segment_ids = f"{name}_segment_ids"
                features[name] = Feature(length, token_ids=True, counted=True, nonzero_unless_padding=segment_ids)
                features[segment_ids] = packing.numbering_feature(length)
                features[f"{name}_positions"] = packing.numbering_feature(length)
        return features

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        features: dict[str, Rows] = {}
        for name, length in self._lengths.items():
            side = records.segments.column(name)
            if self.packing == "none":
                features[name] = side
            else:
                packed = packing.pad(side, records.firsts, length, self.info.pad)
                features[name] = packed.values
                features[f"{name}_segment_ids"] = packed.segment_ids
                features[f"{name}_positions"] = packed.positions
        return features

    def settings_warnings(self) -> Iterator[DatasetWarning]:
        yield from super().settings_warnings()
        if self.info.context and (self.config.target_length or 0) > self.info.context:
            yield DatasetWarning(
                f"--target_length {self.config.target_length} is more than the model's {self.info.context} positions."
            )
