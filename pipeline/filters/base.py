"""What every filter is: it answers keep, drop or replace for each document, and its caller does the counting."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from pipeline.settings.filters import FilterSpec

JUDGED_CHARACTERS = 2_000_000  # rules about a text's statistics look at no more of it, which bounds their memory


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
    def __init__(self, spec: FilterSpec, data: bytes) -> None:
        """Raises `SettingsError` if `spec.argument` is wrong. `data` is what planning prepared for the filter."""

    @abstractmethod
    def judge(self, candidates: Sequence[Candidate]) -> Sequence[Answer]:
        """What is to become of each candidate."""
