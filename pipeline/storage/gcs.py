"""Google Cloud Storage, through Google's own client. Importing this module needs the gcp extra."""

import http.client
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import google.auth
import requests
import urllib3
from google.api_core.exceptions import RetryError
from google.api_core.retry import Retry
from google.auth import impersonated_credentials
from google.auth.exceptions import DefaultCredentialsError, TransportError
from google.cloud.storage import Client

from pipeline.common import events
from pipeline.common.errors import SettingsError
from pipeline.storage.flags import REQUESTER_PAYS, all_values, last_value
from pipeline.storage.object_store import UPLOAD_PART_BYTES, ObjectStore, absence_checked
from pipeline.storage.paths import FileInfo, bucket_and_key

_RETRY_SECONDS = 300  # a bucket takes minutes to scale to a new request rate
_UPLOAD_PART_SECONDS = 240  # enough at 0.3 Mbit/s, as when many uploads share a slow link
_CONTENT_TYPE = "application/octet-stream"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_AUDIT_PREFIX = "x-goog-custom-audit-"
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_CONNECTION_ERRORS = (
    ConnectionError,
    TransportError,
    http.client.HTTPException,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
)


class GcsStore(ObjectStore):
    """The objects on gs://."""

    def __init__(self, flags: Sequence[str]) -> None:
        self._client = _client(flags)
        self._payer = _payer(flags) if REQUESTER_PAYS in flags else None

    @absence_checked
    def stat(self, path: str) -> FileInfo:
        with self.errors_translated(path):
            blob = self._blob(path)
            blob.reload(retry=self._retry(path))
        return _info(blob)

    def list_objects(self, prefix: str, recursive: bool) -> Iterator[FileInfo]:
        name, key = bucket_and_key(prefix)
        bucket = self._client.bucket(name, self._payer)
        delimiter = None if recursive else "/"
        with self.errors_translated(prefix):
            blobs = self._client.list_blobs(bucket, prefix=key, delimiter=delimiter, retry=self._retry(prefix))
            yield from map(_info, blobs)

    @absence_checked
    def read(self, path: str, span: range | None = None, generation: str | None = None) -> bytes:
        with self.errors_translated(path):
            content: bytes = self._blob(path).download_as_bytes(
                start=span[0] if span else None,
                end=span[-1] if span else None,
                if_generation_match=generation and int(generation),
                raw_download=True,
                checksum=None,
                retry=self._retry(path),
            )
            return content
        return b""  # the span starts past the end

    def upload(self, local_path: str, path: str) -> None:
        with self.errors_translated(path):
            blob = self._blob(path)
            blob.chunk_size = UPLOAD_PART_BYTES
            blob.upload_from_filename(local_path, _CONTENT_TYPE, timeout=_UPLOAD_PART_SECONDS, retry=self._retry(path))

    def write_if_unchanged(self, path: str, content: bytes, generation: str | None) -> None:
        expected = int(generation or 0)  # 0 means that there is no such object
        with self.errors_translated(path):
            blob = self._blob(path)
            blob.upload_from_string(content, _CONTENT_TYPE, if_generation_match=expected, retry=self._retry(path))

    @absence_checked
    def copy(self, source: str, target: str) -> None:
        with self.errors_translated(source):
            token = None
            while True:  # a large copy between buckets takes several calls
                token, _, _ = self._blob(target).rewrite(self._blob(source), token=token, retry=self._retry(target))
                if not token:
                    return

    def delete(self, path: str, generation: str | None = None) -> None:
        with self.errors_translated(path):
            self._blob(path).delete(if_generation_match=generation and int(generation), retry=self._retry(path))

    def status_of(self, error: BaseException) -> int | None:
        status = getattr(error, "code", None) or getattr(getattr(error, "response", None), "status_code", None)
        return status if isinstance(status, int) else None

    def describe(self, error: object) -> str:
        return super().describe(error.cause if isinstance(error, RetryError) else error)

    def _blob(self, path: str) -> Any:
        bucket, key = bucket_and_key(path)
        return self._client.bucket(bucket, self._payer).blob(key)

    def _retry(self, path: str) -> Any:
        """The client's exponential backoff with jitter, for one request. Each of ours is safe to send twice."""
        attempts = itertools.count(1)
        return Retry(
            predicate=lambda error: (
                isinstance(error, _CONNECTION_ERRORS) or self.status_of(error) in _TRANSIENT_STATUSES
            ),
            maximum=32,
            timeout=_RETRY_SECONDS,
            on_error=lambda error: self.report_failed_attempt(path, next(attempts), error),
        )


def _info(blob: Any) -> FileInfo:
    path = f"gs://{blob.bucket.name}/{blob.name}"
    return FileInfo(path, blob.size, str(blob.crc32c or blob.generation), str(blob.generation))


def _client(flags: Sequence[str]) -> Any:
    """A client with the credentials, project and audit entries that Beam would give it."""
    if "--no_auth" in flags or "STORAGE_EMULATOR_HOST" in os.environ:
        return Client.create_anonymous_client()
    scopes = [_SCOPE, *all_values(flags, "--gcp_oauth_scope"), *all_values(flags, "--gcp_oauth_scopes")]
    try:
        credentials, _ = google.auth.default(scopes=scopes)
    except DefaultCredentialsError:
        events.warn(
            "no Google Cloud credentials were found, so only public objects can be reached. "
            "Run `gcloud auth application-default login`, or pass --no_auth."
        )
        return Client.create_anonymous_client()
    accounts = last_value(flags, "--impersonate_service_account")
    if accounts:
        *delegates, target = accounts.split(",")
        credentials = impersonated_credentials.Credentials(credentials, target, scopes, delegates)
    universe = os.environ.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN") or credentials.universe_domain
    return Client(
        project=last_value(flags, "--project"),
        credentials=credentials,
        client_options={"universe_domain": universe},
        extra_headers=_audit_headers(flags),
    )


def _payer(flags: Sequence[str]) -> str:
    """The project that is billed for the requests."""
    project = last_value(flags, "--project") or os.environ.get("GOOGLE_CLOUD_PROJECT")
    if not project:
        raise SettingsError(
            f"{REQUESTER_PAYS} needs a project to bill for gs:// paths", "Pass --project, or set GOOGLE_CLOUD_PROJECT."
        )
    return project


def _audit_headers(flags: Sequence[str]) -> dict[str, str]:
    """The headers that put the job's name and the user's own entries into the bucket's audit log."""
    entries = {"job": last_value(flags, "--job_name") or "UNKNOWN"}
    for entry in all_values(flags, "--gcs_custom_audit_entry"):
        key, _, value = entry.partition("=")
        entries[key] = value
    for several in all_values(flags, "--gcs_custom_audit_entries"):
        try:
            entries.update(json.loads(several))
        except (ValueError, TypeError):
            raise SettingsError("--gcs_custom_audit_entries is not a JSON object", "Check its quotes.") from None
    return {_AUDIT_PREFIX + key.removeprefix(_AUDIT_PREFIX): value for key, value in entries.items()}
