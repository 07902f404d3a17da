"""`url_blocklist:FILE`."""

import gzip

import pytest

from pipeline import SettingsError
from pipeline.readers import pages
from tests.readers.test_pages import crawl
from tests.support import random_documents

LIST = """\ufeff# Sites to leave out
Spam.example  # and all under it
0.0.0.0 ads.example\ttrack.example
::1 six.example

*.wild.example
dotted.example.
BÜCHER.example
xn--fa-hia.example
203.0.113.7
last.example""".replace("\n", "\r\n")
BLOCKED = [
    *("http://spam.example", "https://user@WWW.Spam.Example.:8080/a?b", "spam.example/a", "<http://spam.example/>"),
    *("http://ads.example", "http://track.example", "http://six.example", "http://a.wild.example", "//dotted.example"),
    *("http://xn--bcher-kva.example", "http://www.bücher.example", "http://faß.example", "http://203.0.113.7:80"),
    *("http://last.example", f"http://{'a.' * 500}spam.example"),
]
KEPT = [
    *("http://nospam.example", "http://spam.example.org", "http://spam.example@fine.example", "http://example"),
    *("fine.example/?to=http://spam.example", "http://fass.example", "http://0.0.0.0", "http://[", "", None, 7),
]
TEXTS = random_documents(len(BLOCKED) + len(KEPT))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_hosts_at_or_under_a_listed_domain_are_dropped(make, tmp_path, pack):
    (tmp_path / "a,list").write_bytes(pack(LIST.encode()))
    records = [{"text": text, "url": url} for text, url in zip(TEXTS, KEPT + BLOCKED, strict=True)]
    made = make([*records, {"url": BLOCKED[0]}], filter=f"url_blocklist:{tmp_path}/a,list", ftfy=True)
    assert made.manifest["documents"]["skipped"] == {"empty": 0, "url_blocklist": len(BLOCKED) + 1}
    assert made.shards() == make(TEXTS[: len(KEPT)], ftfy=True).shards()


def test_another_field_must_be_named_and_another_list_is_another_dataset(make, tmp_path):
    records = [{"text": text, "meta": {"url": f"http://{number}.example"}} for number, text in enumerate(TEXTS)]
    path = tmp_path / "list"
    path.write_text("1.example")
    with pytest.raises(SettingsError, match=r"Did you mean meta\.url"):
        make(records, filter=f"url_blocklist:{path}")
    settings = {"filter": f"url_blocklist:{path},field=meta.url", "output_dir": tmp_path / "out", "overwrite": True}
    for count in (1, 3):
        path.write_text("".join(f"{number}.example\n" for number in range(count)))
        made = make(tmp_path / "corpus0.jsonl", keep_work_dir=True, **settings)
        assert made.manifest["documents"]["skipped"]["url_blocklist"] == count


def test_a_blocked_page_is_never_extracted(make, tmp_path, monkeypatch):
    extracted = []
    monkeypatch.setattr(pages, "main_content", lambda html, utf8: extracted.append(html) or TEXTS[0])
    (tmp_path / "a.warc").write_bytes(crawl(["Blocked.", "Wanted."]))
    (tmp_path / "list").write_text("site0.example")
    make(tmp_path / "a.warc", filter=f"url_blocklist:{tmp_path}/list", ftfy=True, packing="none")
    assert {"Wanted." in html for html in extracted} == {True}


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot be read"), ("# none", "lists no domain"), ("a.example/page", '"a.example/page", which is not a')],
)
def test_mistakes(make, tmp_path, content, message):
    if content:
        (tmp_path / "list").write_text(content)
    with pytest.raises(SettingsError, match=message):
        make(TEXTS, filter=f"url_blocklist:{tmp_path}/list")
