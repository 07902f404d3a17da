"""Gives each input the settings that apply to it."""

from dataclasses import dataclass, replace

from pipeline.config.settings import Config, Input
from pipeline.settings.declaration import defaults

TRAIN, VALIDATION = 0, 1
SPLITS = ("train", "validation")


@dataclass(frozen=True)
class Source:
    """An input with nothing left to inherit."""

    settings: Input
    split: int
    repeat: float


def reorders(config: Config, sources: list[Source]) -> bool:
    return bool(
        config.dedupe or config.shuffle or config.validation_fraction or any(one.repeat != 1 for one in sources)
    )


def sources_of(config: Config) -> list[Source]:
    factors = list(config.repeat or [1.0])
    factors *= len(config.input_dir) if len(factors) == 1 else 1
    entries = [(entry, TRAIN, factor) for entry, factor in zip(config.input_dir, factors, strict=True)]
    entries += [(entry, VALIDATION, 1.0) for entry in config.validation_input]
    inheritable = [name for name in defaults(Input) if name not in ("path", "repeat")]
    sources = []
    for entry, split, factor in entries:
        own = Input(entry) if isinstance(entry, str) else entry
        inherited = {name: getattr(config, name) for name in inheritable if getattr(own, name) is None}
        sources.append(Source(replace(own, repeat=None, **inherited), split, own.repeat or factor))
    return sources
