"""Puts each input's list of steps together, checks them, and prepares what workers need to run them."""

import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pipeline import storage
from pipeline.common.errors import Problems, SettingsError, did_you_mean, quote
from pipeline.common.sizes import Sizes
from pipeline.config import Config, Input
from pipeline.config.sources import TRAIN, Source
from pipeline.config.steps import CLEANING_STEPS, StepSpec, entry_name, fields_read_by
from pipeline.planning.inputs import Corpus
from pipeline.readers.fields import Fields, keys_of
from pipeline.steps import CONTAMINATED, FIELD, FUNCTION, NAMED_STEPS, RECIPES, WHERE, step_class


def with_steps(corpus: Corpus, config: Config, sizes: Sizes, problems: Problems) -> Corpus:
    """The corpus with each input's steps. One that cannot work is reported and left out."""
    prepared: dict[object, StepSpec | None] = {}  # each distinct step, however many inputs have it

    def specs_of(source: Source) -> Iterator[StepSpec]:
        for kind, argument in _wanted_steps(source, config, problems):
            key = (kind, id(argument) if callable(argument) else argument)
            if key not in prepared:
                prepared[key] = None
                with problems.gathering():
                    prepared[key] = _prepare(kind, argument, corpus, config, sizes)
            spec = prepared[key]
            if spec:
                yield spec

    inputs = []
    for found in corpus.inputs:
        steps = tuple(_with_distinct_reasons(_with_where_placed(list(specs_of(found.source)))))
        source = replace(found.source, settings=with_function_names(found.source.settings), steps=steps)
        _check_fields_are_read(source, config, problems)
        inputs.append(replace(found, source=source))
    return replace(corpus, inputs=inputs)


def lacks_a_template(corpus: Corpus) -> bool:
    """Whether `with_steps` has left out a --field."""
    sources = (found.source for found in corpus.inputs)
    return any(sum(spec.kind == FIELD for spec in own.steps) < len(own.settings.field or ()) for own in sources)


def _wanted_steps(source: Source, config: Config, problems: Problems) -> list[tuple[str, Any]]:
    """The kind and the argument of each of an input's steps, in the order in which they run."""
    settings = source.settings
    steps: list[tuple[str, Any]] = [(WHERE, settings.where)] if settings.where else []
    steps += [(FIELD, entry) for entry in settings.field or ()]
    for entry in settings.filter or ():
        with problems.gathering():
            steps += map(_step_of_entry, _spelled_out(entry))
    _check_extraction_is_first([kind for kind, _ in steps], problems)
    # Cleaning needs text, so it waits for the leading steps that need none. It also waits for extract_html.
    head = next((position for position, (kind, _) in enumerate(steps) if step_class(kind).needs_text), len(steps))
    head = next((position + 1 for position, (kind, _) in enumerate(steps) if kind == "extract_html"), head)
    steps[head:head] = [(kind, "") for kind in CLEANING_STEPS if getattr(config, kind)]
    if settings.decontaminate and source.split == TRAIN:
        steps.append((CONTAMINATED, settings.decontaminate))
    return steps


def _with_where_placed(specs: list[StepSpec]) -> list[StepSpec]:
    """--where is first, so that it can spare the templates a record; but it follows one whose new field it names."""
    if not specs or specs[0].kind != WHERE:
        return specs
    where, *others = specs
    read: set[str] = set()
    position = 0
    for number, spec in enumerate(itertools.takewhile(lambda spec: spec.kind == FIELD, others), 1):
        read.update(spec.fields or ())
        if spec.fields_set[0] in set(where.fields or ()) - read:
            position = number
    return [*others[:position], where, *others[position:]]


def _check_fields_are_read(source: Source, config: Config, problems: Problems) -> None:
    """Reports a --field that would make no difference, as when its name is misspelt."""
    for position, spec in enumerate(source.steps):
        if spec.kind != FIELD or problems:  # a step that has a problem is not in the list
            continue
        fields = Fields(config, source.settings, fields_read_by(source.steps[position + 1 :]))
        (name,) = spec.fields_set
        if not fields.reads_all and not any(name in keys_of(read) for read in fields.names):
            problems.add(
                f"--field sets {quote(name)}, which nothing reads: the objective takes {fields.expected}",
                f"{did_you_mean(name, fields.names)}Set one of those, or name this one with {fields.flags}.",
            )


def _check_extraction_is_first(kinds: list[str], problems: Problems) -> None:
    """Reports a built-in filter that would judge or mask markup, and so miss what extraction brings out."""
    before = kinds[: kinds.index("extract_html")] if "extract_html" in kinds else []
    too_early = [kind for kind in before if kind != FUNCTION and step_class(kind).needs_text]
    if too_early:
        problems.add(f"--filter {too_early[0]} comes before extract_html, and would see markup", "Put it after that.")


def _spelled_out(entry: Any) -> tuple[Any, ...]:
    """The entries of --filter that one stands for, which are several if it names a recipe."""
    if callable(entry):
        return (entry,)
    name, _, argument = entry.partition(":")
    if name in RECIPES and argument and not _is_function_name(argument):
        raise SettingsError(
            f"--filter {name} stands for several steps, and takes no thresholds",
            f"Name its steps instead, and change those: --filter {' '.join(RECIPES[name])}",
        )
    return RECIPES.get(entry, (entry,))


def _is_function_name(text: str) -> bool:
    return text.replace(".", "_").isidentifier()


def _step_of_entry(entry: Any) -> tuple[str, Any]:
    """The kind and the argument of an entry of --filter."""
    if callable(entry):
        return FUNCTION, entry
    name, colon, argument = entry.partition(":")
    if name in NAMED_STEPS:
        return name, argument
    if not colon or not _is_function_name(argument):
        known = [*RECIPES, *NAMED_STEPS]
        raise SettingsError(
            f"--filter {quote(storage.without_secrets(entry))} is not a filter",
            f"{did_you_mean(name, known)}Name {', '.join(known)}, or your own as MODULE:FUNCTION.",
        )
    # A function of the main script is pickled, since running that file again would start another job.
    in_script = getattr(sys.modules[name], argument, None) if name == "__main__" else None
    return FUNCTION, in_script if callable(in_script) else entry


def _prepare(kind: str, argument: Any, corpus: Corpus, config: Config, sizes: Sizes) -> StepSpec:
    """Prepares one step, and adds its data to the corpus."""
    spec, data, evaluation_files = step_class(kind).prepare(kind, argument, config, sizes)
    corpus.evaluation_files.update({file.path: file for file in evaluation_files})
    if data:
        corpus.step_data[spec.version] = data
    return replace(spec, has_data=bool(data))


def _with_distinct_reasons(specs: Iterable[StepSpec]) -> Iterator[StepSpec]:
    """Numbers the steps that would be counted under one name, such as two lambdas."""
    seen: Counter[str] = Counter()
    for spec in specs:
        seen[spec.reason] += 1
        yield replace(spec, reason=f"{spec.reason}#{seen[spec.reason]}") if seen[spec.reason] > 1 else spec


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
