"""T5's span corruption.

stream    a b c d e f g h
inputs    a b <0> e f g <1> </s>
targets   <0> c d <1> h </s>
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.common.counters import Counters
from pipeline.common.documents import Feature, Features, RecordBatch
from pipeline.common.errors import SettingsError, plural
from pipeline.common.hashing import HashRng
from pipeline.common.ragged import Array
from pipeline.config import Config
from pipeline.objectives.base import TEXT_SETTINGS, Display, Marks, Objective, RecordKey, ShownFeature
from pipeline.tokenization.tokenizer import TokenizerNeeds


class SpanShape(NamedTuple):
    """How a record divides the tokens that it takes from the stream."""

    raw: int
    noise: int  # those of the raw tokens that go into spans
    spans: int

    @property
    def inputs(self) -> int:
        return self.raw - self.noise + self.spans + 1

    @property
    def targets(self) -> int:
        return self.noise + self.spans + 1


def span_shape(chunk_size: int, density: float, mean_length: float) -> SpanShape:
    """The largest shape whose inputs fit, by T5's formula."""

    def shape(raw: int) -> SpanShape:
        noise = round(raw * density)
        return SpanShape(raw, noise, round(noise / mean_length))

    most = int((chunk_size + 2) / (1 - density))
    largest = shape(bisect.bisect_right(range(most), chunk_size, key=lambda raw: shape(raw).inputs) - 1)
    if density == 0.5 and largest.targets > largest.inputs:  # T5 gives both sides the same length then
        return SpanShape(largest.raw - 1, largest.noise - 1, largest.spans)
    return largest


class SpanCorruptionDisplay(Display):
    """Shows the last token as the end of the record, not of a document."""

    def marks(self, feature: ShownFeature) -> Marks:
        return Marks(feature.separator_ends() - {len(feature.ids)})

    def room(self, lengths: Sequence[int]) -> int:
        return lengths[0]


class SpanCorruption(Objective):
    """The objective `span_corruption`: restoring the spans that sentinels stand for."""

    display = SpanCorruptionDisplay("Span corruption", "the targets", legend="sentinels")
    setting_names = (*TEXT_SETTINGS, "separator", "bos", "noise_density", "mean_span_length")

    def set_up(self) -> None:
        config = self.config
        self._shape = span_shape(self.chunk_size, config.noise_density, config.mean_span_length)
        self.window = self._shape.raw
        self._spans = self._shape.spans
        self._kept = self._shape.raw - self._shape.noise
        if not 1 <= self._spans <= min(self._kept, self._shape.noise):
            raise SettingsError(
                f"--chunk_size {self.chunk_size} at --noise_density {config.noise_density} and --mean_span_length "
                f"{config.mean_span_length} gives {plural(self._spans, 'span')} between {plural(self._kept, 'token')}",
                "A record needs a span, and a token before each. Raise --chunk_size, or change the other two.",
            )
        if self._spans > len(self.info.sentinels):
            raise SettingsError(
                f"span corruption at --chunk_size {self.chunk_size} needs {plural(self._spans, 'sentinel')} "
                f"(<extra_id_0> and up), and tokenizer {self.info.name} has {len(self.info.sentinels)}",
                "Use a tokenizer with more, or add them with --add_tokens; or lower --chunk_size, for fewer spans.",
            )
        self._end = self.info.roles.get("eos", self.info.separator[-1])
        self._rng = HashRng(config.seed, "span_corruption")

    @classmethod
    def tokenizer_needs(cls, config: Config) -> TokenizerNeeds:
        return TokenizerNeeds(sentinels=True, written_roles=("eos",))

    @property
    def features(self) -> dict[str, Feature]:
        lengths = {"inputs": self._shape.inputs, "targets": self._shape.targets}
        return {name: Feature(length, token_ids=True, counted=True) for name, length in lengths.items()}

    def build_features(self, records: RecordBatch, key: RecordKey, counters: Counters) -> Features:
        tokens = records.segments.column("text").values.reshape(len(records), -1)
        numbers = key.numbers(len(records))
        kept = self._partition(self._kept, key.split, numbers, 0)
        noise = self._partition(self._shape.noise, key.split, numbers, 1)
        runs = np.stack([kept, noise], axis=2).ravel()
        is_noise = np.repeat(np.tile([False, True], runs.size // 2), runs).reshape(tokens.shape)
        counters["added"]["sentinels"] += len(tokens) * 2 * self._spans
        counters["added"]["end_tokens"] += len(tokens) * 2
        return {
            "inputs": self._with_sentinels(tokens[~is_noise], np.cumsum(kept, axis=1)),
            "targets": self._with_sentinels(tokens[is_noise], np.cumsum(noise, axis=1) - noise),
        }

    def _partition(self, total: int, split: int, numbers: Array, side: int) -> Array:
        """For each record, positive lengths that sum to `total`; every such list is as likely as another."""
        keys = self._rng.bits(split, side, numbers, np.arange(total - 1))
        cuts = np.argpartition(keys, self._spans - 2, axis=1)[:, : self._spans - 1] if self._spans > 1 else keys[:, :0]
        return np.diff(np.sort(cuts, axis=1).astype(np.int64) + 1, axis=1, prepend=0, append=total)

    def _with_sentinels(self, tokens: Array, before: Array) -> Array:
        """One side of some records: the tokens, with sentinel k after `before[:, k]` of them, and the end token."""
        rows = len(before)
        record = np.full((rows, len(tokens) // rows + self._spans + 1), self._end, tokens.dtype)
        is_text = np.ones(record.shape, bool)
        places = np.arange(rows)[:, None], before + np.arange(self._spans)
        record[places] = self.info.sentinels[: self._spans]
        is_text[places] = False
        is_text[:, -1] = False
        record[is_text] = tokens
        return record
