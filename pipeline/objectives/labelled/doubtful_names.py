"""Finds the mistakes among class names that come from the data, where any misread text becomes a class of its own."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator

from pipeline.errors import Problem
from pipeline.json_terms import listing
from pipeline.objectives.labelled.labels import MISSING_VALUES

SPAN_TAG = re.compile(r"O|[BIESLUM]-.+")  # in the schemes BIO, BIOES and BILOU
MAX_LISTABLE = 200  # among more names than a user would list, some look like mistakes by chance
_BRACKETED = re.compile(r"\[.*[,'\"].*\]|\(['\"].*\)|\{['\"].*\}")
_LIST_SEPARATOR = re.compile(r"\s*[,;|]\s*")
_IF_MEANT = "If they are classes, list all the classes with --labels."


def doubtful_names(names: Counter[str], are_tags: bool) -> Iterator[Problem]:
    """What looks wrong about some names, each with the number of times that it occurs."""
    if not are_tags and (missing := sorted(name for name in names if name.casefold() in MISSING_VALUES)):
        yield Problem(
            f"some labels look like missing values: {listing(missing)}",
            "List the classes with --labels. Such a value is a class if it is listed, and else means no label.",
        )
    if alike := _spelled_alike(names):
        yield Problem(f"some labels are spelled nearly alike: {listing(alike)}", f"Spell them alike. {_IF_MEANT}")
    if are_tags and (strays := _stray_tags(names)):
        yield Problem(
            f"most tags are O or start with B- or I-, but some do not: {listing(strays)}",
            f"Look for a typing error, or a header or comment that was read as a word. {_IF_MEANT}",
        )
    if not are_tags and (joined := sorted(name for name in names if _looks_like_list(name, names))):
        yield Problem(
            f"some labels look like lists: {listing(joined)}",
            f'For several classes an example, write every label as a JSON list, such as ["a", "b"]. {_IF_MEANT}',
        )


def _spelled_alike(names: Counter[str]) -> list[str]:
    """The names that differ only in case, in their Unicode form, in what joins their words, or by a full stop."""
    groups = defaultdict(list)
    for name in sorted(names):
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        groups[re.sub(r"[-_\s]+", " ", plain)].append(name)
    words = (group for plain, group in groups.items() if re.search(r"\w", plain))  # not marks, such as - and _
    return [name for group in words if len(group) > 1 for name in group]


def _stray_tags(names: Counter[str]) -> list[str]:
    """The tags that mark no span, in a corpus where most do."""
    strays = sorted(name for name in names if not SPAN_TAG.fullmatch(name))
    has_spans = any(name.startswith(("B-", "I-")) for name in names)
    return strays if has_spans and 2 * sum(names[name] for name in strays) < names.total() else []


def _looks_like_list(name: str, names: Counter[str]) -> bool:
    parts = _LIST_SEPARATOR.split(name)
    return bool(_BRACKETED.fullmatch(name)) or (len(parts) > 1 and any(part in names for part in parts))
