"""Gives each input the settings that apply to it."""

import itertools
from dataclasses import dataclass, replace

from pipeline.config.declaration import defaults
from pipeline.config.in_memory import documents_name, is_documents_name
from pipeline.config.settings import Config, Input
from pipeline.config.steps import CLEANING_STEPS, StepSpec

TRAIN = 0  # a split's number is its position in `split_names`; all others are for validation


@dataclass(frozen=True)
class Source:
    """An input with nothing left to inherit."""

    settings: Input
    split: int
    repeat: float
    weight: float | None = None  # its share of the training tokens
    steps: tuple[StepSpec, ...] = ()  # which planning adds
    validation_split: int = 1  # where those of its documents go that are held out

    @property
    def filters(self) -> list[StepSpec]:
        """The steps that may drop a document."""
        return [spec for spec in self.steps if spec.kind not in CLEANING_STEPS]


def split_names(config: Config) -> list[str]:
    """The splits that the dataset will have: train, and then any number for validation."""
    return ["train", "validation"] if config.validation_fraction or config.validation_input else ["train"]


def splits_of(config: Config) -> range:
    """The numbers of the dataset's splits."""
    return range(len(split_names(config)))


def wants_provenance(config: Config) -> bool:
    """Whether the dataset will have a table of its documents."""
    inputs = (*config.input_dir, *config.validation_input)
    return bool(config.provenance or config.id_field or any(getattr(entry, "id_field", None) for entry in inputs))


def sources_of(config: Config) -> list[Source]:
    """The training inputs and then the validation inputs."""
    factors = list(config.repeat or [1.0])
    factors *= len(config.input_dir) if len(factors) == 1 else 1
    entries = list(zip(config.input_dir, [TRAIN] * len(factors), factors, _shares(config), strict=True))
    entries += [(entry, 1, 1.0, None) for entry in config.validation_input]
    inheritable = [name for name in defaults(Input) if name not in ("path", "documents", "repeat", "weight")]
    names = map(documents_name, itertools.count(1))
    sources = []
    for entry, split, factor, share in entries:
        own = entry if isinstance(entry, Input) else Input(str(entry))
        if is_documents_name(own.path):
            own = replace(own, path=next(names))
        inherited = {name: getattr(config, name) for name in inheritable if getattr(own, name) is None}
        sources.append(Source(replace(own, repeat=None, weight=None, **inherited), split, own.repeat or factor, share))
    return sources


def _shares(config: Config) -> list[float | None]:
    """The training inputs' weights, scaled to add up to 1."""
    weights = config.weights or [getattr(entry, "weight", None) or 0.0 for entry in config.input_dir]
    total = sum(weights)
    return [weight / total if total else None for weight in weights]
