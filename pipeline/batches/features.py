"""Features: the named arrays that a record holds."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.batches.ragged import Array, Ragged


@dataclass(frozen=True)
class Positions:
    """Rows that count from 0 in each of their segments, and are then filled with 0. Known by the lengths alone, they
    are written much faster than as an array."""

    segments: Ragged  # for each row, its segments' lengths
    length: int


Rows = Array | Ragged | Positions  # one for each record: a 2-D array, or a Ragged where lengths vary
Features = Mapping[str, Rows]  # a run of records, by feature name


@dataclass(frozen=True)
class Feature:
    """How the manifest describes one feature."""

    length: int | None  # None: it varies
    dtype: str = "int64"
    max_length: int | None = None
    token_ids: bool = False
    counted: bool = False  # whether its positions are the ledger's `written` and `padding`
    nonzero_unless_padding: str | None = None  # the feature that tells its padding
