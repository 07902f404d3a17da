"""Tokenized documents, and the features that records are built from.

A feature's values are integers (any int64), floats (stored as float32) or byte strings. Byte strings are `bytes`
objects in an array of dtype `object`, both when they are written and when they are read.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from pipeline.common.ragged import Array, Ragged, offsets_of

LEAST_COST = 32  # tokens that a record or a segment counts as at least, so that a batch of tiny ones stays small
BANDS = 32  # in the per-document column "bands", which --near_dedupe adds
IGNORED = -100  # the label that transformers' losses ignore
MASK = (0, 1)  # the `Feature.bounds` of a mask
CONTENT_KEYS = "content_keys"  # a per-document column; see `content_keys_of`
UNEDITED = "unedited"  # another: the digest of the text as it was read, or 0
IS_MASKED = "is_masked"  # whether that digest would let someone guess what a step has hidden, and so is never stored

_DTYPE_BY_KIND = {"i": "int64", "f": "float32", "O": "bytes", "b": "bool"}

# The per-document columns that every document has. The first two are its id, which leads back to a file and a line.
_STANDARD_COLUMNS = [
    ("input_split", "<u4"),  # among all of the job's
    ("index", "<u8"),  # among the records read from that input split, skipped ones included
    ("input", "<u4"),
    ("digest", "<u8", (2,)),  # hashes of its content and labels, and of its first prompt
    ("number", "<i8"),  # among the job's documents that fit a record; random choices are drawn from it
    ("copy", "<u2"),  # 0, or which repeat this is
    ("truncated", "<i8"),  # how many of the stored tokens are still to be cut off
    ("record", "<u4"),  # once packed, the record that holds it, counted in its group
    ("offset", "<i8"),  # in its token file
]


class Column(NamedTuple):
    """A column's name and NumPy type."""

    name: str
    dtype: str
    holds_tokens: bool = False  # whether its values are token ids, which the accounting counts


TEXT_COLUMN = Column("utf8", "u1")  # each document's text after the steps, in a job that carries it past tokenizing


def count_content_keys(near_dedupe: bool) -> int:
    return 1 + BANDS if near_dedupe else 1


def content_keys_of(rows: Array) -> Array:
    """For each document, the keys by which other datasets know it: a digest, followed by any bands.

    They have a column of their own only where they differ from the keys that de-duplication compares.
    """
    names = rows.dtype.names or ()
    if CONTENT_KEYS in names:
        return rows[CONTENT_KEYS]
    return np.hstack([rows["digest"][:, :1], rows["bands"]]) if "bands" in names else rows["digest"][:, :1]


@dataclass(frozen=True)
class Schema:
    """The columns of a job's documents. A per-token column has any number of values for each document."""

    per_token: tuple[Column, ...] = ()
    per_document: tuple[Column, ...] = ()

    @functools.cached_property
    def row(self) -> np.dtype[Any]:
        """The type of a row: one document's per-document columns, and the length of each per-token column."""
        declared = [(column.name, column.dtype) for column in self.per_document]
        return np.dtype([*_STANDARD_COLUMNS, ("lengths", "<i8", (len(self.per_token),)), *declared])

    @functools.cached_property
    def widths(self) -> Array:
        """The bytes that a value of each per-token column takes."""
        return np.array([np.dtype(column.dtype).itemsize for column in self.per_token], np.int64)

    def new_rows(self, count: int) -> Array:
        return np.zeros(count, self.row)

    def sizes(self, rows: Array) -> Array:
        """The bytes that each document's per-token columns take."""
        sizes: Array = rows["lengths"] @ self.widths
        return sizes

    def stored_tokens(self, rows: Array) -> Array:
        """Each document's number of tokens, with those that are still to be cut off."""
        tokens: Array = rows["lengths"] @ np.array([column.holds_tokens for column in self.per_token], np.int64)
        return tokens

    def tokens(self, rows: Array) -> Array:
        """Each document's number of tokens."""
        tokens: Array = self.stored_tokens(rows) - rows["truncated"]
        return tokens


@dataclass(frozen=True)
class Documents:
    """A batch of tokenized documents.

    `rows` holds the per-document columns, as in `rows["index"]`, and `column("text")` gives a per-token one. Each
    document's per-token columns lie side by side in `data`, so that a stage can move it without knowing them.
    """

    schema: Schema
    data: Ragged  # of bytes
    rows: Array

    @classmethod
    def of(cls, schema: Schema, columns: Mapping[str, Ragged | Array], rows: Array) -> Self:
        """Documents with all the per-token `columns`. Per-document columns that are not given come from `rows`."""
        rows = rows.copy()
        for column in schema.per_document:
            if column.name in columns:
                rows[column.name] = columns[column.name]
        pieces = []
        for position, column in enumerate(schema.per_token):
            given = columns[column.name]
            assert isinstance(given, Ragged)
            rows["lengths"][:, position] = given.lengths
            values = np.ascontiguousarray(given.values, column.dtype)
            pieces.append(Ragged(values.view(np.uint8), given.offsets * values.itemsize))
        if len(pieces) == 1:
            return cls(schema, pieces[0], rows)
        document_by_document = np.arange(len(pieces) * len(rows)).reshape(len(pieces), -1).T.ravel()
        interleaved = Ragged.concatenate(pieces).take(document_by_document)
        return cls(schema, Ragged(interleaved.values, interleaved.offsets[:: len(pieces)]), rows)

    @classmethod
    def concatenate(cls, batches: Sequence["Documents"]) -> Self:
        data = Ragged.concatenate([batch.data for batch in batches])
        return cls(batches[0].schema, data, np.concatenate([batch.rows for batch in batches]))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def tokens(self) -> Array:
        """Each document's number of tokens."""
        return self.schema.tokens(self.rows)

    def column(self, name: str) -> Ragged:
        """The per-token column of this name."""
        columns = self.schema.per_token
        position = [column.name for column in columns].index(name)
        data = self.data
        if len(columns) > 1:
            pieces = Ragged(data.values, offsets_of((self.rows["lengths"] * self.schema.widths).ravel()))
            data = pieces.take(np.arange(position, len(pieces), len(columns)))
        values = data.values.view(columns[position].dtype)
        return Ragged(values, data.offsets // values.itemsize)

    def with_columns(self, columns: Mapping[str, Ragged | Array]) -> "Documents":
        """The same documents, with new values in these per-token columns."""
        names = [column.name for column in self.schema.per_token]
        others = {name: self.column(name) for name in names if name not in columns}
        return Documents.of(self.schema, {**others, **columns}, self.rows)

    def slice(self, start: int, stop: int) -> "Documents":
        return Documents(self.schema, self.data.slice(start, stop), self.rows[start:stop])

    def take(self, indices: Array) -> "Documents":
        return Documents(self.schema, self.data.take(indices), self.rows.take(indices))

    def cut(self, offsets: Array) -> "Documents":
        """Cuts documents of one per-token column into segments, which keep their documents' ids.

        `offsets` count tokens from the start of the batch, and include the start and the end of every document.
        """
        (column,) = self.schema.per_token
        tokens = self.column(column.name)
        owners = np.searchsorted(tokens.offsets, offsets[:-1], "right") - 1
        return Documents.of(self.schema, {column.name: Ragged(tokens.values, offsets)}, self.rows.take(owners))


@dataclass(frozen=True)
class RecordBatch:
    """The contents of some output records, before their features are built.

    A segment is a document or a piece of one. Record i holds the segments from `firsts[i]` up to `firsts[i + 1]`.
    """

    segments: Documents
    firsts: Array

    def __len__(self) -> int:
        return len(self.firsts) - 1

    @property
    def tokens(self) -> Array:
        """Each record's number of tokens."""
        return Ragged(self.segments.tokens, self.firsts).sums()

    def slice(self, start: int, stop: int) -> "RecordBatch":
        firsts = self.firsts[start : stop + 1]
        return RecordBatch(self.segments.slice(firsts[0], firsts[-1]), firsts - firsts[0])


@dataclass(frozen=True)
class Positions:
    """A feature of position ids: each row counts from 0 in each of its segments, and is padded with 0 to `length`.

    Only the segments' lengths are held, from which it is written much faster than from an array.
    """

    segments: Ragged  # for each row, its segments' lengths
    length: int


Rows = Array | Ragged | Positions  # one for each record: a 2-D array, or a Ragged where lengths vary
Features = Mapping[str, Rows]  # a block of records, by feature name


@dataclass(frozen=True)
class Feature:
    """How the manifest describes one feature."""

    length: int | None  # None: it varies
    dtype: str = "int64"  # or "float32" or "bytes"; beside text, "float64" or "bool" too
    max_length: int | None = None
    token_ids: bool = False  # whether every value is an id of the tokenizer
    counted: bool = False  # whether its positions are the accounting's `written` and `padding`
    nonzero_unless_padding: str | None = None  # the feature that tells its padding
    # Only for writing: the manifest leaves these out.
    bounds: tuple[int, int] | None = field(default=None, compare=False)  # the lowest and highest possible integer
    class_names: tuple[str, ...] = field(default=(), compare=False)  # by id, for a container to store


def dtype_of(values: Array) -> str:
    """The `Feature.dtype` of values that were read from a record."""
    return "float64" if values.dtype == np.float64 else _DTYPE_BY_KIND[values.dtype.kind]


def aligned_with(name: str, features: Mapping[str, Feature]) -> str | None:
    """The feature of varying length for whose tokens `name` has one value each, as `loss_mask` has for `text`.

    That is the counted feature with the same `max_length`. If there are several, it is the one that `name` starts
    with, as `chosen_loss_mask` starts with `chosen`.
    """
    feature = features[name]
    if feature.counted or feature.max_length is None:
        return None
    matches = [key for key, other in features.items() if other.counted and other.max_length == feature.max_length]
    if len(matches) > 1:
        matches = [key for key in matches if name.startswith(f"{key}_")]
    return matches[0] if len(matches) == 1 else None
