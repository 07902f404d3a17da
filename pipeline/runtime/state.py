"""The state that one stage hands to the next."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from pipeline.common.counters import Counters, PlainCounters
from pipeline.config.sources import TRAIN
from pipeline.runtime.token_files import TokenSlices, paths_of
from pipeline.runtime.work_files import WorkFiles
from pipeline.runtime.work_folder import folder_of


class StageOutput(msgspec.Struct, frozen=True, tag=True):
    """What a stage leaves for later stages, beside the documents.

    A stage defines its own direct subclass, under a name that no other has. Every field has a default, so that an
    instance made without arguments stands for a stage that the job does not run.
    """

    def work_paths(self) -> Iterable[str]:
        """The work files that it refers to. Their folders are kept for as long as the state holds it."""
        return ()


OutputT = TypeVar("OutputT", bound=StageOutput)


@dataclass(frozen=True)
class State:
    """A job after some of its stages."""

    slices: TokenSlices = field(default_factory=TokenSlices)  # the documents so far; those of a split are in order
    outputs: list[Any] = field(default_factory=list)  # at most one `StageOutput` of each type
    counters: PlainCounters = field(default_factory=dict)  # summed over all tasks so far
    files: dict[str, WorkFiles] = field(default_factory=dict)  # by folder, for those that later stages need
    outdated_folders: list[str] = field(default_factory=list)  # that wait for a clean-up stage

    def get(self, kind: type[OutputT]) -> OutputT:
        """The output of this type, or an empty one if no stage has left one."""
        return next((output for output in self.outputs if isinstance(output, kind)), kind())

    def with_output(self, output: StageOutput) -> "State":
        """This state, with `output` in place of any other of its type."""
        return replace(self, outputs=[*self.without(type(output)).outputs, output])

    def without(self, kind: type[StageOutput]) -> "State":
        """This state, less an output that no later stage needs."""
        return replace(self, outputs=[output for output in self.outputs if not isinstance(output, kind)])

    def with_counters(self, added: Mapping[str, Mapping[str, int]]) -> "State":
        return replace(self, counters=Counters(self.counters, added).plain())

    def totals(self) -> Counters:
        """A copy of the counters, in which a missing one reads as 0."""
        return Counters(self.counters)

    def slices_of(self, split: int) -> TokenSlices:
        return TokenSlices.of(token_slice for token_slice in self.slices if token_slice.split == split)

    def validation_slices(self) -> TokenSlices:
        """The slices of all splits but the training split."""
        return TokenSlices.of(token_slice for token_slice in self.slices if token_slice.split != TRAIN)

    def needed_folders(self) -> set[str]:
        """The folders of all the work files that this state refers to."""
        paths = itertools.chain(paths_of(self.slices), *(output.work_paths() for output in self.outputs))
        return set(map(folder_of, paths))
