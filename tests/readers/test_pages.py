"""Raw web pages: in web archives, in HTML files, and in a field."""

import codecs
import gzip
import io
import sys

import brotli
import pyarrow.parquet as pq
import pytest
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from pipeline import DataError, SettingsError
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.report import render_report
from pipeline.readers import pages
from tests.readers.writers import read, save, warc_record, zipped
from tests.support import ROOT, random_documents, write_jsonl

TEXTS = ["Owls fly at night.", "Élans walk & graze."]
SETTINGS = {"packing": "none"}


def html(text, head=""):
    return (
        f"<!DOCTYPE html><html><head>{head}<title>Birds</title><script>var a;</script></head><body>"
        f"<nav><a href='/'>Home</a></nav><main><p>{text.replace('&', '&amp;')}</p><img alt='A photo'></main>"
        "<footer>Imprint</footer></body></html>"
    )


def response(body, *headers, status="200 OK", media_type="text/html", **warc_headers):
    lines = [f"HTTP/1.1 {status}", *([f"Content-Type: {media_type}"] if media_type else []), *headers, "", ""]
    content = body.encode() if isinstance(body, str) else body
    return warc_record("response", "\r\n".join(lines).encode() + content, **warc_headers)


def crawl(texts, compressed=False):
    """Written by warcio, with a request and metadata for each response."""
    sink = io.BytesIO()
    writer = WARCWriter(sink, gzip=compressed)
    writer.write_record(writer.create_warcinfo_record("a.warc", {"isPartOf": "a crawl"}))
    for number, text in enumerate(texts):
        url = f"http://site{number}.example/"
        writer.write_record(writer.create_warc_record(url, "request", io.BytesIO(b"GET / HTTP/1.1\r\n\r\n")))
        record = writer.create_warc_record(
            url,
            "response",
            io.BytesIO(html(text).encode()),
            http_headers=StatusAndHeaders("200 OK", [("Content-Type", "text/html")], "HTTP/1.1"),
            warc_headers_dict={"WARC-Date": "2024-02-20T21:10:55Z", "WARC-Record-ID": f"<urn:page:{number}>"},
        )
        writer.write_record(record)
        writer.write_record(writer.create_warc_record(url, "metadata", io.BytesIO(b"fetchTimeMs: 3\r\n")))
    return sink.getvalue()


def skipped(made):
    return {reason: count for reason, count in made.manifest["documents"]["skipped"].items() if count}


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("text", TEXTS),
        ("url", ["http://site0.example/", "http://site1.example/"]),
        ("date", ["2024-02-20T21:10:55Z"] * 2),
        ("id", ["<urn:page:0>", "<urn:page:1>"]),
    ],
)
def test_the_fields_of_a_page(tmp_path, field, values):
    assert read(save(tmp_path, "download", crawl(TEXTS, compressed=True)), text_field=field) == values


def test_an_address_loses_the_brackets_of_wget(tmp_path):
    content = response(html("Owls fly."), **{"WARC-Target-URI": "<http://a.example/>"})
    assert read(save(tmp_path, "a.warc", content), text_field="url") == ["http://a.example/"]


def test_every_form_gives_the_shards_of_the_texts(make, tmp_path):
    texts = [" ".join(text.split()) for text in random_documents(10)]
    files = {f"{number}.html": html(text) for number, text in enumerate(texts)}
    for name, content in {**files, "README.html": html("About"), "a.dropped.html": html("Dropped")}.items():
        save(tmp_path / "site", name, content)
    rows = write_jsonl(tmp_path / "a.jsonl", [{"page": page} for page in files.values()])
    expected = make(texts).shards()
    assert make(save(tmp_path / "plain", "a.warc", crawl(texts)).parent).shards() == expected
    assert make(save(tmp_path / "packed", "a.warc.gz", crawl(texts, compressed=True)).parent).shards() == expected
    assert make(tmp_path / "site").shards() == expected
    assert make(save(tmp_path, "site.zip", zipped(files))).shards() == expected
    assert make(rows, text_field="page", filter=["extract_html"]).shards() == expected


def test_every_response_is_read_and_each_skip_has_its_reason(make, tmp_path):
    page = html("Owls fly.")
    huge = page + " " * 10_000_000
    responses = {
        "http_error": [response(page, status="404 Not Found"), response("", status="301 Moved")],
        "not_html": [
            response(huge, media_type="video/mp4"),
            response("%PDF-1.4", **{"WARC-Identified-Payload-Type": "application/pdf"}),
            response("GIF89a", media_type=None),
            warc_record("response", b"a.example. 300 IN A 192.0.2.1"),
        ],
        "undecodable": [response(b"\x01\x02 damaged data", "Content-Encoding: gzip")],
        "page_too_large": [response(huge), response(gzip.compress(huge.encode()), "Content-Encoding: gzip")],
        "page_too_complex": [response("<div>" * 20_000 + "Deep.")],
        "no_text": [response(html("")), response("")],
    }
    content = b"".join(b"".join(own) for own in responses.values()) + response(page, media_type=None)
    made = make(save(tmp_path, "a.warc", content), **SETTINGS)
    assert skipped(made) == {reason: len(own) for reason, own in responses.items()}
    assert made.manifest["documents"]["read"] == 13
    assert made.shards() == make(["Owls fly."], **SETTINGS).shards()


def test_a_skipped_response_is_traced_by_its_url(make, tmp_path):
    lost = response("", status="404 Not Found", **{"WARC-Target-URI": "http://a.example/lost"})
    made = make(save(tmp_path, "a.warc", crawl(TEXTS) + lost), id_field="url", **SETTINGS)
    assert not made.warnings
    rows = pq.read_table(made.folder / "dataset.documents").to_pylist()
    assert [row["status"] for row in rows if row["id"] == "http://a.example/lost"] == ["http_error"]


def chunked(content):
    return b"%x\r\n%s\r\n0\r\n\r\n" % (len(content), content)


@pytest.mark.parametrize(
    ("encode", "headers"),
    [
        (gzip.compress, ["Content-Encoding: gzip"]),
        (brotli.compress, ["Content-Encoding: br"]),
        (chunked, ["Transfer-Encoding: chunked"]),
        (lambda content: chunked(gzip.compress(content)), ["Content-Encoding: gzip", "Transfer-Encoding: chunked"]),
        (gzip.compress, ["Content-Encoding: gzip", "Transfer-Encoding: chunked"]),
        (bytes, ["Content-Encoding: gzip", "Transfer-Encoding: chunked"]),
        (bytes, ["Transfer-Encoding: chunked"]),
        (bytes, ["Content-Encoding: br"]),
        (bytes, ["Content-Encoding: UTF-8"]),
    ],
)
def test_the_encodings_of_http_are_undone_if_the_crawler_has_not(tmp_path, encode, headers):
    assert read(save(tmp_path, "a.warc", response(encode(html(TEXTS[1]).encode()), *headers))) == TEXTS[1:]


@pytest.mark.parametrize(
    ("text", "encoding", "charset", "head"),
    [
        ("Сова", "koi8-r", "KOI8-R", ""),
        ("Сова", "koi8-r", "koi8-r", '<meta charset="windows-1251">'),
        ("Сова", "koi8-r", "nonsense", "<!--" + "x" * 3000 + "--><META CHARSET=koi8-r>"),
        ("梟が飛ぶ", "shift_jis", '"Shift_JIS"', ""),
        ("梟が飛ぶ", "iso2022_jp", "", '<meta http-equiv="Content-Type" content="text/html; charset=iso-2022-jp">'),
        ("“Café”", "cp1252", "iso-8859-1", ""),
        ("Café", "utf-8", "iso-8859-1", ""),
        ("Café", "utf-8-sig", "iso-8859-1", ""),
        ("Café", "utf-16", "utf-8", ""),
        ("Cafe", "ascii", "", '<meta charset="utf-16">'),
        ("梟は夜に飛んで、ねずみを捕まえます。", "shift_jis", "", ""),
    ],
)
def test_a_page_is_read_in_its_encoding(tmp_path, text, encoding, charset, head):
    content = response(codecs.encode(html(text, head), encoding), media_type=f"text/html; charset={charset}")
    assert read(save(tmp_path, "a.warc", content)) == [text]


def test_one_wrong_byte_spoils_one_character(tmp_path):
    content = html("Café # thé", '<meta charset="utf-8">').encode().replace(b"#", b"\xff")
    assert read(save(tmp_path, "a.html", content)) == ["Café \ufffd thé"]


def test_every_cut_inside_a_record_is_an_error_that_names_the_file(tmp_path):
    whole = response(html("Owls fly."))
    for cut in range(1, len(whole)):
        with pytest.raises(DataError, match=r"a\.warc, item 2: the file is cut off"):
            read(save(tmp_path, "a.warc", whole + whole[:cut]))
    with pytest.raises(DataError, match=r"a\.warc\.gz.* cut off"):
        read(save(tmp_path, "a.warc.gz", crawl(TEXTS, compressed=True)[:-5]))


MONSTERS = {
    "deep": lambda size: "<div>" * (size * 2),
    "deep and long": lambda size: "<div>" * (size // 15) + "word " * (size * 50),
    "link": lambda size: f"<p><a href={'a' * size * 50}>" + "<p>a" * (size // 6) + "</a>",
    "tags": lambda size: "<br>" * (size * 20),
    "options": lambda size: "<select>" + "<option>a" * (size * 4) + "</select>",
    "attributes": lambda size: "<p " + " ".join(f"a{number}='b c'" for number in range(size)) + ">",
    "formatting": lambda size: "<p>" + "".join(f"<b a={number}>" for number in range(size // 8)) + "<p>a" * (size // 8),
}


@pytest.mark.parametrize("name", MONSTERS)
def test_a_monstrous_page_is_skipped_and_a_milder_one_is_not(name):
    assert pages.main_content(MONSTERS[name](6000) + "<p>Owls fly.") == pages.TOO_COMPLEX
    assert "Owls fly." in pages.main_content(MONSTERS[name](600) + "<p>Owls fly.")


def test_careless_html_is_no_monster():
    assert pages.main_content("<p><font size=2><b>Owls fly.</p>" * 200).count("Owls fly.") == 200


@pytest.mark.parametrize("step", ["where", "url_blocklist"])
def test_a_page_that_is_dropped_by_its_fields_is_never_extracted(make, tmp_path, monkeypatch, step):
    argument = '"site1" in url' if step == "where" else save(tmp_path, "domains", "site0.example")
    extracted = []
    extract = pages.main_content
    monkeypatch.setattr(pages, "main_content", lambda page, _: extracted.append(page) or extract(page))
    made = make(save(tmp_path, "a.warc", crawl(TEXTS)), filter=[f"{step}:{argument}"], ftfy=True, **SETTINGS)
    assert skipped(made) == {step: 1}
    assert set(extracted) == {html(TEXTS[1])}


def is_about_owls(record):
    return record["text"].startswith("Owls")


@pytest.mark.parametrize(
    "settings",
    [
        {"where": 'text.startswith("Owls")'},
        {"where": '"Owls" in (this|default(none)).text'},
        {"filter": [is_about_owls]},
    ],
)
def test_whatever_reads_the_text_sees_the_main_content(make, tmp_path, settings):
    made = make(save(tmp_path, "a.warc", crawl(TEXTS)), **settings, **SETTINGS)
    assert made.shards() == make(TEXTS[:1], **SETTINGS).shards()


def test_the_step_skips_pages_as_the_readers_do(make):
    made = make([html(""), "<div>" * 20_000 + "Deep.", html("Owls fly.")], filter=["extract_html"], **SETTINGS)
    assert skipped(made) == {"no_text": 1, "page_too_complex": 1}
    assert made.manifest["documents"]["kept"] == 1
    assert made.manifest["edited"]["extract_html"]["documents"] == 1


def test_a_function_after_the_step_sees_the_main_content(make):
    made = make(list(map(html, TEXTS)), filter=["extract_html", is_about_owls], **SETTINGS)
    assert made.shards() == make(TEXTS[:1], **SETTINGS).shards()


def test_cleaning_waits_for_the_step(make):
    made = make(["<p>The &#xFB01;rst &#xFF1C;b&#xFF1E; owl."], filter=["extract_html"], ftfy=True, **SETTINGS)
    assert made.shards() == make(["The first <b> owl."], **SETTINGS).shards()


def test_the_example_crawl_meets_every_step_of_the_recipe(make):
    made = make(ROOT / "examples/crawl", filter=["fineweb"], near_dedupe=True, encoder_path="sample")
    steps = ["language", "gopher_repetition", "gopher_quality", "c4", "fineweb_quality"]
    assert skipped(made) == dict.fromkeys(["http_error", "not_html", "no_text", *steps, "near_duplicate"], 1)
    assert made.manifest["documents"]["kept"] == 9
    assert made.manifest["edited"].keys() == {"c4", "pii"}


def test_without_resiliparse_the_error_names_the_extra(make, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "resiliparse", None)
    for path in (save(tmp_path, "a.warc", crawl(TEXTS)), save(tmp_path, "a.html", html("Owls fly."))):
        with pytest.raises(SettingsError, match=r'pip install "\.\[web\]"'):
            read(path)
    with pytest.raises(SettingsError, match=r'pip install "\.\[web\]"'):
        make(TEXTS, filter=["extract_html"])


def test_a_page_is_extracted_once_and_a_report_is_no_page(make, tmp_path):
    (tmp_path / "in").mkdir()
    page = save(tmp_path / "in", "a.html", b"<p>Write &lt;script&gt; tags. More text follows.</p>")
    made = make(page, packing="none")
    (tmp_path / "in/b.html").write_text(render_report(find_dataset(str(made.folder)), True, {}), "utf-8")
    again = make(tmp_path / "in", packing="none", filter=["extract_html"])
    assert (again.shards(), skipped(again)) == (made.shards(), {"own_report": 1})


def test_steps_that_could_not_work_on_pages_are_refused(make, tmp_path):
    page = save(tmp_path, "a.html", b"<p>Owls fly.</p>")
    with pytest.raises(SettingsError, match="pii comes before extract_html"):
        make(page, filter=["pii", "extract_html"])
    with pytest.raises(SettingsError, match='url_blocklist reads the field "url"'):
        make(page, filter=[f"url_blocklist:{save(tmp_path, 'domains.txt', b'spam.example')}"])


def test_markup_in_one_of_several_fields_does_not_come_back(make):
    record = {"title": "Owls", "html": "<nav>Menu</nav><p>They fly at night.</p><script>junk()</script>"}
    settings = {"text_field": ["title", "html"], "packing": "none", "keep_fields": ["html"]}
    (written,) = make([record], filter=["extract_html"], **settings).records()
    assert written["html"] == [b"They fly at night."]
