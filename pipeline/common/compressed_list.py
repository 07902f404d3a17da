"""A list that is held compressed, for the lists that have an item for each file of a huge job.

As Python objects, ten million files take over 3 GB. As pages of compressed JSON they take a tenth of that or less.
"""

import functools
import heapq
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar, overload

from pipeline.common.hashing import from_json, json_bytes

T = TypeVar("T")

LONG = 1 << 18  # a list of up to this many items stays a plain list


@dataclass(frozen=True)
class CompressedList(Sequence[T]):
    """A sequence that never changes, and is quick to read in order. A subclass sets `item_type`."""

    item_type: ClassVar[Any]
    page_items: ClassVar[int] = 1024

    pages: list[bytes] = field(default_factory=list, repr=False)
    length: int = 0

    @classmethod
    def of(cls, *iterables: Iterable[T]) -> Self:
        """The items of some iterables, end to end."""
        pages = []
        length = 0
        for page in batched(itertools.chain(*iterables), cls.page_items):
            pages.append(zlib.compress(json_bytes(page), level=1))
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
        for page in self.pages:
            yield from _items(page, self.item_type)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[position] for position in range(self.length)[index]]
        page, position = divmod(range(self.length)[index], self.page_items)
        item: T = _recent_items(self.pages[page], self.item_type)[position]
        return item


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Cuts items into lists of `size`. The last may be shorter."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def _items(page: bytes, item_type: Any) -> Any:
    return from_json(zlib.decompress(page), list[item_type])


_recent_items = functools.lru_cache(2)(_items)
