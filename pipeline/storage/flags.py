"""The flags that say how to reach an object store. They are Beam's flags, and each run has its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

CREDENTIALS = ("access_key_id", "secret_access_key", "session_token")
CREDENTIAL_FLAGS = tuple(f"--{prefix}_{name}" for prefix in ("aws", "s3") for name in CREDENTIALS)
_AWS_SETTINGS = (*CREDENTIALS, "endpoint_url", "region_name", "verify")
_WITH_VALUE = frozenset(
    [
        *(f"--{prefix}_{setting}" for prefix in ("aws", "s3") for setting in _AWS_SETTINGS),
        "--aws_credentials_secret_manager",
        "--s3_api_version",
        "--project",
        "--impersonate_service_account",
        "--gcp_oauth_scope",
        "--gcp_oauth_scopes",
        "--gcs_custom_audit_entry",
        "--gcs_custom_audit_entries",
        "--job_name",
    ]
)
_SWITCHES = frozenset(["--aws_disable_ssl", "--s3_disable_ssl", "--no_auth"])

_current: ContextVar[tuple[str, ...]] = ContextVar("storage_flags", default=())


def client_flags(beam_flags: Sequence[str]) -> tuple[str, ...]:
    """Those of Beam's flags that storage reads, each as `--name=value` or `--switch`. They may hold credentials."""
    kept = []
    words = iter(beam_flags)
    for word in words:
        name, equals, value = word.partition("=")
        if name in _SWITCHES:
            kept.append(name)
        elif name in _WITH_VALUE:
            kept.append(f"{name}={value if equals else next(words, '')}")
    return tuple(kept)


def without_credentials(flags: Sequence[str]) -> tuple[str, ...]:
    """The flags that may be stored. `flags` is a result of `client_flags`."""
    return tuple(flag for flag in flags if not flag.startswith(CREDENTIAL_FLAGS))


@contextmanager
def using(beam_flags: Sequence[str]) -> Iterator[None]:
    """Inside, object stores are reached with these of Beam's flags, such as --s3_endpoint_url.

    A new thread starts without them, unless it runs in a copy of this context. Without flags, the environment applies.
    """
    token = _current.set(client_flags(beam_flags))
    try:
        yield
    finally:
        _current.reset(token)


def current_flags() -> tuple[str, ...]:
    return _current.get()


def all_values(flags: Sequence[str], name: str) -> list[str]:
    """Every value of a flag that may be repeated. `flags` is a result of `client_flags`."""
    return [flag.partition("=")[2] for flag in flags if flag.startswith(f"{name}=")]


def last_value(flags: Sequence[str], name: str) -> str | None:
    """The value of a flag, or None if it is absent or empty. `flags` is a result of `client_flags`."""
    values = all_values(flags, name)
    return values[-1] if values and values[-1] else None
