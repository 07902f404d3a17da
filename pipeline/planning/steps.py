"""Checks each input's filters, and prepares what workers need to run them."""

import functools
import importlib.metadata
import os
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pipeline import storage
from pipeline.common.errors import Problems, SettingsError, did_you_mean, quote
from pipeline.common.hashing import content_digest, fingerprint
from pipeline.common.sizes import Sizes
from pipeline.config import Config, Input
from pipeline.config.sources import TRAIN, Source
from pipeline.config.steps import StepSpec, entry_name
from pipeline.planning.inputs import Corpus
from pipeline.stages.tokenize.filtering import FilterChain
from pipeline.steps import CONTAMINATED, FUNCTION, NAMED_FILTERS, WHERE, filter_class
from pipeline.steps.base import Filter


def with_filters(corpus: Corpus, config: Config, sizes: Sizes, problems: Problems) -> Corpus:
    """The corpus with each input's filters. One that cannot work is reported and left out."""
    preparer = _Preparer(corpus, config, sizes, problems)
    inputs = []
    for one in corpus.inputs:
        filters = _with_distinct_reasons(preparer.filters_of(one.source))
        source = replace(one.source, settings=with_function_names(one.source.settings), filters=tuple(filters))
        inputs.append(replace(one, source=source))
    return replace(corpus, inputs=inputs)


def filter_loader(corpus: Corpus) -> Callable[[Source], FilterChain]:
    """Gives the filters of any of the corpus's inputs, and loads each filter once."""

    @functools.cache
    def load(spec: StepSpec) -> Filter:
        return filter_class(spec.kind)(spec, corpus.filter_data.get(spec.version, b""))

    return lambda source: FilterChain(source.filters, list(map(load, source.filters)))


def with_function_names(settings: Any) -> Any:
    """A `Config`, an `Input` or a path that JSON can hold: each function among its filters gives way to its name."""
    if isinstance(settings, Config):
        return replace(
            settings,
            filter=list(map(entry_name, settings.filter)),
            input_dir=list(map(with_function_names, settings.input_dir)),
            validation_input=list(map(with_function_names, settings.validation_input)),
        )
    if isinstance(settings, Input) and settings.filter:
        return replace(settings, filter=list(map(entry_name, settings.filter)))
    return settings


def _with_distinct_reasons(specs: Iterator[StepSpec]) -> Iterator[StepSpec]:
    """Numbers the filters that would be counted under one reason, such as two lambdas."""
    seen: Counter[str] = Counter()
    for spec in specs:
        seen[spec.reason] += 1
        yield replace(spec, reason=f"{spec.reason}#{seen[spec.reason]}") if seen[spec.reason] > 1 else spec


class _Preparer:
    """Prepares each distinct filter once, however many inputs have it, and adds its data to the corpus."""

    def __init__(self, corpus: Corpus, config: Config, sizes: Sizes, problems: Problems) -> None:
        self._corpus = corpus
        self._config = config
        self._sizes = sizes
        self._problems = problems
        self._prepared: dict[object, StepSpec | None] = {}

    def filters_of(self, source: Source) -> Iterator[StepSpec]:
        """An input's filters, in the order in which they are applied."""
        settings = source.settings
        steps: list[tuple[Any, Any]] = [(self._where, settings.where)] if settings.where else []
        steps += [(self._entry, entry) for entry in settings.filter or ()]
        if settings.decontaminate and source.split == TRAIN:
            steps.append((self._decontaminate, settings.decontaminate))
        for prepare, given in steps:
            key = (prepare, id(given) if callable(given) else given)
            if key not in self._prepared:
                self._prepared[key] = None
                with self._problems.gathering():
                    self._prepared[key] = prepare(given)
            if spec := self._prepared[key]:
                yield spec

    def _where(self, expression: str) -> StepSpec:
        from pipeline.steps.where import Where

        spec = StepSpec(WHERE, expression, WHERE)
        return replace(spec, fields=tuple(Where(spec, b"").fields))

    def _entry(self, entry: Any) -> StepSpec:
        if callable(entry):
            return self._function(entry)
        kind, colon, argument = entry.partition(":")
        if kind in NAMED_FILTERS:
            spec = StepSpec(kind, argument, kind)
            filter_class(kind)(spec, b"")
            return replace(spec, version=" ".join(map(importlib.metadata.version, filter_class(kind).libraries)))
        if not colon or not argument.replace(".", "_").isidentifier():
            raise SettingsError(
                f"--filter {quote(storage.without_secrets(entry))} is not a filter",
                f"{did_you_mean(kind, NAMED_FILTERS)}Name {', '.join(NAMED_FILTERS)}, or your own as MODULE:FUNCTION.",
            )
        if kind == "__main__" and callable(function := getattr(sys.modules[kind], argument, None)):
            return self._function(function)  # running that file again would start another job
        return self._named_function(entry)

    def _named_function(self, entry: str) -> StepSpec:
        from pipeline.steps.user_function import save_module

        saved = save_module(entry)
        version = fingerprint(saved.name, content_digest(saved.source or b"").hex())
        return self._user_function(entry, version, pickle.dumps(saved), saved.is_self_contained)

    def _function(self, function: Any) -> StepSpec:
        from pipeline.steps.user_function import pickle_function

        pickled = pickle_function(function)
        return self._user_function(entry_name(function), pickled.digest, pickled.data, pickled.is_self_contained)

    def _user_function(self, name: str, version: str, data: bytes, is_self_contained: bool) -> StepSpec:
        """Loads a function once, to check it. If it may read anything, its version is this run's alone."""
        from pipeline.steps.user_function import UserFunction

        this_run = version if is_self_contained else os.urandom(16).hex()
        spec = StepSpec(FUNCTION, name, name, this_run, fields=None, is_self_contained=is_self_contained)
        declared = UserFunction(spec, data).declared_version
        return self._with_data(replace(spec, version=fingerprint(version, declared)) if declared else spec, data)

    def _decontaminate(self, paths: Sequence[str]) -> StepSpec:
        from pipeline.steps.decontaminate.files import index_evaluation_texts

        index, files = index_evaluation_texts(paths, self._config, self._sizes)
        self._corpus.evaluation_files.update(files)
        return self._with_data(StepSpec(CONTAMINATED, "", CONTAMINATED, content_digest(index).hex()), index)

    def _with_data(self, spec: StepSpec, data: bytes) -> StepSpec:
        self._corpus.filter_data[spec.version] = data
        return replace(spec, has_data=True)
