"""What `show` and `report` ask of an objective."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pipeline.batches.ragged import Array


class ShownFeature(NamedTuple):
    """One feature of token ids that is about to be shown, and what is known around it."""

    name: str
    ids: Array  # without the padding
    record: Mapping[str, Array]  # all the record's features
    segment_ids: Array | None  # the feature that tells its padding, if there is one
    separator: Sequence[int]
    settings: Mapping[str, Any]  # as the manifest has them
    labels: Sequence[str] = ()  # the names of the classes

    def segment_ends(self) -> set[int]:
        """The positions at which one segment ends and another starts."""
        if self.segment_ids is None:
            return set()
        return set((np.flatnonzero(np.diff(self.segment_ids[: len(self.ids)])) + 1).tolist())

    def separator_ends(self) -> set[int]:
        """The positions that follow a separator."""
        if not 0 < len(self.separator) <= len(self.ids):
            return set()
        windows = np.lib.stride_tricks.sliding_window_view(self.ids, len(self.separator))
        return set((np.flatnonzero((windows == self.separator).all(axis=1)) + len(self.separator)).tolist())


@dataclass(frozen=True)
class Marks:
    """What to mark in one feature of token ids."""

    document_ends: set[int] = field(default_factory=set)  # the positions that follow a document's last token
    loss_mask: Array | None = None
    originals: dict[int, int] = field(default_factory=dict)  # by position, the id that the model must predict there
    tags: dict[int, str] = field(default_factory=dict)  # by position, the name of its label


@dataclass(frozen=True)
class Display:
    """How an objective's records are shown. By default, each segment is one whole document."""

    title: str
    loss_covers: str
    legend: Literal["loss", "predictions", "sentinels"] | None = None  # the mark that needs explaining

    def marks(self, feature: ShownFeature) -> Marks:
        return Marks(feature.segment_ends() | {len(feature.ids)})

    def note(self, record: Mapping[str, Array], labels: Sequence[str]) -> str | None:
        """A line about the record's other features. `labels` names the dataset's classes."""
        return None

    def room(self, lengths: Sequence[int]) -> int:
        """The tokens that a record has for one document, given the lengths of its features of token ids."""
        return sum(lengths)
