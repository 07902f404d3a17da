"""TFRecord and ArrayRecord files of `tf.train.Example` records, whose features are the fields.

An Example holds nothing but flat lists. So a list of one stands for its value, unless the feature is known to be a
list; and the nesting that TFDS flattens into names such as `meta/url` is restored.
"""

import itertools
import os
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeline.common.errors import FETCH_AGAIN, BadRecord, DataError, quote
from pipeline.datasets.containers.array_record import payloads_in
from pipeline.datasets.containers.example import MalformedRecord, ValueList, parse_lists
from pipeline.datasets.containers.framing import CorruptRecord, Frame, frames_of
from pipeline.readers.blocks import as_stream
from pipeline.readers.records import InputRecords, Item, ReadableFile, ReadContext, batched
from pipeline.readers.selection import GIVE_THE_TEXT

# How much of a file is looked at, to tell which features are lists.
_FIRST_RECORDS = 1000
_FIRST_BYTES = 4 << 20

_Features = dict[str, ValueList | None]


class _Example(NamedTuple):
    """A parsed record."""

    features: _Features | BadRecord
    size: int


def read(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The records of a TFRecord file."""
    return batched(file.name, "item", _items(file.name, _examples(file, context), context))


def read_array_record(file: ReadableFile, context: ReadContext) -> Iterator[InputRecords]:
    """The records of an ArrayRecord file."""
    return batched(file.name, "item", _items(file.name, _array_record_examples(file, context), context))


def _items(file_name: str, examples: Iterator[_Example], context: ReadContext) -> Iterator[Item]:
    first = list(_first_of(examples))
    valid = [features for features, _ in first if isinstance(features, dict)]
    wanted = context.fields.names
    if valid:
        _refuse_token_ids(file_name, valid[0], wanted[0])
    lists = {name for features in valid for name, stored in features.items() if stored and len(stored.values) > 1}
    lists |= {spelling for name in context.fields.lists for spelling in (name, name.replace(".", "/"))}
    for number, (features, size) in enumerate(itertools.chain(first, examples), 1):
        yield number, _record(features, lists, wanted) if isinstance(features, dict) else features, size


def _examples(file: ReadableFile, context: ReadContext) -> Iterator[_Example]:
    count = 0
    try:
        for frame in frames_of(as_stream(file.blocks), context.max_bytes):
            yield _Example(context.too_large() if frame.body is None else _parsed_frame(frame), frame.length)
            count += 1
    except CorruptRecord as corrupt:
        if count == 0 and corrupt.has_bad_length:
            raise DataError(
                f"{file.name} is not a TFRecord file, or its start is damaged",
                f"{FETCH_AGAIN} Or, if it has another format, name that with --input_format.",
                names_input_flags=True,
            ) from corrupt
        raise DataError(f"{file.name}, item {count + 1}: {corrupt.what}", FETCH_AGAIN) from corrupt


def _array_record_examples(file: ReadableFile, context: ReadContext) -> Iterator[_Example]:
    path = getattr(file.raw, "name", None)  # only a local file has one; any other is copied first
    try:
        for payload in payloads_in(path or as_stream(file.blocks)):
            yield _Example(context.too_large() if len(payload) > context.max_bytes else _parsed(payload), len(payload))
        if path and file.raw:
            file.raw.seek(0, os.SEEK_END)
            file.raw.read(1)  # which fails if the file has changed since it was listed
    except RuntimeError as error:
        raise DataError(f"{file.name} is cut off, corrupt or not ArrayRecord ({error})", FETCH_AGAIN) from error


def _parsed_frame(frame: Frame) -> _Features | BadRecord:
    try:
        return _parsed(frame.payload())
    except CorruptRecord as corrupt:
        return BadRecord(corrupt.what, "Download or write the file again")


def _parsed(payload: bytes) -> _Features | BadRecord:
    try:
        return parse_lists(payload)
    except MalformedRecord as error:
        return BadRecord(error.what, "Write its text as an Example or as JSON Lines")


def _first_of(examples: Iterator[_Example]) -> Iterator[_Example]:
    size = 0
    for example in itertools.islice(examples, _FIRST_RECORDS):
        yield example
        size += example.size
        if size >= _FIRST_BYTES:
            return


def _refuse_token_ids(file_name: str, features: _Features, text_field: str) -> None:
    stored = features.get(text_field)
    if stored and stored.dtype is np.int64 and len(stored.values) > 1:
        raise DataError(
            f"{file_name} is already tokenized: its feature {quote(text_field)} holds integers, not text",
            f"{GIVE_THE_TEXT} Or leave it out with --exclude.",
            names_input_flags=True,
        )


def _record(features: _Features, lists: Collection[str], wanted: Collection[str]) -> dict[str, Any]:
    """An Example as JSON would give it."""
    # Sorted, because protobuf writes a map in any order.
    record = {name: _value(features[name], name in lists) for name in sorted(features)}
    if any("/" in name for name in record):
        record = _nested(record, wanted)
        record |= {name: _as_rows(record[name]) for name in wanted if name in record}
    return record


def _value(stored: ValueList | None, is_list: bool) -> object:
    if stored is None:
        return None
    items = list(map(_decoded, stored.values)) if stored.dtype is object else stored.as_array().tolist()
    if is_list or len(items) > 1:
        return items
    if items and stored.dtype is np.float32:
        return float(str(np.float32(items[0])))  # 0.7 and not 0.699999988, or `--where 'score >= 0.7'` would drop it
    return items[0] if items else None


def _decoded(value: bytes) -> str | bytes:
    """Text if it is UTF-8. Other bytes, such as an image's, are an error only in a field that is read as text."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def _nested(flat: dict[str, object], wanted: Collection[str]) -> dict[str, Any]:
    """Turns `meta/url` into the nested field `meta.url`, unless it is asked for by its stored name."""
    record: dict[str, Any] = {}
    for name, value in flat.items():
        *outer, last = name.split("/")
        has_value_as_parent = any("/".join(outer[: depth + 1]) in flat for depth in range(len(outer)))
        if name in wanted or has_value_as_parent:
            record[name] = value
            continue
        parent = record
        for key in outer:
            parent = parent.setdefault(key, {})
        parent[last] = value
    return record


def _as_rows(value: object) -> object:
    """Turns equally long lists, such as `messages/role` and `messages/content`, into a list of objects."""
    if not isinstance(value, dict) or not all(isinstance(column, list) for column in value.values()):
        return value
    if len(set(map(len, value.values()))) > 1:
        return value
    return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
