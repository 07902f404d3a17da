"""The user's own filter: a function that gets a record, and returns whether to keep it, or a new record.

Planning saves the function's code in the work folder, and workers run that copy. So they need not find the user's
file, and all of them run the same version even if it is edited meanwhile.
"""

import dis
import importlib
import importlib.util
import inspect
import io
import os
import pickle
import re
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from pipeline.common.errors import SettingsError, did_you_mean, printable, quote
from pipeline.common.hashing import content_digest
from pipeline.config.steps import StepSpec, entry_name
from pipeline.steps.base import Answer, Candidate, Drop, Filter, FilterFailed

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

_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
_CLASS_BOOKKEEPING = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__firstlineno__")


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

    def __init__(self, spec: StepSpec, data: bytes) -> None:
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


def _run_module(saved: SavedModule, spec: StepSpec) -> types.ModuleType:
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


class PickledFunction(NamedTuple):
    """A function with all that it uses of the user's own modules, as they are at this moment."""

    data: bytes
    digest: str  # which changes when any of that does
    is_self_contained: bool


def pickle_function(function: Callable[..., Any]) -> PickledFunction:
    name = entry_name(function)
    if inspect.iscoroutinefunction(function):
        raise SettingsError(f"the filter {name} is an async function", "Define it with a plain def.")
    description = io.BytesIO()
    describer = _StablePickler(description)
    try:
        describer.dump(function)
        with _pickled_by_value(describer.own_modules):
            data: bytes = cloudpickle.dumps(function)
    except Exception as error:
        raise SettingsError(
            f"the filter {name} uses something that cannot be sent to workers: {printable(str(error))}",
            'Open or load that inside the function; or put both in a file, and pass "MODULE:FUNCTION".',
        ) from error
    return PickledFunction(data, content_digest(description.getvalue()).hex(), describer.is_self_contained)


def _is_installed(module: types.ModuleType) -> bool:
    """Whether a module is a library's, and not the user's own."""
    if module.__name__ == "__main__":
        return False
    path = getattr(module, "__file__", None) or ""
    is_library = path.startswith(_STANDARD_LIBRARY) or "site-packages" in path or "dist-packages" in path
    return is_library or not path.endswith(".py") or module.__name__.partition(".")[0] == "pipeline"


@contextmanager
def _pickled_by_value(modules: set[types.ModuleType]) -> Iterator[None]:
    """Makes cloudpickle copy these modules. Workers may be unable to import them, or would get other values."""
    with ExitStack() as registered:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


class _StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes the same bytes for the same function in every process, and notes what the function uses.

    The bytes are only hashed, never loaded. A real pickle holds line numbers, random ids of classes, and sets in an
    order that changes from run to run.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.own_modules: set[types.ModuleType] = set()
        self.is_self_contained = True
        self._described: set[object] = set()

    def persistent_id(self, value: Any) -> object:
        """What stands in for a value, or None to pickle it as usual."""
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, types.CodeType):
            self.is_self_contained &= is_self_contained(value)
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
        if isinstance(value, types.BuiltinFunctionType) and value.__module__:
            self.is_self_contained &= is_plain_module(value.__module__)
        if not isinstance(value, types.ModuleType | types.FunctionType | type):
            return None
        if value in self._described:
            return value.__name__
        self._described.add(value)
        return self._describe_module(value) if isinstance(value, types.ModuleType) else self._describe_code(value)

    def _describe_module(self, module: types.ModuleType) -> object:
        if _is_installed(module):
            self.is_self_contained &= is_plain_module(module.__name__)
            return module.__name__
        self.own_modules.add(module)
        return {name: value for name, value in vars(module).items() if not name.startswith("__")}

    def _describe_code(self, value: types.FunctionType | type) -> object:
        module = sys.modules.get(value.__module__)
        if module and not _is_installed(module):
            self.own_modules.add(module)
        elif module and "<" not in value.__qualname__:
            is_pickling = value.__module__.startswith("cloudpickle")  # which stands in for such values as cells
            return value.__qualname__ if is_pickling else (value.__qualname__, module)
        if isinstance(value, type):
            return value.__bases__, {key: item for key, item in vars(value).items() if key not in _CLASS_BOOKKEEPING}
        used = {name: value.__globals__[name] for name in global_names_in(value.__code__) if name in value.__globals__}
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used
