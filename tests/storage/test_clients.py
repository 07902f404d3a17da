"""How the clients are set up, and what they send."""

import errno
import http.server
import json
import os
import subprocess
import sys
import threading
import types

import pytest

from pipeline import SettingsError, storage
from pipeline.common.errors import PipelineError, run_failures_explained
from pipeline.common.threads import in_parallel
from tests import emulators

bucket, gcs, s3, pauses = emulators.bucket, emulators.gcs, emulators.s3, emulators.pauses


class Recorder(http.server.BaseHTTPRequestHandler):
    """A store in which every object holds the headers of the request for it."""

    def do_GET(self):
        content = json.dumps({name.lower(): value for name, value in self.headers.items()}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        cut = self.server.cuts and self.server.cuts.pop()
        self.wfile.write(content[: cut or None])

    def log_message(self, *_):
        pass


@pytest.fixture
def recorder(s3):
    with emulators.LoopbackServer(Recorder) as server:
        server.url, server.cuts = f"http://127.0.0.1:{server.server_port}", []
        yield server
        server.shutdown()


def headers_sent(path="s3://bucket/key"):
    return json.loads(storage.read_bytes(path))


def test_storage_never_imports_beam(bucket):
    script = "import sys; from pipeline import storage; storage.write_bytes(sys.argv[1], b'a'); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, f"{bucket.url}/a"], capture_output=True, text=True)
    assert bucket.get("a") == b"a"
    assert "apache_beam" not in done.stdout


def test_client_flags_keeps_every_aws_option_of_beams_and_nothing_unrelated():
    from apache_beam.options.pipeline_options import PipelineOptions

    names = [name for name in PipelineOptions([]).get_all_options() if name.startswith(("s3_", "aws_"))]
    flags = tuple(f"--{name}" if name.endswith("disable_ssl") else f"--{name}=x" for name in names)
    assert len(flags) >= 8 and storage.client_flags(flags) == flags
    mixed = ["--region", "r", "--project", "p", "--no_auth", "--num_workers=2"]
    assert storage.client_flags(mixed) == ("--project=p", "--no_auth")


def test_s3_flags_win_over_aws_flags_which_win_over_the_environment(recorder):
    flags = [f"--aws_endpoint_url={recorder.url}", "--s3_region_name", "mine", "--aws_region_name=other"]
    with storage.using(flags):
        assert "Credential=test/" in headers_sent()["authorization"]
    keys = ["--s3_access_key_id=first", "--aws_access_key_id=second", "--aws_secret_access_key=x"]
    with storage.using([*flags, *keys, "--aws_session_token=token"]):
        sent = headers_sent()
    assert "Credential=first/" in sent["authorization"] and "/mine/s3/" in sent["authorization"]
    assert sent["x-amz-security-token"] == "token"
    assert storage.stat("s3://bucket/key") is None


def test_runs_in_threads_each_have_their_own_flags(recorder):
    both_inside, seen = threading.Barrier(2), {}

    def run(key):
        with storage.using(
            [f"--s3_endpoint_url={recorder.url}", f"--s3_access_key_id={key}", "--s3_secret_access_key=x"]
        ):
            both_inside.wait(30)
            seen[key] = in_parallel(lambda _: f"={key}/" in headers_sent()["authorization"], range(3))

    in_parallel(run, ["one", "two"])
    assert seen == {"one": [True] * 3, "two": [True] * 3}


def test_s3_credentials_may_be_in_googles_secret_manager(recorder, monkeypatch):
    class Secrets:
        def access_secret_version(self, request):
            return types.SimpleNamespace(payload=types.SimpleNamespace(data=request["name"].encode()))

    monkeypatch.setattr("google.cloud.secretmanager.SecretManagerServiceClient", Secrets)
    flags = [f"--s3_endpoint_url={recorder.url}", "--aws_credentials_secret_manager=GoogleCloudSecretManager"]
    flags += ['--aws_access_key_id={"name": "id", "project": "p"}', '--aws_secret_access_key={"version_name": "v"}']
    with storage.using(flags):
        assert "Credential=projects/p/secrets/id/versions/latest/" in headers_sent()["authorization"]
    with storage.using([*flags, "--s3_session_token=a-real-one"]), pytest.raises(SettingsError) as refused:
        headers_sent()
    assert "must name a secret" in str(refused.value) and "a-real-one" not in str(refused.value)


def test_googles_client_gets_the_project_the_account_and_the_audit_entries(monkeypatch):
    def client(**arguments):
        raise SystemExit(arguments)  # so that no request is made

    monkeypatch.setattr("google.auth.default", lambda scopes: ("default credentials", None))
    impersonating = lambda *arguments: types.SimpleNamespace(of=arguments, universe_domain="example")  # noqa: E731
    monkeypatch.setattr("google.auth.impersonated_credentials.Credentials", impersonating)
    monkeypatch.setattr("pipeline.storage.gcs.Client", client)
    flags = ["--project=p", "--impersonate_service_account=a,b", "--job_name=j", "--gcs_custom_audit_entry=team=data"]
    with storage.using(flags), pytest.raises(SystemExit) as stopped:
        storage.stat("gs://bucket/key")
    given = stopped.value.code
    source, target, _, delegates = given["credentials"].of
    assert (given["project"], source, target, delegates) == ("p", "default credentials", "b", ["a"])
    assert given["extra_headers"] == {"x-goog-custom-audit-job": "j", "x-goog-custom-audit-team": "data"}


def test_a_download_that_breaks_off_is_sent_again(recorder):
    recorder.cuts += [10, 20]
    with storage.using([f"--s3_endpoint_url={recorder.url}"]):
        assert "authorization" in headers_sent()
    assert not recorder.cuts


def test_a_failed_part_of_an_upload_is_the_only_one_sent_again(bucket, pauses):
    content, parts = os.urandom(20 << 20), []

    def refuse_second_part(method, path):
        if method == "PUT":
            parts.append(path)
            return 503 if len(parts) == 2 else None
        return None

    with bucket.interfering(refuse_second_part):
        storage.write_bytes(f"{bucket.url}/a", content)
    assert len(parts) == 3 + 1
    assert bucket.get("a") == content


def test_a_file_that_is_replaced_at_the_last_moment_is_not_deleted(bucket):
    old, replaced = storage.stat(bucket.put("a", b"old")), []

    def replace_before_deletion(method, _):
        if method == "DELETE" and not replaced:
            replaced.append(bucket.put("a", b"new"))

    with bucket.interfering(replace_before_deletion):
        storage.delete_if_unchanged(old)
    assert bucket.get("a") == b"new"
    storage.delete_if_unchanged(storage.stat(old.path))
    assert bucket.list() == []


def test_moving_a_file_that_is_gone_says_so(bucket, tmp_path):
    for source in (bucket.url, tmp_path):
        for target in (bucket.url, tmp_path):
            with pytest.raises(FileNotFoundError):
                storage.move(f"{source}/gone", f"{target}/moved")
    assert not bucket.list() and not list(tmp_path.iterdir())


def test_no_room_for_an_upload_names_the_temporary_folder():
    with pytest.raises(PipelineError, match="TMPDIR"), run_failures_explained(), storage.create("gs://never/uploaded"):
        raise OSError(errno.ENOSPC, "No space left on device")
