"""`pii`, and how the edits of a step are counted and shown."""

import json

import pytest

from pipeline import SettingsError
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection import summary
from pipeline.inspection.report import render_report
from pipeline.steps.pii import masked


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Write to help.desk+news@mail.shop.example.", "Write to email@example.com."),
        ("<büro@laden.example>, 'INFO@SHOP.EXAMPLE'", "<email@example.com>, 'email@example.com'"),
        (
            "请联系info@shop.example谢谢\nmailto:a@b.example?x",
            "请联系email@example.com谢谢\nmailto:email@example.com?x",
        ),
        ("IP-8.8.8.8 ip==8.8.8.8 ip_8.8.8.8", "IP-192.0.2.1 ip==192.0.2.1 ip_192.0.2.1"),
        ("Ask 8.8.8.8, or http://93.184.216.34:80/a.", "Ask 192.0.2.1, or http://192.0.2.1:80/a."),
        ("From 11.0.0.1-11.0.0.9. 地址1.1.1.1。", "From 192.0.2.1-192.0.2.1. 地址192.0.2.1。"),
        ("At [2606:4700::1111]:53 or 2A00:1:2:3:4:5:6:7.", "At [2001:db8::1]:53 or 2001:db8::1."),
        ("Host 2606:4700::1111: down", "Host 2001:db8::1: down"),
    ],
)
def test_addresses_are_replaced(text, wanted):
    assert masked(text) == wanted
    assert masked(wanted) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "10.0.0.1 192.168.1.1 172.16.0.9 127.0.0.1 0.0.0.0 169.254.0.7 255.255.255.0 224.0.0.1 fe80::1 ::1",
        "Version 1.2.3.4, v1.2.3.4, tool-1.2.3.4, tool==1.2.3.4, Browser/120.0.0.0, 1.2.3.4-beta, section 3.1.2.4",
        "1.2.3 1.2.3.4.5 10.0.19041.1 1.2.3.400 2024:10:05 12:30:45 items[20::2]",
        "@handle, tool@18.2.0, logo@2x.png, a @ b.c, root@localhost",
        "a." * 50_000 + "@" + "b" * 100_000,
    ],
    ids=["private", "versions", "numbers", "at signs", "long"],
)
def test_other_text_stays(text):
    assert masked(text) == text


def test_edits_are_counted_and_shown(make):
    texts = ["Ask at the.front.desk@shop.example today.", "The server is 8.8.8.8 now.", "Nothing is here."]
    made = make(texts, filter="pii")
    assert made.shards() == make(["Ask at email@example.com today.", "The server is 192.0.2.1 now.", texts[2]]).shards()
    assert made.manifest["edited"] == {"pii": {"documents": 2, "characters_removed": 10, "characters_added": 2}}
    dataset = find_dataset(str(made.folder))
    lines = summary.of_dataset(dataset.manifest, "out", None).lines
    assert "  edited      2 documents by pii: 10 characters removed, 2 added" in lines
    assert "<th>pii</th><td>2</td><td>10</td><td>2</td>" in render_report(dataset, False, {})


def holding(text):
    """Records that hold a text in different ways, each with the settings that read it."""
    messages = [{"role": "user", "content": text}, {"role": "assistant", "content": "Noted."}]
    return [
        ({"body": text}, {"text_field": "body", "packing": "none", "keep_fields": "body"}),
        ({"page": {"texts": [text]}}, {"text_field": "page.texts.0"}),
        ({"title": text, "body": ["One line.", text]}, {"text_field": ["title", "body"]}),
        ({"inputs": text, "targets": "Noted."}, {"objective": "seq2seq", "chunk_size": 64, "target_length": 64}),
        ({"messages": messages}, {"objective": "sft", "chunk_size": 128}),
    ]


@pytest.mark.parametrize("number", range(5))
def test_later_filters_see_the_edits_and_do_not_undo_them(make, number):
    def edit(record):
        assert "desk@" not in json.dumps(record)
        return json.loads(json.dumps(record).replace("Ask", "Try"))

    record, settings = holding("Ask desk@shop.example now.")[number]
    wanted, _ = holding("Try email@example.com now.")[number]
    made = make([record] * 3, filter=["pii", "where:true", edit], **settings)
    assert made.shards() == make([wanted] * 3, **settings).shards()


def test_where_can_use_a_field_that_a_function_sets(make):
    texts = ["A text that is long enough to fill one record.", "Short."]
    filters = [lambda record: record | {"size": len(record["text"])}]
    assert make(texts, filter=[*filters, "where:size > 9"]).shards() == make(texts[:1]).shards()
    with pytest.raises(SettingsError, match="Did you mean size"):
        make(texts, filter=[*filters, "where:sise > 9"])


def test_where_and_a_function_see_what_c4_has_left(make):
    prose = "\n".join(f"This is the line with the number {number}." for number in range(6))
    filters = ["c4", "where:'Menu' not in text", lambda record: {"text": record["text"].upper()}]
    assert make([f"Menu\n{prose}"], filter=filters).shards() == make([prose.upper()]).shards()
