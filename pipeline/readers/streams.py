"""Streams, which are inputs that can be read only once: stdin, pipes, web addresses and Python iterables.

The launcher copies each into the work folder. From there on it is a file, which any worker can read a range of.
"""

import os
import stat
import sys
from dataclasses import replace

from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import SettingsError, printable, size_text
from pipeline.common.hashing import ContentHash
from pipeline.config.in_memory import is_documents_name
from pipeline.readers.blocks import Blocks, blocks_of
from pipeline.readers.discovery import CONTENT_VERSION, CorpusFile
from pipeline.readers.selection import STDIN_NAME
from pipeline.storage import hub

STDIN = "-"


def is_stream(path: str) -> bool:
    """Whether the input can be read only once."""
    if path == STDIN or is_documents_name(path) or storage.is_web(path):
        return True
    return os.path.exists(path) and stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR)


def stream_blocks(path: str) -> Blocks:
    """The content of a web address, of stdin or of a pipe."""
    if storage.is_web(path):
        yield from storage.download(path)
    elif path == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise SettingsError("input - is stdin, but nothing is piped into it", "Pipe JSON Lines in, or give a path.")
        yield from blocks_of(sys.stdin.buffer)
    else:
        with open(path, "rb") as pipe:
            yield from blocks_of(pipe)


def save_stream(path: str, blocks: Blocks, copy: str, limit: int | None = None) -> CorpusFile:
    """Copies a stream, or about `limit` bytes of it, into a file whose version is the hash of its content."""
    name = STDIN_NAME if path == STDIN else printable(storage.without_secrets(path))
    label = f"read {name}"
    content = ContentHash()
    size = 0
    events.emit(events.Started(label, None))
    with storage.create(copy) as file:
        for block in blocks:
            file.write(block)
            content.update(block)
            size += len(block)
            events.emit(events.Advanced(label, len(block)))
            if limit and size > limit:
                events.warn(f"Only the first {size_text(size)} of {name} were read, and the estimates cover no more.")
                break
    if not size:
        raise SettingsError(f"input {name} is empty", "Check what feeds it.")
    return CorpusFile(copy, size, CONTENT_VERSION + content.digest().hex(), name)


def without_copy_path(file: CorpusFile) -> CorpusFile:
    """A file as fingerprints see it, without the parts of its path that may change while its content does not.

    Those are the work folder of a stream's copy, and the commit of a file on the Hub.
    """
    if storage.is_hub(file.path):
        return replace(file, path=hub.without_revision(file.path), name=hub.without_revision(file.name))
    return replace(file, path="") if file.is_copy else file
