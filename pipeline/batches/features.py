"""Features: the named arrays that a record holds.

A feature's values are integers (any int64), floats (stored as float32) or byte strings. Byte strings are `bytes`
objects in an array of dtype `object`, both when they are written and when they are read.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.batches.ragged import Array, Ragged


@dataclass(frozen=True)
class Positions:
    """Rows that count from 0 in each of their segments, and are then filled with 0.

    Known by the segments' lengths alone, they are written much faster than as an array.
    """

    segments: Ragged  # for each row, its segments' lengths
    length: int


Rows = Array | Ragged | Positions  # one for each record: a 2-D array, or a Ragged where lengths vary
Features = Mapping[str, Rows]  # a block of records, by feature name


@dataclass(frozen=True)
class Feature:
    """How the manifest describes one feature."""

    length: int | None  # None: it varies
    dtype: str = "int64"  # or "float32" or "bytes"
    max_length: int | None = None
    token_ids: bool = False  # whether every value is an id of the tokenizer
    counted: bool = False  # whether its positions are the accounting's `written` and `padding`
    nonzero_unless_padding: str | None = None  # the feature that tells its padding


_DTYPE_BY_KIND = {"i": "int64", "f": "float32", "O": "bytes"}


def dtype_of(values: Array) -> str:
    """The `Feature.dtype` of values that were read from a record."""
    return _DTYPE_BY_KIND[values.dtype.kind]


def aligned_with(name: str, features: Mapping[str, Feature]) -> str | None:
    """The feature that `name` has one value for each token of, as `loss_mask` has for `text`, where lengths vary.

    The manifest says so by giving both the same `max_length`, with only the other one counted. Among several
    such, it is the one that `name` starts with, as `chosen_loss_mask` does with `chosen`.
    """
    feature = features[name]
    if feature.counted or feature.max_length is None:
        return None
    matches = [other for other, its in features.items() if its.counted and its.max_length == feature.max_length]
    if len(matches) > 1:
        matches = [other for other in matches if name.startswith(f"{other}_")]
    return matches[0] if len(matches) == 1 else None
