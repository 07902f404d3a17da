"""A list that is held compressed, for the lists that have an item for each file of a huge job.

As Python objects, ten million files take over 3 GB. As pages of compressed JSON they take a tenth of that, and all but
a short list's pages wait in a temporary file.
"""

import functools
import heapq
import itertools
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar, overload

from pipeline.common.hashing import ContentHash, from_json, json_bytes

T = TypeVar("T")

LONG = 1 << 18  # a list of up to this many items stays a plain list
MAX_BYTES_IN_MEMORY = 2 << 20  # of one list's pages


class Pages:
    """Compressed batches of items, which threads may read at once."""

    def __init__(self, stored: Iterable[bytes] = ()) -> None:
        self.offsets = [0]
        self.content = ContentHash()
        self._file = tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115 (it lives as long as we do)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        for page in stored:
            self._append_stored(page)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def append(self, items: Sequence[Any]) -> None:
        self._append_stored(zlib.compress(json_bytes(items), level=1))

    def _append_stored(self, page: bytes) -> None:
        self._file.seek(self.offsets[-1])
        self._file.write(page)
        self.content.update(page)
        self.offsets.append(self.offsets[-1] + len(page))

    def stored(self, number: int) -> bytes:
        """One page as it is stored, which is how `__init__` takes it."""
        with self._lock:
            self._file.seek(self.offsets[number])
            return self._file.read(self.offsets[number + 1] - self.offsets[number])

    def page(self, number: int, item_type: Any) -> Any:
        return from_json(zlib.decompress(self.stored(number)), list[item_type])

    def items(self, item_type: Any) -> Iterator[Any]:
        for number in range(len(self)):
            yield from self.page(number, item_type)


_recent_page = functools.lru_cache(2)(Pages.page)


@dataclass(frozen=True)
class CompressedList(Sequence[T]):
    """A sequence that never changes, and is quick to read in order. A subclass sets `item_type`."""

    item_type: ClassVar[Any]
    page_items: ClassVar[int] = 1024

    pages: Pages = field(default_factory=Pages, repr=False)
    length: int = 0

    @classmethod
    def of(cls, *iterables: Iterable[T]) -> Self:
        """The items of some iterables, end to end."""
        pages = Pages()
        length = 0
        for page in batched(itertools.chain(*iterables), cls.page_items):
            pages.append(page)
            length += len(page)
        return cls(pages, length)

    @classmethod
    def if_long(cls, items: Iterable[T]) -> Sequence[T]:
        """The items, as a plain list unless there are very many."""
        remaining = iter(items)
        first = list(itertools.islice(remaining, LONG + 1))
        return cls.of(first, remaining) if len(first) > LONG else first

    @classmethod
    def sorted(cls, items: Sequence[T], key: Callable[[T], Any]) -> Sequence[T]:
        """Sorts items. Over `LONG` of them are sorted in runs, which are compressed and then merged."""
        if len(items) <= LONG:
            return sorted(items, key=key)
        runs = [cls.of(sorted(run, key=key)) for run in batched(items, LONG)]
        return cls.of(heapq.merge(*runs, key=key))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[T]:
        return self.pages.items(self.item_type)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[position] for position in range(self.length)[index]]
        page, position = divmod(range(self.length)[index], self.page_items)
        item: T = _recent_page(self.pages, page, self.item_type)[position]
        return item


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Cuts items into lists of `size`. The last may be shorter."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
