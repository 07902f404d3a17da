"""The filters, one file each. `base.py` says what a filter is, and `planning/filters.py` checks and prepares them."""

import importlib

from pipeline.steps.base import Filter

WHERE = "where"
FUNCTION = "function"
CONTAMINATED = "contaminated"

# Each kind's module and class. A module is imported only by a run that uses it.
FILTERS = {
    WHERE: ("where", "Where"),
    "gopher_quality": ("gopher_quality", "GopherQuality"),
    "gopher_repetition": ("gopher_repetition", "GopherRepetition"),
    "language": ("language", "Language"),
    FUNCTION: ("user_function", "UserFunction"),
    CONTAMINATED: ("decontaminate.step", "Decontaminate"),
}
NAMED_FILTERS = [kind for kind in FILTERS if kind not in (WHERE, FUNCTION, CONTAMINATED)]  # that --filter takes


def filter_class(kind: str) -> type[Filter]:
    module, name = FILTERS[kind]
    found: type[Filter] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return found
