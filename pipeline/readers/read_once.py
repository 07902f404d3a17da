"""Inputs that can be read only once: stdin, pipes, web addresses and Python iterables.

The launcher copies each into the work folder. From there on it is a file, which any worker can read a part of.
"""

import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pipeline import events, storage
from pipeline.errors import SettingsError, printable, size_text
from pipeline.hashing import ContentHash
from pipeline.readers.blocks import Blocks, blocks_of
from pipeline.readers.discovery import CorpusFile

STDIN, DOCUMENTS = "-", "<documents>"


def is_stream(path: str) -> bool:
    if path in (STDIN, DOCUMENTS) or storage.is_web(path):
        return True
    return os.path.exists(path) and stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR)


def stream_blocks(path: str) -> Blocks:
    if storage.is_web(path):
        from pipeline.storage.web import download

        yield from download(path)
    elif path == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise SettingsError("input - is stdin, but nothing is piped into it", "Pipe JSON Lines in, or give a path.")
        yield from blocks_of(sys.stdin.buffer)
    else:
        with open(path, "rb") as pipe:
            yield from blocks_of(pipe)


def document_blocks(documents: Iterable[Any], fields: Sequence[str]) -> Blocks:
    """As JSON Lines. Never asks for a length: some iterables have a `__len__` that raises."""
    wanted = {*fields, *(name.partition(".")[0] for name in fields)}
    lines, size = [], 0
    for document in _guarded(documents):
        if isinstance(document, Mapping):
            # The other keys stay for error messages. Their values may be images or anything else.
            document = {str(key): value if key in wanted else None for key, value in document.items()}
        lines.append(json.dumps(document, default=_as_json, skipkeys=True) + "\n")
        if (size := size + len(lines[-1])) > 1 << 17:
            yield "".join(lines).encode()
            lines, size = [], 0
    yield "".join(lines).encode()


class CallersError(Exception):
    """Carries the iterable's own OSError past the code that explains ours."""


def _guarded(documents: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from documents
    except OSError as error:
        raise CallersError(error) from None


def _as_json(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else {f"Python's {type(value).__name__}": None}


def save_stream(path: str, blocks: Blocks, copy: str, limit: int | None = None) -> CorpusFile:
    name = "<stdin>" if path == STDIN else printable(storage.without_secrets(path))
    step, content, size = f"read {name}", ContentHash(), 0
    events.emit(events.Started(step, None))
    with storage.create(copy) as file:
        for block in blocks:
            file.write(block)
            content.update(block)
            size += len(block)
            events.emit(events.Advanced(step, len(block)))
            if limit and size > limit:
                events.warn(f"Only the first {size_text(size)} of {name} were read, and the estimates cover no more.")
                break
    if not size:
        raise SettingsError(f"input {name} is empty", "Check what feeds it.")
    return CorpusFile(copy, size, f"content {content.digest().hex()}", name)
