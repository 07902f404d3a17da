"""lm_dataformat's `.dat.zst`: before each document, its length in bytes as 16 decimal characters."""

import itertools
from collections.abc import Iterator

from pipeline.common.errors import FETCH_AGAIN, BadRecord, DataError, not_utf8
from pipeline.readers.blocks import BLOCK_BYTES, as_stream
from pipeline.readers.records import InputRecords, Item, ReadableFile, ReadContext, batched

_LENGTH_BYTES = 16


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The documents of a file."""
    return batched(file.name, "item", _items(file, context))


def _items(file: ReadableFile, context: ReadContext) -> Iterator[Item]:
    stream = as_stream(file.blocks)
    for number in itertools.count(1):
        length = stream.read(_LENGTH_BYTES)
        if not length:
            return
        if len(length) < _LENGTH_BYTES or not length.strip().isdigit():
            raise DataError(
                f"{file.name}, item {number}: expected a document's length, as lm_dataformat writes it",
                "Write the file again; or, if it has another format, name that with --input_format.",
                names_input_flags=True,
            )
        size = int(length)
        missing = size
        if size > context.max_bytes:
            yield number, context.too_large(), size
            while missing and (skipped := stream.read(min(missing, BLOCK_BYTES))):
                missing -= len(skipped)
        else:
            document = stream.read(size)
            missing -= len(document)
            if not missing:
                yield number, _decoded(document), size
        if missing:
            raise DataError(f"{file.name}, item {number}: the file is cut off", FETCH_AGAIN)


def _decoded(document: bytes) -> str | BadRecord:
    try:
        return document.decode()
    except UnicodeDecodeError as error:
        return not_utf8(error)
