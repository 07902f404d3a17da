"""What runs in one of Ray's workers: the check of its node, and the tasks."""

import functools
import importlib.metadata
import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pipeline
from pipeline.common import events
from pipeline.common.errors import DataError, PipelineError, SettingsError, printable, to_wire
from pipeline.runtime.local.pool import ProcessPool, WorkerDied
from pipeline.runtime.local.worker import Failure, Success
from pipeline.storage.visibility import becomes_visible

Send = Callable[[list[events.Event]], object]
Answer = tuple[Success | Failure, list[events.Event]]  # with the events that have not been sent

_SEND_SECONDS = 1  # between two reports of a task's progress, since one actor takes those of all tasks
_PRELOAD = ("pipeline.stages",)


@dataclass(frozen=True)
class Requirements:
    """What a node must have in common with the launcher."""

    versions: tuple[tuple[str, str], ...]  # of each package
    files: tuple[tuple[str, str], ...]  # the path of each, and a description of the folder or input that it is in
    wait_seconds: float  # for one of the files to become visible
    current_folder: str
    storage_flags: tuple[str, ...] = field(repr=False)


def answer(requirements: Requirements, name: str, send: Send, function: bytes, *arguments: Any) -> Answer:
    """Calls a pickled function, if one is given, once the node `name` has passed its check.

    Raises `WorkerDied` for Ray to try again. Any other error would only come back, so it is a part of the answer.
    """
    unsent: list[events.Event] = []
    sent_at = time.monotonic()

    def listen(event: events.Event) -> None:
        nonlocal sent_at
        unsent.append(replace(event, sender=name) if isinstance(event, events.Log) else event)
        if isinstance(event, events.Log) or time.monotonic() > sent_at + _SEND_SECONDS:
            send(unsent)
            unsent.clear()
            sent_at = time.monotonic()

    try:
        with events.sent_to(listen):
            _check(requirements, name)
            with _errors_naming(name):
                results = _pool(requirements.storage_flags).map(_call, [(function, *arguments)]) if function else [None]
        return Success(results[0]), unsent
    except WorkerDied as error:
        _pool.cache_clear()
        _check.cache_clear()
        raise WorkerDied(f"a task's process on the node {name} {error.how}") from None
    except PipelineError as error:
        return Failure(to_wire(error)), unsent
    except RuntimeError as error:  # how the pool reports a bug
        return Failure(f"on the node {name}, {error}"), unsent


@functools.cache
def _pool(storage_flags: tuple[str, ...]) -> ProcessPool:
    """The process that runs this worker's tasks. It ends with the worker, and Ray ends that with the driver."""
    return ProcessPool(1, storage_flags, _PRELOAD).__enter__()


@functools.lru_cache(1)
def _check(requirements: Requirements, name: str) -> None:
    """Checks the node before a worker's first task, so that one that joins later is checked too."""
    _check_versions(requirements, name)
    _pool(requirements.storage_flags).map(_check_files, [(requirements, name)])


def _check_versions(requirements: Requirements, name: str) -> None:
    differences = []
    for package, wanted in requirements.versions:
        found = "none"
        with suppress(importlib.metadata.PackageNotFoundError):
            found = pipeline.__version__ if package == "tfrecord-pipeline" else importlib.metadata.version(package)
        if found != wanted:
            differences.append(f"{package} {found}, not {wanted}")
    if differences:
        raise SettingsError(
            f"the node {name} has other versions than this machine: {'; '.join(differences)}",
            "They may give other records. Start Ray on every node from the same environment or image.",
        )


def _check_files(requirements: Requirements, name: str) -> None:
    with suppress(OSError):  # a user's function may open a relative path
        os.chdir(requirements.current_folder)
    for path, description in requirements.files:
        reason = ""
        try:
            if becomes_visible(path, seconds=requirements.wait_seconds):
                continue
        except OSError as error:
            reason = f": {error.strerror}"
        except PipelineError as error:
            reason = f": {error.what}"
        raise SettingsError(
            f"the node {name} does not see {printable(description)} as this machine does{reason}",
            "Use a shared file system that has the same path on every node, or an object store that all may reach.",
        )


def _call(function: bytes, *arguments: Any) -> Any:
    """The function comes pickled, so that neither the driver nor Ray's worker has to import the stages."""
    return pickle.loads(function)(*arguments)


@contextmanager
def _errors_naming(name: str) -> Iterator[None]:
    """Adds the node to an error that may be its own, such as a full disk or a missing module."""
    try:
        yield
    except (DataError, WorkerDied):
        raise
    except PipelineError as error:
        problems = [problem._replace(what=f"on the node {name}: {problem.what}") for problem in error.problems]
        raise error.of(problems) from error
