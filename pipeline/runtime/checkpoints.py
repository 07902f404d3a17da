"""Checkpoints: saved task results and states, by which a rerun skips finished work.

Each is JSON that starts with a checksum of its name and content, so neither a damaged one nor another task's is used.
"""

from typing import Any, TypeVar

import msgspec

from pipeline import storage
from pipeline.common.errors import RUN_AGAIN, PipelineError
from pipeline.common.hashing import content_digest, fingerprint, from_json, json_bytes
from pipeline.runtime.state import State, TaskResult
from pipeline.runtime.work_files import are_intact
from pipeline.runtime.work_folder import WorkFolder

Saved = TypeVar("Saved", TaskResult, State)


def with_checksum(name: str, value: object) -> bytes:
    """The content of a file that `read_checked` accepts under this name."""
    content = json_bytes(value)
    return b"".join([_opening(name, content), content, b"}"])


def read_checked(path: str, name: str, kind: type) -> Any:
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


def save_checkpoint(work: WorkFolder, path: str, saved: TaskResult | State) -> None:
    storage.write_bytes(work.path(path), with_checksum(path, saved))


def load_checkpoint(work: WorkFolder, path: str, kind: type[Saved]) -> Saved:
    """A checkpoint of this run, or one that `intact_checkpoint` has passed."""
    saved: Saved | None = read_checked(work.path(path), path, kind)
    if saved is None:
        raise PipelineError(f"the work file {work.path(path)} is missing or damaged", RUN_AGAIN)
    return saved


def intact_checkpoint(work: WorkFolder, path: str, kind: type[Saved]) -> Saved | None:
    """A checkpoint of an earlier run, or None unless it and all its files are intact."""
    saved: Saved | None = read_checked(work.path(path), path, kind)
    if saved is None:
        return None
    lists = saved.files.values() if isinstance(saved, State) else [saved.files]
    return saved if all(are_intact(work, files) for files in lists) else None
