"""The errors and warnings that users see (what is wrong, where, and how to fix it), and helpers to word them."""

import difflib
import errno
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

RUN_AGAIN = "Run the same command again: finished work is kept."
FETCH_AGAIN = "Download or write it again."

_CUT_DOCUMENTS = "or, if single documents are very long, cut them with --document_delimiter"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ERROR_CLASSES: dict[str, type["PipelineError"]] = {}  # every subclass by name, for `from_wire`


class Problem(NamedTuple):
    """One mistake, and how to fix it."""

    what: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.what}\n  {self.fix}" if self.fix else self.what


class PipelineError(Exception):
    """A run failed for a reason that its message explains.

    Args:
        what: What is wrong, and where.
        fix: What the user can do about it.
        names_input_flags: Whether `fix` advises an input's flags, such as --exclude. Code that reads files to which
            those flags do not apply gives its own advice instead.
    """

    exit_status = 1

    def __init__(self, what: str, fix: str = "", *, names_input_flags: bool = False) -> None:
        super().__init__(what, fix)
        self.what = what
        self.fix = fix
        self.names_input_flags = names_input_flags
        self.problems = [Problem(what, fix)]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _ERROR_CLASSES[cls.__name__] = cls

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> Self:
        """One error that reports several problems. Its `what` and `fix` are those of the first."""
        error = cls.__new__(cls)  # a subclass's constructor may take other arguments
        PipelineError.__init__(error, *problems[0])
        error.problems = list(problems)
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
        return DataError(f"{place}: {self.what}", self.fix, names_input_flags=self.names_input_flags)


class EngineMismatch(UnplacedError):
    """gigatoken gave other ids than the tokenizer's own library."""


class BadRecord(UnplacedError):
    """One input record is unusable, and its neighbours are not affected.

    Args:
        reason: What is wrong. It is stored with the dataset, so it must hold nothing of the record: no value, and no
            field's name that the user did not give.
        fix: Advice without a full stop, because the advice to skip such records usually follows it.
        found: What the record holds instead. Only the terminal shows it.
    """

    def __init__(
        self, reason: str, fix: str = "Fix the record", found: str = "", *, names_input_flags: bool = False
    ) -> None:
        super().__init__(f"{reason}; found {found}" if found else reason, fix, names_input_flags=names_input_flags)
        self.args = (reason, fix, found)
        self.reason = reason
        self.found = found

    def __str__(self) -> str:
        return self.what

    def at(self, place: str) -> DataError:
        """The error to show for a record that cannot be skipped, as when the next one cannot be found."""
        return DataError(f"{place}: {self.what}", f"{self.fix}.", names_input_flags=self.names_input_flags)


class NotUtf8(BadRecord):
    """A record of a text file is in another encoding."""

    likely_encoding: str | None = None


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
        """Notes a mistake in the settings."""
        self._errors.append(SettingsError(what, fix))

    def extend(self, errors: Iterable[PipelineError]) -> None:
        self._errors += errors

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Notes a `PipelineError` that is raised inside, and goes on after the block."""
        try:
            yield
        except PipelineError as error:
            self._errors.append(error)

    def raise_any(self) -> None:
        """Raises one error with each distinct problem. It has the class with the highest exit status."""
        if self._errors:
            worst = max(self._errors, key=lambda error: error.exit_status)
            problems = dict.fromkeys(problem for error in self._errors for problem in error.problems)
            raise worst.of(list(problems)) from worst


class ResourceAdvice(NamedTuple):
    """How to get more memory or disk space, which depends on where the work runs."""

    memory: str
    disk: str
    temporary_disk: str  # where files wait for their upload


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
    """Turns a MemoryError or an OSError into a `PipelineError` that says how to get more memory or space."""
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


def to_wire(error: PipelineError) -> str:
    """An error as text that survives any runner's wrapping and quoting of a worker's exception.

    It holds the names of the error's class and its bases, its problems, and its fields that are text or numbers.
    """
    classes = [base.__name__ for base in type(error).__mro__]
    fields = {name: value for name, value in vars(error).items() if isinstance(value, str | int | float | None)}
    return f"pipeline-error:{json.dumps([classes, error.problems, fields]).encode().hex()}:"


def from_wire(text: str) -> PipelineError | None:
    """The error that `to_wire` wrote somewhere in `text`, if any.

    If this process has not imported the error's class, the nearest base class takes its place.
    """
    found = re.search(r"pipeline-error:([0-9a-f]+):", text)
    if not found:
        return None
    classes, problems, fields = json.loads(bytes.fromhex(found[1]))
    error_class = next((_ERROR_CLASSES[name] for name in classes if name in _ERROR_CLASSES), PipelineError)
    error = error_class.of([Problem(*problem) for problem in problems])
    vars(error).update(fields)
    return error


def invalid_byte(error: UnicodeDecodeError) -> str:
    """Says which byte is not UTF-8."""
    return f"byte 0x{error.object[error.start]:02X} is not valid UTF-8"


def not_utf8(error: UnicodeDecodeError, where: str = "") -> BadRecord:
    """The error for a record of a text file that is not UTF-8. `where` places the byte in a long record."""
    # Western text has its accents among ASCII letters. In other scripts, whole words are outside ASCII.
    is_western = not re.search(rb"[\x80-\xff]{4}", error.object)
    examples = "cp1252" if is_western else "gb18030 (or shift_jis, euc_kr, cp1251, ...)"
    bad = NotUtf8(
        f"{invalid_byte(error)} ({where})" if where else invalid_byte(error),
        f"Name the file's encoding, as in --input_encoding {examples}",
        names_input_flags=True,
    )
    bad.likely_encoding = examples if is_western else None
    return bad


def lfs_pointer(name: str, head: bytes) -> Problem | None:
    """The problem with a file whose first bytes show that Git LFS has not fetched it. None for any other file."""
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        return Problem(f"{name} is a Git LFS pointer, not the file itself", "Run `git lfs pull` in its repository.")
    return None


def quote(text: str, limit: int = 60) -> str:
    """A user's text, shortened and safe to show on one line."""
    return printable(json.dumps(text[:limit] + ("…" if len(text) > limit else ""), ensure_ascii=False))


def printable(text: str) -> str:
    """Escapes whatever a terminal would act on, line breaks included."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def plural(count: int, noun: str) -> str:
    """A count with its noun, as in "1 file" and "1,024 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: float) -> str:
    """A number of bytes for people, as in "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, with a space after it. Empty if none is close."""
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=0.7)
    return f"Did you mean {close[0]}? " if close else ""
