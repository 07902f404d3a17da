"""The errors that users see: what is wrong, where, and how to fix it."""

import difflib
import errno
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

RUN_AGAIN = "Run the same command again: finished work is kept."
FETCH_AGAIN = "Download or write it again."


class Problem(NamedTuple):
    """One mistake, and how to fix it."""

    what: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.what}\n  {self.fix}" if self.fix else self.what


class PipelineError(Exception):
    """A run failed for a reason that its message explains."""

    exit_status = 1

    def __init__(self, what: str, fix: str = "") -> None:
        super().__init__(what, fix)
        self.problems = [Problem(what, fix)]

    @classmethod
    def _of(cls, problems: list[Problem]) -> Self:
        error = cls(*problems[0])
        error.problems = problems
        return error

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class SettingsError(PipelineError):
    """The settings, or the paths and tokenizer that they name, cannot work."""

    exit_status = 2


class DataError(PipelineError):
    """A corpus or a stored dataset holds something that cannot be read."""


class UnplacedError(DataError):
    """An error about one record, raised by code that does not know where the record is. Its catcher calls `at`."""

    def at(self, place: str) -> DataError:
        """The error to show, with the record's place in front."""
        what, fix = self.problems[0]
        return DataError(f"{place}: {what}", fix)


class EngineMismatch(UnplacedError):
    """gigatoken gave other ids than the tokenizer's own library."""


class BadRecord(UnplacedError):
    """One input record is unusable, and its neighbours are not affected.

    The `reason` is stored with the dataset, so it must hold nothing of the record: no value, and no field's name that
    the user did not give. That goes into `found`, which only the terminal shows. The `fix` has no full stop, since
    the advice to skip such records follows it.
    """

    def __init__(self, reason: str, fix: str = "Fix the record", found: str = "") -> None:
        super().__init__(f"{reason}; found {found}" if found else reason, fix)
        self.args = (reason, fix, found)
        self.reason = reason
        self.fix = fix
        self.found = found

    def __str__(self) -> str:
        return self.problems[0].what


@dataclass(frozen=True)
class DatasetWarning:
    """A warning. The example is corpus text, so it is for the terminal and is not stored."""

    message: str
    example: str = ""

    def __str__(self) -> str:
        return f"{self.message} For example: {self.example}" if self.example else self.message


class Problems:
    """Gathers errors, so that the user hears of all of them at once."""

    def __init__(self) -> None:
        self._errors: list[PipelineError] = []

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, what: str, fix: str = "") -> None:
        self._errors.append(SettingsError(what, fix))

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except PipelineError as error:
            self._errors.append(error)

    def raise_any(self) -> None:
        if self._errors:
            worst = max(self._errors, key=lambda error: error.exit_status)
            problems = dict.fromkeys(problem for error in self._errors for problem in error.problems)
            raise worst._of(list(problems)) from worst


class ResourceAdvice(NamedTuple):
    """How to get more memory or disk space, which depends on where the work runs."""

    memory: str
    disk: str
    temporary_disk: str  # where files wait for their upload


_CUT_DOCUMENTS = "or, if single documents are very long, cut them with --document_delimiter"
LOCAL_ADVICE = ResourceAdvice(
    memory=f"Lower --processes; {_CUT_DOCUMENTS}",
    disk="Free some space, or point --work_dir at a larger disk",
    temporary_disk="Free some space, or point the TMPDIR variable at a larger disk",
)
CLUSTER_ADVICE = LOCAL_ADVICE._replace(memory=f"Give the runner's workers more memory; {_CUT_DOCUMENTS}")
DATAFLOW_ADVICE = ResourceAdvice(
    memory=f"Choose more memory for each core, as with --worker_machine_type n2-highmem-4; {_CUT_DOCUMENTS}",
    disk="Raise --disk_size_gb",
    temporary_disk="Raise --disk_size_gb",
)


@contextmanager
def run_failures_explained(advice: ResourceAdvice = LOCAL_ADVICE) -> Iterator[None]:
    """Turns the system's complaints about files and memory into errors for whoever makes something."""
    try:
        yield
    except MemoryError as error:
        raise PipelineError("memory ran out", f"{advice.memory}. {RUN_AGAIN}") from error
    except OSError as error:
        place = f"{printable(str(error.filename))}: " if error.filename else ""
        reason = error.strerror or str(error)
        fix = "Fix that"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            is_temporary = error.filename and error.filename == tempfile.tempdir
            fix = advice.temporary_disk if is_temporary else advice.disk
        raise PipelineError(place + reason, f"{fix}. {RUN_AGAIN}") from error


_KINDS = {kind.__name__: kind for kind in (PipelineError, SettingsError, DataError, EngineMismatch)}


def to_wire(error: PipelineError) -> str:
    """A form that survives any runner's wrapping and quoting of a worker's exception."""
    return f"pipeline-error:{json.dumps([type(error).__name__, error.problems]).encode().hex()}:"


def from_wire(text: str) -> PipelineError | None:
    found = re.search(r"pipeline-error:([0-9a-f]+):", text)
    if not found:
        return None
    kind, problems = json.loads(bytes.fromhex(found[1]))
    return _KINDS[kind]._of([Problem(*problem) for problem in problems])


def not_utf8(error: UnicodeDecodeError) -> BadRecord:
    """The error for a record with bytes that are not UTF-8."""
    return BadRecord(
        f"byte 0x{error.object[error.start]:02X} is not valid UTF-8",
        "Name the file's encoding with --input_encoding (cp1252 is common)",
    )


def lfs_pointer(name: str, head: bytes) -> Problem | None:
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        return Problem(f"{name} is a Git LFS pointer, not the file itself", "Run `git lfs pull` in its repository.")
    return None


def quote(text: str, limit: int = 60) -> str:
    """A user's text, shortened and safe to show on one line."""
    return printable(json.dumps(text[:limit] + ("…" if len(text) > limit else ""), ensure_ascii=False))


_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes whatever a terminal would act on, line breaks included."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=0.7)
    return f"Did you mean {close[0]}? " if close else ""
