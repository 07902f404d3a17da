"""Tells which features of a bare file hold token ids, since no manifest says so."""

import re
from collections.abc import Collection

from pipeline.batches.ragged import Array

_USUAL_NAMES = re.compile(r"text|inputs|targets|(\w+_)?tokens|(input|token)_ids")
# Whole words of a name, so that "spanish_tokens" is no span.
_OTHER_NUMBERS = re.compile(
    r"(?<![a-z])(masks?$|(position|segment|segmentation|type|weight|length|offset|span|time|timestamp|tag|count)s?"
    r"|index|indices|hash(es)?|num|n|(doc|document|example|sample|sequence|label)_?ids?)(?![a-z])"
)
_LABELS = re.compile(r"label|target")
_IGNORED_LABELS = (-100, -1)  # what trainers put where there is no loss


def holds_token_ids(name: str, longest: int, chosen: Collection[str]) -> bool:
    """Whether an int64 feature of up to `longest` values holds token ids. `chosen` are those that --feature names."""
    if chosen:
        return name in chosen
    name = name.lower()
    return not _OTHER_NUMBERS.search(name) and (longest > 1 or _USUAL_NAMES.fullmatch(name) is not None)


def outside_vocabulary(name: str, ids: Array, vocab_size: int) -> Array:
    """For each id, whether an embedding of this size has no row for it."""
    outside: Array = (ids < 0) | (ids >= vocab_size)
    if _LABELS.search(name.lower()):
        for ignored in _IGNORED_LABELS:
            outside &= ids != ignored
    return outside
