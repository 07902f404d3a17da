"""Saves a user's function so that workers can run it, and tells whether its results follow from its code alone."""

import dis
import inspect
import io
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import cloudpickle

from pipeline.common.errors import SettingsError, printable
from pipeline.common.hashing import content_digest
from pipeline.config.steps import entry_name

# Code that uses only these modules, and none of these built-in functions, gives answers that follow from its source.
_PLAIN_MODULES = {
    *("__future__", "abc", "base64", "bisect", "builtins", "collections", "copy", "copyreg", "dataclasses", "enum"),
    *("functools", "hashlib", "heapq", "html", "itertools", "json", "math", "operator", "re", "statistics", "string"),
    *("textwrap", "types", "typing", "unicodedata", "urllib.parse", "zlib"),
}
_READING_FUNCTIONS = {"open", "input", "eval", "exec", "__import__"}

_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
_CLASS_BOOKKEEPING = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__firstlineno__")


class SavedFunction(NamedTuple):
    """A function with all that it uses of the user's own modules, as they are at this moment."""

    data: bytes
    digest: str  # which changes when any of that does
    is_self_contained: bool


def pickle_function(function: Callable[..., Any]) -> SavedFunction:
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
    return SavedFunction(data, content_digest(description.getvalue()).hex(), describer.is_self_contained)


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
