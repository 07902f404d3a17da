"""The interface of an object store, the translation of its client's errors, and the store for a path.

Beam's `FileSystems` is not used: it expands globs when it deletes, publishes half-written S3 objects, reads 16 MiB
for any range, and has no conditional requests.
"""

import errno
import functools
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from pipeline.common import events
from pipeline.common.errors import PipelineError, SettingsError, printable
from pipeline.storage.flags import current_flags
from pipeline.storage.paths import FileInfo, scheme_of

UPLOAD_PART_BYTES = 8 << 20  # the most that a failed request has to send again
_LONGEST_REASON = 400  # a proxy may answer with a whole page
_ATTEMPTS_BEFORE_WARNING = 4
_CLIENT_VARIABLES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST")
# By scheme: the class, which is imported when it is first needed, and the extra that installs its library.
_STORES = {"gs": ("pipeline.storage.gcs:GcsStore", "gcp"), "s3": ("pipeline.storage.s3:S3Store", "aws")}

_Request = TypeVar("_Request", bound=Callable[..., Any])


class AccessDenied(OSError):
    """The store answered 403."""


class PreconditionFailed(Exception):
    """A conditional request found another generation of the object than the one that it named."""


class ObjectStore(ABC):
    """One vendor's client. It retries for some minutes, with jitter, and then raises an OSError.

    A missing object or bucket is a FileNotFoundError. A request that names a `generation` is conditional.
    """

    secrets: Sequence[str] = ()  # to hide in messages
    denial_hint = ""  # what else than a lack of permission a 403 may mean

    @abstractmethod
    def stat(self, path: str) -> FileInfo: ...

    @abstractmethod
    def list_objects(self, prefix: str, recursive: bool) -> Iterator[FileInfo]: ...

    @abstractmethod
    def read(self, path: str, span: range | None = None, generation: str | None = None) -> bytes:
        """The whole object, or as much of a span of bytes as it has."""

    @abstractmethod
    def upload(self, local_path: str, path: str) -> None:
        """Uploads a file in parts. The object appears only when it is complete."""

    @abstractmethod
    def write_if_unchanged(self, path: str, content: bytes, generation: str | None) -> None:
        """Replaces that generation of a small object or, given None, creates one that does not exist."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None: ...

    @abstractmethod
    def delete(self, path: str, generation: str | None = None) -> None: ...

    @abstractmethod
    def status_of(self, error: BaseException) -> int | None:
        """The HTTP status behind one of the client's errors."""

    @contextmanager
    def errors_translated(self, path: str) -> Iterator[None]:
        """Turns the client's errors into ours. None is chained: it may quote a credential, which tracebacks show."""
        try:
            yield
        except PipelineError:
            raise
        except Exception as error:
            status = self.status_of(error)
            if status == 404:
                raise FileNotFoundError(errno.ENOENT, "no such object or bucket", path) from None
            if status == 412:
                raise PreconditionFailed(path) from None
            if status == 416:  # a span that starts at or after the end holds no bytes
                return
            if isinstance(error, MemoryError | FileNotFoundError):
                raise
            if status == 400 and "requester pays" in str(error).lower():  # only GCS says so
                raise SettingsError(
                    f"{printable(path)} is in a requester-pays bucket",
                    "To be billed for it, pass --requester_pays and --project; in Python, requester_pays=True.",
                ) from None
            if status == 403:
                raise AccessDenied(errno.EIO, self.describe(error) + self.denial_hint, path) from None
            raise OSError(errno.EIO, self.describe(error), path) from None

    def describe(self, error: object) -> str:
        """An error on one line, without credentials."""
        reason = str(error) or type(error).__name__
        for secret in self.secrets:
            reason = reason.replace(secret, "(hidden)")
        return printable(" ".join(reason.split())[:_LONGEST_REASON])

    def report_failed_attempt(self, place: str, attempt: int, error: object) -> None:
        """Logs a failure that the client will retry. One of them is a warning, so that no long wait is silent."""
        message = f"{printable(place)}: {self.describe(error)}"
        if attempt == _ATTEMPTS_BEFORE_WARNING:
            events.warn(f"{message}; trying again for a few minutes")
        else:
            events.debug(f"{message}; attempt {attempt} failed")


def absence_checked(request: _Request) -> _Request:
    """For a store's method whose first argument is an object's path: tells a missing object from a forbidden one.

    A caller who may list only some folders of a bucket gets 403 for both.
    """

    @functools.wraps(request)
    def checked(store: ObjectStore, path: str, *arguments: Any, **options: Any) -> Any:
        with suppress(AccessDenied):
            return request(store, path, *arguments, **options)
        if _is_shown_absent(store, path):
            raise FileNotFoundError(errno.ENOENT, "no such object or bucket", path)
        return request(store, path, *arguments, **options)  # another writer may have created it in between

    return cast(_Request, checked)


def _is_shown_absent(store: ObjectStore, path: str) -> bool:
    """Whether a listing shows that there is no such object, or that the path is a folder."""
    with suppress(AccessDenied, SettingsError):
        first = next(store.list_objects(path, recursive=True), None)  # a name sorts before all that start with it
        return first is None or first.path != path
    with suppress(AccessDenied):  # a policy for corpus/* does not cover the name corpus itself
        return any(store.list_objects(f"{path}/", recursive=True))
    return False


def store_of(path: str) -> ObjectStore:
    """The store that holds a gs:// or s3:// path, reached with the current flags and environment."""
    environment = tuple((name, os.environ.get(name)) for name in os.environ if name.startswith(_CLIENT_VARIABLES))
    return _cached_store(scheme_of(path), current_flags(), environment, os.getpid())


@functools.lru_cache(maxsize=16)
def _cached_store(scheme: str, flags: tuple[str, ...], environment: object, process: int) -> ObjectStore:
    """A new store. The last two arguments only key the cache: a forked process must not share its connections."""
    class_name, extra = _STORES[scheme]
    try:
        store: ObjectStore = pkgutil.resolve_name(class_name)(flags)
    except ImportError as error:
        raise SettingsError(
            f"{scheme}:// paths need the {extra} extra", f'In the checkout, run: pip install ".[{extra}]"'
        ) from error
    return store
