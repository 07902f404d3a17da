import json
import re
from html.parser import HTMLParser

import pytest
import sentencepiece

from pipeline.datasets.paths import is_report

HOSTILE = 'zebra <script>alert(1)</script> "><img src=x> \x1b[2J\x07\x9b\r\u202e ⟦loss⟧ 日本語 🦓\nend'
RAW_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_bytes().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def as_json(cli, dataset, *flags):
    return [json.loads(line) for line in cli("show", dataset.folder, "--json", *flags).out.splitlines()]


def test_show_gives_what_tensorflow_reads(cli, each_kind):
    shown = as_json(cli, each_kind, "--record", 1, "--count", 1000)
    assert [record["features"] for record in shown] == each_kind.records()[1:]
    for record in shown:
        for name, pieces in record["pieces"].items():
            assert [token for piece in pieces for token in piece["ids"]] == record["features"][name]


def test_text_is_the_librarys(cli, made):
    dataset = made("whole")
    library = sentencepiece.SentencePieceProcessor(str(dataset.folder / "dataset.tokenizer/tokenizer.model"))
    texts = [record["text"]["text"] for record in as_json(cli, dataset, "--count", 40)]
    assert texts == [library.decode(ids) + "</s>" for ids in dataset.texts()]


def test_marks(cli, made):
    def everything(kind):
        return cli("show", made(kind).folder, "--count", 1000).out

    assert sorted(re.findall("⟦loss⟧(.*?)⟦/loss⟧", everything("sft"))) == [f"Reply {n}⟦<|end|>⟧" for n in range(9)]
    packed = everything("best_fit")
    assert packed.count("⟦end of document⟧") == 40
    assert sum(map(int, re.findall(r"padding × (\d+)", packed))) == made("best_fit").manifest["tokens"]["padding"]
    assert everything("mlm").count(" → ") == sum(sum(one["masked_lm_weights"]) for one in made("mlm").records())
    assert everything("span_corruption").count("⟦<extra_id_0>⟧") == 2 * len(made("span_corruption").records())


def test_show_needs_one_shard_only(cli, copy_of):
    dataset = copy_of("lm")
    last = dataset.records()[-1]
    for path in dataset.shard_paths()[:-1]:
        path.unlink()
    assert as_json(cli, dataset, "--record", -1)[0]["features"] == last
    assert as_json(cli, dataset, "--split", "validation")[0]["features"] == dataset.records("validation")[0]
    assert "is missing" in cli("show", dataset.folder).err


@pytest.mark.parametrize(("flags", "message"), [("--record 9999", "no record 9999"), ("--split dev", "It has: train")])
def test_show_refuses(cli, made, flags, message):
    result = cli("show", made("lm").folder, *flags.split())
    assert result.status == 2 and message in result.err


def test_corpus_text_stays_text(cli, make):
    dataset = make([HOSTILE], packing="none")
    out = cli("show", dataset.folder).out
    assert r"\x1b[2J" in out and "日本語 🦓" in out and "⟦loss⟧" not in out and not RAW_CONTROL.search(out)
    assert as_json(cli, dataset)[0]["text"]["text"] == HOSTILE + "<|endoftext|>"
    cli("report", dataset.folder)
    page = Page(dataset.folder / "dataset.report.html")
    assert "<script>alert(1)</script>" in page.text and not RAW_CONTROL.search(page.text)
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href"}


def test_report_has_the_accounting(cli, each_kind, tmp_path):
    assert cli("report", each_kind.folder, "--output", tmp_path / "page.html").status == 0
    text = Page(tmp_path / "page.html").text
    assert f"written{each_kind.manifest['tokens']['written']:,}" in text and "train record 0" in text


def test_no_samples_leaves_out_all_corpus_text(cli, make, tokenizers):
    dataset = make(["water water\nwater water"] * 20, encoder_path=tokenizers["wordpiece"])
    for flags, has_text in (([], True), (["--no_samples"], False)):
        cli("report", dataset.folder, *flags)
        page = (dataset.folder / "dataset.report.html").read_text()
        assert "loses line breaks" in page and ("water" in page) == has_text


def test_report_does_not_replace_a_shard(cli, copy_of):
    dataset = copy_of("lm")
    before = dataset.shards()
    assert cli("report", dataset.folder, "--output", dataset.shard_paths()[0]).status == 2
    assert dataset.shards() == before


@pytest.mark.parametrize("content", [b"", b"<!DOCTYPE html><title>My notes on the dataset report</title>"])
def test_report_keeps_a_users_file_at_its_default_path(cli, copy_of, content):
    dataset = copy_of("lm")
    path = dataset.folder / "dataset.report.html"
    path.write_bytes(content)
    result = cli("report", dataset.folder)
    assert result.status == 2 and "is not a report of ours" in result.err
    assert path.read_bytes() == content
    assert cli("report", dataset.folder, "--output", path).status == 0
    assert cli("report", dataset.folder, "--no_samples").status == 0
    assert "holds no text from the corpus" in path.read_text()


def test_the_first_releases_report_is_recognised():
    head = b"""
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>v1: dataset report</title>
<style>
"""
    assert is_report(head)
    assert not is_report(head.replace(b"v1: dataset report", b"Notes"))
