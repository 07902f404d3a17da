"""Downloads of web addresses, from a server that fails as real ones do."""

import hashlib
import http.server
import logging
import random
import socket

import pytest

from pipeline import DataError, PipelineError, SettingsError, storage
from pipeline.common import events
from tests import emulators
from tests.support import jsonl, random_documents

pauses = emulators.pauses
CONTENT = random.Random(0).randbytes(100_000)


class Site(http.server.BaseHTTPRequestHandler):
    """Serves one file. Each request takes the next of `script`: a status and headers, or the bytes before a break."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        site = self.server
        site.ranges.append(self.headers["Range"])
        step = site.script.pop(0) if site.script else None
        if self.headers["User-Agent"].lower().startswith("python"):  # Wikimedia's policy
            step = (403, {})
        if isinstance(step, tuple):
            return self.answer(*step, b"")
        content = site.contents.pop(0) if len(site.contents) > 1 else site.contents[0]
        digest = hashlib.sha1(content).hexdigest()
        headers = {name: form.format(digest) for name, form in site.validators.items()}
        is_current = self.headers["If-Range"] in headers.values() or not site.obeys_if_range
        if not (self.headers["Range"] and site.serves_ranges and is_current):
            return self.answer(200, headers, content, step)
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        part = content[start:][: site.longest_range]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return self.answer(206, headers, part, step)

    def answer(self, status, headers, body, cut=None):
        self.send_response(status)
        if self.server.is_chunked:
            headers = headers | {"Transfer-Encoding": "chunked"}
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        else:
            headers = headers | {"Content-Length": len(body)}
        for header in (headers | {"Connection": "close"}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def site(pauses):
    with emulators.LoopbackServer(Site) as site:
        site.url = f"http://127.0.0.1:{site.server_port}/a.jsonl?signature=hush"
        site.contents, site.script, site.ranges = [CONTENT], [], []
        site.validators = {"ETag": '"{}"'}
        site.serves_ranges, site.obeys_if_range, site.is_chunked = True, True, False
        site.longest_range = None
        yield site
        site.shutdown()


def download(site):
    return b"".join(storage.download(site.url))


def test_a_job_outlasts_errors_and_breaks_and_shows_no_signature(site, make, capsys, caplog):
    documents = random_documents(50)
    site.contents, site.script = [jsonl(documents)], [(503, {}), 1000, (429, {}), 500]
    assert make(site.url).shards() == make(documents).shards()
    assert site.ranges == [None, None, "bytes=1000-", "bytes=1000-", "bytes=1500-"]
    log = capsys.readouterr().err
    assert "status 503" in log and "hush" not in log + caplog.text


def test_any_number_of_breaks_is_outlasted_while_bytes_arrive(site):
    site.validators, site.script = {"Last-Modified": "Tue, 01 Jan 2030 00:00:00 GMT"}, [1000] * 30
    assert download(site) == CONTENT
    assert site.ranges[-1] == "bytes=30000-"


def test_a_break_in_a_body_of_unknown_length_is_noticed(site):
    site.is_chunked, site.script = True, [5000]
    assert download(site) == CONTENT


@pytest.mark.parametrize(
    "kind",
    [{"serves_ranges": False}, {"validators": {}}, {"validators": {"ETag": 'W/"x"'}}, {"obeys_if_range": False}, {}],
    ids=str,
)
def test_whatever_the_server_supports_two_versions_are_never_joined(site, kind):
    vars(site).update(kind, script=[5000, 2000])
    assert download(site) == CONTENT
    site.contents, site.script = [CONTENT, CONTENT[::-1]], [5000]
    with pytest.raises(DataError, match=r"a\.jsonl changed"):
        download(site)


def test_a_server_may_send_less_than_was_asked_for(site):
    site.longest_range, site.script = 30_000, [5000]
    assert download(site) == CONTENT


def test_retry_after_is_obeyed_if_it_can_be_read(site, pauses):
    site.script = [(429, {"Retry-After": "soon"}), (429, {"Retry-After": 90})]
    assert (download(site), pauses) == (CONTENT, [90])


@pytest.mark.parametrize(("first", "message"), [([], "cannot be fetched"), ([10], "broke off")])
def test_a_lasting_error_ends_after_minutes_and_one_warning(site, pauses, first, message):
    site.script, logs = [*first, *[(503, {})] * 100], []
    with events.sent_to(logs.append), pytest.raises(PipelineError, match=f"a.jsonl {message}: status 503"):
        download(site)
    assert 100 < sum(pauses) < 600
    assert [log.level for log in logs] == [logging.WARNING]


def test_a_wrong_address_is_reported_at_once(site, pauses):
    site.script = [(404, {})]
    with pytest.raises(SettingsError, match="status 404"):
        download(site)
    with socket.socket() as closed:  # it is bound, and does not listen
        closed.bind(("127.0.0.1", 0))
        for port, reason in [(closed.getsockname()[1], "refused"), ("x", "not a valid address")]:
            with pytest.raises(SettingsError, match=reason) as refused:
                list(storage.download(f"http://me:hush@127.0.0.1:{port}/a?signature=hush"))
            assert "hush" not in str(refused.value)
    assert sum(pauses) < 5


def test_a_tokenizer_is_downloaded_in_the_same_way(site, make, tokenizers):
    site.contents, site.script = [(tokenizers["bpe"] / "tokenizer.json").read_bytes()], [(502, {}), 100]
    documents = random_documents(20)
    assert make(documents, encoder_path=site.url.replace("a.jsonl", "t.json")).shards() == make(documents).shards()
