"""Saves a function that a Python caller passed as a filter, so that workers can run it without the caller's script."""

import dis
import inspect
import io
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle

from pipeline.errors import SettingsError, printable
from pipeline.hashing import content_digest
from pipeline.settings.filters import entry_name

_INSTALLED = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
_CLASS_BOOKKEEPING = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__firstlineno__")


def pickle_function(function: Callable[..., Any]) -> tuple[bytes, str]:
    """The function's pickle, with all that it uses of its own module; and a hash that changes when any of that does."""
    name = entry_name(function)
    if inspect.iscoroutinefunction(function):
        raise SettingsError(f"the filter {name} is an async function", "Define it with a plain def.")
    module = name.partition(":")[0]
    try:
        with _pickled_by_value(sys.modules.get(module)):
            pickled: bytes = cloudpickle.dumps(function)
        description = io.BytesIO()
        _StablePickler(description, module).dump(function)
    except Exception as error:
        raise SettingsError(
            f"the filter {name} uses something that cannot be sent to workers: {printable(str(error))}",
            'Open or load that inside the function; or put both in a file, and pass "MODULE:FUNCTION".',
        ) from error
    return pickled, content_digest(description.getvalue()).hex()


def _is_installed(module: types.ModuleType) -> bool:
    path = getattr(module, "__file__", None) or ""
    return module.__name__ in sys.builtin_module_names or path.startswith(_INSTALLED)


@contextmanager
def _pickled_by_value(module: types.ModuleType | None) -> Iterator[None]:
    """Makes cloudpickle copy the code of a module that workers may be unable to import."""
    if not module or _is_installed(module) or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


class _StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes the same bytes for the same function in every process. They are only hashed, never loaded.

    A real pickle holds line numbers, random ids of classes, and sets in an order that changes from run to run.
    """

    def __init__(self, file: io.BytesIO, own_module: str) -> None:
        super().__init__(file)
        self._own_modules = {own_module, "__main__"}
        self._described: set[object] = set()

    def persistent_id(self, value: Any) -> object:
        """What stands in for a value, or None to pickle it as usual."""
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
        if isinstance(value, types.ModuleType):
            return value.__name__, _source_digest(value)
        if not isinstance(value, types.FunctionType | type):
            return None
        if value in self._described:
            return value.__qualname__
        self._described.add(value)
        module = sys.modules.get(value.__module__)
        is_own = value.__module__ in self._own_modules and not (module and _is_installed(module))
        if module and not is_own and "<" not in value.__qualname__:
            return value.__qualname__, module
        if isinstance(value, type):
            return value.__bases__, {key: one for key, one in vars(value).items() if key not in _CLASS_BOOKKEEPING}
        used = {name: value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__}
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used


def _names_in(code: types.CodeType) -> Iterator[str]:
    """The global names that some code reads, its inner functions' too."""
    yield from (one.argval for one in dis.get_instructions(code) if one.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _source_digest(module: types.ModuleType) -> bytes:
    """A hash of the source of one of the user's own modules."""
    if not _is_installed(module):
        with suppress(OSError):
            return content_digest(Path(getattr(module, "__file__", None) or "").read_bytes())
    return b""
