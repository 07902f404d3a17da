"""T5's span corruption.

stream    a b c d e f g h
inputs    a b <0> e f g <1> </s>
targets   <0> c d <1> h </s>
"""

import bisect

import numpy as np

from pipeline.batches.features import Feature, Features
from pipeline.batches.ragged import Array
from pipeline.config import Config
from pipeline.counters import Counters
from pipeline.errors import SettingsError, plural
from pipeline.hashing import HashRng
from pipeline.objectives.base import Contents, Objective, Place, column
from pipeline.tokenizer import Tokenizer, TokenizerInfo


def span_shape(chunk_size: int, density: float, mean_length: float) -> tuple[int, int, int]:
    """The raw tokens of a record, how many of them are noise, and in how many spans: T5's formula."""

    def shape(raw: int) -> tuple[int, int, int]:
        return raw, round(raw * density), round(round(raw * density) / mean_length)

    def inputs_length(raw: int) -> int:
        _, noise, spans = shape(raw)
        return raw - noise + spans + 1

    most = int((chunk_size + 2) / (1 - density))
    return shape(bisect.bisect_right(range(most), chunk_size, key=inputs_length) - 1)


class SpanCorruption(Objective):
    def __init__(self, config: Config, tokenizer: TokenizerInfo, encoder: Tokenizer) -> None:
        super().__init__(config, tokenizer, encoder)
        raw, self._noise, self._spans = span_shape(self.chunk_size, config.noise_density, config.mean_span_length)
        self.window, self._kept = raw, raw - self._noise
        if not 1 <= self._spans <= self._kept:
            raise SettingsError(
                f"--chunk_size {self.chunk_size} at --noise_density {config.noise_density} and --mean_span_length "
                f"{config.mean_span_length} gives {plural(self._spans, 'span')} between {plural(self._kept, 'token')}",
                "A record needs a span, and a token before each. Raise --chunk_size, or change the other two.",
            )
        if self._spans > len(tokenizer.sentinels):
            raise SettingsError(
                f"span corruption at --chunk_size {self.chunk_size} needs {plural(self._spans, 'sentinel')} "
                f"(<extra_id_0> and up), and tokenizer {tokenizer.name} has {len(tokenizer.sentinels)}",
                "Use a tokenizer with more, or add them with --add_tokens; or lower --chunk_size, for fewer spans.",
            )
        self._end = tokenizer.roles.get("eos", tokenizer.separator[-1])
        self._dice = HashRng(config.seed, "span_corruption")

    @property
    def features(self) -> dict[str, Feature]:
        lengths = {"inputs": self._kept + self._spans + 1, "targets": self._noise + self._spans + 1}
        return {name: Feature(length, token_ids=True, counted=True) for name, length in lengths.items()}

    def records(self, contents: Contents, place: Place, counts: Counters) -> Features:
        tokens, numbers = contents.pieces.values.reshape(len(contents), -1), column(len(contents), place.record)
        kept = self._partition(self._kept, place.split, numbers, 0)
        noise = self._partition(self._noise, place.split, numbers, 1)
        runs = np.stack([kept, noise], axis=2).ravel()
        is_noise = np.repeat(np.tile([False, True], runs.size // 2), runs).reshape(tokens.shape)
        counts["added"]["sentinels"] += len(tokens) * 2 * self._spans
        counts["added"]["end_tokens"] += len(tokens) * 2
        return {
            "inputs": self._with_sentinels(tokens[~is_noise], np.cumsum(kept, axis=1)),
            "targets": self._with_sentinels(tokens[is_noise], np.cumsum(noise, axis=1) - noise),
        }

    def _partition(self, total: int, split: int, numbers: Array, side: int) -> Array:
        """For each record, positive lengths that sum to `total`; every such list is as likely as another."""
        keys = self._dice.bits(split, side, numbers, np.arange(total - 1))
        cuts = np.argpartition(keys, self._spans - 2, axis=1)[:, : self._spans - 1] if self._spans > 1 else keys[:, :0]
        return np.diff(np.sort(cuts, axis=1).astype(np.int64) + 1, axis=1, prepend=0, append=total)

    def _with_sentinels(self, tokens: Array, before: Array) -> Array:
        """Sentinel k goes where `before[:, k]` of a record's tokens are behind it. Ids play no part in this."""
        rows = len(before)
        record = np.full((rows, len(tokens) // rows + self._spans + 1), self._end, tokens.dtype)
        is_text = np.ones(record.shape, bool)
        places = column(rows), before + np.arange(self._spans)
        record[places], is_text[places], is_text[:, -1] = self.tokenizer.sentinels[: self._spans], False, False
        record[is_text] = tokens
        return record
