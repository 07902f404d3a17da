"""Finds the object store of a path, and keeps its client for the next request."""

import functools
import os

from pipeline.common.errors import SettingsError
from pipeline.storage.flags import current_flags
from pipeline.storage.object_store import ObjectStore
from pipeline.storage.paths import scheme_of

_CLIENT_VARIABLES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST")


def store_of(path: str) -> ObjectStore:
    """The store that holds a gs:// or s3:// path, reached with the current flags and environment."""
    environment = tuple((name, os.environ.get(name)) for name in os.environ if name.startswith(_CLIENT_VARIABLES))
    return _store(scheme_of(path), current_flags(), environment, os.getpid())


@functools.lru_cache(maxsize=16)
def _store(scheme: str, flags: tuple[str, ...], environment: object, process: int) -> ObjectStore:
    """A new client for each set of arguments: a forked process must not share its parent's connections."""
    try:
        if scheme == "gs":
            from pipeline.storage.gcs import GcsStore

            return GcsStore(flags)
        from pipeline.storage.s3 import S3Store

        return S3Store(flags)
    except ImportError as error:
        extra = "gcp" if scheme == "gs" else "aws"
        raise SettingsError(
            f"{scheme}:// paths need the {extra} extra", f'In the checkout, run: pip install ".[{extra}]"'
        ) from error
