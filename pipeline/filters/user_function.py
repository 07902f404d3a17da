"""The user's own filter: a function that gets a record, and returns whether to keep it.

Planning saves the function's code in the work folder, and workers run that copy. So they need not find the user's
file, and all of them run the same version even if it is edited meanwhile.
"""

import importlib
import importlib.util
import inspect
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pipeline.errors import SettingsError, did_you_mean, printable, quote
from pipeline.filters.base import Candidate, Drop, Filter, FilterFailed
from pipeline.settings.filters import FilterSpec

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))


class SavedModule(NamedTuple):
    """The module of a function that was named as MODULE:FUNCTION."""

    name: str
    package: str
    path: str
    source: bytes | None  # None for a compiled module


class UserFunction(Filter):
    """Calls the function for each record. `data` is the pickle of a `SavedModule`, or of the function itself."""

    def __init__(self, spec: FilterSpec, data: bytes) -> None:
        self._name = printable(spec.argument)
        try:
            loaded = pickle.loads(data)
            if isinstance(loaded, SavedModule):
                loaded = _run_module(loaded, spec.version)
        except (Exception, SystemExit) as error:
            fix = "Fix that."
            if isinstance(error, ImportError):
                fix = "Install what it imports; for a remote runner, with --requirements_file or --extra_package."
            raise SettingsError(f"--filter {self._name} cannot be loaded: {describe_error(error)}", fix) from error
        self._function = _function_in(loaded, spec.argument) if isinstance(loaded, types.ModuleType) else loaded

    def judge(self, candidates: Sequence[Candidate]) -> list[Drop | None]:
        answers: list[Drop | None] = []
        for position, candidate in enumerate(candidates):
            try:
                answer = self._function(dict(candidate.record))
                is_kept = bool(answer)
            except (Exception, SystemExit) as error:
                raise FilterFailed(
                    position,
                    f"--filter {self._name} raised {describe_error(error)}",
                    "Fix the function. It gets each record as a dictionary, and returns whether to keep it.",
                ) from error
            if isinstance(answer, tuple | types.GeneratorType):  # which would be true, whatever it says
                what = f"--filter {self._name} returned a {type(answer).__name__}"
                raise FilterFailed(position, what, "Return True to keep the record, or False to drop it.")
            answers.append(None if is_kept else Drop())
        return answers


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


def _run_module(saved: SavedModule, version: str) -> types.ModuleType:
    """The saved source as a module, under a name that no other version of it has."""
    if saved.source is None:
        return importlib.import_module(saved.name)
    name = f"{saved.name}_{version}"
    if name not in sys.modules:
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
