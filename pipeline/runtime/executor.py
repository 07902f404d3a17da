"""The executor: what the Beam transforms ask to plan, run and finish each stage."""

from collections.abc import Iterable
from typing import Protocol

from pipeline.runtime.execution import Numbered
from pipeline.runtime.stage import AnyStage

Bundle = list[Numbered]  # the tasks that travel through Beam as one element


class Executor(Protocol):
    """Does a stage's work, on a cluster's worker or on this machine. A state is given as its checkpoint's path."""

    def plan(self, stage: AnyStage, checkpoint: str) -> Iterable[Bundle]:
        """The stage's tasks."""

    def run(self, stage: AnyStage, bundle: Bundle) -> Iterable[Numbered]:
        """The results of some tasks."""

    def finish(self, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
        """The checkpoint after the stage."""
