"""The base class of the stages. A job is a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pipeline.common.hashing import fingerprint
from pipeline.runtime.job import Job, JobHandle, TaskContext
from pipeline.runtime.state import State, TaskResult
from pipeline.runtime.task_output import TaskOutput


class Task(Protocol):
    """A piece of a stage's work. It is a dataclass that JSON can hold."""

    @property
    def cost(self) -> int:
        """The bytes that it must get through, for scheduling and progress."""


TaskT = TypeVar("TaskT", bound=Task)


@dataclass(frozen=True)
class Stage(ABC, Generic[TaskT]):
    """One step of a job: `plan` cuts the work into tasks, `run` does one, and `finish` gives the next stage its state.

    Tasks run anywhere and in any order. All three methods are safe to run twice, even at once: the same arguments
    write the same files, each whole or not at all.
    """

    step: ClassVar[str]  # what progress calls it; the passes of a sort are one step
    task_type: ClassVar[type]
    is_checkpointed: ClassVar[bool] = True  # whether a rerun skips the tasks that are done

    @property
    def name(self) -> str:
        """A name that no other stage of the job has, for the Beam graph, the work folder and the logs."""
        return self.step.replace(" ", "_")

    @abstractmethod
    def plan(self, context: TaskContext, state: State) -> Iterable[TaskT]:
        """The tasks, from the state that the last stage left."""

    @abstractmethod
    def run(self, context: TaskContext, task: TaskT, output: TaskOutput) -> TaskResult:
        """Does one task."""

    @abstractmethod
    def finish(self, context: TaskContext, state: State, results: Sequence[TaskResult]) -> State | None:
        """The state after this stage, from the results in the tasks' order; or None if the job is over.

        `state` has the tasks' counters and files already.
        """

    def recover(self, handle: JobHandle) -> bool:
        """Whether `finish` may count as done although it failed, because another attempt at it got there first."""
        return False

    def task_prefix(self, job: Job, task: TaskT) -> str:
        """How the paths of a task's files start. It must cover everything that the result depends on."""
        return f"{job.folder}/{self.name}/{fingerprint(task)}"


@dataclass(frozen=True)
class StageWithoutTasks(Stage[Any]):
    """A stage whose work is done once, in `finish`."""

    def plan(self, context: TaskContext, state: State) -> Iterable[Any]:
        return ()

    def run(self, context: TaskContext, task: Any, output: TaskOutput) -> TaskResult:
        raise AssertionError(f"{self.name} plans no task")


AnyStage = Stage[Any]
