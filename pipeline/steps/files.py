"""The files that steps name, as in `fasttext:MODEL`. They may be large, so they are read in blocks."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

from pipeline import storage
from pipeline.common.errors import SettingsError, printable
from pipeline.common.hashing import ContentHash
from pipeline.config.steps import StepSpec
from pipeline.steps.base import T, read_thresholds
from pipeline.storage.object_store import store_of
from pipeline.storage.paths import scheme_of

_BLOCK_BYTES = 1 << 23


def read_file_argument(spec: StepSpec, kind: type[T]) -> tuple[str, T]:
    """The path and the options in an argument such as `model.bin,label=good`."""
    path, *items = spec.argument.split(",")
    while items and items[0] and "=" not in items[0]:  # a path may hold a comma
        path += f",{items.pop(0)}"
    if not path or (storage.is_url(path) and not storage.is_remote(path)):
        raise SettingsError(
            f"--filter {spec.kind} needs a file on this machine, on gs:// or on s3://",
            f"Download it if need be, and write {spec.kind}:PATH.",
        )
    return path, read_thresholds(replace(spec, argument=",".join(items)), kind)


@contextmanager
def read_errors_explained(kind: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(
            f"--filter {kind}: {printable(path)} cannot be read: {error.strerror or error}",
            "Check the path. Options follow it as ,NAME=VALUE.",
        ) from error


def file_digest(path: str, copy: IO[bytes] | None = None) -> tuple[str, int]:
    """The hash and the size of a file's content, which is also written to `copy`."""
    content = ContentHash()
    size = 0
    with storage.open_read(path) as file:
        while block := file.read(_BLOCK_BYTES):
            content.update(block)
            size += len(block)
            if copy:
                copy.write(block)
    return content.digest().hex(), size


@contextmanager
def downloaded(path: str) -> Iterator[str]:
    """A local path with a file's content: its own, or that of a temporary copy."""
    if not storage.is_remote(path):
        yield path
        return
    with storage.open_read(path) as remote, tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(remote, copy, _BLOCK_BYTES)
        copy.flush()
        yield copy.name


def copy_file(path: str, digest: str, target: str) -> None:
    """Copies a file that planning has hashed. A store copies by itself, so whoever downloads that must check it."""
    if storage.is_remote(path) and scheme_of(path) == scheme_of(target):
        store_of(path).copy(path, target)
        return
    with storage.create(target) as copy:
        check_unchanged(path, file_digest(path, copy)[0], digest)


def check_unchanged(path: str, digest: str, planned_digest: str) -> None:
    if digest != planned_digest:
        raise SettingsError(f"{printable(path)} changed while the run was starting", "Run the command again.")
