"""Checkpoints: saved task results and states, by which a rerun skips finished work.

Each is JSON that starts with a checksum of its name and content, so neither a damaged one nor another task's is used.
"""

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import msgspec

from pipeline import storage
from pipeline.common.counters import PlainCounters
from pipeline.common.errors import RUN_AGAIN, PipelineError
from pipeline.common.hashing import content_digest, fingerprint, from_json, json_bytes
from pipeline.runtime.state import StageOutput, State
from pipeline.runtime.work_files import WorkFile, are_intact
from pipeline.runtime.work_folder import WorkFolder

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class FinishedTask(Generic[ResultT]):
    """A task's result, with what it counted and the files that it wrote."""

    result: ResultT
    counters: PlainCounters
    files: list[WorkFile]


def finished_task_type(result_type: type) -> Any:
    """The type with which to decode the `FinishedTask` of a stage."""
    return FinishedTask[result_type]  # type: ignore[valid-type]


def save_checkpoint(work: WorkFolder, path: str, value: object) -> None:
    storage.write_bytes(work.path(path), with_checksum(path, value))


def load_checkpoint(work: WorkFolder, path: str, kind: Any) -> Any:
    """The value in a checkpoint that must be there."""
    value = read_checked(work.path(path), path, kind)
    if value is None:
        raise PipelineError(f"the work file {work.path(path)} is missing or damaged", RUN_AGAIN)
    return value


def intact_task(work: WorkFolder, path: str, result_type: type) -> FinishedTask[Any] | None:
    """The task that an earlier run saved at `path`, or None unless it and all its files are intact."""
    finished: FinishedTask[Any] | None = read_checked(work.path(path), path, finished_task_type(result_type))
    return finished if finished and are_intact(work, finished.files) else None


def save_state(work: WorkFolder, path: str, state: State) -> None:
    save_checkpoint(work, path, (replace(state, outputs=[]), state.outputs))


def load_state(work: WorkFolder, path: str) -> State:
    """A state that this run saved, or one that `is_state_intact` has passed."""
    saved: tuple[State, list[Any]] = load_checkpoint(work, path, _saved_state_type())
    state, outputs = saved
    return replace(state, outputs=outputs)


def is_state_intact(work: WorkFolder, path: str) -> bool:
    """Whether an earlier run saved a state at `path`, and it and all its files are intact."""
    saved = read_checked(work.path(path), path, _saved_state_type())
    if saved is None:
        return False
    state, _ = saved
    return all(are_intact(work, files) for files in state.files.values())


def _saved_state_type() -> Any:
    """A state is saved beside its outputs, which msgspec decodes as a tagged union of all the stages' types."""
    any_output = functools.reduce(operator.or_, StageOutput.__subclasses__())
    return tuple[State, list[any_output]]  # type: ignore[valid-type]


def with_checksum(name: str, value: object) -> bytes:
    """The content of a file that `read_checked` accepts under this name."""
    content = json_bytes(value)
    return b"".join([_opening(name, content), content, b"}"])


def read_checked(path: str, name: str, kind: Any) -> Any:
    """The value in a file, or None unless the file is there and is exactly what `with_checksum` gave."""
    try:
        stored = storage.read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    content = stored[len(_opening(name, b"")) : -1]
    if not stored.startswith(_opening(name, content)) or not stored.endswith(b"}"):
        return None
    try:
        return from_json(content, kind)
    except msgspec.ValidationError:  # another release wrote it
        return None


def _opening(name: str, content: bytes) -> bytes:
    checksum = fingerprint(name, content_digest(content))
    return f'{{"checksum":"{checksum}","content":'.encode()
