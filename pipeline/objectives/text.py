"""The curated documents themselves: one row for each, with its text and the fields of --keep_fields.

Tokens are made only if a setting counts them. They are counted as `lm` would write them, and are not written.
Otherwise `NO_TOKENIZER` stands in, whose tokens are the text's own bytes.
"""

from collections.abc import Iterator

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import TEXT_COLUMN, Feature, Features, RecordBatch
from pipeline.common.errors import DatasetWarning
from pipeline.config import Config
from pipeline.config.rules import counts_tokens
from pipeline.objectives.base import TEXT_SETTINGS, Display, Objective, RecordKey
from pipeline.objectives.kept_fields import KEPT_COLUMN, exact_features, unpack_exact
from pipeline.tokenization.tokenizer import TokenizerNeeds


class Text(Objective):
    """The objective `text`. Each of its features is an array of objects, with one JSON value for each record."""

    display = Display("Curated text", "")
    setting_names = (*TEXT_SETTINGS, "separator", "bos", "keep_fields")
    writes_text = True
    is_plain_text = False

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return TokenizerNeeds(tokens=counts_tokens(config))

    def set_up(self) -> None:
        if self.info.is_stand_in:
            self.token_dtype = "u1"
        else:
            self.carries_text = True

    @property
    def features(self) -> dict[str, Feature]:
        return {"text": Feature(1, "bytes")}

    @property
    def record_features(self) -> dict[str, Feature]:
        return self.features | exact_features(self.field_types.kept)

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        counters["tokens"]["written"] += int(records.tokens.sum())
        utf8 = records.segments.column("text" if self.info.is_stand_in else TEXT_COLUMN.name)
        return {"text": np.fromiter((str(utf8[index].data, "utf-8") for index in range(len(utf8))), object)}

    def build_records(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        features = self.build_features(records, key, counters)
        if not self.field_types.kept:
            return features
        return {**features, **unpack_exact(self.field_types.kept, records.segments.column(KEPT_COLUMN.name))}

    def settings_warnings(self) -> Iterator[DatasetWarning]:
        if self.config.chunk_size:
            yield DatasetWarning("--chunk_size has no effect with --objective text: each row is a whole document.")
