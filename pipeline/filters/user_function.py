"""The user's own filter: a function that gets a record, and returns whether to keep it, or a new record.

Planning saves the function's code in the work folder, and workers run that copy. So they need not find the user's
file, and all of them run the same version even if it is edited meanwhile.
"""

import dis
import importlib
import importlib.util
import inspect
import os
import pickle
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.errors import SettingsError, did_you_mean, printable, quote
from pipeline.filters.base import Answer, Candidate, Drop, Filter, FilterFailed
from pipeline.settings.filters import FilterSpec

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
_RECORDS_ASKED_TWICE = 50
_RETURN_VALUES = "Return True to keep the record, False to drop it, or a dictionary to take its place."

# Code that uses only these modules, and none of these built-in functions, gives answers that follow from its source.
_PLAIN_MODULES = {
    *("__future__", "abc", "base64", "bisect", "builtins", "collections", "copy", "copyreg", "dataclasses", "enum"),
    *("functools", "hashlib", "heapq", "html", "itertools", "json", "math", "operator", "re", "statistics", "string"),
    *("textwrap", "types", "typing", "unicodedata", "urllib.parse", "zlib"),
}
_READING_FUNCTIONS = {"open", "input", "eval", "exec", "__import__"}


class SavedModule(NamedTuple):
    """The module of a function that was named as MODULE:FUNCTION."""

    name: str
    package: str
    path: str
    source: bytes | None  # None for a compiled module

    @property
    def is_self_contained(self) -> bool:
        try:
            return self.source is not None and is_self_contained(compile(self.source, self.path, "exec"))
        except (SyntaxError, ValueError):  # loading it reports that
            return False


class UserFunction(Filter):
    """Calls the function for each record. `data` is the pickle of a `SavedModule`, or of the function itself."""

    may_replace = True

    def __init__(self, spec: FilterSpec, data: bytes) -> None:
        self._name = printable(spec.argument)
        self._records_seen = 0
        try:
            loaded = pickle.loads(data)
            if isinstance(loaded, SavedModule):
                loaded = _run_module(loaded, spec)
        except (Exception, SystemExit) as error:
            fix = "Fix that."
            if isinstance(error, ImportError):
                fix = "Install what it imports; for a remote runner, with --requirements_file or --extra_package."
            raise SettingsError(f"--filter {self._name} cannot be loaded: {describe_error(error)}", fix) from error
        self._function = _function_in(loaded, spec.argument) if isinstance(loaded, types.ModuleType) else loaded

    @property
    def declared_version(self) -> str | None:
        """The function's attribute `version`, by which its author vouches for all that it reads."""
        version = getattr(self._function, "version", None)
        return str(version) if isinstance(version, str | int | float) else None

    def judge(self, candidates: Sequence[Candidate]) -> list[Answer]:
        answers = []
        for position, candidate in enumerate(candidates):
            answer = self._answer(position, candidate.record)
            self._records_seen += 1
            if self._records_seen <= _RECORDS_ASKED_TWICE:
                self._check_same(position, answer, self._answer(position, candidate.record))
            answers.append(answer)
        return answers

    def _answer(self, position: int, record: Mapping[str, Any]) -> Answer:
        given = _copied(record)
        try:
            returned = self._function(given)
        except (Exception, SystemExit) as error:
            what = f"--filter {self._name} raised {describe_error(error)}"
            raise FilterFailed(position, what, "Fix the function. It gets each record as a dictionary.") from error
        if isinstance(returned, Mapping):
            return dict(returned)
        if not isinstance(returned, bool | np.bool_ | re.Match | None):
            what = f"--filter {self._name} returned a value of type {type(returned).__name__}"
            raise FilterFailed(position, what, _RETURN_VALUES)
        if returned and any(given.get(name, value) != value for name, value in record.items() if value == value):
            what = f"--filter {self._name} changed the record, and did not return it"
            raise FilterFailed(position, what, "To keep the changes, return the record. Otherwise change a copy.")
        return None if returned else Drop()

    def _check_same(self, position: int, first: Answer, second: Answer) -> None:
        """Refuses a function that keeps state or draws lots, since its result would depend on the workers."""
        if type(first) is not type(second):
            raise FilterFailed(
                position,
                f"--filter {self._name} gave two different answers for this record",
                "Let it depend on the record alone. For copies use --dedupe, and for a random sample --repeat 0.1.",
            )


def _copied(value: Any) -> Any:
    """A copy of a record's dictionaries and lists, which a function may change."""
    if isinstance(value, dict):
        return {name: _copied(item) for name, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value


def is_self_contained(code: types.CodeType) -> bool:
    """Whether some code opens no file, and imports only modules that open none."""
    modules = names_in(code, "IMPORT_NAME")
    return all(map(is_plain_module, modules)) and _READING_FUNCTIONS.isdisjoint(global_names_in(code))


def is_plain_module(name: str) -> bool:
    name = name.removeprefix("_") if name != "__future__" else name  # such as _functools, which is its part in C
    return name in _PLAIN_MODULES or name.partition(".")[0] in _PLAIN_MODULES


def global_names_in(code: types.CodeType) -> Iterator[str]:
    return names_in(code, "LOAD_GLOBAL", "LOAD_NAME")


def names_in(code: types.CodeType, *operations: str) -> Iterator[str]:
    """The names that these operations take in some code, and in its inner functions."""
    yield from (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant, *operations)


def save_module(entry: str) -> SavedModule:
    """Finds the module of MODULE:FUNCTION, on Python's path or else in the current folder."""
    name = entry.partition(":")[0]
    if os.getcwd() not in map(os.path.abspath, sys.path):
        sys.path.append(os.getcwd())  # workers inherit it, for whatever the module imports
    importlib.invalidate_caches()
    try:
        found = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        found = None
    except Exception as error:
        raise SettingsError(f"--filter {entry} cannot be loaded: {describe_error(error)}", "Fix that.") from error
    if not found:
        raise SettingsError(
            f"--filter {printable(entry)}: there is no module {quote(name)}",
            "For the function keep in rules.py, write rules:keep, and run in that folder or add it to PYTHONPATH.",
        )
    path = found.origin or ""
    source = None
    if path.endswith(".py"):
        with open(path, "rb") as file:
            source = file.read()
    return SavedModule(name, found.parent or "", path, source)


def _run_module(saved: SavedModule, spec: FilterSpec) -> types.ModuleType:
    """The saved source as a module, under a name that no other version of it has.

    One that reads files is run once in each process, since it may load a large model. Any other starts afresh.
    """
    if saved.source is None:
        return importlib.import_module(saved.name)
    name = f"{saved.name}_{spec.version}"
    if spec.is_self_contained or name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = saved.path
        module.__package__ = saved.package
        try:
            exec(compile(saved.source, saved.path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _function_in(module: types.ModuleType, entry: str) -> Callable[..., Any]:
    name = entry.partition(":")[2]
    function: Any = module
    for key in name.split("."):
        function = getattr(function, key, None)
    if not callable(function):
        raise SettingsError(
            f"--filter {printable(entry)}: that module has no function {quote(name)}",
            did_you_mean(name, vars(module)) + "Name one that it defines.",
        )
    if inspect.iscoroutinefunction(function):
        raise SettingsError(f"--filter {printable(entry)} is an async function", "Define it with a plain def.")
    return function  # type: ignore[no-any-return]


def describe_error(error: BaseException) -> str:
    """An exception on one line, with its place in the user's own code."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((_OUR_FOLDER, "<frozen"))]
    in_first_file = [frame for frame in theirs if frame.filename == theirs[0].filename]
    place = f" (at {in_first_file[-1].filename}, line {in_first_file[-1].lineno})" if theirs else ""
    return printable(f"{type(error).__name__}: {str(error)[:300]}{place}")
