"""The files that steps name, as in `fasttext:MODEL`. They may be large, so they are read in blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

from pipeline import storage
from pipeline.common.errors import SettingsError, printable
from pipeline.common.hashing import ContentHash
from pipeline.config.steps import StepSpec
from pipeline.steps.base import T, read_thresholds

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


def copy_file(path: str, digest: str, target: str) -> None:
    """Copies a file that planning has hashed, and checks that it is still the same."""
    with storage.create(target) as copy:
        if file_digest(path, copy)[0] != digest:
            raise SettingsError(f"{printable(path)} changed while the run was starting", "Run the command again.")
