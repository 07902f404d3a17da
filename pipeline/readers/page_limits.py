"""Finds the pages on which an HTML parser, whose work can grow with the square of their size, would stall.

The limits are of structure, so that every machine skips the same pages. Every page is checked, so NumPy picks out the
few tags that need a closer look.
"""

import re
from collections import defaultdict

import numpy as np

from pipeline.common.ragged import Array

_MAX_TAGS = 100_000
_MAX_OPTIONS = 20_000
_MAX_ATTRIBUTES = 5_000  # of one tag
_MAX_COPIED_BYTES = 150_000_000
_NODE_BYTES = 250  # of an element or an attribute in the parser's tree
_LONG_LINK_BYTES = 500  # links do not pile up, so only a long one matters

_FORMATTING_NAMES = b"a b big code em font i nobr s small strike strong tt u".split()
_FORMATTING_TAG = re.compile(rb"<(/?)(%b)(?=[\s/>])[^<>]*+>" % b"|".join(_FORMATTING_NAMES), re.IGNORECASE)
_START_TAG = re.compile(b"<[a-zA-Z][^<>]*")
_QUOTED = re.compile(rb""""[^"]*"|'[^']*'""")

_LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_STARTS_FORMATTING_NAME = np.zeros((256, 256), bool)  # by the first two bytes of a tag's name, in lower case
for _name in _FORMATTING_NAMES:
    _STARTS_FORMATTING_NAME[_name[0], list(_name[1:2] or b" \t\n\r\f\v/>")] = True


class Markup:
    """A page in UTF-8, and where its tags start."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._codes = np.frombuffer(content, np.uint8)
        self._starts = np.flatnonzero(self._codes == ord("<"))
        self._longest = np.diff(self._starts, append=len(content))  # that each tag can be
        self.tags = len(self._starts)

    def is_costly_to_parse(self) -> bool:
        return self.tags > _MAX_TAGS or self._has_many_options() or self._has_many_attributes() or self._copies_much()

    def _has_many_options(self) -> bool:
        return self.tags > _MAX_OPTIONS and self._content.lower().count(b"<option") > _MAX_OPTIONS

    def _has_many_attributes(self) -> bool:
        starts = self._starts[self._longest > 2 * _MAX_ATTRIBUTES].tolist()
        tags = filter(None, (_START_TAG.match(self._content, start) for start in starts))
        return any(len(_QUOTED.sub(b" ", tag[0]).split()) > _MAX_ATTRIBUTES for tag in tags)

    def _copies_much(self) -> bool:
        """Whether unclosed formatting tags, such as <font>, could fill the memory.

        A parser opens them all again in each later paragraph, though no more than three that are alike. So 16 kB of
        HTML can make a tree of 500 MB.
        """
        unclosed: defaultdict[bytes, list[bytes]] = defaultdict(list)  # by name
        copied_bytes = 0
        numbers = self._possible_formatting_tags()
        for number, start in zip(numbers.tolist(), self._starts[numbers].tolist(), strict=True):
            found = _FORMATTING_TAG.match(self._content, start)
            if not found:
                continue
            tag, is_end, name = found[0], found[1], found[2].lower()
            later_tags = self.tags - number
            if is_end and unclosed[name]:
                copied_bytes -= later_tags * _tree_bytes(unclosed[name].pop())
            elif not is_end and unclosed[name].count(tag) < 3 and (name != b"a" or len(tag) > _LONG_LINK_BYTES):
                unclosed[name].append(tag)
                copied_bytes += later_tags * _tree_bytes(tag)
            if len(unclosed[name]) ** 2 * _NODE_BYTES > 2 * _MAX_COPIED_BYTES:  # they have been copied that often
                return True
        return copied_bytes > _MAX_COPIED_BYTES

    def _possible_formatting_tags(self) -> Array:
        """The numbers of the tags whose names start as a formatting tag's does, less the links that cannot matter."""
        is_end = self._codes.take(self._starts + 1, mode="clip") == ord("/")
        names = self._starts + 1 + is_end
        first, second = _LOWER_CASE.take(self._codes.take([names, names + 1], mode="clip"))
        is_possible = _STARTS_FORMATTING_NAME[first, second]
        is_link = is_possible & (first == ord("a"))
        may_be_long = is_link & ~is_end & (self._longest > _LONG_LINK_BYTES)
        may_end_long = is_end & np.logical_or.accumulate(may_be_long)
        return np.flatnonzero(is_possible & (~is_link | may_be_long | may_end_long))


def _tree_bytes(tag: bytes) -> int:
    return _NODE_BYTES * len(tag.split()) + len(tag)
