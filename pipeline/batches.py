"""The types that the packages pass to one another."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Turn(NamedTuple):
    role: str  # a chat role, or "prompt", "completion", "inputs", "targets"
    text: str


@dataclass(frozen=True)
class LongText:
    """One document too long to hold. Its pieces must be read before the next document is."""

    pieces: Iterator[str]
    pieces_held: int = 0  # the first so many are in memory already


Document = str | list[Turn] | LongText

# Objectives that need one flag per token (counts in the loss, starts a sentence) keep it in the id's top bit.
MARK = np.uint32(1 << 31)
ID_BITS = np.uint32((1 << 31) - 1)


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@dataclass(frozen=True)
class TokenBatch:
    """Sequences of any lengths, as one flat array. Sequence i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def of(cls, sequences: Sequence[Array], dtype: Any) -> Self:
        values = np.concatenate(sequences, dtype=dtype, casting="unsafe") if sequences else np.empty(0, dtype)
        return cls(values, offsets_of(list(map(len, sequences))))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def slice(self, start: int, stop: int) -> "TokenBatch":
        offsets = self.offsets[start : stop + 1]
        return TokenBatch(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, indices: Array) -> "TokenBatch":
        import pyarrow as pa

        # As Arrow binary values, each sequence moves by one memcpy.
        buffers = [None, pa.py_buffer(self.offsets * self.values.itemsize), pa.py_buffer(self.values)]
        whole = pa.Array.from_buffers(pa.large_binary(), len(self), buffers)
        offsets = offsets_of(self.lengths[indices])
        values = np.empty(offsets[-1], self.values.dtype)
        for start, stop in spans_of(offsets, 1 << 20):
            taken = whole.take(indices[start:stop].astype(np.int64)).buffers()[2]
            count = offsets[stop] - offsets[start]
            values[offsets[start] : offsets[stop]] = np.frombuffer(taken, values.dtype, count)
        return TokenBatch(values, offsets)

    def wrapped(self, before: Sequence[int], after: Sequence[int]) -> "TokenBatch":
        """Each sequence with `before` in front of it and `after` behind it."""
        offsets = self.offsets + np.arange(len(self) + 1) * (len(before) + len(after))
        if len(self.values) > 256 * len(self):  # long sequences are quicker to copy one by one
            first, last = (np.array(ids, self.values.dtype) for ids in (before, after))
            return TokenBatch(
                np.concatenate([part for n in range(len(self)) for part in (first, self[n], last)]), offsets
            )
        values = np.empty(offsets[-1], self.values.dtype)
        own = np.ones(len(values), bool)
        places = [offsets[:-1] + i for i in range(len(before))] + [offsets[1:] + i for i in range(-len(after), 0)]
        for place, token in zip(places, [*before, *after], strict=True):
            values[place], own[place] = token, False
        values[own] = self.values
        return TokenBatch(values, offsets)


def spans_of(offsets: Array, size: int) -> Iterator[tuple[int, int]]:
    """Cuts sequences into runs of about `size` values, and at least one sequence."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1)
        yield start, stop
        start = stop


@dataclass(frozen=True)
class Positions:
    """Rows that count from 0 in each of their segments, and are then filled with 0. Known by the lengths alone, they
    are written much faster than as an array."""

    segments: TokenBatch  # for each row, its segments' lengths
    length: int


Rows = Array | TokenBatch | Positions  # one for each record: a 2-D array, or a TokenBatch where lengths vary
Features = Mapping[str, Rows]  # a run of records, by feature name


@dataclass(frozen=True)
class Feature:
    """How the manifest describes one feature."""

    length: int | None  # None: it varies
    dtype: str = "int64"
    max_length: int | None = None
    token_ids: bool = False
    counted: bool = False  # whether its positions are the ledger's `written` and `padding`
    nonzero_unless_padding: str | None = None  # the feature that tells its padding


class Counts(defaultdict[str, Counter[str]]):
    """Named counters in named groups, such as `counts["skipped"]["empty"]`."""

    def __init__(self, *sources: Mapping[str, Mapping[str, int]]) -> None:
        super().__init__(Counter)
        for source in sources:
            self.add(source)

    def add(self, other: Mapping[str, Mapping[str, int]]) -> None:
        for group, counts in other.items():
            self[group].update(counts)

    def plain(self) -> dict[str, dict[str, int]]:
        return {group: {name: int(n) for name, n in counts.items() if n} for group, counts in self.items()}


@dataclass(frozen=True)
class TokenizerInfo:
    """What the launcher learned about the tokenizer."""

    name: str
    kind: str  # "BPE", "Unigram", "WordPiece" or "WordLevel"
    library: str  # "tokenizers" or "sentencepiece"
    digest: str
    vocab_size: int
    roles: dict[str, int]  # "bos", "eos", "pad", "unk", "cls", "sep" and "mask", where there is one
    controls: dict[str, int]  # tokens that no text may give, by their literal
    added: dict[str, int] = field(default_factory=dict)  # tokens of their own that text does give
    requested: tuple[str, ...] = ()  # those of `added` that --add_tokens named
    sentinels: tuple[int, ...] = ()
    unknown: int | None = None  # what the model gives for text that it cannot spell
    missing_bytes: tuple[int, ...] = ()
    template_begins: bool = False
    context: int | None = None
    chat_template: str | None = None
    separator: tuple[int, ...] = ()
    begin: tuple[int, ...] = ()  # what --bos puts before each document
    pad: int = 0


class Encoder(Protocol):
    """Text to ids, with no template, truncation, padding or dropout. A call uses one core; threads may share it."""

    def encode(self, texts: Sequence[str], dtype: Any = np.uint32) -> TokenBatch: ...

    def encode_parts(self, parts: Sequence[str | int]) -> Array:
        """One sequence from texts and the control ids between them."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def vocabulary(self) -> dict[int, str]: ...
