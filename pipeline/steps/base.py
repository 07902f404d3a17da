"""`Step`: one thing that is done to documents before they are tokenized."""

import importlib.metadata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import msgspec

from pipeline.common.errors import SettingsError, did_you_mean, printable, quote
from pipeline.common.sizes import Sizes
from pipeline.config import Config
from pipeline.config.steps import StepSpec
from pipeline.datasets.manifest import EvaluationFile
from pipeline.steps.batch import TextBatch

JUDGED_CHARACTERS = 2_000_000  # rules about a text's statistics look at no more of it, which bounds their memory

T = TypeVar("T", bound=msgspec.Struct)
Amount = Annotated[float, msgspec.Meta(ge=0)]
Ratio = Annotated[float, msgspec.Meta(ge=0, le=1)]


class PreparedStep(NamedTuple):
    """What planning makes of a step, for the workers to load."""

    spec: StepSpec
    data: bytes = b""  # such as an index, or a function's code; it is saved under the spec's version
    evaluation_files: Sequence[EvaluationFile] = ()  # that went into the data, for the manifest


class Step(ABC):
    """Drops documents, changes their text or sets their fields, through the methods of a `TextBatch`.

    What it does to one document must not depend on the others, since the work is cut anywhere.
    """

    needs_text: ClassVar[bool] = True  # if not, and it leads the list, it also sees records that hold no document
    streams: ClassVar[bool] = False  # whether it can work on a long text in pieces
    masks: ClassVar[bool] = False  # whether what it takes out of a text may be private
    title: ClassVar[str] = "a filter"  # what messages call it
    made_for_prose: ClassVar[bool] = False  # whether to say so when it drops most of an input
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions may change its results
    fields_set: tuple[str, ...] = ()  # the fields that it gives every document

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        """Loads the step. A subclass raises `SettingsError` if `spec.argument` is wrong."""
        self.name = spec.reason

    @classmethod
    def prepare(cls, kind: str, argument: Any, config: Config, sizes: Sizes) -> PreparedStep:
        """Checks the step once, in the launcher, and gathers whatever workers cannot find for themselves."""
        spec = StepSpec(kind, argument, kind)
        spec = replace(spec, fields_set=cls(spec, b"").fields_set)
        return PreparedStep(replace(spec, version=" ".join(map(importlib.metadata.version, cls.libraries))))

    @abstractmethod
    def __call__(self, batch: TextBatch) -> None:
        """Does the step to a batch, in place."""


def read_thresholds(spec: StepSpec, kind: type[T]) -> T:
    """The defaults of `kind`, with the changes that the argument names, as in `gopher_quality:min_doc_words=20`."""
    known = [field.name for field in msgspec.structs.fields(kind)]
    given = {}
    for option in filter(None, spec.argument.split(",")):
        name, _, value = map(str.strip, option.partition("="))
        if name not in known:
            raise SettingsError(
                f"--filter {spec.kind} has no threshold {quote(name)}",
                f"{did_you_mean(name, known)}It has {', '.join(known)}.",
            )
        given[name] = value
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        name = str(error).rpartition("$.")[2].rstrip("`")
        if kind.__annotations__[name] is bool:
            raise SettingsError(
                f"--filter {spec.kind}: {name} is {quote(given[name])}, but must be true or false",
                f"Write {name}=true or {name}=false.",
            ) from error
        raise SettingsError(
            f"--filter {spec.kind}: {printable(name)} is {quote(given[name])}, but must be a number, 0 or more",
            "A ratio is at most 1, as in 0.25, and 0 turns a rule off.",
        ) from error
