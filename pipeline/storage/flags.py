"""The flags that say how to reach an object store. All but --requester_pays are Beam's. Each run has its own."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

REQUESTER_PAYS = "--requester_pays"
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
_SWITCHES = frozenset(["--aws_disable_ssl", "--s3_disable_ssl", "--no_auth", REQUESTER_PAYS])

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
    """The flags that may be stored for workers. `flags` is a result of `client_flags`.

    As in Beam, only the launcher impersonates an account. Workers have their own, which may not impersonate it.
    """
    return tuple(flag for flag in flags if not flag.startswith((*CREDENTIAL_FLAGS, "--impersonate_service_account")))


def with_payer(flags: Sequence[str], requester_pays: bool) -> tuple[str, ...]:
    """`flags`, and --requester_pays if it is asked for. Beam does not know it, so it comes from a setting of ours."""
    return (*flags, REQUESTER_PAYS) if requester_pays else tuple(flags)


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


def paying(requester_pays: bool) -> AbstractContextManager[None]:
    """Inside, the current flags apply, and --requester_pays if it is asked for. This is for the loaders."""
    return using(with_payer(current_flags(), True)) if requester_pays else nullcontext()


def current_flags() -> tuple[str, ...]:
    return _current.get()


def all_values(flags: Sequence[str], name: str) -> list[str]:
    """Every value of a flag that may be repeated. `flags` is a result of `client_flags`."""
    return [flag.partition("=")[2] for flag in flags if flag.startswith(f"{name}=")]


def last_value(flags: Sequence[str], name: str) -> str | None:
    """The value of a flag, or None if it is absent or empty. `flags` is a result of `client_flags`."""
    values = all_values(flags, name)
    return values[-1] if values and values[-1] else None
