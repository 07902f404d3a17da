"""Common Crawl's WET files, and the web archives that hold no extracted text."""

import gzip
import io
import json
import sys

import pytest
from warcio.warcwriter import WARCWriter

from pipeline import DataError, SettingsError
from tests.readers.writers import read, save, warc_record, wet
from tests.support import random_documents

PAGES = ["Owls fly.\n", "Élans walk.\n\nWARC/1.0\r\n\r\nStill the same page."]


def as_common_crawl(pages):
    """Written by warcio, with a gzip frame for each record. Only the first page has a language."""
    sink = io.BytesIO()
    writer = WARCWriter(sink, gzip=True)
    writer.write_record(writer.create_warcinfo_record("a.warc.wet.gz", {"isPartOf": "a crawl"}))
    for number, page in enumerate(pages):
        headers = {"WARC-Date": "2024-02-20T21:10:55Z", "WARC-Record-ID": f"<urn:page:{number}>"}
        headers |= {} if number else {"WARC-Identified-Content-Language": "eng,deu"}
        record = writer.create_warc_record(
            f"http://example.org/{number}",
            "conversion",
            io.BytesIO(page.encode()),
            warc_content_type="text/plain",
            warc_headers_dict=headers,
        )
        writer.write_record(record)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("text", PAGES),
        ("url", ["http://example.org/0", "http://example.org/1"]),
        ("language", ["eng,deu", ""]),
        ("date", ["2024-02-20T21:10:55Z"] * 2),
        ("id", ["<urn:page:0>", "<urn:page:1>"]),
    ],
)
def test_the_fields_of_a_page(tmp_path, field, values):
    assert read(save(tmp_path, "a.warc.wet.gz", as_common_crawl(PAGES)), text_field=field) == values


@pytest.mark.parametrize("name", ["download", "a.jsonl", "a.txt"])
def test_the_content_outranks_the_name(tmp_path, name):
    assert read(save(tmp_path, name, as_common_crawl(PAGES) * 2)) == PAGES * 2


def test_a_folder_gives_the_shards_of_its_texts(make, tmp_path):
    documents = random_documents(30)
    made = make(save(tmp_path / "in", "CC-MAIN-00000.warc.wet.gz", as_common_crawl(documents)).parent)
    assert made.shards() == make(documents).shards()
    assert not made.warnings


def test_every_cut_inside_a_record_is_an_error(tmp_path):
    content = wet(PAGES)
    between_records = {len(wet(PAGES[:count])) for count in range(len(PAGES))}
    for cut in set(range(1, len(content))) - between_records:
        with pytest.raises(DataError, match="cut off"):
            read(save(tmp_path, "a.wet", content[:cut]))


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"Content-Length": 5}, "does not end where its Content-Length says"),
        ({"Content-Length": 11}, "does not end where its Content-Length says"),
        ({"Content-Length": 10**15}, "the file is cut off"),
        ({"Content-Length": -1}, "no valid Content-Length"),
        ({"Padding": "x" * (2 << 20)}, "header is too long"),
    ],
)
def test_damage_stops_even_a_run_that_skips(make, tmp_path, headers, message):
    content = wet(PAGES) + warc_record("conversion", b"Owls fly.", **headers) + wet(PAGES)
    with pytest.raises(DataError, match=f"a.wet, item 3: .*{message}"):
        make(save(tmp_path, "a.wet", content), on_bad_record="skip")


def test_bad_pages_can_be_skipped(make, tmp_path):
    documents = random_documents(10)
    bad = [
        warc_record("conversion", b"caf\xe9"),
        warc_record("conversion", b"<p>", **{"Content-Type": "text/html"}),
        warc_record("conversion", b"a" * 700_000),
    ]
    path = save(tmp_path, "a.wet", b"".join(bad) + wet(documents))
    made = make(path, on_bad_record="skip", max_record_bytes="100kB")
    assert made.shards() == make(documents).shards()
    rejected = map(json.loads, (made.folder / "dataset.rejected.jsonl").read_text().splitlines())
    assert [record["item"] for record in rejected] == [1, 2, 3]


def test_a_file_of_metadata_is_refused(make, tmp_path):
    content = wet([]) + warc_record("metadata", b"{}", **{"Content-Type": "application/json"})
    with pytest.raises(DataError, match=r"(?s)web archive of metadata.*WARC or WET files"):
        make(save(tmp_path, "a.warc.wat.gz", gzip.compress(content)), on_bad_record="skip")


def test_other_line_ends_and_a_long_header(tmp_path):
    content = warc_record("conversion", b"Owls fly.", Padding="x" * 100_000).replace(b"\r", b"")
    assert read(save(tmp_path, "download", content)) == ["Owls fly."]


def test_it_can_still_be_read_as_text(tmp_path):
    path = save(tmp_path, "a.wet", wet(["Owls fly."]))
    assert read(path, input_format="text") == [path.read_text()]


def test_without_fastwarc_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastwarc", None)
    with pytest.raises(SettingsError, match=r'pip install "\.\[wet\]"'):
        read(save(tmp_path, "a.wet", wet(PAGES)))
