"""Amazon S3 and the stores that speak its protocol, through boto3. Importing this module needs the aws extra."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import boto3
from boto3.exceptions import S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError

from pipeline.common import events
from pipeline.common.errors import SettingsError, printable
from pipeline.storage.flags import CREDENTIALS, REQUESTER_PAYS, last_value
from pipeline.storage.object_store import UPLOAD_PART_BYTES, ObjectStore, absence_checked
from pipeline.storage.paths import FileInfo, bucket_and_key

_MANAGER_FLAG = "--aws_credentials_secret_manager"
_MANAGER = "GoogleCloudSecretManager"

# The pauses double from a random fraction of a second, and add up to four minutes on average. The other modes
# share a small quota of retries among a client's threads, and give up when a throttled bucket has used it up.
_RETRY_MODE = "legacy"
_ATTEMPTS = 10
_DOWNLOAD_ATTEMPTS = 5
# Without threads, Ctrl-C ends a transfer at once. The callers run several transfers at a time.
# The other transfer client, which boto3 picks on some of Amazon's machines, would bypass our hooks.
_TRANSFER_OPTIONS = {"use_threads": False, "preferred_transfer_client": "classic"}
_TRANSFER = TransferConfig(multipart_chunksize=UPLOAD_PART_BYTES, **_TRANSFER_OPTIONS)
_COPY_PART_BYTES = 256 << 20  # the store copies by itself, so the link's speed does not matter
_COPY = TransferConfig(multipart_threshold=_COPY_PART_BYTES, multipart_chunksize=_COPY_PART_BYTES, **_TRANSFER_OPTIONS)
_AMAZON_ENDPOINT = re.compile(r"https://[^/]+\.amazonaws\.com(\.cn)?/?")
_CHECKSUM_OPTIONS = ("request_checksum_calculation", "response_checksum_validation")
_DIRECTORY_BUCKET_SUFFIXES = ("--x-s3", "--xa-s3")  # the second is that of their access points


class S3Store(ObjectStore):
    """The objects on s3://."""

    def __init__(self, flags: Sequence[str]) -> None:
        credentials = _credentials(flags)
        self.secrets = [word for value in credentials.values() for word in value.split()]
        try:
            session = boto3.session.Session()
            is_signed = bool(credentials) or _finds_credentials(session, flags)
            self._client = _client(session, flags, credentials, is_signed)
        except (BotoCoreError, ValueError) as error:
            raise SettingsError(
                f"S3 cannot be used: {self.describe(error)}", "Check the --s3_ and --aws_ flags and AWS_ variables."
            ) from None
        hooks = self._client.meta.events
        hooks.register("response-received.s3", self._report_response)
        hooks.register("provide-client-params.s3.UploadPartCopy", _drop_copy_condition)
        if not is_signed:
            self.denial_hint = " (without credentials, as with --no_auth, only public objects can be reached)"
        elif REQUESTER_PAYS in flags:
            hooks.register("provide-client-params.s3", _accept_charges)
        else:
            self.denial_hint = f" (if the bucket is requester-pays, pass {REQUESTER_PAYS})"

    @absence_checked
    def stat(self, path: str) -> FileInfo:
        with self.errors_translated(path):
            head = self._client.head_object(**_address(path))
        return FileInfo(path, head["ContentLength"], head["ETag"], head["ETag"])

    def list_objects(self, prefix: str, recursive: bool) -> Iterator[FileInfo]:
        bucket, key = bucket_and_key(prefix)
        if bucket.endswith(_DIRECTORY_BUCKET_SUFFIXES) and key.rpartition("/")[2]:
            raise SettingsError(
                f"s3://{printable(bucket)} is a directory bucket, which cannot list files by the start of their names",
                "Use a general purpose bucket. From a directory bucket, only whole folders and files can be read.",
            )
        depth = {} if recursive else {"Delimiter": "/"}
        with self.errors_translated(prefix):
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key, **depth)
            for page in pages:
                for item in page.get("Contents", ()):
                    yield FileInfo(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"], item["ETag"])

    @absence_checked
    def read(self, path: str, span: range | None = None, generation: str | None = None) -> bytes:
        request = _address(path)
        if span:
            request["Range"] = f"bytes={span[0]}-{span[-1]}"
        if generation:
            request["IfMatch"] = generation
        with self.errors_translated(path):
            # boto3 retries a request only until its headers arrive, so a body that breaks off is left to us.
            for attempt in range(1, _DOWNLOAD_ATTEMPTS + 1):
                body = self._client.get_object(**request)["Body"]
                try:
                    return bytes(body.read())
                except (HTTPClientError, IncompleteReadError) as error:
                    if attempt == _DOWNLOAD_ATTEMPTS:
                        raise
                    self.report_failed_attempt(path, attempt, error)
        return b""  # the span starts past the end

    def upload(self, local_path: str, path: str) -> None:
        with self.errors_translated(path):
            self._client.upload_file(local_path, *bucket_and_key(path), Config=_TRANSFER)

    def write_if_unchanged(self, path: str, content: bytes, generation: str | None) -> None:
        condition = {"IfMatch": generation} if generation else {"IfNoneMatch": "*"}
        with self.errors_translated(path):
            self._send_conditional(self._client.put_object, {**_address(path), "Body": content}, condition)

    @absence_checked
    def copy(self, source: str, target: str) -> None:
        with self.errors_translated(source):
            self._client.copy(_address(source), *bucket_and_key(target), Config=_COPY)

    def delete(self, path: str, generation: str | None = None) -> None:
        condition = {"IfMatch": generation} if generation else {}
        with self.errors_translated(path):
            self._send_conditional(self._client.delete_object, _address(path), condition)

    def status_of(self, error: BaseException) -> int | None:
        if isinstance(error, S3UploadFailedError) and error.__context__:
            error = error.__context__
        if not isinstance(error, ClientError):
            return None
        if error.response.get("Error", {}).get("Code") == "ConditionalRequestConflict":
            return 412  # S3's word for losing to a request that is still under way
        status: int | None = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status

    def _send_conditional(self, send: Callable[..., Any], request: dict[str, Any], condition: dict[str, str]) -> None:
        """Sends a request with a condition, or without it to a store that does not implement conditions."""
        try:
            send(**request, **condition)
        except ClientError as error:
            if self.status_of(error) != 501:
                raise
            send(**request)

    def _report_response(self, response_dict: Any, context: Any, exception: Exception | None, **_: Any) -> None:
        """boto3's hook for each response. It logs the failures that boto3 will retry."""
        status = response_dict["status_code"] if response_dict else 0
        if exception or status == 429 or status >= 500:
            attempt = context.get("retries", {}).get("attempt", 1)
            self.report_failed_attempt("S3", attempt, exception or f"status {status}")


def _finds_credentials(session: Any, flags: Sequence[str]) -> bool:
    """Whether boto3's usual sources have credentials. With --no_auth, they are not asked."""
    if "--no_auth" in flags:
        return False
    if session.get_credentials():
        return True
    events.warn(
        "no AWS credentials were found, so only public objects can be reached. Run `aws configure`, or pass --no_auth."
    )
    return False


def _client(session: Any, flags: Sequence[str], credentials: dict[str, str], is_signed: bool) -> Any:
    def client_with(**options: str) -> Any:
        return session.client(
            "s3",
            api_version=last_value(flags, "--s3_api_version"),
            region_name=_setting(flags, "region_name"),
            endpoint_url=_setting(flags, "endpoint_url"),
            verify=_setting(flags, "verify"),
            use_ssl="--s3_disable_ssl" not in flags and "--aws_disable_ssl" not in flags,
            config=Config(retries=retries, signature_version=None if is_signed else UNSIGNED, **options),
            **credentials,
        )

    retries = {
        "mode": os.environ.get("AWS_RETRY_MODE", _RETRY_MODE),
        **({} if "AWS_MAX_ATTEMPTS" in os.environ else {"total_max_attempts": _ATTEMPTS}),
    }
    client = client_with()  # only a client knows its endpoint, which a variable or a profile may name
    if _AMAZON_ENDPOINT.fullmatch(client.meta.endpoint_url):
        return client
    # Several other stores refuse boto3's checksums. Without them, the signature covers a hash of the content.
    return client_with(**{name: os.environ.get(f"AWS_{name.upper()}", "when_required") for name in _CHECKSUM_OPTIONS})


def _accept_charges(params: dict[str, Any], **_: Any) -> None:
    """boto3's hook for each request's arguments."""
    params["RequestPayer"] = "requester"


def _drop_copy_condition(params: dict[str, Any], **_: Any) -> None:
    """boto3's hook for a copy's parts. R2 lacks this condition, and a shard is only ever replaced by the same bytes."""
    params.pop("CopySourceIfMatch", None)


def _address(path: str) -> dict[str, str]:
    bucket, key = bucket_and_key(path)
    return {"Bucket": bucket, "Key": key}


def _setting(flags: Sequence[str], name: str) -> str | None:
    """The value of --s3_NAME, or else of --aws_NAME."""
    return last_value(flags, f"--s3_{name}") or last_value(flags, f"--aws_{name}")


def _credentials(flags: Sequence[str]) -> dict[str, str]:
    """The credentials that the flags give, as boto3's arguments."""
    values = {f"aws_{name}": _setting(flags, name) for name in CREDENTIALS}
    given = {name: value for name, value in values.items() if value}
    manager = last_value(flags, _MANAGER_FLAG)
    if manager:
        return {name: _fetch_secret(manager, specification) for name, specification in given.items()}
    return given


def _fetch_secret(manager: str, specification: str) -> str:
    """The secret that a credential flag names. Messages never quote the flag, which may be a key by mistake."""
    if manager.strip().lower() != _MANAGER.lower():
        raise SettingsError(f"{_MANAGER_FLAG} names a manager that cannot hold S3's credentials", f"Use {_MANAGER}.")
    try:
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import GoogleAuthError
        from google.cloud.secretmanager import SecretManagerServiceClient
    except ImportError as error:
        raise SettingsError(
            f"{_MANAGER_FLAG} needs the gcp extra", 'In the checkout, run: pip install ".[gcp]"'
        ) from error
    try:
        name = _version_name(specification)
        response = SecretManagerServiceClient().access_secret_version(request={"name": name})
    except (GoogleAPIError, GoogleAuthError) as error:
        raise SettingsError(
            f"a secret for {_MANAGER_FLAG} cannot be read: {error}", "Check its name, and your access to it."
        ) from error
    return str(response.payload.data.decode())


def _version_name(specification: str) -> str:
    """The full name of the secret's version, from JSON with `version_name`, or with `name`, `project`, `version`."""
    import google.auth

    try:
        fields = json.loads(specification)
        if "version_name" in fields:
            return str(fields["version_name"])
        name = fields["name"]
    except (ValueError, KeyError, TypeError):
        raise SettingsError(
            f"with {_MANAGER_FLAG}, each credential flag must name a secret",
            """Write it as '{"name": "SECRET", "project": "PROJECT"}'.""",
        ) from None
    project = fields.get("project") or os.environ.get("GOOGLE_CLOUD_PROJECT") or os.environ.get("GCP_PROJECT")
    return f"projects/{project or google.auth.default()[1]}/secrets/{name}/versions/{fields.get('version', 'latest')}"
