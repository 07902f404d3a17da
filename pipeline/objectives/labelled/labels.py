"""Reads labels, and turns them into the ids of their classes.

A run may know all the names only once it has read the whole corpus. Until then a label travels as a code, which is
a float: the number itself, the position of a name that is known, or else the hash of the name. NaN is no label.
"""

import functools
import itertools
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import xxhash

from pipeline.common.documents import IGNORED as IGNORED
from pipeline.common.errors import BadRecord, DataError, Problem, did_you_mean, plural, quote
from pipeline.common.ragged import Array
from pipeline.common.values import NamedClass, as_list, as_scalar, describe, listing
from pipeline.objectives.kept_fields import commonest_type
from pipeline.objectives.layouts import FieldType, FieldTypes

UNLABELLED = -1
MAX_CLASSES = 100_000
DASH = "-"  # SNLI's label for an example on which its annotators did not agree
MISSING_VALUES = {"nan", "null", "<na>", "n/a", "#n/a"}  # as tables spell them; not "none", which is a usual class
_MAX_NAMES_SEARCHED = 100  # for one that is like an unknown label
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_NUMBERS_WITH_COMMAS = re.compile(r"-?\d+(, ?\d+)+|\[\s*['\"\d].*\]", re.DOTALL)  # or a list that NumPy printed
_NAME_THEM = "If the labels are names, list them with --labels"

OUTSIDE = "O"  # the tag of what is in no span
SPAN_TAG = re.compile(r"O|[BIESLUM]-.+")  # in the schemes BIO, BIOES and BILOU
MAX_LISTABLE = 200  # among more names than a user would list, some look like mistakes by chance
_BRACKETED = re.compile(r"\[.*[,'\"].*\]|\(['\"].*\)|\{['\"].*\}")
_LIST_SEPARATOR = re.compile(r"\s*[,;|]\s*")
_IF_MEANT = "If they are classes, list all the classes with --labels."


class LabelReader:
    """Checks each label against the job's type of labels, and gives its code."""

    def __init__(self, types: FieldTypes) -> None:
        self._type = types.label.item
        self._names = types.label_names
        self._positions = {name: position for position, name in enumerate(types.label_names)}
        parsed_names = [as_scalar(name) for name in types.label_names]
        # Among such names as 1 to 5 stars, a label of 1 is the name and not the second class.
        self._has_numbers_as_names = any(type(parsed) in (int, float) for parsed in parsed_names)
        self._by_value = {_value_key(parsed): position for position, parsed in enumerate(parsed_names)}
        self._read_usual = functools.lru_cache(4096, typed=True)(self._read)

    def codes(self, labels: Sequence[object], field: str, is_list: bool, names_seen: Counter[str]) -> list[float]:
        """The code of each label. Their classes are counted in `names_seen`. Raises `BadRecord`."""
        codes = []
        for number, label in enumerate(labels, 1):
            try:
                code, name = (self._read_usual if type(label) in (str, int) else self._read)(label)
            except _BadLabel as bad:
                what = f"item {number} of field {quote(field)}" if is_list else f"field {quote(field)}"
                raise BadRecord(f"{what} {bad.complaint}", bad.fix, bad.found) from None
            codes.append(code)
            if name is not None:
                names_seen[name] += 1
        check_class_count(len(names_seen))
        return codes

    def _read(self, label: object) -> tuple[float, str | None]:
        """A label's code, and the name of its class. Raises `_BadLabel`."""
        label = _decoded(label) if isinstance(label, bytes) else label
        parsed = _parsed(label)
        if parsed is None:
            return math.nan, None
        if not isinstance(parsed, str | int | float):
            raise _BadLabel("is not a label", found=describe(label))
        if self._positions:
            code = self._position(label, parsed)
            return code, None if math.isnan(code) else self._names[int(code)]
        if isinstance(parsed, str) and _NUMBERS_WITH_COMMAS.fullmatch(parsed):
            fix = 'Write a number as 3.5, and a list as [3, 5] or ["a", "b"]'
            raise _BadLabel("is neither a number nor a list", f"{fix}. {_NAME_THEM}", describe(label))
        if self._type != "text":
            code = self._number(parsed)
            return code, None if self._type == "float" or math.isnan(code) else str(int(code))
        if parsed in (UNLABELLED, IGNORED):
            return math.nan, None
        if not isinstance(label, str | NamedClass):
            raise _BadLabel(
                "is not a name, where the first records have names", "List the names with --labels", describe(label)
            )
        name = label.name if isinstance(label, NamedClass) else label.strip()
        return code_of_name(name), name

    def _position(self, label: object, parsed: str | float) -> float:
        """The position of a label among the names that are known."""
        name = label.name if isinstance(label, NamedClass) else str(label).strip()
        if name in self._positions:
            return self._positions[name]
        if not isinstance(label, NamedClass):
            if _value_key(parsed) in self._by_value:
                return self._by_value[_value_key(parsed)]
            if isinstance(parsed, bool) and _value_key(int(parsed)) in self._by_value:
                return self._by_value[_value_key(int(parsed))]
            if parsed in (UNLABELLED, IGNORED):
                return math.nan
            is_position = not isinstance(parsed, str) and 0 <= parsed < len(self._names) and parsed % 1 == 0
            if is_position and not self._has_numbers_as_names:
                return float(parsed)
        hint = did_you_mean(name, self._names) if len(self._names) <= _MAX_NAMES_SEARCHED else ""
        fix = f"{hint}Fix the record, list all the labels with --labels"
        if "," in self._names[0]:
            fix += " (with spaces between them, not commas)"
        raise _BadLabel(
            f"is not among the {plural(len(self._names), 'label')}: {listing(self._names)}",
            fix,
            f"the class {quote(name)}" if isinstance(label, NamedClass) else describe(label),
        )

    def _number(self, parsed: str | float) -> float:
        found = describe(parsed)
        if isinstance(parsed, str):
            raise _BadLabel("is text, where the first records have numbers", _NAME_THEM, found)
        if self._type == "float":
            if abs(parsed) > _LARGEST_FLOAT:
                raise _BadLabel("does not fit float32", found=found)
            return float(parsed)
        if parsed in (UNLABELLED, IGNORED):
            return math.nan
        if not 0 <= parsed < MAX_CLASSES:
            raise _BadLabel(f"is no class: those are numbered from 0 to {MAX_CLASSES - 1:,}", _NAME_THEM, found)
        if parsed != int(parsed):
            raise _BadLabel("is not the number of a class", "For one number an example, pass --regression", found)
        return float(parsed)


class _BadLabel(Exception):
    """A label cannot be read. `complaint` completes a sentence whose subject is the label's field."""

    def __init__(self, complaint: str, fix: str = "Fix the record", found: str = "") -> None:
        super().__init__(complaint)
        self.complaint = complaint
        self.fix = fix
        self.found = found


def _decoded(label: bytes) -> str:
    try:
        return label.decode()
    except UnicodeDecodeError:
        raise _BadLabel("is not valid UTF-8") from None


def class_ids(codes: Array, types: FieldTypes, names: Sequence[str]) -> Array:
    """Each code's position in the dataset's `names`, or `IGNORED`."""
    ids = np.full(len(codes), IGNORED)
    is_labelled = ~np.isnan(codes)
    if types.label_names or types.label.item != "text":
        ids[is_labelled] = codes[is_labelled]
    else:
        known, positions = _sorted_codes(tuple(names))
        if DASH not in names:
            is_labelled &= codes != code_of_name(DASH)
        ids[is_labelled] = positions[np.searchsorted(known, codes[is_labelled])]
    return ids


@functools.lru_cache(1)
def _sorted_codes(names: tuple[str, ...]) -> tuple[Array, Array]:
    codes = np.array(list(map(code_of_name, names)))
    return np.sort(codes), np.argsort(codes)


def code_of_name(name: str) -> float:
    """The code of a name whose position is not known yet."""
    return float(xxhash.xxh3_64_intdigest(name.encode("utf-8", "surrogatepass")) >> 11)  # all that a float holds


def check_class_count(count: int) -> None:
    """Refuses a number of classes that suggests the wrong field."""
    if count > MAX_CLASSES:
        raise DataError(
            f"the labels have over {MAX_CLASSES:,} different names", "Check that the right field is read as the label."
        )


def infer_label_type(values: Sequence[object], are_tags: bool) -> FieldType | None:
    """The type that most labels have, or None if no value is a label."""
    filled = [as_list(value) for value in values if not is_unlabelled(value)]
    lists = [value for value in filled if isinstance(value, list)]
    is_list = are_tags or 2 * len(lists) > len(filled)
    written = list(itertools.chain.from_iterable(lists)) if is_list else filled
    items = list(map(_parsed, written))
    if any(isinstance(item, str) for item in items):  # beside "mixed", "true" and "false" are names too
        items = [
            as_written if isinstance(item, bool) else item for as_written, item in zip(written, items, strict=True)
        ]
    item_type = commonest_type([item for item in items if item not in (UNLABELLED, IGNORED)])
    if item_type is None:
        return None
    return FieldType("integer" if is_list and item_type == "float" else item_type, is_list)


def multi_hot_length(values: Sequence[object]) -> int | None:
    """The number of classes, if the labels seem to have a 0 or 1 for each."""
    lists = [items for items in map(as_list, values) if isinstance(items, list)]
    lengths = Counter(len(items) for items in lists if is_zeros_and_ones(items))
    for length, count in lengths.most_common(1):
        # Short ones may also list the classes 0 and 1, but then their lengths vary.
        if count == len(lists) or (length > 2 and 2 * count > len(lists)):
            return length or None
    return None


def is_zeros_and_ones(items: Sequence[object]) -> bool:
    return all(not isinstance(item, NamedClass) and _parsed(item) in (0, 1) for item in items)


def hot_classes(items: Sequence[object]) -> list[int]:
    """The positions of the ones among some zeros and ones."""
    return [position for position, item in enumerate(items) if _parsed(item)]


def _parsed(value: object) -> object:
    """A label as a value, so that 1 in JSON and "1" in CSV are the same. NaN is None."""
    if isinstance(value, bytes):
        value = value.decode("utf-8", "replace")
    if isinstance(value, float) and math.isnan(value):
        return None
    return as_scalar(value) if isinstance(value, str) else value


def _value_key(parsed: object) -> tuple[bool, object]:
    """A dictionary key under which 1 equals 1.0 but not True."""
    return isinstance(parsed, bool), parsed


def is_unlabelled(value: object) -> bool:
    """Whether a field's whole value means "no label": null, -1 or a dash."""
    return _parsed(value) in (None, UNLABELLED, DASH)


def doubtful_names(names: Counter[str], are_tags: bool) -> Iterator[Problem]:
    """Finds labels that look like mistakes. `names` counts how often each occurs."""
    missing = [] if are_tags else sorted(name for name in names if name.casefold() in MISSING_VALUES)
    if missing:
        yield Problem(
            f"some labels look like missing values: {listing(missing)}",
            "List the classes with --labels. Such a value is a class if it is listed, and else means no label.",
        )
    alike = _spelled_alike(names)
    if alike:
        yield Problem(f"some labels are spelled nearly alike: {listing(alike)}", f"Spell them alike. {_IF_MEANT}")
    strays = _stray_tags(names) if are_tags else []
    if strays:
        yield Problem(
            f"most tags are O or start with B- or I-, but some do not: {listing(strays)}",
            f"Look for a typing error, or a header or comment that was read as a word. {_IF_MEANT}",
        )
    joined = [] if are_tags else sorted(name for name in names if _looks_like_list(name, names))
    if joined:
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
    items = _LIST_SEPARATOR.split(name)
    return bool(_BRACKETED.fullmatch(name)) or (len(items) > 1 and any(item in names for item in items))
