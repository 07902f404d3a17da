"""Google Cloud Storage and S3 on loopback: gcp-storage-emulator and moto, in threads of the test's process.

    from tests.emulators import bucket, gcs, s3  # noqa: F401

`gcs` and `s3` give a fresh `Bucket`, and `bucket` each in turn. They set the environment, which processes that
the test starts inherit.
"""

import functools
import http.server
import io
import json
import logging
import os
import re
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import parse_qs, parse_qsl, unquote, urlsplit

import pytest


class LoopbackServer(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, request, client_address):
        """Tests kill clients in the middle of a request."""


class Request(NamedTuple):
    method: str
    bucket: str
    key: str  # empty for a listing, and for an upload to GCS
    query: dict
    headers: Mapping


class Emulator:
    """`interfere(method, path)` sees each request, and may return a status to answer with in place of the store.

    `rule(request)` sees a whole `Request`, and may return a status and a message, as a bucket's policy would.
    """

    interfere = None
    rule = None
    downloaded = 0  # bytes of objects' content

    def __init__(self):
        self._one_at_a_time = threading.Lock()  # neither emulator's store is safe in threads

    def refusal(self, method, path):
        return self.interfere and self.interfere(method, unquote(path))

    def verdict(self, method, url, headers, pattern):
        address = urlsplit(url)
        found = re.search(pattern, address.path)
        if not (self.rule and found):
            return None
        query = dict(parse_qsl(address.query, keep_blank_values=True))
        return self.rule(Request(method, found[1], unquote(found[2]), query, headers))


class _GcsEmulator(Emulator):
    def __init__(self):
        from gcp_storage_emulator import server
        from gcp_storage_emulator.exceptions import NotFound
        from gcp_storage_emulator.storage import Storage

        super().__init__()
        emulator, read_data = self, server._read_data

        def read_upload_exactly(handler, query):
            # The emulator parses an upload as mail, and so loses a carriage return at the end of an object.
            kind = handler.headers.get("Content-Type", "")
            if not kind.startswith("multipart/related"):
                return read_data(handler, query)
            parts = (b"\r\n" + handler.body).split(b"\r\n--" + handler.headers.get_boundary().encode())
            meta, content = (part.partition(b"\r\n\r\n")[2] for part in parts[1:3])
            return {"meta": json.loads(meta), "content": content, "content-type": "application/octet-stream"}

        class Handler(server.RequestHandler):
            def answer(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                connection, self.rfile = self.rfile, io.BytesIO(self.body)
                connection.close()
                # A small upload has the object's name in its body.
                name = self.body.partition(b'"name": "')[2].partition(b'"')[0].decode("ascii", "replace")
                if status := emulator.refusal(self.command, f"{self.path} {name}".strip()):
                    return self.send_error(status)
                if verdict := emulator.verdict(self.command, self.path, self.headers, "/b/([^/]+)/o/?([^/]*)"):
                    return self.refuse(*verdict)
                with emulator._one_at_a_time:
                    if status := self.failed_precondition():
                        return self.send_error(status)
                    return server.Router(self).handle(self.command)

            def refuse(self, status, message):
                body = json.dumps({"error": {"code": status, "message": message}}).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def failed_precondition(self):
                """The emulator ignores ifGenerationMatch, in which 0 stands for an object that does not exist."""
                address = urlsplit(self.path)
                wanted = parse_qs(address.query).get("ifGenerationMatch")
                if not wanted:
                    return None
                bucket, key = re.search("/b/([^/]+)/o/?(.*)", address.path).groups()
                name = unquote(key) or read_upload_exactly(self, {})["meta"]["name"]
                try:
                    generation = self.storage.get_file_obj(bucket, name)["generation"]
                except NotFound:
                    if key:
                        return 404
                    generation = "0"
                return None if wanted == [generation] else 412

            def send_header(self, keyword, value):
                if keyword.lower() == "content-length" and self.path.startswith("/download/"):
                    emulator.downloaded += int(value)
                super().send_header(keyword, value)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

        server._read_data = read_upload_exactly
        listening = LoopbackServer(functools.partial(Handler, Storage(use_memory_fs=True)))
        self.endpoint = f"http://127.0.0.1:{listening.server_port}"


class _S3Emulator(Emulator):
    def __init__(self, host="127.0.0.1"):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server
        from werkzeug.wrappers import Request as Received
        from werkzeug.wrappers import Response

        super().__init__()
        moto = create_backend_app("s3")

        def answer(environment, respond):
            received = Received(environment)
            if status := self.refusal(received.method, environment["RAW_URI"]):
                received.get_data()
                return Response(status=status)(environment, respond)
            if verdict := self.verdict(received.method, environment["RAW_URI"], received.headers, "/([^/]+)/?(.*)"):
                received.get_data()
                status, code = verdict
                return Response(f"<Error><Code>{code}</Code></Error>", status)(environment, respond)

            def respond_and_count(status, headers):
                if environment["REQUEST_METHOD"] == "GET" and "ETag" in dict(headers):
                    self.downloaded += int(dict(headers)["Content-Length"])
                return respond(status, headers)

            with self._one_at_a_time:
                return moto(environment, respond_and_count)

        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        listening = make_server(host, 0, answer, threaded=True)
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        self.endpoint = f"http://{host}:{listening.server_port}"


_started = functools.cache(lambda kind, *arguments: kind(*arguments))


class Bucket:
    """Reached through the vendor's own client. Keys are relative to `url`, which has no slash at its end."""

    def __init__(self, scheme, emulator, name):
        self.name = name or f"test-{uuid.uuid4().hex[:12]}"
        self.url, self.endpoint, self._emulator = f"{scheme}://{self.name}", emulator.endpoint, emulator

    @property
    def downloaded(self):
        """The bytes of content that the emulator has sent so far, from any bucket."""
        return self._emulator.downloaded

    def put_folder(self, prefix, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{prefix}"

    def get_folder(self, prefix, folder):
        for key in self.list(f"{prefix}/"):
            path = folder / key.removeprefix(f"{prefix}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.get(key))
        return folder

    @contextmanager
    def interfering(self, interfere):
        """See `Emulator`."""
        self._emulator.interfere = interfere
        try:
            yield
        finally:
            self._emulator.interfere = None

    @contextmanager
    def ruled_by(self, rule):
        """See `Emulator`. The rule applies to this bucket only."""
        self._emulator.rule = lambda request: rule(request) if request.bucket == self.name else None
        try:
            yield
        finally:
            self._emulator.rule = None


class _GcsBucket(Bucket):
    def __init__(self, emulator, name):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import storage

        super().__init__("gs", emulator, name)
        client = storage.Client("test", AnonymousCredentials(), client_options={"api_endpoint": self.endpoint})
        self._bucket = client.create_bucket(self.name)

    def put(self, key, content):
        self._bucket.blob(key).upload_from_string(content)
        return f"{self.url}/{key}"

    def get(self, key):
        return self._bucket.blob(key).download_as_bytes()

    def list(self, prefix=""):
        return sorted(blob.name for blob in self._bucket.list_blobs(prefix=prefix))


class _S3Bucket(Bucket):
    def __init__(self, emulator, name):
        import boto3

        super().__init__("s3", emulator, name)
        self._client = boto3.client("s3", endpoint_url=self.endpoint)
        self._client.create_bucket(Bucket=self.name)

    def make_public(self):
        for key in self.list():
            self._client.put_object_acl(Bucket=self.name, Key=key, ACL="public-read")

    def put(self, key, content):
        self._client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def get(self, key):
        return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def list(self, prefix=""):
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return sorted(item["Key"] for page in pages for item in page.get("Contents", ()))


@contextmanager
def _environment(**variables):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_"))]:
            patch.delenv(name)
        for name, value in {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", **variables}.items():
            patch.setenv(name, value)
        yield


@contextmanager
def gcs_bucket(name=None):
    from apache_beam.internal.gcp import auth

    auth._Credentials._credentials_init = True  # or Beam looks for credentials
    emulator = _started(_GcsEmulator)
    folders = [os.path.join(os.path.dirname(__file__), "no_credentials"), os.environ.get("PYTHONPATH")]
    with _environment(STORAGE_EMULATOR_HOST=emulator.endpoint, PYTHONPATH=os.pathsep.join(filter(None, folders))):
        yield _GcsBucket(emulator, name)


@contextmanager
def s3_bucket(name=None, host="127.0.0.1"):
    emulator = _started(_S3Emulator, host)
    with _environment(
        AWS_ENDPOINT_URL=emulator.endpoint,
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    ):
        yield _S3Bucket(emulator, name)


@pytest.fixture
def pauses(monkeypatch):
    """Makes the clients' pauses between retries pass at once, and lists how long each would have been."""
    skipped, monotonic = [], time.monotonic
    monkeypatch.setattr(time, "sleep", skipped.append)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(skipped))
    return skipped


@pytest.fixture
def gcs():
    with gcs_bucket() as made:
        yield made


@pytest.fixture
def s3():
    with s3_bucket() as made:
        yield made


@pytest.fixture(params=["gs", "s3"])
def bucket(request):
    with {"gs": gcs_bucket, "s3": s3_bucket}[request.param]() as made:
        yield made
