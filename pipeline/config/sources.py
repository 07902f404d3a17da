"""Gives each input the settings that apply to it."""

from dataclasses import dataclass, replace

from pipeline.config.settings import Config, Input
from pipeline.settings.declaration import defaults
from pipeline.settings.filters import FilterSpec

TRAIN, VALIDATION = 0, 1
SPLITS = ("train", "validation")


@dataclass(frozen=True)
class Source:
    """An input with nothing left to inherit."""

    settings: Input
    split: int
    repeat: float
    filters: tuple[FilterSpec, ...] = ()  # which planning adds


def splits_of(config: Config) -> list[int]:
    """The splits that the dataset will have."""
    return [TRAIN, VALIDATION] if config.validation_fraction or config.validation_input else [TRAIN]


def wants_provenance(config: Config) -> bool:
    """Whether the dataset will have a table of its documents."""
    inputs = (*config.input_dir, *config.validation_input)
    return bool(config.provenance or config.id_field or any(isinstance(one, Input) and one.id_field for one in inputs))


def sources_of(config: Config) -> list[Source]:
    """The training inputs and then the validation inputs."""
    factors = list(config.repeat or [1.0])
    factors *= len(config.input_dir) if len(factors) == 1 else 1
    entries = [(entry, TRAIN, factor) for entry, factor in zip(config.input_dir, factors, strict=True)]
    entries += [(entry, VALIDATION, 1.0) for entry in config.validation_input]
    inheritable = [name for name in defaults(Input) if name not in ("path", "repeat")]
    sources = []
    for entry, split, factor in entries:
        own = entry if isinstance(entry, Input) else Input(str(entry))
        inherited = {name: getattr(config, name) for name in inheritable if getattr(own, name) is None}
        sources.append(Source(replace(own, repeat=None, **inherited), split, own.repeat or factor))
    return sources
