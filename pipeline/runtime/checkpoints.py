"""Checkpoints: saved task results and states, by which a rerun skips finished work."""

from typing import TypeVar

import msgspec

from pipeline import storage
from pipeline.hashing import from_json, json_bytes
from pipeline.runtime.state import State, TaskResult
from pipeline.runtime.work_files import are_intact
from pipeline.runtime.work_folder import WorkFolder

Saved = TypeVar("Saved", TaskResult, State)


def save_checkpoint(work: WorkFolder, path: str, saved: TaskResult | State) -> None:
    storage.write_bytes(work.path(path), json_bytes(saved))


def load_checkpoint(work: WorkFolder, path: str, kind: type[Saved]) -> Saved:
    """A checkpoint of this run, or one that `intact_checkpoint` has passed."""
    saved: Saved = from_json(storage.read_bytes(work.path(path)), kind)
    return saved


def intact_checkpoint(work: WorkFolder, path: str, kind: type[Saved]) -> Saved | None:
    """A checkpoint of an earlier run, or None unless it is there and all its files are intact."""
    try:
        saved = load_checkpoint(work, path, kind)
    except (FileNotFoundError, NotADirectoryError, ValueError, msgspec.ValidationError):
        return None
    lists = saved.files.values() if isinstance(saved, State) else [saved.files]
    return saved if saved.counters and all(are_intact(work, files) for files in lists) else None
