"""A dataset holds no text of a dropped record. `report --dropped` reads that from the corpus."""

import pandas as pd
import pytest

from pipeline.common.sizes import Sizes
from pipeline.datasets.manifest import find_dataset
from pipeline.planning.dropped_texts import dropped_texts
from tests.support import ROOT, command, jsonl, listing, random_documents, write_jsonl

TEXTS = random_documents(80, words=(3, 6))
SMALL = Sizes(min_range_bytes=1000, block_bytes=512, batch_characters=600)


def test_no_file_of_a_dataset_holds_a_dropped_record_or_an_unnamed_field(make, tokenizers, tmp_path):
    records = [{"text": text, "consent": True, "PRIVATE key": "PRIVATE note"} for text in TEXTS] + [
        {"text": "PRIVATE\nwithout consent", "consent": False, "reason": "PRIVATE"},
        {"text": "PRIVATE, says the function", "consent": True},
        {"text": "PRIVATEЖ\nand too long " * 20, "consent": True},
        {"text": ["PRIVATE", {"PRIVATE": 1}], "consent": True},
        {"PRIVATE": "no text", "consent": True},
    ]
    (tmp_path / "a.jsonl").write_bytes(jsonl(records) + b'{"text": "PRIVATE and broken\n"PRIVATE\n')
    made = make(
        tmp_path / "a.jsonl",
        encoder_path=tokenizers["wordpiece"],
        where="consent and not reason",
        filter=[lambda record: "function" not in record["text"]],
        on_bad_record="skip",
        provenance=True,
        packing="none",
        trainer="maxtext",
        chunk_size=64,
    )
    assert made.manifest["documents"]["kept"] == 80
    assert command("report", made.folder).returncode == 0
    assert [name for name, content in listing(made.folder).items() if b"PRIVATE" in content] == []
    assert "PRIVATE" not in pd.read_parquet(made.folder / "dataset.documents").to_csv()


def test_dropped_records_are_read_again_on_request(make, tmp_path):
    records = [{"text": text, "score": number} for number, text in enumerate([*TEXTS, TEXTS[3]])]
    records[70]["text"] = "<b>unwanted</b>"
    write_jsonl(tmp_path / "in/0.jsonl", records[:40])
    pd.DataFrame(records[40:]).to_parquet(tmp_path / "in/1.parquet")
    made = make(tmp_path / "in", SMALL, where="score not in [37, 70]", dedupe=True)
    assert command("report", made.folder, "--dropped", cwd=tmp_path).returncode == 0
    page = (tmp_path / "dataset.dropped.html").read_text()
    for shown in (f"text: {TEXTS[37]}\nscore: 37", "&lt;b&gt;unwanted&lt;/b&gt;", f"text: {TEXTS[3]}\nscore: 80"):
        assert shown in page
    assert "--output" in command("report", made.folder, "--dropped", cwd=made.folder).stderr

    write_jsonl(tmp_path / "in/0.jsonl", records[1:40])
    assert "is missing or has changed" in command("report", made.folder, "--dropped", cwd=tmp_path).stderr


@pytest.mark.parametrize("flags", [[], ["--dropped"]])
def test_the_text_in_a_manifest_of_release_1_1_is_never_shown(tmp_path, flags):
    page = tmp_path / "page.html"
    done = command("report", ROOT / "tests/stored/1.1/curated", "--output", page, *flags)
    assert "release 1.1 did not store" in done.stderr if flags else "PRIVATE" not in page.read_text()


def test_the_dropped_records_of_a_text_dataset_are_read_again(make):
    made = make(TEXTS, objective="text", output_format="jsonl", chunk_size=None, where="not text.startswith('7 ')")
    assert list(dropped_texts(find_dataset(str(made.folder)).manifest).values()) == [f"text: {TEXTS[7]}"]
