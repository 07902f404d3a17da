"""The user's own filter: a function that gets a record, and returns whether to keep it, or a new record.

Planning saves the function's code in the work folder, and workers run that copy. So they need not find the user's
file, and all of them run the same version even if it is edited meanwhile.
"""

import importlib
import importlib.util
import inspect
import os
import pickle
import re
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pipeline.common.errors import BadRecord, SettingsError, UnplacedError, did_you_mean, printable, quote
from pipeline.common.hashing import content_digest, fingerprint
from pipeline.common.sizes import Sizes
from pipeline.config import Config
from pipeline.config.steps import StepSpec, entry_name
from pipeline.steps.base import PreparedStep, Step
from pipeline.steps.batch import TextBatch
from pipeline.steps.pickling import SavedFunction, is_self_contained, pickle_function

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
_RECORDS_ASKED_TWICE = 50

_Answer = bool | dict[str, Any]  # whether to keep a record, or the one that takes its place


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


class UserFunction(Step):
    """Calls the function for each record. `data` is the pickle of a `SavedModule`, or of the function itself."""

    masks = True

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        self._name = printable(spec.argument)
        self._records_seen = 0
        try:
            loaded = pickle.loads(data)
            if isinstance(loaded, SavedModule):
                loaded = _run_module(loaded, spec)
        except (Exception, SystemExit) as error:
            fix = "Fix that."
            if isinstance(error, ImportError):
                fix = "Install what it imports, on every worker. Beam takes --requirements_file or --extra_package."
            raise SettingsError(f"--filter {self._name} cannot be loaded: {describe_error(error)}", fix) from error
        self._function = _function_in(loaded, spec.argument) if isinstance(loaded, types.ModuleType) else loaded

    def _declared_version(self) -> str | None:
        """The function's attribute `version`, by which its author vouches for all that it reads."""
        version = getattr(self._function, "version", None)
        return str(version) if isinstance(version, str | int | float) else None

    @classmethod
    def prepare(cls, kind: str, argument: Any, config: Config, sizes: Sizes) -> PreparedStep:
        """Saves a function, or the module of MODULE:FUNCTION. One that may read anything gets a random version."""
        saved = pickle_function(argument) if callable(argument) else _save_module(argument)
        name = entry_name(argument)
        version = saved.digest if saved.is_self_contained else os.urandom(16).hex()
        spec = StepSpec(kind, name, name, version, fields=None, is_self_contained=saved.is_self_contained)
        declared = cls(spec, saved.data)._declared_version()
        return PreparedStep(
            replace(spec, version=fingerprint(saved.digest, declared)) if declared else spec, saved.data
        )

    def __call__(self, batch: TextBatch) -> None:
        mended = {} if batch.is_filtered else self._mend_bad_records(batch)
        answers = batch.map(
            lambda index, fields: mended[index] if index in mended else self._checked_answer(fields),
            batch.indices,
            batch.fields,
        )
        batch.drop({position: "" for position, answer in enumerate(answers) if answer is False})
        kept = [answer for answer in answers if answer is not False]
        batch.replace_records({position: answer for position, answer in enumerate(kept) if answer is not True})

    def _mend_bad_records(self, batch: TextBatch) -> dict[int, _Answer]:
        """Restores the records without a document that the function drops or replaces, and gives its answers."""
        answers = {}
        for position, entry in enumerate(batch.dropped):
            if not entry.error or not isinstance(entry.record, dict):
                continue
            try:
                answers[entry.record_index] = self._answer(entry.record)
            except UnplacedError as failure:  # the record stays bad
                fix = f"{failure.problems[0].what}. {entry.error.fix}"
                batch.dropped[position] = entry._replace(error=BadRecord(entry.error.reason, fix, entry.error.found))
        answers = {index: answer for index, answer in answers.items() if answer is not True}
        batch.restore([entry for entry in batch.dropped if entry.record_index in answers])
        return answers

    def _checked_answer(self, record: Mapping[str, Any]) -> _Answer:
        """The function's answer. The first records are asked twice, to refuse one that keeps state or draws lots."""
        answer = self._answer(record)
        self._records_seen += 1
        if self._records_seen <= _RECORDS_ASKED_TWICE and (answer is False) != (self._answer(record) is False):
            raise UnplacedError(
                f"--filter {self._name} gave two different answers for this record",
                "Let it depend on the record alone. For copies use --dedupe, and for a random sample --repeat 0.1.",
            )
        return answer

    def _answer(self, record: Mapping[str, Any]) -> _Answer:
        given = _copied(record)
        try:
            returned = self._function(given)
        except (Exception, SystemExit) as error:
            what = f"--filter {self._name} raised {describe_error(error)}"
            raise UnplacedError(what, "Fix the function. It gets each record as a dictionary.") from error
        if isinstance(returned, Mapping):
            return dict(returned)
        if not isinstance(returned, bool | np.bool_ | re.Match | None):
            raise UnplacedError(
                f"--filter {self._name} returned a value of type {type(returned).__name__}",
                "Return True to keep the record, False to drop it, or a dictionary to take its place.",
            )
        if returned and any(given.get(name, value) != value for name, value in record.items() if value == value):
            raise UnplacedError(
                f"--filter {self._name} changed the record, and did not return it",
                "To keep the changes, return the record. Otherwise change a copy.",
            )
        return bool(returned)


def _copied(value: Any) -> Any:
    """A copy of a record's dictionaries and lists, which a function may change."""
    if isinstance(value, dict):
        return {name: _copied(item) for name, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value


def _save_module(entry: str) -> SavedFunction:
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
    module = SavedModule(name, found.parent or "", path, source)
    digest = fingerprint(name, content_digest(source or b"").hex())
    return SavedFunction(pickle.dumps(module), digest, module.is_self_contained)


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
