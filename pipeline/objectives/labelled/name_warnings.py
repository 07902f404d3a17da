"""Warnings about the class names found in the data, where any misread text becomes a class of its own."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator

from pipeline.json_terms import listing

SPAN_TAG = re.compile(r"O|[BIESLUM]-.+")  # in the schemes BIO, BIOES and BILOU
_MISSING_VALUES = {"nan", "null", "<na>", "n/a", "#n/a"}  # not "none", which is a usual class
_BRACKETED = re.compile(r"\[.*\]|\(['\"].*\)|\{['\"].*\}")
_LIST_SEPARATOR = re.compile(r"\s*[,;|]\s*")
_IF_MEANT = "If that is meant, list the classes with --labels."


def about_names(names: Counter[str], are_tags: bool) -> Iterator[str]:
    """The warnings about some names, each with the number of times that it was read."""
    if missing := sorted(name for name in names if name.casefold() in _MISSING_VALUES):
        yield (
            f"Some labels look like missing values, and are classes: {listing(missing)}. "
            f"Leave the label of an unlabelled example empty or null. {_IF_MEANT}"
        )
    if alike := _spelled_alike(names):
        yield f"Some labels are spelled nearly alike, and are different classes: {listing(alike)}. {_IF_MEANT}"
    if are_tags and (strays := _stray_tags(names)):
        yield (
            f"Most tags are O or start with B- or I-, but some do not, and are classes too: {listing(strays)}. "
            f"Look for a typing error, or a header or comment that was read as a word. {_IF_MEANT}"
        )
    if not are_tags and (joined := sorted(name for name in names if _looks_like_list(name, names))):
        yield (
            f"Some labels look like lists, and are each one class: {listing(joined)}. "
            f'For several classes an example, write every label as a JSON list, such as ["a", "b"]. {_IF_MEANT}'
        )


def _spelled_alike(names: Counter[str]) -> list[str]:
    """The names that differ only in their Unicode form, in what joins their words, or by a full stop."""
    groups = defaultdict(list)
    for name in sorted(names):
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        groups[re.sub(r"[-_\s]+", " ", plain)].append(name)
    # Case alone has a warning of its own.
    return [name for group in groups.values() if len(set(map(str.casefold, group))) > 1 for name in group]


def _stray_tags(names: Counter[str]) -> list[str]:
    """The tags that mark no span, in a corpus where most do."""
    strays = sorted(name for name in names if not SPAN_TAG.fullmatch(name))
    has_spans = any(name.startswith(("B-", "I-")) for name in names)
    return strays if has_spans and 2 * sum(names[name] for name in strays) < names.total() else []


def _looks_like_list(name: str, names: Counter[str]) -> bool:
    parts = _LIST_SEPARATOR.split(name)
    return bool(_BRACKETED.fullmatch(name)) or (len(parts) > 1 and any(part in names for part in parts))
