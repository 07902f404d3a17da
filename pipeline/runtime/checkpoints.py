"""Checkpoints: saved task results and states, by which a rerun skips finished work.

Each starts with a checksum of its name and content, so neither a damaged one nor another task's is used.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from pipeline import storage
from pipeline.common.compressed_list import Pages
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
        raise _missing(work, path)
    return value


def _missing(work: WorkFolder, path: str) -> PipelineError:
    return PipelineError(f"the work file {work.path(path)} is missing or damaged", RUN_AGAIN)


def intact_task(work: WorkFolder, path: str, result_type: type) -> FinishedTask[Any] | None:
    """The task that an earlier run saved at `path`, or None unless it and all its files are intact."""
    finished: FinishedTask[Any] | None = read_checked(work.path(path), path, finished_task_type(result_type))
    return finished if finished and are_intact(work, finished.files) else None


def save_state(work: WorkFolder, path: str, state: State) -> None:
    """Writes a line of JSON and then the pages of the state's long lists, so that those are never in memory whole."""
    places: dict[Pages, _StoredPages] = {}

    def place_of(pages: Pages) -> _StoredPages:
        start = sum(place.offsets[-1] for place in places.values())
        return places.setdefault(pages, _StoredPages(start, pages.offsets, pages.content.digest()))

    content = json_bytes((replace(state, outputs=[]), state.outputs), place_of)
    with storage.create(work.path(path)) as file:
        file.writelines([_opening(path, content), content, b"}\n"])
        file.writelines(pages.stored(number) for pages in places for number in range(len(pages)))


def load_state(work: WorkFolder, path: str) -> State:
    """A state that this run saved, or one that `is_state_intact` has passed."""
    state = _read_state(work, path)
    if state is None:
        raise _missing(work, path)
    return state


def is_state_intact(work: WorkFolder, path: str) -> bool:
    """Whether an earlier run saved a state at `path`, and it and all its files are intact."""
    state = _read_state(work, path)
    return state is not None and all(are_intact(work, files) for files in state.files.values())


class _StoredPages(NamedTuple):
    """Where one list's pages are in a saved state."""

    start: int  # from the end of the first line
    offsets: list[int]
    digest: bytes


def _read_state(work: WorkFolder, path: str) -> State | None:
    """The state that `save_state` wrote, or None if it is missing or damaged."""

    def read_pages(_: type, described: Any) -> Pages:
        place = msgspec.convert(described, _StoredPages)
        file.seek(len(line) + place.start)
        pages = Pages(file.read(stop - start) for start, stop in itertools.pairwise(place.offsets))
        if pages.content.digest() != place.digest:
            raise msgspec.ValidationError("the pages are damaged")
        return pages

    with suppress(FileNotFoundError, NotADirectoryError), storage.open_read(work.path(path)) as file:
        line = file.readline()
        saved: tuple[State, list[Any]] | None = _checked(memoryview(line)[:-1], path, _saved_state_type(), read_pages)
        if saved:
            state, outputs = saved
            return replace(state, outputs=outputs)
    return None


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
    return _checked(memoryview(stored), name, kind)


def _checked(stored: memoryview, name: str, kind: Any, dec_hook: Callable[[type, Any], Any] | None = None) -> Any:
    """The value, if its checksum matches. A view spares copies of a state that may have hundreds of megabytes."""
    start = len(_opening(name, b""))
    content = stored[start:-1]
    if stored[:start] != _opening(name, content) or bytes(stored[-1:]) != b"}":
        return None
    try:
        return from_json(content, kind, dec_hook)
    except msgspec.ValidationError:  # another release wrote it
        return None


def _opening(name: str, content: bytes | memoryview) -> bytes:
    checksum = fingerprint(name, content_digest(content))
    return f'{{"checksum":"{checksum}","content":'.encode()
