"""Hub ids with revisions, against a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests import tiny_tokenizers as tiny

OLD, NEW = "a" * 40, "b" * 40
SPEC = json.dumps(tiny.bpe_spec()).encode()
FILES = {
    OLD: {"tokenizer.json": SPEC},
    NEW: {"tokenizer.json": SPEC, "tokenizer_config.json": b'{"eos_token": "<|end|>"}'},
}
COMMITS = {"main": NEW, "v1": OLD, OLD: OLD, NEW: NEW}
PREPARE = """
import sys
from pipeline import Config, SettingsError
from pipeline.tokenization.prepare import prepare_tokenizer
for name in sys.argv[1:]:
    try:
        info = prepare_tokenizer(Config(encoder_path=name)).info
        print(info.hub_commit, *info.separator)
    except SettingsError as error:
        print(error.problems[0].what)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        found = re.match(r"(?:/api/models)?/org/model(?:/(revision|tree|resolve)/(\w+)(?:/([\w.]+))?)?", self.path)
        action, revision, name = found.groups() if found else (None, "none", None)
        commit = COMMITS.get(revision or "main")
        if commit is None:
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files = FILES[commit]
        digests = {path: hashlib.sha1(content).hexdigest() for path, content in files.items()}
        if action == "tree" and revision == NEW:
            return self.answer(404, b"", {})  # as on a mirror that lists only by branch
        if action == "tree":
            tree = [{"type": "file", "path": path, "size": len(files[path]), "oid": digests[path]} for path in files]
            return self.answer(200, json.dumps(tree).encode(), {})
        if action != "resolve":
            return self.answer(200, json.dumps({"id": "org/model", "sha": commit}).encode(), {})
        if name not in files:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self.answer(200, files[name], {"ETag": digests[name], "X-Repo-Commit": commit})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def prepare(tmp_path):
    """Prepares tokenizers in a new process, since the Hub's client reads its settings once."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}

        def run(*names, offline=False):
            settings = environment | {"HF_HUB_OFFLINE": str(int(offline))}
            done = subprocess.run([sys.executable, "-c", PREPARE, *names], env=settings, capture_output=True, text=True)
            assert (done.returncode, done.stderr) == (0, "")
            return done.stdout.splitlines()

        yield run
        server.shutdown()


def test_a_revision_is_pinned_and_then_works_offline(prepare):
    names = ["org/model", "org/model@v1", f"org/model@{OLD}"]
    assert prepare(*names) == prepare(*names, offline=True) == [f"{NEW} 2", f"{OLD} 0", f"{OLD} 0"]
    assert prepare("org/model@v2") == ['tokenizer org/model has no revision "v2" on the Hugging Face Hub']


def test_a_cache_with_only_the_json_is_completed_or_refused(prepare, tmp_path):
    cached = tmp_path / "hub/models--org--model"
    tiny.save(cached / "snapshots" / NEW, tiny.bpe_spec())
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(NEW)
    assert "lacks tokenizer_config.json" in prepare("org/model", offline=True)[0]
    assert prepare("org/model") == [f"{NEW} 2"]
