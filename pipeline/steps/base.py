"""What every filter is: it answers keep, drop or replace for each document, and its caller does the counting."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import msgspec

from pipeline.common.errors import SettingsError, did_you_mean, printable, quote
from pipeline.config.steps import StepSpec

JUDGED_CHARACTERS = 2_000_000  # rules about a text's statistics look at no more of it, which bounds their memory

T = TypeVar("T", bound=msgspec.Struct)
Amount = Annotated[float, msgspec.Meta(ge=0)]
Ratio = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Candidate(NamedTuple):
    """A document that is to be judged."""

    record: Mapping[str, Any]  # as it was read; plain text is {"text": ...}
    text: str  # all of the document's text, cleaned
    parts: Sequence[str] = ()  # the text of each of its parts; if there are none, `text` is the only one


@dataclass(frozen=True, slots=True)
class Drop:
    """A filter's answer for a document that it does not keep."""

    detail: str = ""  # such as the rule that it broke
    matched_files: tuple[str, ...] = ()  # the evaluation files that share text with it


Answer = Drop | dict[str, Any] | None  # None keeps a document, and a record takes its record's place


class FilterFailed(Exception):
    """A filter could not judge the candidate at `position`. Whoever catches this adds the place."""

    def __init__(self, position: int, what: str, fix: str) -> None:
        super().__init__(what)
        self.position = position
        self.what = what
        self.fix = fix


class Filter(ABC):
    """A test of documents. Its answer for one never depends on the others, so the work may be cut anywhere."""

    made_for_prose: ClassVar[bool] = False
    needs_text: ClassVar[bool] = True  # if not, it judges records before their documents are taken out
    may_replace: ClassVar[bool] = False  # if so, it also sees the records that hold no document, and may mend them
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions may change its answers

    @abstractmethod
    def __init__(self, spec: StepSpec, data: bytes) -> None:
        """Raises `SettingsError` if `spec.argument` is wrong. `data` is what planning prepared for the filter."""

    @abstractmethod
    def judge(self, candidates: Sequence[Candidate]) -> Sequence[Answer]:
        """What is to become of each candidate."""


def read_thresholds(spec: StepSpec, kind: type[T]) -> T:
    """The defaults of `kind`, with the changes that the filter's argument names."""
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
        raise SettingsError(
            f"--filter {spec.kind}: {printable(name)} is {quote(given[name])}, but must be a number, 0 or more",
            "A ratio is at most 1, as in 0.25, and 0 turns a rule off.",
        ) from error
