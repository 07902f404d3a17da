"""Gives each input the settings that apply to it."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pipeline.config.declaration import defaults
from pipeline.config.in_memory import documents_name, is_documents_name
from pipeline.config.input_names import group_numbers, own_weights, validation_names
from pipeline.config.rules import has_validation
from pipeline.config.settings import Config, Input
from pipeline.config.steps import CLEANING_STEPS, StepSpec

TRAIN = 0  # a split's number is its position in `split_names`; all others are for validation


@dataclass(frozen=True)
class Source:
    """An input with nothing left to inherit."""

    settings: Input
    split: int
    repeat: float
    weight: float | None = None  # its group's share of the training tokens
    steps: tuple[StepSpec, ...] = ()  # which planning adds
    validation_split: int = 1  # where those of its documents go that are held out
    group: int = 0  # sources that share a name have the same one; see `input_names`

    @property
    def name(self) -> str:
        """What the user calls it."""
        return self.settings.name or self.settings.path

    @property
    def filters(self) -> list[StepSpec]:
        """The steps that may drop a document."""
        return [spec for spec in self.steps if spec.kind not in CLEANING_STEPS]


def split_names(config: Config) -> list[str]:
    """The splits that the dataset will have: train, and then any number for validation."""
    if config.validation_per_input:
        return ["train", *(f"validation_{name}" for name in validation_names(config))]
    return ["train", "validation"] if has_validation(config) else ["train"]


def splits_of(config: Config) -> range:
    """The numbers of the dataset's splits."""
    return range(len(split_names(config)))


def wants_provenance(config: Config) -> bool:
    """Whether the dataset will have a table of its documents."""
    inputs = (*config.input_dir, *config.validation_input)
    return bool(config.provenance or config.id_field or any(getattr(entry, "id_field", None) for entry in inputs))


def sources_of(config: Config) -> list[Source]:
    """The training inputs and then the validation inputs."""
    training = group_numbers(config.input_dir)
    first_held_out = len(set(training))
    groups = [*training, *(first_held_out + number for number in group_numbers(config.validation_input))]
    factors = list(config.repeat or [1.0])
    factors *= first_held_out if len(factors) == 1 else 1
    shares = _shares(config)
    not_inherited = ("path", "name", "documents", "repeat", "weight")
    inheritable = [name for name in defaults(Input) if name not in not_inherited]
    names = map(documents_name, itertools.count(1))
    sources = []
    for entry, group in zip((*config.input_dir, *config.validation_input), groups, strict=True):
        own = entry if isinstance(entry, Input) else Input(str(entry))
        if is_documents_name(own.path):
            own = replace(own, path=next(names))
        inherited = {name: getattr(config, name) for name in inheritable if getattr(own, name) is None}
        settings = replace(own, repeat=None, weight=None, **inherited)
        if group < first_held_out:
            held_out = 1 + group if config.validation_per_input and config.validation_fraction else 1
            source = Source(settings, TRAIN, own.repeat or factors[group], shares[group], validation_split=held_out)
        else:
            held_out = 1 + group - first_held_out if config.validation_per_input else 1
            source = Source(settings, held_out, 1.0, validation_split=held_out)
        sources.append(replace(source, group=group))
    return sources


def weighted_groups(sources: Iterable[Source]) -> list[Source]:
    """The first source of each group that has a weight."""
    firsts: dict[int, Source] = {}
    for source in sources:
        if source.weight:
            firsts.setdefault(source.group, source)
    return list(firsts.values())


def _shares(config: Config) -> list[float | None]:
    """The weight of each group of training inputs, scaled to add up to 1."""
    weights = config.weights or [max(stated, default=0.0) for stated in own_weights(config.input_dir)]
    total = sum(weights)
    return [weight / total if total else None for weight in weights]
