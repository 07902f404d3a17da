"""Google Cloud Storage and S3.

Beam makes the clients, so that its options and credentials apply. Its `FileSystems` is not used: that expands
globs when it deletes, publishes half-written S3 objects, and reads 16 MiB for any range.
"""

import errno
import functools
import io
import os
import time
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeVar, cast

from pipeline import events
from pipeline.errors import SettingsError

Method = TypeVar("Method", bound=Callable[..., Any])
Listed = tuple[str, int, str]

_PAUSES = (0.5, 2, 8, None)
_SETUP_ERRORS = ("NoCredentialsError", "ParamValidationError")
_LONGEST_REASON = 400  # a proxy may answer with a whole page
_beam_flags: Sequence[str] | None = None


def use_beam_flags(flags: Sequence[str]) -> None:
    """For processes that we start. A remote runner's workers get their options from the runner."""
    global _beam_flags
    _beam_flags = flags
    _store.cache_clear()


def _status(error: BaseException) -> int | None:
    if type(error).__name__ == "S3UploadFailedError" and error.__context__:
        error = error.__context__
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return cast(int | None, response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    status = getattr(error, "code", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) else None


def _may_pass(error: Exception) -> bool:
    status = _status(error) or 0
    is_refusal = 300 <= status < 500 and status not in (408, 429)
    return not (is_refusal or type(error).__name__ in _SETUP_ERRORS)


def _request(method: Method) -> Method:
    """Tries again after a passing error, and reports a lasting one as an OSError."""

    @functools.wraps(method)
    def attempt(self: "_Store", *arguments: Any) -> Any:
        path = next(argument for argument in arguments if "://" in argument)
        for pause in _PAUSES:
            try:
                return method(self, *arguments)
            except Exception as error:
                # No error is chained: a client's own may quote a credential, and a traceback would show it.
                if _status(error) == 404:
                    raise FileNotFoundError(errno.ENOENT, "no such object or bucket", path) from None
                if _status(error) == 416:  # a range that starts at or after the end
                    return b""
                if pause is None or not _may_pass(error):
                    raise OSError(errno.EIO, self.described(error), path) from None
                events.debug(f"{path}: {self.described(error)}; trying again")
            time.sleep(pause)
        raise AssertionError("the last attempt returns or raises")

    return cast(Method, attempt)


def _split(path: str) -> tuple[str, str]:
    bucket, _, key = path[5:].partition("/")
    return bucket, key


class _Store:
    _secrets: Sequence[str] = ()

    def described(self, error: Exception) -> str:
        reason = str(error) or type(error).__name__
        for secret in self._secrets:
            reason = reason.replace(secret, "(hidden)")
        return " ".join(reason.split())[:_LONGEST_REASON]

    def stat(self, path: str) -> tuple[int, str] | None:
        try:
            return self._stat(path) if _split(path)[1] else None
        except FileNotFoundError:
            return None

    def delete(self, path: str) -> None:
        try:
            self._delete(path)
        except FileNotFoundError:
            return

    _stat: Callable[..., tuple[int, str]]
    _delete: Callable[..., None]


class _Gcs(_Store):
    def __init__(self, options: Any) -> None:
        import google.cloud.storage  # noqa: F401  (without it, Beam fails later and less clearly)
        from apache_beam.io.gcp import gcsio
        from apache_beam.options.pipeline_options import GoogleCloudOptions

        anonymous = options.view_as(GoogleCloudOptions).no_auth or "STORAGE_EMULATOR_HOST" in os.environ
        self._client = gcsio.create_storage_client(options, use_credentials=not anonymous)

    def _blob(self, path: str) -> Any:
        bucket, key = _split(path)
        return self._client.bucket(bucket).blob(key)

    @_request
    def _stat(self, path: str) -> tuple[int, str]:
        blob = self._blob(path)
        blob.reload(retry=None)
        return blob.size, str(blob.crc32c or blob.generation)

    @_request
    def list(self, prefix: str, recursive: bool) -> list[Listed]:
        bucket, key = _split(prefix)
        blobs = self._client.list_blobs(bucket, prefix=key, delimiter=None if recursive else "/", retry=None)
        found = ((f"gs://{bucket}/{blob.name}", blob.size, str(blob.crc32c or blob.generation)) for blob in blobs)
        return sorted(entry for entry in found if not entry[0].endswith("/"))

    @_request
    def read(self, path: str, start: int, size: int) -> bytes:
        end = start + size - 1
        return bytes(
            self._blob(path).download_as_bytes(start=start, end=end, raw_download=True, checksum=None, retry=None)
        )

    @_request
    def upload(self, local_path: str, path: str) -> None:
        self._blob(path).upload_from_filename(local_path, content_type="application/octet-stream", retry=None)

    @_request
    def copy(self, source: str, target: str) -> None:
        # A large copy between buckets takes several calls.
        token, _, _ = self._blob(target).rewrite(self._blob(source), retry=None)
        while token:
            token, _, _ = self._blob(target).rewrite(self._blob(source), token=token, retry=None)

    @_request
    def _delete(self, path: str) -> None:
        self._blob(path).delete(retry=None)


class _S3(_Store):
    def __init__(self, options: Any) -> None:
        import boto3  # noqa: F401  (without it, Beam fails on an assertion)
        from apache_beam.io.aws.clients.s3.boto3_client import Client
        from apache_beam.options.pipeline_options import AwsOptions, S3Options
        from botocore.exceptions import BotoCoreError

        given = (
            getattr(options.view_as(kind), f"{prefix}_{name}")
            for prefix, kind in (("aws", AwsOptions), ("s3", S3Options))
            for name in ("access_key_id", "secret_access_key", "session_token")
        )
        self._secrets = [word for value in given for word in (value or "").split()]
        try:
            self._client = Client(options).client
        except (BotoCoreError, ValueError) as error:
            raise SettingsError(
                f"S3 cannot be used: {self.described(error)}", "Check the --s3_ and --aws_ flags and AWS_ variables."
            ) from None

    @staticmethod
    def _named(path: str) -> dict[str, str]:
        return dict(zip(("Bucket", "Key"), _split(path), strict=True))

    @_request
    def _stat(self, path: str) -> tuple[int, str]:
        head = self._client.head_object(**self._named(path))
        return head["ContentLength"], head["ETag"]

    @_request
    def list(self, prefix: str, recursive: bool) -> list[Listed]:
        bucket, key = _split(prefix)
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=key, **({} if recursive else {"Delimiter": "/"})
        )
        items = (item for page in pages for item in page.get("Contents", ()) if not item["Key"].endswith("/"))
        return sorted((f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"]) for item in items)

    @_request
    def read(self, path: str, start: int, size: int) -> bytes:
        return bytes(
            self._client.get_object(**self._named(path), Range=f"bytes={start}-{start + size - 1}")["Body"].read()
        )

    @_request
    def upload(self, local_path: str, path: str) -> None:
        self._client.upload_file(local_path, *_split(path))

    @_request
    def copy(self, source: str, target: str) -> None:
        self._client.copy(self._named(source), *_split(target))

    @_request
    def _delete(self, path: str) -> None:
        self._client.delete_object(**self._named(path))


def store_of(path: str) -> _Gcs | _S3:
    return _store(path[:2], os.getpid())


@functools.cache
def _store(scheme: str, process: int) -> _Gcs | _S3:
    """One client for each process: a forked one must not share its parent's connections."""
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.options.pipeline_options import PipelineOptions

    options = FileSystems._pipeline_options if _beam_flags is None else None
    options = options or PipelineOptions(list(_beam_flags or ()))
    try:
        return _Gcs(options) if scheme == "gs" else _S3(options)
    except ImportError as error:
        extra = "gcp" if scheme == "gs" else "aws"
        raise SettingsError(
            f"{scheme}:// paths need the {extra} extra", f'In the checkout, run: pip install ".[{extra}]"'
        ) from error


class _ObjectReader(io.RawIOBase):
    def __init__(self, path: str) -> None:
        found = store_of(path).stat(path)
        if found is None:
            raise FileNotFoundError(errno.ENOENT, "no such object", path)
        self._path, self._size, self._position = path, found[0], 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, size: int) -> bytes:
        size = min(size, self._size - self._position)
        data = store_of(self._path).read(self._path, self._position, size) if size > 0 else b""
        self._position += len(data)
        return data


def open_read(path: str) -> IO[bytes]:
    return io.BufferedReader(_ObjectReader(path), 1 << 22)
