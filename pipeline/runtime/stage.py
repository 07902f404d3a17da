"""The base class of the stages. A job is a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pipeline.common.hashing import fingerprint
from pipeline.runtime.job import Job, JobHandle, TaskContext
from pipeline.runtime.state import State
from pipeline.runtime.task_output import TaskOutput
from pipeline.runtime.token_files import TokenSlice


class Task(Protocol):
    """A piece of a stage's work. It is a dataclass that JSON can hold."""

    @property
    def cost(self) -> int:
        """The bytes that it must get through, for scheduling and progress."""


TaskT = TypeVar("TaskT", bound=Task)
ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Stage(ABC, Generic[TaskT, ResultT]):
    """One stage of a job: `plan` cuts the work into tasks, `run` does one, and `finish` gives the next stage its state.

    Tasks run anywhere and in any order. All three methods are safe to run twice, even at once: the same arguments
    write the same files, each whole or not at all.
    """

    progress_label: ClassVar[str]  # stages with the same label are shown as passes of one
    task_type: ClassVar[type]
    result_type: ClassVar[type] = NoneType  # what `run` returns; JSON must be able to hold it
    is_checkpointed: ClassVar[bool] = True  # whether a rerun skips the tasks that are done
    is_commit: ClassVar[bool] = False  # whether it changes the dataset in the output folder

    @property
    def name(self) -> str:
        """A name that no other stage of the job has, for the Beam graph, the work folder and the logs."""
        return self.progress_label.replace(" ", "_")

    @abstractmethod
    def plan(self, context: TaskContext, state: State) -> Iterable[TaskT]:
        """The tasks, from the state that the last stage left."""

    @abstractmethod
    def run(self, context: TaskContext, task: TaskT, output: TaskOutput) -> ResultT:
        """Does one task."""

    @abstractmethod
    def finish(self, context: TaskContext, state: State, results: Sequence[ResultT]) -> State | None:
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
class StageWithoutTasks(Stage[Any, None]):
    """A stage whose work is done once, in `finish`."""

    def plan(self, context: TaskContext, state: State) -> Iterable[Any]:
        return ()

    def run(self, context: TaskContext, task: Any, output: TaskOutput) -> None:
        raise AssertionError(f"{self.name} plans no task")


@dataclass(frozen=True)
class SliceTask:
    """One slice of the documents."""

    slice: TokenSlice
    cost: int


@dataclass(frozen=True)
class StagePerSlice(Stage[SliceTask, ResultT]):
    """A stage with one task for each slice of the documents."""

    task_type: ClassVar[type] = SliceTask

    def plan(self, context: TaskContext, state: State) -> Iterator[SliceTask]:
        return (SliceTask(token_slice, self.cost(token_slice)) for token_slice in state.slices)

    def cost(self, token_slice: TokenSlice) -> int:
        return token_slice.size


AnyStage = Stage[Any, Any]
