"""Finds the files of Examples in a folder that hold token ids and no text, such as another tool's training shards."""

import re
from collections.abc import Iterable

from pipeline import storage
from pipeline.common.errors import DataError, printable
from pipeline.datasets.containers.array_record import payloads_in
from pipeline.datasets.containers.example import parse_lists
from pipeline.datasets.containers.framing import frames_of
from pipeline.readers.blocks import HEAD_BYTES, as_stream, blocks_of
from pipeline.readers.compression import decompressed
from pipeline.readers.selection import kind_of


def tokenized_among(files: Iterable[storage.FileInfo]) -> set[str]:
    """The paths of those files that hold no text. Of a numbered series that does, only one is opened."""
    tokenized = set()
    series_with_text = set()
    for file in files:
        series = re.sub(r"\d+", "0", file.path)
        if series in series_with_text:
            continue
        if _is_tokenized(file):
            tokenized.add(file.path)
        else:
            series_with_text.add(series)
    return tokenized


def _is_tokenized(file: storage.FileInfo) -> bool:
    """Whether the first record has features, and all of them are numbers."""
    try:
        features = parse_lists(_first_payload(file))
    except (DataError, RuntimeError, ValueError):
        return False  # its reader will say what is wrong
    return bool(features) and all(stored and stored.dtype is not object for stored in features.values())


def _first_payload(file: storage.FileInfo) -> bytes:
    if kind_of(file.path) == "array_record":
        # A remote one would have to be downloaded whole, so it is left to its reader.
        return b"" if storage.is_url(file.path) else next(payloads_in(file.path), b"")
    name = printable(file.path)
    with storage.open_pinned(file, name) as stream:
        storage.limit_read_ahead(stream, HEAD_BYTES)
        _, blocks, _ = decompressed(name, blocks_of(stream, HEAD_BYTES))
        first = next(frames_of(as_stream(blocks)), None)
        return first.payload() if first else b""
