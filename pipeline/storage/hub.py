"""Reads datasets on the Hugging Face Hub: `hf://datasets/ORG/NAME[@REVISION]/PATH`. Nothing is written or cached.

`pin` puts a commit's hash in place of the revision. The other functions take such paths, whose content never changes.
"""

import errno
import logging
import re
import time
import urllib.parse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from pipeline.common import events
from pipeline.common.errors import DataError, PipelineError, Problem, SettingsError, printable, quote
from pipeline.storage.paths import FileInfo

_PATH = re.compile(
    r"hf://datasets/(?P<dataset>[\w.-]+/[\w.-]+)"
    r"(@(?P<revision>refs/(convert|pr)/[\w-]+|[^/]+))?"
    r"(/+(?P<inner>.*))?",
    re.DOTALL,
)
_TIMEOUT_SECONDS = 60
_READ_RETRIES = 20  # with waits of up to 8 seconds, or as long as a rate limit asks
_CALL_RETRIES = 5
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
_LONGEST_REASON = 300
_LOG_IN = "run `hf auth login` or set HF_TOKEN, on every machine that does the work."
_is_our_request: ContextVar[bool] = ContextVar("is_our_request", default=False)

T = TypeVar("T")


class _HubPath(NamedTuple):
    """A parsed hf:// path."""

    dataset: str
    revision: str
    inner: str  # a file, folder or glob in the dataset

    @classmethod
    def parse(cls, path: str) -> "_HubPath":
        found = _PATH.fullmatch(path)
        if not found:
            raise SettingsError(
                f"input {printable(path)} is not the path of a dataset on the Hugging Face Hub",
                "Write it as hf://datasets/ORG/NAME/PATH, or hf://datasets/ORG/NAME@REVISION/PATH.",
            )
        return cls(found["dataset"], urllib.parse.unquote(found["revision"] or "main"), found["inner"] or "")

    def __str__(self) -> str:
        root = f"hf://datasets/{self.dataset}@{self.revision}"
        return f"{root}/{self.inner}" if self.inner else root


def pin(path: str) -> str:
    """The same path at the commit that its branch or tag names now."""
    import huggingface_hub

    hub_path = _HubPath.parse(path)
    with _request(hub_path):
        info = with_retries(
            lambda: huggingface_hub.HfApi().dataset_info(
                hub_path.dataset, revision=hub_path.revision, expand=["sha"], timeout=_TIMEOUT_SECONDS
            )
        )
    return str(hub_path._replace(revision=str(info.sha)))


def without_revision(path: str) -> str:
    """A path that names the same file in every commit. One that is not on the Hub stays as it is."""
    found = _PATH.fullmatch(path)
    return f"hf://datasets/{found['dataset']}/{found['inner'] or ''}" if found else path


def stat(path: str) -> FileInfo | None:
    """The file at a path, or None if there is a folder or nothing."""
    import huggingface_hub

    hub_path = _HubPath.parse(path)
    if not hub_path.inner or hub_path.inner.endswith("/"):
        return None
    with _request(hub_path):
        entries = with_retries(
            lambda: huggingface_hub.HfApi().get_paths_info(
                hub_path.dataset, [hub_path.inner], revision=hub_path.revision, repo_type="dataset"
            )
        )
    return next((_info(hub_path, entry) for entry in entries if _is_file(entry) and entry.path == hub_path.inner), None)


def list_files(folder: str, prefix: str = "") -> list[FileInfo]:
    """The files at any depth in `folder` whose relative paths start with `prefix`, sorted."""
    hub_path = _HubPath.parse(folder)
    inner = hub_path.inner.rstrip("/")
    files = []
    # With a prefix, only the folders that match are walked: a large dataset takes minutes to list.
    for entry in _entries(hub_path, inner, recursive=not prefix):
        if not entry.path.removeprefix(inner).lstrip("/").startswith(prefix):
            continue
        if _is_file(entry):
            files.append(_info(hub_path, entry))
        elif prefix:
            files += list_files(str(hub_path._replace(inner=entry.path)))
    return sorted(files)


def read(path: str, span: range) -> bytes:
    """A span of a file's bytes, from one request."""
    import huggingface_hub
    from huggingface_hub.utils import build_hf_headers, http_backoff  # type: ignore[attr-defined]

    hub_path = _HubPath.parse(path)
    with _request(hub_path):
        url = huggingface_hub.hf_hub_url(
            hub_path.dataset, hub_path.inner, repo_type="dataset", revision=hub_path.revision
        )
        headers = {"Range": f"bytes={span.start}-{span.stop - 1}", "Accept-Encoding": "identity"}
        response = http_backoff(
            "GET", url, headers=build_hf_headers() | headers, timeout=_TIMEOUT_SECONDS, max_retries=_READ_RETRIES
        )
        huggingface_hub.hf_raise_for_status(response)
    if len(response.content) != len(span):
        raise DataError(
            f"{printable(path)}: a request for {len(span):,} bytes was answered with {len(response.content):,}",
            "Check that HF_ENDPOINT and any proxy pass range requests on, or fetch the files with `hf download`.",
        )
    return response.content


def with_retries(call: Callable[[], T]) -> T:
    """Makes a call to the library, and waits out a rate limit or a server's error. It does so only for some calls."""
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

    for attempt in range(_CALL_RETRIES):
        try:
            return call()
        except HfHubHTTPError as error:
            response = error.response
            if response.status_code not in _TRANSIENT_STATUSES:
                raise
        limit = parse_ratelimit_headers(response.headers)
        retry_after = response.headers.get("Retry-After", "")
        if limit and not limit.remaining:
            seconds = limit.reset_in_seconds + 1
        else:
            seconds = int(retry_after) if retry_after.isdecimal() else 4 << attempt
        events.warn(f"the Hugging Face Hub answered with status {response.status_code}; trying again in {seconds} s")
        time.sleep(seconds)
    return call()


def rate_limit_problem(what: str) -> Problem:
    """The problem of a 429 that has outlasted every wait."""
    return Problem(
        f"{what} cannot be read: the Hugging Face Hub's rate limit is used up, even after waiting",
        f"Run the command again later, or with fewer workers. For an account's higher limit, {_LOG_IN}",
    )


def _entries(hub_path: _HubPath, folder: str, recursive: bool) -> list[Any]:
    """The files and folders in a folder. A missing one holds none."""
    import huggingface_hub
    from huggingface_hub import errors

    def listing() -> list[Any]:
        entries = huggingface_hub.HfApi().list_repo_tree(
            hub_path.dataset, folder, recursive=recursive, revision=hub_path.revision, repo_type="dataset"
        )
        return list(entries)

    with _request(hub_path):
        try:
            return with_retries(listing)
        except errors.EntryNotFoundError:
            return []


def _is_file(entry: Any) -> bool:
    from huggingface_hub.hf_api import RepoFile

    return isinstance(entry, RepoFile)


def _info(hub_path: _HubPath, entry: Any) -> FileInfo:
    """A listed file. Its version is Git's hash of its content, which other files' commits leave alone."""
    return FileInfo(str(hub_path._replace(inner=entry.path)), entry.size, entry.blob_id)


@contextmanager
def _request(hub_path: _HubPath) -> Iterator[None]:
    """Turns the library's errors into ours. No error is chained: it may quote a signed address."""
    for handler in logging.getLogger("huggingface_hub").handlers:
        handler.addFilter(_is_outside_our_requests)
    previous = _is_our_request.set(True)
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise _explained(error, hub_path) from None
    finally:
        _is_our_request.reset(previous)


def _is_outside_our_requests(record: logging.LogRecord) -> bool:
    """A logging filter that silences the library's own handler. Its log lines still reach the root logger."""
    return not _is_our_request.get()


def _explained(error: Exception, hub_path: _HubPath) -> Exception:
    """What a failed request means to the user."""
    from huggingface_hub import errors

    dataset = f"dataset {hub_path.dataset}"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return SettingsError(
            f"{dataset} is gated on the Hugging Face Hub", f"Accept its terms on its page there, then {_LOG_IN}"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return SettingsError(
            f"{dataset} has no branch, tag or commit {quote(hub_path.revision)}",
            "Check what follows the @. Write a slash in a branch's name as %2F.",
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return SettingsError(
            f"{dataset} does not exist on the Hugging Face Hub, or is private",
            f"Check the name. For a private dataset, {_LOG_IN}",
        )
    if status == 429:
        return PipelineError(*rate_limit_problem(dataset))
    if status in (401, 403):
        return SettingsError(
            f"the Hugging Face Hub refuses access to {dataset}: {_one_line(str(error))}",
            f"With a token that may read it, {_LOG_IN}",
        )
    reason = _one_line(str(error)) or type(error).__name__
    return OSError(errno.EIO, f"the request to the Hugging Face Hub failed ({reason})", str(hub_path))


def _one_line(text: str) -> str:
    """A library's message, shortened, and without the signature that an address in it may carry."""
    return printable(" ".join(re.sub(r"\?\S+", "", text).split())[:_LONGEST_REASON])
