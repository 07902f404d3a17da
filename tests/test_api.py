"""`pipeline.run`, and the inputs that can be read only once."""

import functools
import gzip
import http.server
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import pipeline
from tests.support import Made, create, jsonl, random_documents

DOCUMENTS = random_documents(40)


class NoLength:
    def __iter__(self):
        return ({"text": text, "image": object(), "ids": np.arange(2)} for text in DOCUMENTS)

    def __len__(self):
        raise TypeError("this has no length")


@pytest.fixture
def config(tmp_path, tokenizers):
    return functools.partial(
        pipeline.Config, encoder_path=tokenizers["bpe"], output_dir=tmp_path / "out", chunk_size=16
    )


@pytest.mark.parametrize(
    "documents", [lambda: DOCUMENTS, lambda: iter(DOCUMENTS), NoLength, lambda: np.array(DOCUMENTS)]
)
def test_any_iterable(make, config, documents):
    manifest = pipeline.run(config(), documents=documents())
    assert Made(config().output_dir, manifest).shards() == make(DOCUMENTS).shards()


def test_mistakes_raise_our_exceptions(config):
    with pytest.raises(pipeline.DataError, match=r"<documents>, line 2: the record is not an object.*the number 7"):
        pipeline.run(config(), documents=["a", 7])
    with pytest.raises(pipeline.SettingsError, match=r"pass \[text\]"):
        pipeline.run(config(), documents="one text")
    with pytest.raises(pipeline.SettingsError, match='--chunk_size is "0"'):
        config(chunk_size=0)


def test_the_callers_own_exception_comes_through(config):
    def failing():
        yield "a"
        raise FileNotFoundError("mine")

    with pytest.raises(FileNotFoundError, match="mine"):
        pipeline.run(config(), documents=failing())


def test_a_script_needs_no_main_guard_and_keeps_its_logging(tmp_path):
    (tmp_path / "script.py").write_text("""
import logging, signal, sys, pipeline
print("top")
before = logging.root.level, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
for processes in (2, 1):
    config = pipeline.Config(encoder_path="sample", name=f"n{processes}", chunk_size=8, processes=processes, quiet=True)
    print(pipeline.run(config, documents=["some words " * 20])["documents"]["kept"])
assert before == (logging.root.level, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
assert not logging.root.handlers and "tensorflow" not in sys.modules
""")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("top\n1\n1\n", "")


def test_stdin_and_a_pipe(make, tokenizers, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    feeder = threading.Thread(
        target=(tmp_path / "pipe").write_bytes, args=[gzip.compress(jsonl(DOCUMENTS[20:]))], daemon=True
    )
    feeder.start()
    flags = ["--encoder_path", tokenizers["bpe"], "--output_dir", tmp_path / "piped", "--chunk_size", 16]
    assert create("--input", "-", tmp_path / "pipe", *flags, input=jsonl(DOCUMENTS[:20]).decode()).returncode == 0
    assert Made(tmp_path / "piped").shards() == make(DOCUMENTS).shards()


def test_web_addresses_and_their_secrets(make, tokenizers):
    files = {"/a.jsonl": jsonl(DOCUMENTS), "/tokenizer.json": (tokenizers["bpe"] / "tokenizer.json").read_bytes()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            self.send_response(200)
            self.send_header("Content-Length", len(files[path]))
            self.end_headers()
            self.wfile.write(files[path])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        made = make(f"{url}/a.jsonl?signature=hush", encoder_path=f"{url}/tokenizer.json?signature=hush")
        server.shutdown()
    assert made.shards() == make(DOCUMENTS).shards()
    assert "hush" not in str(made.manifest)


def test_arguments_of_the_wrong_kind(tmp_path):
    with pytest.raises(pipeline.SettingsError, match="run takes a Config, not a dict"):
        pipeline.run({"input_dir": "corpus"})
    with pytest.raises(pipeline.SettingsError, match=r"(?s)--input_dir is a .*, but must be a list.*sorted"):
        pipeline.Config(input_dir=tmp_path.glob("*"))


def test_planning_does_not_wait_for_beam():
    """Beam is imported later, while the workers are at their first tasks."""
    script = "import sys, pipeline.api; print('apache_beam' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
