"""Plain language modelling.

documents   a b c $   d e $   f g h i $        $ is the separator; records of 5

concat      a b c $ d | e $ f g h | (i $ is the remainder)
best_fit    a b c $ _ | d e $ _ _ | f g h i $
none        a b c $ | d e $ | f g h i $
"""

from collections.abc import Iterator, Set

from pipeline.common.counters import Counters
from pipeline.common.documents import Documents, Feature, Features, RecordBatch
from pipeline.common.errors import DatasetWarning, Problems, plural
from pipeline.config import Config
from pipeline.datasets.containers import CONTAINERS
from pipeline.datasets.trainers import trainer_for
from pipeline.objectives import packing
from pipeline.objectives.base import (
    TEXT_SETTINGS,
    Display,
    Marks,
    Objective,
    RecordKey,
    ShownFeature,
)


class LanguageModelDisplay(Display):
    """Marks a document's end only after a separator, since a record may end inside a document."""

    def marks(self, feature: ShownFeature) -> Marks:
        if feature.segment_ids is None and feature.settings.get("packing") == "concat":
            return Marks(feature.separator_ends())
        return Marks(feature.segment_ends() | (feature.separator_ends() & {len(feature.ids)}))


class LanguageModel(Objective):
    """The objective `lm`: predicting the next token of plain text."""

    display = LanguageModelDisplay("Language modelling", "every token but padding")
    packings = ("concat", "best_fit", "none")
    setting_names = (
        *TEXT_SETTINGS,
        *("separator", "bos", "pad_token", "packing", "remainder", "on_too_long", "write_dataset_config"),
        "keep_fields",
    )

    def set_up(self) -> None:
        trainer = trainer_for(self.config)
        context = self.info.context if trainer.uses_whole_context else None
        self.chunk_size = self.config.chunk_size or context or trainer.default_chunk_size
        trainer.check_tokenizer(self.info)
        if self.packing == "concat":
            self.window = self.chunk_size + trainer.extra_target_tokens
        self.has_length_limit = self.packing == "none" and trainer.pads_short_records
        self.needs_document_ends = self.config.remainder == "pad"
        self._is_unbounded = self.packing == "none" and not self.has_length_limit
        self._is_cut_by_trainer = CONTAINERS[self.config.output_format].holds_whole_documents

    @classmethod
    def packing_of(cls, config: Config) -> str | None:
        if config.packing:
            return config.packing
        return "none" if CONTAINERS[config.output_format].holds_whole_documents else trainer_for(config).default_packing

    @classmethod
    def check_settings(cls, config: Config, given: Set[str], problems: Problems) -> None:
        chosen = cls.packing_of(config)
        if chosen != "concat" and "remainder" in given:
            problems.add(f"--remainder does not apply to --packing {chosen}, which leaves none", "Leave it out.")
        if "on_too_long" in given and not (chosen == "none" and trainer_for(config).pads_short_records):
            problems.add(
                f"--on_too_long does not apply to lm with --packing {chosen}: all lengths fit", "Leave it out."
            )

    @classmethod
    def text_trainer_mismatch(cls, config: Config) -> tuple[str, str] | None:
        if config.packing == "best_fit" or config.remainder == "pad":
            padded = "--packing best_fit" if config.packing == "best_fit" else "--remainder pad"
            return padded, "it ignores segment_ids, and so would train on the padding"
        is_uneven = config.packing == "none" or config.remainder == "keep"
        if is_uneven and not trainer_for(config).pads_short_records:
            uneven = "--packing none" if config.packing == "none" else "--remainder keep"
            return uneven, "it needs exactly chunk_size + 1 ids in every record"
        return None

    @property
    def features(self) -> dict[str, Feature]:
        length = self.window or self.chunk_size
        if self.packing == "none" or self.config.remainder == "keep":
            limit = None if self._is_unbounded else length
            return {"text": Feature(None, max_length=limit, token_ids=True, counted=True)}
        if self.packing == "concat" and self.config.remainder == "drop":
            return {"text": Feature(length, token_ids=True, counted=True)}
        text = Feature(length, token_ids=True, counted=True, nonzero_unless_padding="segment_ids")
        names = ("segment_ids",) if self.window else ("segment_ids", "positions")
        return {"text": text} | dict.fromkeys(names, packing.numbering_feature(length))

    def pack(self, documents: Documents, key: RecordKey, counters: Counters) -> Iterator[RecordBatch]:
        segments = packing.cut_to_fit(documents, self.chunk_size)
        return packing.gather(segments, packing.best_fit(segments.tokens, self.chunk_size), self.sizes)

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        text = records.segments.column("text")
        if self._is_unbounded and self.info.context and not self._is_cut_by_trainer:
            # The last token is only a target, and takes no position.
            counters["records"]["past_context"] += int((text.lengths > self.info.context + 1).sum())
        if "segment_ids" not in self.features:
            return {"text": text}
        packed = packing.pad(text, records.firsts, self.window or self.chunk_size, self.info.pad)
        features = {"text": packed.values, "segment_ids": packed.segment_ids}
        return features if self.window else {**features, "positions": packed.positions}

    def settings_warnings(self) -> Iterator[DatasetWarning]:
        if not self._is_unbounded:
            yield from super().settings_warnings()
        elif self.config.chunk_size and not self.config.trainer:  # which is told it
            cause = f"--output_format {self.config.output_format}" if self._is_cut_by_trainer else "--packing none"
            yield DatasetWarning(f"--chunk_size has no effect with {cause}: each record is a whole document.")

    def data_warnings(self, counters: Counters) -> Iterator[DatasetWarning]:
        count = counters["records"]["past_context"]
        if count:
            yield DatasetWarning(
                f"The model's {self.info.context} positions are too few for {plural(count, 'record')}. "
                f"To cut long documents, pass --packing best_fit --chunk_size {self.info.context}."
            )
