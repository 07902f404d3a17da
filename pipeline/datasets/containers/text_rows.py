"""What the containers of --objective text share. A row travels as a line of JSON until its shard is written."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from pipeline.common.documents import Feature, Features
from pipeline.common.ragged import Array, Ragged, offsets_of
from pipeline.datasets.containers.base import RecordBytesContainer
from pipeline.datasets.containers.example import MalformedRecord
from pipeline.datasets.containers.shard_reader import Record

GROUP_BYTES = 1 << 20  # of the rows that are compressed together; it decides a shard's bytes
_TYPES = {"bytes": (str,), "int64": (int,), "float64": (float,), "bool": (bool,)}  # of JSON, by `Feature.dtype`
_BYTES_PER_TOKEN = 4.3
_COMPRESSED_SHARE = 0.4


class TextContainer(RecordBytesContainer):
    """A container for rows of text and other JSON values."""

    format_version = 3
    holds_text = True
    holds_tokens = False
    why_no_compression = None
    compressions = ("gzip", "zstd")

    @property
    def bytes_per_id(self) -> float:
        text_bytes = 1 if self.vocab_size <= 256 else _BYTES_PER_TOKEN
        return text_bytes * (1 if self.config.compression == "none" else _COMPRESSED_SHARE)

    def encode(self, features: Features) -> Ragged:
        columns = [np.asarray(values).tolist() for values in features.values()]
        rows = (dict(zip(features, values, strict=True)) for values in zip(*columns, strict=True))
        lines = [msgspec.json.encode(row) + b"\n" for row in rows]
        return Ragged(np.frombuffer(b"".join(lines), np.uint8), offsets_of(list(map(len, lines))))


def groups_of(blocks: Iterable[Ragged]) -> Iterator[Ragged]:
    """The blocks' records, in groups that end with the record that reaches `GROUP_BYTES`, however they were cut."""
    held: list[Ragged] = []
    room = GROUP_BYTES
    for block in blocks:
        while len(block.values) >= room:
            end = int(np.searchsorted(block.offsets, room))
            yield Ragged.concatenate([*held, block.slice(0, end)])
            block = block.slice(end, len(block))
            held = []
            room = GROUP_BYTES
        held.append(block)
        room -= len(block.values)
    if room < GROUP_BYTES:
        yield Ragged.concatenate(held)


def is_list(feature: Feature) -> bool:
    """Whether a row holds a list for this feature, and not a single value."""
    return feature.length is None and feature.max_length is None


def record_of(row: object, features: Mapping[str, Feature]) -> Record:
    """A row as arrays, in which a null has no items. Raises `MalformedRecord`."""
    if not isinstance(row, dict) or row.keys() != features.keys():
        raise MalformedRecord(f"the row does not have the manifest's fields, {sorted(features)}")
    return {name: _array_of(name, row[name], feature) for name, feature in features.items()}


def _array_of(name: str, value: Any, feature: Feature) -> Array:
    items = [] if value is None else value if is_list(feature) and isinstance(value, list) else [value]
    if any(type(item) not in _TYPES.get(feature.dtype, ()) for item in items):
        raise MalformedRecord(f"field {name} is not {feature.dtype}, as the manifest says")
    if feature.dtype == "bytes":
        return np.array([item.encode() for item in items], object)
    try:
        return np.array(items, feature.dtype)
    except OverflowError as error:
        raise MalformedRecord(f"field {name} does not fit {feature.dtype}") from error
